"""Runs a bisect on this machine, in a folder of its own that the same question finds again."""

import math
import time
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tokendyno.analysis.planner import follow
from tokendyno.common.errors import InputError, RunnerError, suggest
from tokendyno.common.folders import cache_folder
from tokendyno.common.formatting import counted, duration
from tokendyno.common.progress import Progress
from tokendyno.data.bisection import ANSWERS, CRASH, EVENTS, Answer, Probe
from tokendyno.data.catalog import GATED_BY_DEFAULT, NOT_OF_SPEED, format_value, label
from tokendyno.data.records import Provenance
from tokendyno.data.store.bisection import SavedProbes, read_probes, write_probes
from tokendyno.data.store.files import exclusive
from tokendyno.data.store.results import read_record
from tokendyno.jobs.bisect.answer import answer
from tokendyno.jobs.bisect.choice import Costs
from tokendyno.jobs.bisect.probe import OutOfStarts, Prober
from tokendyno.jobs.bisect.revisions import merged_branches
from tokendyno.jobs.bisect.search import NestedSearch, SearchStatus, Wanted, search_into_merges
from tokendyno.jobs.bisect.task import BisectTask
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.prepare import HardwareAbsent, device_for
from tokendyno.jobs.run.profiling import Profiling
from tokendyno.jobs.run.variants import Variant
from tokendyno.launch.builds import cache
from tokendyno.launch.builds.resolve import prepare_revision


@dataclass
class Journal:
    """Hands a search its probes: saved ones first, so that resuming is a replay, then new ones."""

    probes: list[Probe]
    prober: Prober
    save: Callable[[list[Probe]], None]
    progress: Progress
    starts: float = math.inf  # this and the next are what is left of the budget
    deadline: float = math.inf  # by time.monotonic
    skip: Collection[str] = ()

    def probe(self, wanted: Wanted) -> Probe | None:
        revision, status = wanted.revision.name, wanted.status
        if revision in self.skip:
            return Probe(revision=revision, at=datetime.now(UTC), skipped="--skip names it")
        saved = [probe for probe in self.probes if probe.revision == revision]
        if wanted.earlier < len(saved):
            return saved[wanted.earlier]
        costs = Costs.of(self.probes)
        needed_s = costs.start_s if saved else costs.start_s + costs.build_s
        needed_starts = self.prober.starts_of_a_probe(status.symptom)
        if self.starts < needed_starts or time.monotonic() + needed_s > self.deadline:
            return None
        role = f"the {wanted.end} end, " if wanted.end else ""
        self.progress.note(f"{_where(status)}: {role}{wanted.revision.label}")
        try:
            probe = self.prober(revision, status.symptom, self.starts)
        except OutOfStarts:
            self.starts = 0
            return None
        self.probes.append(probe)
        self.save(self.probes)
        self.starts -= probe.starts + probe.lost_starts if probe.record else 0
        if seen := _seen(probe, status):
            self.progress.note(f"  {seen}")
        return probe


def _where(status: SearchStatus) -> str:
    if status.symptom is None:
        return "comparing the ends"
    return f"{counted(status.candidates, 'candidate')} left, about {duration(status.seconds_left)} to go"


def _seen(probe: Probe, status: SearchStatus) -> str:
    """What the start's own line of progress does not say."""
    if probe.skipped:
        return f"skipped: {probe.skipped}"
    if probe.crash:
        return probe.crash.headline
    if probe.wrong_answers and status.symptom in (None, ANSWERS):
        return probe.wrong_answers.partition("\n")[0]
    if status.symptom in EVENTS:
        return "no crash" if status.symptom == CRASH else "right answers"
    if not status.symptom or (status.symptom in GATED_BY_DEFAULT and probe.starts == 1):
        return ""
    return f"{label(status.symptom)} {format_value(status.symptom, probe.values.get(status.symptom))}"


