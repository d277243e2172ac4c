"""Names the root cause of a crash, rather than the many lines that follow from it."""

import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from tokendyno.data.evidence import Crash
from tokendyno.logs.sieve import blocks, excerpt, sift
from tokendyno.logs.signatures import ASKED_TO_STOP, CARRYING_ON, HANDLED, KINDS, QUOTING, READY, Depth


class _Signature(NamedTuple):
    kind: str
    depth: Depth
    pattern: str


_SIGNATURES = tuple(
    _Signature(name, depth, "|".join(patterns))
    for depth in Depth
    for name, kind in KINDS.items()
    if (patterns := (kind.causes, kind.symptoms, kind.aftermath)[depth])
)
# Once the engine is known to be dead, the exception that ends the next traceback says more than that.
_EXCEPTION = _Signature("engine_death", Depth.SYMPTOM, r"\b\w+(?:Error|Exception): \S")


def crash_of(kind: str, line: str) -> Crash:
    known = KINDS.get(kind, KINDS["engine_death"])
    return Crash(kind=kind, line=line, remedy=known.remedy, runner_fault=known.runner_fault)


def classify(lines: Iterable[str]) -> Crash | None:
    reader = CrashReader()
    for block in blocks(lines):
        reader.read(block)
    return reader.crash


class CrashReader:
    """Keeps the best explanation so far, and looks only for lines that could change it."""

    def __init__(self) -> None:
        self.crash: Crash | None = None
        self._depth: int = len(Depth)
        self._fatal = False  # no later sign of life can take the crash back
        self._stopping = False

    def read(self, block: bytes) -> None:
        for line in sift(block, self._wanted):
            if not re.search(QUOTING, line):
                self._read_line(line)

    def _wanted(self) -> tuple[str, ...]:
        if self._stopping:
            return READY
        if self.crash is None:
            return (*_patterns(len(Depth)), *ASKED_TO_STOP)
        if not self._fatal:
            return (*_patterns(len(Depth)), *READY, *CARRYING_ON)
        return (*_patterns(self._depth), *([_EXCEPTION.pattern] if self._depth == Depth.AFTERMATH else []))

    def _read_line(self, line: str) -> None:
        if self._stopping:  # processes that are told to stop die noisily; only a new start counts again
            self._stopping = False
        elif self._read_signature(line):
            return
        elif self.crash is None:
            self._stopping = bool(_search("|".join(ASKED_TO_STOP), line))
        elif not self._fatal and _search("|".join(READY + CARRYING_ON), line):
            self.crash, self._depth = None, len(Depth)

    def _read_signature(self, line: str) -> bool:
        for signature in (*_SIGNATURES, *([_EXCEPTION] if self._depth == Depth.AFTERMATH else [])):
            if not (match := _search(signature.pattern, line)):
                continue
            survivable = KINDS[signature.kind].survivable
            if survivable and re.search(HANDLED, line[: match.start()]):
                return False
            if signature.depth < self._depth:
                self.crash = crash_of(signature.kind, excerpt(line, match.start()))
                self._depth = signature.depth
            self._fatal |= not survivable
            return True
        return False


@cache
def _patterns(deeper_than: int) -> tuple[str, ...]:
    return tuple(signature.pattern for signature in _SIGNATURES if signature.depth < deeper_than)


def _search(pattern: str, line: str) -> re.Match[str] | None:
    return re.search(pattern, line, re.IGNORECASE)
