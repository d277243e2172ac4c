"""The starts that a run has finished, saved one by one so that `--resume` need not repeat them."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from tokendyno.data.base import Spec, Stored
from tokendyno.data.launch import Build
from tokendyno.data.store.files import read_model, write_model
from tokendyno.data.verdicts import Sample

RESUME = "resume"  # a folder for each run, named like its file under `runs/`
_RUN = "run.json"


class RunRequest(Stored):
    """What a run was asked to do."""

    started_at: datetime
    cases: tuple[str, ...]
    hardware_asked_for: tuple[str, ...] = ()
    options: dict[str, bool | str] = {}  # by name; paths are absolute


class SavedCase(Spec):
    records: tuple[str, ...]  # each engine's first round
    last_records: tuple[str, ...]  # and its last
    samples: tuple[Sample, ...]  # one an engine


class FinishedStart(Stored):
    """One start, or several that were alive together."""

    key: str  # a hash of all that it was asked
    seconds: float
    cases: tuple[SavedCase, ...]
    builds: dict[str, Build] = {}  # the candidate's, by target id


def latest_run(results: Path) -> tuple[Path, RunRequest] | None:
    path = max(results.glob(f"{RESUME}/*/{_RUN}"), default=None)
    return (path.parent, read_model(path, RunRequest, "run to resume")) if path else None


def write_request(folder: Path, request: RunRequest) -> None:
    write_model(folder / _RUN, request)


def read_starts(folder: Path) -> Iterator[FinishedStart]:
    """In the order in which they were made."""
    for path in sorted(folder.glob("[0-9]*.json")):
        yield read_model(path, FinishedStart, "finished start")


def write_start(folder: Path, number: int, start: FinishedStart) -> None:
    write_model(folder / f"{number:06}.json", start)
