"""Removes old results, the oldest first, in pieces that go whole or stay whole. What is needed stays."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.data.store.bisection import PROBES, SavedProbes
from tokendyno.data.store.files import read_model
from tokendyno.data.store.finished_starts import RESUME
from tokendyno.data.store.results import RUNS, SUMMARY, read_summary
from tokendyno.data.verdicts import Baseline

# From the text, so that a file of any release, or a damaged one, still keeps what it names.
_START = re.compile(rb'"starts/([^/"]+)/')
_START_FOLDERS = ("starts", "ab/starts")
_IN_PROGRESS_S = 86_400  # what was written since, and is not finished, may still be going
_GOING = "an unfinished run of the last day, which may be going or be resumed"


class Piece(NamedTuple):
    """A run with its starts, a start of no run, or a bisect."""

    name: str
    paths: list[Path]
    changed_at: float  # Unix time
    size: int
    kept_for: str = ""  # why it must stay
    in_results: bool = True  # only then does its size count


class _Survey(NamedTuple):
    """Files of runs."""

    finished: set[Path]
    remembering: set[Path]  # an entry under `known`, also one that is yet to be written, rests on these
    known: set[Path]  # those of them in which a case's last verdict is a known fault


def bisects_in(folder: Path) -> Iterator[tuple[Piece, SavedProbes | None]]:
    for path in sorted(folder.glob("bisect-" + "[0-9a-f]" * 12)):
        saved = None
        with suppress(InputError):
            saved = read_model(path / PROBES, SavedProbes, "saved bisect")
        yield _piece(path.name, [path], "" if saved and saved.finished else "an open bisect"), saved


def starts_of_baselines(baselines: Path) -> set[str]:
    """A baseline that cannot be read raises, since nobody can tell what it needs."""
    files = sorted(baselines.glob("*/*/**/*.json"))
    return {start.id for path in files for start in read_model(path, Baseline, "baseline").starts}


def runs_in(results: Path, of_baselines: set[str], of_bisects: set[str]) -> Iterator[Piece]:
    """Both sets hold the ids of starts."""
    starts = {path.name: path for folder in _START_FOLDERS for path in results.glob(f"{folder}/*")}
    for name in sorted(of_baselines & starts.keys()):
        yield _piece(f"starts/{name}", [starts.pop(name)], "a baseline")
    files = sorted(results.glob(f"{RUNS}/*.json"), reverse=True)
    latest = _starts_named_in([results / SUMMARY])
    survey = _survey(files)
    for path in files:  # a start that two runs name goes with the later one
        resume = results / RESUME / path.stem
        named = _starts_named_in([path, *resume.glob("*.json")])
        reasons = {
            "the latest run": path == files[0] or bool(named & latest),
            "an open bisect": bool(named & of_bisects),
            "a known fault": path in survey.known,
            _GOING: time.time() - path.stat().st_mtime < _IN_PROGRESS_S and path not in survey.finished,
        }
        if path in survey.remembering and not any(reasons.values()):  # its starts are not needed
            yield _piece(f"{RUNS}/{path.name}", [path], "each case's last verdict and last fault")
            continue
        own = [starts.pop(name) for name in sorted(named & starts.keys())]
        paths = [path, *filter(Path.exists, [resume]), *own]
        yield _piece(f"{RUNS}/{path.name}", paths, _first_that_holds(reasons))
    for name, path in starts.items():
        piece = _piece(str(path.relative_to(results)), [path])
        reasons = {
            "the latest run": name in latest,
            "an open bisect": name in of_bisects,
            _GOING: time.time() - piece.changed_at < _IN_PROGRESS_S,
        }
        yield piece._replace(kept_for=_first_that_holds(reasons))


def _first_that_holds(reasons: Mapping[str, bool]) -> str:
    return next((reason for reason, holds in reasons.items() if holds), "")


def _starts_named_in(files: list[Path]) -> set[str]:
    texts = (path.read_bytes() for path in files if path.is_file())
    return {name.decode(errors="replace") for text in texts for name in _START.findall(text)}


def _survey(files: list[Path]) -> _Survey:
    """The latest comes first."""
    survey = _Survey(set(), set(), set())
    judged, faulted = set[str](), set[str]()
    for path in files:
        try:
            summary = read_summary(path)
        except InputError:
            continue
        if summary.finished:
            survey.finished.add(path)
        with_fault = {result.id for result in summary.cases if result.trouble}
        with_verdict = with_fault | {result.id for result in summary.cases if result.outcome.good}
        if (with_fault - judged) & {result.id for result in summary.cases if result.known}:
            survey.known.add(path)
        if with_fault - faulted or with_verdict - judged:
            survey.remembering.add(path)
        judged |= with_verdict
        faulted |= with_fault
    return survey


def _piece(name: str, paths: list[Path], kept_for: str = "") -> Piece:
    """Links are never followed."""
    folders = (path for path in paths if not path.is_symlink())
    inside = [Path(root, file) for path in folders for root, _, files in os.walk(path) for file in files]
    stats = [path.lstat() for path in (*inside, *(one for one in paths if one.is_symlink() or one.is_file()))]
    changed_at = max((stat.st_mtime for stat in stats), default=paths[0].lstat().st_mtime)
    return Piece(name, paths, changed_at, sum(stat.st_size for stat in stats), kept_for)


def pieces_in(results: Path, baselines: Path) -> list[Piece]:
    """With what this machine's cache holds of bisects and of shrinking."""
    bisects = list(bisects_in(results))
    if not ((results / SUMMARY).is_file() or (results / RUNS).is_dir() or bisects):
        raise InputError(f"{results} is not a results folder: it has no {SUMMARY}")
    cached = bisects_in(cache_folder("bisects"))
    bisects += [(piece._replace(in_results=False), saved) for piece, saved in cached]
    of_bisects = {name for piece, saved in bisects if saved and piece.kept_for for name in saved.from_starts}
    shrinks = (_piece(f"shrinks/{path.name}", [path]) for path in sorted(cache_folder("shrinks").glob("*")))
    return [
        *runs_in(results, starts_of_baselines(baselines), of_bisects),
        *(piece for piece, _ in bisects),
        *(one._replace(in_results=False) for one in shrinks if time.time() - one.changed_at > _IN_PROGRESS_S),
    ]


def size_in_results(pieces: Sequence[Piece]) -> int:
    return sum(piece.size for piece in pieces if piece.in_results)


def to_remove(pieces: Sequence[Piece], days: float | None, size: float | None) -> Iterator[Piece]:
    """`size` is in bytes."""
    left, now = size_in_results(pieces), time.time()
    for piece in sorted(pieces, key=lambda one: one.changed_at):
        too_old = days is not None and now - piece.changed_at > days * 86_400
        too_much = size is not None and left > size and piece.in_results
        if not piece.kept_for and (too_old or too_much):
            left -= piece.size if piece.in_results else 0
            yield piece


def remove(piece: Piece) -> None:
    """A run's summary goes first, so that none is left without its records."""
    for path in piece.paths:
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        except OSError as error:
            raise RunnerError(f"cannot remove {path}: {error.strerror}", "check its owner") from error
