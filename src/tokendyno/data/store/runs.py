"""Every run's verdicts: its own file under `runs/`, and `summary.json` for the latest."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from tokendyno.common.errors import InputError
from tokendyno.data.store.files import locked_folder, write_bytes, write_model
from tokendyno.data.store.results import RUNS, SUMMARY, read_summary, write_summary
from tokendyno.data.verdicts import Summary


class RunFile:
    """Runs that overlap in time share `summary.json`, like the shards of a night."""

    def __init__(self, results: Path, name: str, first: Summary) -> None:
        """Writes at once: the last run's summary must not pass for this one's."""
        self._results = results
        self._path = run_path(results, name)
        with locked_folder(results):
            self._earlier = _keep_earlier(results)
            self._before = _written_at(results)
        self.save(first)

    def save(self, summary: Summary) -> None:
        with locked_folder(self._results):
            write_model(self._path, summary)
            for path, written_at in _written_at(self._results).items():
                if path != self._path and self._before.get(path) != written_at:
                    with suppress(InputError):
                        summary = _together(summary, read_summary(path))
            write_summary(self._results, summary)

    def withdraw(self) -> None:
        """A typo measured nothing, and must not take the place of a verdict."""
        with locked_folder(self._results):
            alone = _written_at(self._results).items() - self._before.items()
            if self._earlier and len(alone) == 1:
                write_bytes(self._results / SUMMARY, self._earlier)
                self._path.unlink()


def earlier_runs(results: Path) -> Iterator[tuple[Path, Summary]]:
    """Those kept in a results folder, the latest first."""
    for path in sorted(results.glob(f"{RUNS}/*.json"), reverse=True):
        with suppress(InputError):
            yield path, read_summary(path)


def new_run_name(started_at: datetime) -> str:
    return f"{started_at:%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"


def run_path(results: Path, name: str) -> Path:
    return results / RUNS / f"{name}.json"


def _written_at(results: Path) -> dict[Path, tuple[int, int]]:
    """A rewritten file is a new one, so its inode tells even within one tick of the clock."""
    stats = {path: path.stat() for path in results.glob(f"{RUNS}/*.json")}
    return {path: (stat.st_mtime_ns, stat.st_ino) for path, stat in stats.items()}


def _keep_earlier(results: Path) -> bytes:
    """The summary as it is. One from `nightly merge` or an earlier release has no file under `runs/` yet."""
    try:
        summary, content = read_summary(results), (results / SUMMARY).read_bytes()
    except InputError:
        return b""
    if not any(results.glob(f"{RUNS}/{summary.started_at:%Y%m%d-%H%M%S-%f}-*.json")):
        write_bytes(run_path(results, new_run_name(summary.started_at)), content)
    return content


def _together(own: Summary, other: Summary) -> Summary:
    """Of a case that both measured, the worse verdict stands."""
    cases = {one.id: one for one in own.cases}
    for theirs in other.cases:
        cases[theirs.id] = min(cases.get(theirs.id, theirs), theirs, key=lambda one: one.outcome.rank)
    comparisons = {one.comparison.name: one for one in own.comparisons}
    for claim in other.comparisons:
        name = claim.comparison.name
        comparisons[name] = min(comparisons.get(name, claim), claim, key=lambda one: one.outcome.rank)
    return own.replace(
        finished=own.finished and other.finished,
        cases=tuple(cases.values()),
        comparisons=tuple(comparisons.values()),
        failed_tests=(*own.failed_tests, *other.failed_tests),
    )
