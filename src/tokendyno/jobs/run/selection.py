"""Opens a matrix and chooses a run's cases, refusing what cannot work before anything is started."""

import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import groupby
from pathlib import Path

from tokendyno.analysis.gate.case_state import state_after
from tokendyno.common.errors import InputError, suggest
from tokendyno.data.nights import PastNight, Plan
from tokendyno.data.options import DEFAULT_MATRIX, RunOptions
from tokendyno.data.specs import Case, Comparison, Matrix, Target
from tokendyno.data.store.files import read_model
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.matrix import load_matrix
from tokendyno.matrix.select import select

# SHA-256 of the test files that earlier releases of `init` wrote. Add a template's before you change it.
_RELEASED_TESTS = {
    "39b51935994a8a0fff11607efbf2d4d54fb771fe354d724245b7c945bfe3c577",  # test_latency.py
    "d476a169cb91b1a3b287950c9a6410f8bcf8948db5a929595ef030c4159f5fad",  # test_throughput.py
}


def by_target(cases: Iterable[Case]) -> Iterator[tuple[Target, list[Case]]]:
    for _, group in groupby(cases, lambda case: case.target.id):
        own = list(group)
        yield own[0].target, own


def open_matrix(path: Path) -> Matrix:
    if not path.exists():
        raise InputError(f"there is no matrix at {path}", "run `tokendyno init`, or name one with --matrix")
    matrix = load_matrix(path, ENGINES, ACCELERATORS)
    for target, cases in by_target(matrix.cases):
        try:
            ENGINES[target.engine].check(target, [case.workload for case in cases])
        except InputError as error:
            raise InputError(f"{path}: {error.problem}", error.remedy) from error
    return matrix


def own_tests(matrix: Path) -> list[Path]:
    """The test files beside the matrix that `init` did not write, or that were edited since."""
    templates = (files("tokendyno") / "templates/perf_tests").iterdir()
    shipped = _RELEASED_TESTS | {_digest(path.read_bytes()) for path in templates if path.is_file()}
    # A matrix may also lie at the top of a large repository, whose other tests are not ours.
    depth = "**/" if matrix.parent.name == DEFAULT_MATRIX.parent.name else ""
    tests = (path for name in ("test_*.py", "*_test.py") for path in matrix.parent.glob(depth + name))
    return sorted({path for path in tests if path.is_file() and _digest(path.read_bytes()) not in shipped})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def with_seed(case: Case, options: RunOptions, run: str, past: Sequence[PastNight]) -> Case:
    """A fault is not mended by a seed that misses it, so a red case keeps its seed until it passes."""
    workload, state = case.workload, state_after(past)
    if not workload.stress:
        return case
    of_the_fault = state.last_trouble.seen.seed if state.last_trouble else None
    seeds = (
        options.seed and int(options.seed),
        workload.seed,
        of_the_fault if state.fault and not state.excused else None,
        zlib.crc32(run.encode()) % 1_000_000,  # the same when the run is resumed
    )
    return case.replace(workload=workload.replace(seed=next(seed for seed in seeds if seed is not None)))


def read_plan(options: RunOptions) -> Plan | None:
    if not options.plan:
        if options.shard:
            raise InputError("a shard is part of a plan", "name the plan's file too")
        return None
    plan = read_model(options.plan, Plan, "plan")
    shards = [shard.name for shard in plan.shards]
    if options.shard and options.shard not in shards:
        raise InputError(f"the plan has no shard '{options.shard}'; {suggest(options.shard, shards)}")
    return plan


def with_pull_request(options: RunOptions, target: Target, plan: Plan | None) -> RunOptions:
    """A target that the pull request builds is set against its base. Any other keeps to its baselines."""
    pull = plan and plan.pull_request
    return (
        replace(options, commit=pull.head, against=pull.base)
        if pull and target.id in pull.targets
        else options
    )


def choose_cases(matrix: Matrix, options: RunOptions) -> tuple[Case, ...]:
    named = options.case
    if plan := read_plan(options):
        shards = [shard for shard in plan.shards if not options.shard or shard.name == options.shard]
        named = named or tuple(case for shard in shards for case in shard.cases)
    return select(matrix, marker=options.marker, cases=named, tags=options.tag)


def comparisons_among(matrix: Matrix, cases: Iterable[Case]) -> list[Comparison]:
    ids = {case.id for case in cases}
    return [one for one in matrix.comparisons if one.case in ids and one.against in ids]


def hardware_asked_for(targets: Sequence[Target], options: RunOptions) -> set[str]:
    """Hardware that the user named, and whose absence is therefore an error rather than a skip."""
    names = {target.hardware.name for target in targets}
    if options.case or options.shard:
        return names
    return {name for name in names if name.casefold() in re.findall(r"[^\s()]+", options.marker.casefold())}
