"""`--resume`: the run is judged again from its beginning, and each finished start is read back."""

import hashlib
import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.analysis.sample import assess
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.formatting import utc_minute
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.options import RunOptions
from tokendyno.data.records import PROGRAM, Provenance, Record
from tokendyno.data.redaction import redacted
from tokendyno.data.specs import Case
from tokendyno.data.store import finished_starts as store
from tokendyno.data.store.finished_starts import FinishedStart, RunRequest, SavedCase
from tokendyno.data.store.results import read_record, read_summary
from tokendyno.data.store.runs import new_run_name, run_path
from tokendyno.data.verdicts import CaseResult, Outcome, Sample
from tokendyno.jobs.run.accepting import prompt_file_sha256
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.fresh_starts import Rounds
from tokendyno.jobs.run.variants import Side, Variant
from tokendyno.launch.accelerators.matching import device_name
from tokendyno.launch.inputs import inputs_of
from tokendyno.launch.runtimes import runtime_of

# A resumed run keeps these options. Its cases are kept too, however they were chosen.
_PATHS = ("matrix", "baselines", "history", "plan")
_KEPT = (*_PATHS, "accept", "replace", "strict", "profile", "image", "commit", "against", "shard")
_NEW_RUN = "or start a new run"


class Measured(NamedTuple):
    """One case in a finished start. Each field has an item for each engine."""

    first: Sequence[Record]
    last: Sequence[Record]
    samples: Sequence[Sample]

    @classmethod
    def of(cls, rounds: Rounds) -> "Measured":
        return cls(rounds.first, rounds.latest, rounds.samples)


def with_resumed(options: RunOptions) -> RunOptions:
    """Takes what is not given from the run that is resumed."""
    if not options.resume:
        return options
    _, request = _run_to_resume(options.results)
    for name, value in _kept(options).items():
        if getattr(options, name) != getattr(RunOptions, name) and value != request.options.get(name):
            raise InputError(
                f"the run in {options.results} had another `{name}`", f"leave it out, {_NEW_RUN}"
            )
    then = {name: value for name, value in request.options.items() if name in _KEPT}
    paths = {name: Path(str(value)) for name, value in then.items() if name in _PATHS}
    kept: dict[str, Any] = then | paths
    return replace(options, **kept, case=options.case or request.cases)


def open_run(
    options: RunOptions, cases: Sequence[Case], hardware_asked_for: Iterable[str], progress: Progress
) -> tuple[str, RunRequest]:
    """The name and the request of a new run, or of the one that is resumed."""
    ids = tuple(case.id for case in cases)
    if not options.resume:
        request = RunRequest(
            started_at=datetime.now(UTC),
            cases=ids,
            hardware_asked_for=tuple(sorted(hardware_asked_for)),
            options=_kept(options),
        )
        return new_run_name(request.started_at), request
    folder, request = _run_to_resume(options.results)
    if other := sorted(set(ids) ^ set(request.cases)):  # its summary would lose their verdicts
        raise InputError(
            f"the run in {options.results} had other cases, as {other[0]} shows",
            f"resume it without choosing any, {_NEW_RUN}",
        )
    progress.note(f"resuming the run of {utc_minute(request.started_at)}; no finished start is repeated")
    return folder.name, request


def _kept(options: RunOptions) -> dict[str, bool | str]:
    given = {name: value for name in _KEPT if (value := getattr(options, name))}
    return {name: str(value.absolute()) if name in _PATHS else value for name, value in given.items()}


def _run_to_resume(results: Path) -> tuple[Path, RunRequest]:
    found = store.latest_run(results)
    if not found:
        raise InputError(f"there is no run to resume in {results}", f"name its results folder, {_NEW_RUN}")
    if _is_complete(run_path(results, found[0].name)):  # it would end green with nothing measured
        raise InputError(f"the last run in {results} has finished, so nothing is left", "start a new run")
    return found


def _is_complete(run_file: Path) -> bool:
    with suppress(InputError):
        summary = read_summary(run_file)
        return summary.finished and all(one.outcome is not Outcome.ERROR for one in summary.results)
    return False


def earlier_profiles(results: Path, run: str) -> dict[str, CaseResult]:
    """By case id, the results that the run has profiled so far."""
    with suppress(InputError):
        return {result.id: result for result in read_summary(run_path(results, run)).cases if result.profiles}
    return {}


def key_of(kind: str, sides: Sequence[Side], cases: Sequence[Case]) -> str:
    """A saved start stands in only for the same work, by the same build, on the same machine."""
    parts = [kind, socket.gethostname()]
    for (target, build), arm, _ in sides:
        parts += [redacted(target).model_dump_json(), build.identity, build.label, arm]
    for case in sorted(cases, key=lambda one: one.id):
        parts += [redacted(case).model_dump_json(), prompt_file_sha256(case.workload) or ""]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


