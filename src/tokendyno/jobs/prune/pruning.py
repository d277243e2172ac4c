"""Chooses what goes, the oldest first, and removes it."""

import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.data.store.results import RUNS, SUMMARY
from tokendyno.jobs.prune.contents import Piece, bisects_in, runs_in, starts_of_baselines


def pieces_in(results: Path, baselines: Path) -> list[Piece]:
    """With the bisects of this machine that were given no folder of their own."""
    bisects = list(bisects_in(results))
    if not ((results / SUMMARY).is_file() or (results / RUNS).is_dir() or bisects):
        raise InputError(f"{results} is not a results folder: it has no {SUMMARY}")
    cached = bisects_in(cache_folder("bisects"))
    bisects += [(piece._replace(in_results=False), saved) for piece, saved in cached]
    of_bisects = {name for piece, saved in bisects if saved and piece.kept_for for name in saved.from_starts}
    return [*runs_in(results, starts_of_baselines(baselines), of_bisects), *(piece for piece, _ in bisects)]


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