def run_bisect(
    task: BisectTask,
    progress: Progress,
    *,
    results: Path | None = None,
    max_starts: float = math.inf,
    max_minutes: float = math.inf,
    skip: Sequence[str] = (),
    fresh: bool = False,
    profile: bool = False,
) -> Generator[Answer, None, None]:
    """Yields the answer, and with `profile` the same again with its profiles, which take minutes.

    The budgets are of this call; probes that an earlier one saved are free.
    """
    try:
        device = device_for(task.case.target, asked=True)
    except HardwareAbsent as absent:
        raise RunnerError(f"{task.case.id} {absent}", "bisect on the runner where it failed") from None
    deadline, key = time.monotonic() + 60 * max_minutes, task.key(device)
    # Not the current folder by default, which may well be the work tree that must stay untouched.
    folder = (results or cache_folder("bisects")).absolute() / f"bisect-{key[:12]}"
    skipped = _skipped(task, skip)
    repository = None if task.request.revisions else task.repository
    with exclusive(folder / "lock", progress):
        saved = SavedProbes(key=key) if fresh else read_probes(folder, key)
        saved = saved.replace(finished=False, from_starts=task.from_starts)
        probes, save = list(saved.probes), partial(write_probes, folder, saved)
        resumed = f"; {counted(len(probes), 'saved probe')} will be used, unless --fresh" if probes else ""
        progress.note(f"{task.case.id}: {counted(len(task.line.names) - 1, 'revision')} to search{resumed}")
        prober = Prober(task, folder, progress, probes)
        journal = Journal(probes, prober, save, progress, max_starts, deadline, skipped)
        try:
            branches_of = partial(merged_branches, repository) if repository else lambda _: ()
            found = follow(search_into_merges(task.line, task.symptoms, branches_of), journal.probe)
        finally:
            cache.release()
        # Asking again after a dead end means that something was mended, or that a missing build has arrived.
        if found.result.ending == "does_not_reproduce":
            write_probes(folder, saved.replace(finished=True), [])
        elif found.result.ending == "hidden_by_skips":
            save([probe for probe in probes if probe.revision not in _unjudged(found)])
        elif found.result.ending != "out_of_budget":
            write_probes(folder, saved.replace(finished=True), probes)
        result = answer(task, found, probes, partial(_provenance, folder)).replace(folder=str(folder))
        yield result
        if profile:
            yield with_profiles(result, task, journal, folder)


def _skipped(task: BisectTask, skip: Sequence[str]) -> set[str]:
    names = task.line.names
    if task.repository and not task.request.revisions:
        skip = [task.repository.resolve(name) for name in skip]
    elif unknown := next((name for name in skip if name not in names), None):
        raise InputError(f"--skip '{unknown}' is not in the range; {suggest(unknown, names)}")
    if {names[0], names[-1]} & set(skip):
        raise InputError("--skip names an end of the range", "choose another --good or --bad instead")
    return set(skip)


def _unjudged(found: NestedSearch) -> set[str]:
    return {found.line.names[position] for position in found.result.seen.skipped}


def _provenance(folder: Path, record: str) -> Provenance | None:
    with suppress(InputError):  # records may have been deleted to save space
        return read_record(folder, record).start.provenance
    return None


def with_profiles(answer: Answer, task: BisectTask, journal: Journal, folder: Path) -> Answer:
    """Of the culprit against the revision before it. `journal` has what is left of the budget."""
    case, progress = task.case, journal.progress
    slower = answer.metric not in (*EVENTS, *NOT_OF_SPEED) and not case.workload.offline
    if not (answer.culprit and answer.before and slower):
        return answer
    began = time.monotonic()
    if journal.starts < 2 or began + 2 * Costs.of(journal.probes).start_s > journal.deadline:
        caveat = "not profiled: the budget ran out; the same command again only profiles"
        return answer.replace(caveats=(*answer.caveats, caveat))

    def built(revision: str) -> Variant:
        return Variant(case.target, prepare_revision(case.target, revision, progress))

    builds = [partial(built, revision) for revision in (answer.before.revision.name, answer.culprit)]
    try:
        profiled = Profiling([case], EngineSlot(folder, progress), folder, progress).run(builds)[case.id]
    finally:
        cache.release()
    return answer.replace(
        profiles=profiled.profiles,
        caveats=(*answer.caveats, *profiled.caveats),
        minutes=answer.minutes + (time.monotonic() - began) / 60,
    )
