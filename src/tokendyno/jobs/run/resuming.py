"""`--resume`: the run is judged again from its beginning, and each finished start is read back."""

import hashlib
import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.options import RunOptions
from tokendyno.data.records import Record
from tokendyno.data.redaction import redacted
from tokendyno.data.specs import Case
from tokendyno.data.store import finished_starts as store
from tokendyno.data.store.finished_starts import FinishedStart, RunRequest, SavedCase
from tokendyno.data.store.results import read_record, read_summary
from tokendyno.data.store.runs import new_run_name, run_path
from tokendyno.data.verdicts import CaseResult, Sample
from tokendyno.jobs.run.accepting import prompt_file_sha256
from tokendyno.jobs.run.fresh_starts import Rounds
from tokendyno.jobs.run.variants import Side


class Measured(NamedTuple):
    """One case in a finished start. Both have an item for each engine."""

    first: Sequence[Record]
    samples: Sequence[Sample]


def run_to_resume(results: Path) -> tuple[Path, RunRequest]:
    found = store.latest_run(results)
    if not found:
        raise InputError(
            f"there is no run to resume in {results}", "name its results folder, or start a new run"
        )
    return found


def with_resumed(options: RunOptions) -> RunOptions:
    """Takes what is not given from the run that is resumed."""
    if not options.resume:
        return options
    _, request = run_to_resume(options.results)
    then = {name: getattr(request, name) for name in ("accept", "image", "commit", "against")}
    then["replace"] = request.replace_baselines
    for name, value in then.items():
        if getattr(options, name) and getattr(options, name) != value:
            raise InputError(
                f"the run in {options.results} had another `{name}`", "leave it out, or start a new run"
            )
    return replace(options, **then, case=options.case or request.cases)


def open_run(options: RunOptions, cases: Sequence[Case], progress: Progress) -> tuple[str, RunRequest]:
    """The name and the request of a new run, or of the one that is resumed."""
    if options.resume:
        folder, request = run_to_resume(options.results)
        progress.note(
            f"resuming the run of {request.started_at:%Y-%m-%d %H:%M} UTC; no finished start is repeated"
        )
        return folder.name, request
    request = RunRequest(
        started_at=datetime.now(UTC),
        cases=tuple(case.id for case in cases),
        accept=options.accept,
        replace_baselines=options.replace,
        image=options.image,
        commit=options.commit,
        against=options.against,
    )
    return new_run_name(request.started_at), request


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

    def __init__(self, results: Path, folder: Path, progress: Progress) -> None:
        self._results, self._folder, self._progress = results, folder, progress
        self._waiting: dict[str, deque[FinishedStart]] = defaultdict(deque)
        self.builds: dict[str, Build] = {}  # by target id, so that a tag that has moved since is not followed
        self.count, self._reused_s = 0, 0.0
        for start in store.read_starts(folder):
            self._waiting[start.key].append(start)
            self.builds |= start.builds
            self.count += 1

    def clock(self) -> float:
        """Seconds, in which a start that is read back takes as long as it did. So budgets still hold."""
        return time.monotonic() + self._reused_s

    def once(
        self, sides: Sequence[Side], cases: Sequence[Case], make: Callable[[], Sequence[Rounds]]
    ) -> list[Measured]:
        """The next saved start of this kind, or else a new one."""
        key, began = key_of("fresh", sides, cases), time.monotonic()
        measured = self.take(key)
        if measured is None:
            measured = [Measured(rounds.first, rounds.samples) for rounds in make()]
            self.save(key, measured, time.monotonic() - began)
        return measured

    def take(self, key: str) -> list[Measured] | None:
        if not self._waiting[key]:
            return None
        start = self._waiting[key].popleft()
        try:
            measured = list(map(self._read, start.cases))
        except InputError as error:
            self._progress.note(f"  a finished start is made again: {error.problem}")
            return None
        self._reused_s += start.seconds
        for first, samples in measured:
            self._progress.note(f"{first[-1].case.id}, from before: {samples[-1].headline}")
        return measured

    def save(self, key: str, measured: Sequence[Measured], seconds: float) -> None:
        cases = [
            SavedCase(records=tuple(one.path for one in first), samples=tuple(own)) for first, own in measured
        ]
        ran = [one.start.provenance for first, _ in measured for one in first if one.start.arm == "candidate"]
        builds = {one.target.id: one.build for one in ran if one.target.track}
        self.count += 1
        start = FinishedStart(key=key, seconds=seconds, cases=tuple(cases), builds=builds)
        with suppress(RunnerError):  # on a full disk, the verdict matters more
            store.write_start(self._folder, self.count, start)

    def _read(self, saved: SavedCase) -> Measured:
        first = [read_record(self._results, path) for path in saved.records]
        pairs = zip(saved.samples, first, strict=True)
        return Measured(first, [sample.replace(answers=record.answers) for sample, record in pairs])
