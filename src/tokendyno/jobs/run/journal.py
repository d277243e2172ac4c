"""All that a run has measured, in order and on disk.

A run that is resumed is judged again from its beginning, and each start that it had finished is read back.
"""

import hashlib
import socket
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from tokendyno.analysis.planner import Event
from tokendyno.analysis.sample import assess
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.formatting import utc_minute
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.profiles import SourceProfile
from tokendyno.data.records import PROGRAM, Provenance, Record, StartInfo
from tokendyno.data.redaction import redacted
from tokendyno.data.specs import Case, Target
from tokendyno.data.store import finished_starts as store
from tokendyno.data.store.finished_starts import FinishedStart, SavedCase
from tokendyno.data.store.results import read_record, read_summary
from tokendyno.data.store.runs import run_path
from tokendyno.data.verdicts import CaseResult, Sample
from tokendyno.jobs.run.accepting import prompt_file_sha256
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.variants import Side, Variant
from tokendyno.launch.accelerators.matching import device_name
from tokendyno.launch.inputs import inputs_of
from tokendyno.launch.runtimes import runtime_of

Kind = Literal["screen", "fresh"]  # the first start of a case, or a later one
# A key must not change from one release to the next, so a field that is added since belongs here.
_NOT_IN_KEYS = {"demand": {"timed_requests"}}


class Measured(NamedTuple):
    """One case in a finished start. Each field has an item for each engine."""

    first: Sequence[Record]
    last: Sequence[Record]
    samples: Sequence[Sample]


def _key_text(target: Target) -> str:
    return redacted(target).model_dump_json(exclude=_NOT_IN_KEYS)


def _key_of(kind: Kind, sides: Sequence[Side], cases: Sequence[Case]) -> str:
    """A saved start stands in only for the same work, by the same build, on the same machine."""
    parts = [kind, socket.gethostname()]
    for (target, build), arm, _ in sides:
        parts += [_key_text(target), build.identity, build.label, arm]
    for case in sorted(cases, key=lambda one: one.id):
        keyed = case.replace(policy=case.policy.in_keys())
        parts += [
            redacted(keyed).model_dump_json(exclude={"target": _NOT_IN_KEYS, "workload": {"stress"}}),
            prompt_file_sha256(case.workload) or "",
        ]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()


class Journal:
    def __init__(
        self, results: Path, run: str, since: datetime, slot: EngineSlot, progress: Progress
    ) -> None:
        self._results, self._slot, self._progress = results, slot, progress
        self.folder = folder = results / store.RESUME / run
        self.events: list[Event] = []  # of every start after the screens
        self.starts: dict[str, StartInfo] = {}  # by id, the screens' too
        self._profiled = _profiled_so_far(results, run)
        self._waiting: dict[str, deque[FinishedStart]] = defaultdict(deque)
        self.builds: dict[str, Build] = {}  # by target id, so that a tag that has moved since is not followed
        self._count, self._reused_s = 0, 0.0
        self._read_back: set[str] = set()  # the ids of starts
        for start in store.read_starts(folder):
            self._waiting[start.key].append(start)
            self.builds |= start.builds
            self._count += 1
        self._since, saved = since, chain(*self._waiting.values())
        self._records_left = _records_left(results, since, saved) if folder.is_dir() else {}

    def clock(self) -> float:
        """Seconds, in which a start that is read back takes as long as it did."""
        return time.monotonic() + self._reused_s

    def add(self, event: Event) -> None:
        self.events.append(event)
        self.starts |= event.starts

    def read_back(
        self, kind: Kind, sides: Sequence[Side], cases: Sequence[Case]
    ) -> tuple[list[Measured], float] | None:
        """The next start of this kind that was saved before the run was killed, and its seconds."""
        waiting = self._waiting[_key_of(kind, sides, cases)]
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
            return measured, start.seconds
        return None

    def rounds_left(self, variant: Variant, case: Case) -> Iterator[Measured]:
        """Each that this build made of the case before the run was killed, unless it was saved as whole."""
        asked = _key_text(variant.target), redacted(case.workload), variant.build.label, "candidate"
        for path in self._records_left.get(case.workload_name, ()):
            with suppress(InputError):
                record = read_record(self._results, path)
                start, ran = record.start, record.start.provenance
                same = (
                    _key_text(record.case.target),
                    record.case.workload,
                    ran.build.label,
                    start.arm,
                ) == asked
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

    def save(
        self,
        kind: Kind,
        sides: Sequence[Side],
        cases: Sequence[Case],
        measured: Sequence[Measured],
        seconds: float,
    ) -> None:
        saved = [
            SavedCase(records=_paths(first), last_records=_paths(last), samples=tuple(samples))
            for first, last, samples in measured
        ]
        ran = [
            one.start.provenance for first, *_ in measured for one in first if one.start.arm == "candidate"
        ]
        builds = {one.target.id: one.build for one in ran if one.target.track}
        self._count += 1
        start = FinishedStart(
            key=_key_of(kind, sides, cases), seconds=seconds, cases=tuple(saved), builds=builds
        )
        with suppress(RunnerError):  # on a full disk, the verdict matters more
            store.write_start(self.folder, self._count, start)

    def caveats(self, samples: Sequence[Sample]) -> tuple[str, ...]:
        """Nothing here can tell whether somebody else's server was changed meanwhile."""
        earlier = [sample for sample in samples if sample.start in self._read_back]
        if not earlier:
            return ()
        since = utc_minute(min(sample.at for sample in earlier))
        return (f"this run was resumed; {len(earlier)} of {len(samples)} starts date from {since} on",)

    def profiles(self, case: Case, samples: Sequence[Sample]) -> tuple[SourceProfile, ...]:
        """Those that the killed run had made of the same starts."""
        before = self._profiled.get(case.id)
        same = before and [one.start for one in before.samples] == [one.start for one in samples]
        return before.profiles if before and same else ()

    def _read(self, saved: SavedCase) -> Measured:
        first = [read_record(self._results, path) for path in saved.records]
        last = [read_record(self._results, path) for path in saved.last_records]
        samples = []
        for sample, its_first, its_last in zip(saved.samples, first, last, strict=True):
            crashed_later = its_last.crash and not sample.crash
            samples.append((assess(its_last) if crashed_later else sample).replace(answers=its_first.answers))
        return Measured(first, last, samples)


def _profiled_so_far(results: Path, run: str) -> dict[str, CaseResult]:
    with suppress(InputError):
        return {result.id: result for result in read_summary(run_path(results, run)).cases if result.profiles}
    return {}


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