class FinishedStarts:
    """Saves each start of a run, and hands out in turn those that it had saved before it was killed."""

    def __init__(
        self, results: Path, folder: Path, since: datetime, slot: EngineSlot, progress: Progress
    ) -> None:
        self._results, self._folder, self._slot, self._progress = results, folder, slot, progress
        self._waiting: dict[str, deque[FinishedStart]] = defaultdict(deque)
        self.builds: dict[str, Build] = {}  # by target id, so that a tag that has moved since is not followed
        self.count, self._reused_s = 0, 0.0
        self._read_back: set[str] = set()  # the ids of starts
        for start in store.read_starts(folder):
            self._waiting[start.key].append(start)
            self.builds |= start.builds
            self.count += 1
        self._since, saved = since, chain(*self._waiting.values())
        self._records_left = _records_left(results, since, saved) if folder.is_dir() else {}

    def clock(self) -> float:
        """Seconds, in which a start that is read back takes as long as it did. So budgets still hold."""
        return time.monotonic() + self._reused_s

    def once(
        self, sides: Sequence[Side], cases: Sequence[Case], make: Callable[[], Sequence[Rounds]]
    ) -> list[Measured]:
        """The next saved start of this kind, or else a new one."""
        measured = self.take("fresh", sides, cases)
        if measured is None:
            began = time.monotonic()
            measured = list(map(Measured.of, make()))
            self.save(key_of("fresh", sides, cases), measured, time.monotonic() - began)
        return measured

    def take(self, kind: str, sides: Sequence[Side], cases: Sequence[Case]) -> list[Measured] | None:
        waiting = self._waiting[key_of(kind, sides, cases)]
        while waiting:
            start = waiting.popleft()
            try:
                measured = list(map(self._read, start.cases))
                for side, record in zip(sides, measured[0].first, strict=True):
                    self._check_unchanged(record.start.provenance, side.variant)
            except InputError as error:
                self._progress.note(f"  a finished start is made again: {error.problem}")
                continue
            self._reused_s += start.seconds
            for one in measured:
                self.note_read_back(one)
            return measured
        return None

    def rounds_left(self, variant: Variant, case: Case) -> Iterator[Measured]:
        """Each that this build made of the case before the run was killed, unless it was saved as whole."""
        asked = redacted(variant.target), redacted(case.workload), variant.build.label, "candidate"
        for path in self._records_left.get(case.workload_name, ()):
            with suppress(InputError):
                record = read_record(self._results, path)
                start, ran = record.start, record.start.provenance
                same = (record.case.target, record.case.workload, ran.build.label, start.arm) == asked
                if same and start.at >= self._since:
                    # Not by its other inputs: the engine itself may have written to one of them.
                    program = {name: value for name, value in ran.inputs.items() if name == PROGRAM}
                    self._check_unchanged(ran.replace(inputs=program), variant)
                    yield Measured([record], [record], [assess(record)])

    def note_read_back(self, measured: Measured) -> None:
        self._read_back |= {sample.start for sample in measured.samples}
        self._progress.note(f"{measured.first[-1].case.id}, from before: {measured.samples[-1].headline}")

    def _check_unchanged(self, then: Provenance, variant: Variant) -> None:
        """Of what the matrix does not say. What either side could not tell is taken to be the same."""
        target, build = variant
        devices = runtime_of(target, build).devices(target)
        pairs = {
            "the device": (then.device, device_name(target.hardware, devices)),
            "the driver": (then.driver, devices[0].driver if devices else None),
            "the model revision": (then.model_revision, self._slot.weights_of(target, build).identity),
            **{name: (then.inputs.get(name), value) for name, value in inputs_of(target).items()},
        }
        if changed := [name for name, (old, new) in pairs.items() if old and new and old != new]:
            raise InputError(f"{changed[0]} has changed since")

    def save(self, key: str, measured: Sequence[Measured], seconds: float) -> None:
        cases = [
            SavedCase(records=_paths(first), last_records=_paths(last), samples=tuple(samples))
            for first, last, samples in measured
        ]
        ran = [
            one.start.provenance for first, *_ in measured for one in first if one.start.arm == "candidate"
        ]
        builds = {one.target.id: one.build for one in ran if one.target.track}
        self.count += 1
        start = FinishedStart(key=key, seconds=seconds, cases=tuple(cases), builds=builds)
        with suppress(RunnerError):  # on a full disk, the verdict matters more
            store.write_start(self._folder, self.count, start)

    def with_caveat(self, result: CaseResult) -> CaseResult:
        """Nothing here can tell whether somebody else's server was changed meanwhile."""
        earlier = [sample for sample in result.samples if sample.start in self._read_back]
        if not earlier:
            return result
        since = utc_minute(min(sample.at for sample in earlier))
        caveat = f"this run was resumed; {len(earlier)} of {len(result.samples)} starts date from {since} on"
        return result.replace(caveats=(*result.caveats, caveat))

    def _read(self, saved: SavedCase) -> Measured:
        first = [read_record(self._results, path) for path in saved.records]
        last = [read_record(self._results, path) for path in saved.last_records]
        samples = []
        for sample, its_first, its_last in zip(saved.samples, first, last, strict=True):
            crashed_later = its_last.crash and not sample.crash
            samples.append((assess(its_last) if crashed_later else sample).replace(answers=its_first.answers))
        return Measured(first, last, samples)


def _records_left(results: Path, since: datetime, saved: Iterable[FinishedStart]) -> dict[str, list[str]]:
    """By workload, those that may hold a fault. The name of a start begins with its time."""
    whole = {
        (sample.start, Path(path).stem)
        for start in saved
        for case in start.cases
        for sample, path in zip(case.samples, case.records, strict=True)
        if not sample.broken
    }
    left = defaultdict(list)
    for folder in sorted(results.glob("starts/*")):
        for path in sorted(folder.rglob("*.json")) if folder.name >= f"{since:%Y%m%d-%H%M%S}" else ():
            if (folder.name, path.stem) not in whole:
                left[path.stem].append(str(path.relative_to(results)))
    return left


def _paths(records: Sequence[Record]) -> tuple[str, ...]:
    return tuple(record.path for record in records)
