"""From what the user typed to what a bisect has to find out."""

import hashlib
import json
import os
import socket
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokendyno.analysis.gate.fault_summary import faults_of
from tokendyno.common.errors import InputError, suggest
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import HIDDEN, VARIABLE
from tokendyno.data.base import Spec
from tokendyno.data.bisection import ANSWERS, CRASH, EVENTS
from tokendyno.data.catalog import DEFINITIONS_VERSION, metric_named
from tokendyno.data.options import DEFAULT_MATRIX
from tokendyno.data.records import Provenance
from tokendyno.data.scripts import told_to_start
from tokendyno.data.shrinking import REPLAY, SHRUNK, Shrunk, folder_for
from tokendyno.data.specs import Case, Matrix, Recipe, Target
from tokendyno.data.store.files import read_model
from tokendyno.data.store.results import folder_of, read_record, read_summary
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.data.workload import Workload
from tokendyno.jobs.bisect.revisions import RevisionRange, git_range, listed
from tokendyno.jobs.run.accepting import prompt_file_sha256
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.launch.builds.images import repository_of
from tokendyno.launch.builds.recipes import check_recipe
from tokendyno.launch.builds.repository import Repository
from tokendyno.matrix.secrets import hide_secrets_of
from tokendyno.matrix.select import select

_BISECTABLE = (Outcome.CRASHED, Outcome.REGRESSED, Outcome.FAILED)

_OPTIONAL_KEYS = {
    "answers", "answer_prompts", "linger_s", "max_rounds", "side_by_side",
    "docker_args", "start", "stop", "scripts_folder", "nodes", "headers", "route", "cache_counts",
    "kubernetes", "runners", "fp4_tflops",
    "turns", "think_s", "replay", "replay_speed", "replay_from_s", "replay_until_s", "stress",
}  # fmt: skip


@dataclass(frozen=True)
class Failure:
    case: Case
    matrix: str
    symptoms: tuple[str, ...]  # empty if the results do not say
    good: str | None
    bad: str | None
    starts: tuple[str, ...]
    faults: tuple[str, ...]  # as `faults_of` names them


def read_failure(results: Path, case_id: str | None) -> Failure:
    """The symptom and the two ends of the named case, or else of the worst."""
    summary = read_summary(results)
    result = _chosen(summary, case_id, results)
    if result.case is None:
        raise InputError(f"{results} does not say how {result.id} was run", "bisect without --from")
    good = _known_good(summary, result, results)
    bad = result.provenance.revision if result.provenance else None
    starts = tuple(sample.start for sample in result.samples)
    faults = tuple(kind for sample in result.candidate_samples for kind in faults_of(sample))
    revision = good.revision if good else None
    return Failure(result.case, summary.matrix, _symptoms_in(result), revision, bad, starts, faults)


def _chosen(summary: Summary, case_id: str | None, results: Path) -> CaseResult:
    if case_id:
        return summary.case_named(case_id)
    if failed := [result for result in summary.cases if result.outcome in _BISECTABLE]:
        return min(failed, key=lambda result: result.outcome.rank)
    raise InputError(f"no case in {results} regressed, crashed or failed", "name one with --case")


def _symptoms_in(result: CaseResult) -> tuple[str, ...]:
    if any(sample.wrong_output for sample in result.candidate_samples):
        return (ANSWERS,)
    if result.crash or (result.outcome.red and any(sample.broken for sample in result.samples)):
        return (CRASH,)
    worse = [verdict.metric for verdict in result.verdicts if verdict.outcome is Outcome.REGRESSED]
    worse += [limit.metric for limit in result.limits if limit.outcome is Outcome.FAILED]
    return tuple(dict.fromkeys(worse))


def _known_good(summary: Summary, result: CaseResult, results: Path) -> Provenance | None:
    """The build that the case was judged against. A stability case has none, but its siblings do."""
    target = result.case and result.case.target.id
    for one in (result, *(other for other in summary.cases if other.case and other.case.target.id == target)):
        for sample in one.samples:
            if sample.arm == "reference" and sample.record:
                with suppress(InputError):  # a summary may travel without its records
                    reference = read_record(results, sample.record).start.provenance
                    if reference.revision:
                        return reference
        if one.baseline:
            return one.baseline.provenance
    return None


@dataclass(frozen=True)
class BisectOptions:
    """The options that say what to look for. None is "not given"."""

    matrix: Path | None = None
    failed_run: Path | None = None
    case: str | None = None
    metric: str | None = None
    repo: str | None = None
    build: str | None = None
    revisions: tuple[str, ...] = ()
    good: str | None = None
    bad: str | None = None
    shrunk: Path | None = None

    def command(self) -> list[str]:
        options = {"from": self.failed_run, **vars(self)}
        options |= {"failed_run": None, "revisions": ",".join(self.revisions)}
        given = (word for name, value in options.items() if value for word in (f"--{name}", str(value)))
        return ["tokendyno", "bisect", *given]


@dataclass(frozen=True)
class BisectTask:
    request: BisectOptions
    matrix: Path
    case: Case  # its target holds the recipe
    symptoms: tuple[str, ...]
    line: RevisionRange
    repository: Repository | None
    from_starts: tuple[str, ...] = ()  # of the failed run
    faults: tuple[str, ...] | None = None  # of a stress load or a small case. Only these count, and any crash

    def key(self, device: str) -> str:
        """Probes are shared only by bisects that agree on all of this."""
        target = self.case.target
        names = self.line.names
        identity = [
            DEFINITIONS_VERSION,
            socket.gethostname(),
            device,
            str(self.matrix.resolve()),
            _identity_of(self.case.replace(policy=self.case.policy.in_keys())),
            {name: os.environ.get(name) for name in VARIABLE.findall(target.model_dump_json())},
            prompt_file_sha256(self.case.workload),
            [symptom for symptom in self.symptoms if symptom != ANSWERS] or self.symptoms,
            names,
            [self.repository.find(name) for name in self.request.revisions] if self.repository else None,
        ]
        if self.faults is not None:
            identity.append(self.faults)
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


def task_from(request: BisectOptions, progress: Progress) -> BisectTask:
    failure = read_failure(request.failed_run, request.case) if request.failed_run else None
    path = request.matrix or Path(failure.matrix if failure and failure.matrix else DEFAULT_MATRIX)
    # Results hold the case exactly as it ran, but for its secrets.
    if failure and not request.matrix and HIDDEN not in failure.case.model_dump_json():
        case = failure.case
    else:
        case = _one_case(open_matrix(path), failure.case.id if failure else request.case)
    if failure and case.workload.stress:  # the seed that showed the fault
        case = case.replace(workload=case.workload.replace(seed=failure.case.workload.seed))
    symptoms = _symptoms(request.metric, failure, case)
    if failure:
        request = replace(request, case=case.id)
    if failure and not request.revisions:
        request = replace(request, good=request.good or failure.good, bad=request.bad or failure.bad)

    recipe = _recipe(request, case.target)
    # A stored case, --build and --repo come from no matrix.
    hide_secrets_of([case.replace(target=case.target.replace(build=recipe))])
    repository = Repository(recipe.repo, progress) if recipe.repo else None
    recipe = recipe.replace(repo=repository and repository.address)
    target = case.target.replace(build=recipe)
    line = _line(request, repository)
    check_recipe(target)
    starts = failure.starts if failure else ()
    faults = failure.faults if failure and case.workload.stress else None
    if failure and symptoms == (CRASH,) and (small := _small_workload(request, failure)):
        progress.note(f"{case.id}: sending the small case {small.replay} in place of the whole load")
        case, faults = case.replace(workload=small.replace(deadlines=case.workload.deadlines)), ()
    return BisectTask(request, path, case.replace(target=target), symptoms, line, repository, starts, faults)


def _small_workload(request: BisectOptions, failure: Failure) -> Workload | None:
    """Of the crash, if `shrink` has made one that showed it on an engine of its own."""
    assert request.failed_run
    folder = request.shrunk or folder_for(folder_of(request.failed_run), failure.case.id)
    if not (folder / SHRUNK).exists():
        return None
    shrunk = read_model(folder / SHRUNK, Shrunk, "small case")
    replay = Path(shrunk.replay or "") if shrunk.private else folder / REPLAY
    is_of_it = (shrunk.case, shrunk.fault.kind) == (
        failure.case.id,
        "crash",
    ) and shrunk.start in failure.starts
    return shrunk.workload(replay.absolute()) if is_of_it and shrunk.reproduced and replay.is_file() else None


def _one_case(matrix: Matrix, pattern: str | None) -> Case:
    cases = select(matrix, cases=[pattern]) if pattern else matrix.cases
    if len(cases) != 1:
        where = f"'{pattern}' matches" if pattern else f"{matrix.path} has"
        choices = suggest("", (case.id for case in cases))
        raise InputError(f"{where} {len(cases)} cases, and a bisect takes one", f"give --case; {choices}")
    return cases[0]


def _symptoms(metric: str | None, failure: Failure | None, case: Case) -> tuple[str, ...]:
    if metric:
        metric = metric_named(metric, EVENTS)
        case.check_has(metric)
        return (metric,)
    if failure and failure.symptoms:
        return failure.symptoms
    if case.workload.stability:
        return EVENTS
    return tuple(dict.fromkeys((*EVENTS, *case.policy.metrics, "kv_capacity_tokens")))


def _recipe(request: BisectOptions, target: Target) -> Recipe:
    recipe = target.build or Recipe()
    if request.repo:
        recipe = recipe.replace(repo=request.repo)
    if request.build:
        return recipe.replace(command=request.build, wheels=None, dockerfile=None)
    if request.revisions and all(":" in name for name in request.revisions):
        return Recipe(image="{revision}")
    if request.revisions and target.image and recipe == Recipe():
        return Recipe(image=f"{repository_of(target.image)}:{{revision}}")
    if request.revisions and recipe == Recipe() and "revision" not in told_to_start(target):
        remedy = "give --build a command that installs {revision} into the current folder"
        raise InputError(f"the target {target.id} does not say how to get a release", remedy)
    return recipe


def _line(request: BisectOptions, repository: Repository | None) -> RevisionRange:
    if request.revisions:
        line = listed(request.revisions, request.good, request.bad)
        if repository:
            for name in line.names:
                repository.resolve(name)  # a mistyped tag is refused now, not an hour in
        return line
    if repository is None:
        remedy = "give --repo, or --revisions with releases or image tags, oldest first"
        raise InputError("there is no history to search", remedy)
    if not (request.good and request.bad):
        missing = " and ".join(f"--{end}" for end in ("good", "bad") if not getattr(request, end))
        if request.failed_run:
            raise InputError(f"{request.failed_run} does not name both commits", f"add {missing}")
        raise InputError(f"a git range needs {missing}")
    return git_range(repository, request.good, request.bad)


def _identity_of(spec: Spec) -> dict[str, Any]:
    """An optional key counts only where it is set, so that probes saved without it are still found."""
    content = spec.model_dump(mode="json")
    for name, field in type(spec).model_fields.items():
        value = getattr(spec, name)
        default = False if name == "side_by_side" else field.default  # as `Policy.in_keys` gives it
        derived = name == "timed_requests"  # nobody asks for it
        if derived or (name in _OPTIONAL_KEYS and value == default):
            del content[name]
        elif isinstance(value, Spec):
            content[name] = _identity_of(value)
    return content
