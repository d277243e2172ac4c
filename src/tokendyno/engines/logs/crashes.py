"""Names the root cause of a crash, rather than the many lines that follow from it."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from tokendyno.data.evidence import Crash
from tokendyno.engines.logs.echoes import MANY_LINES, NEXT_ENTRY, without_echoes
from tokendyno.engines.logs.lines import plain
from tokendyno.engines.logs.scan import blocks, excerpt, find_lines, matching
from tokendyno.engines.logs.signatures import (
    ASKED_TO_STOP,
    CANCELLED,
    CARRYING_ON,
    HANDLED,
    KINDS,
    KUBELET_ERROR,
    NO_REPORT,
    QUOTING,
    READY,
    SERVED,
    STARTING,
    Kind,
)
from tokendyno.engines.logs.tracebacks import LINES_NEEDED, continued, final_exception, rest_of


class _Rank(IntEnum):
    """How well a line explains a crash. The first line of the lowest rank names it."""

    FATAL_CAUSE = 0
    CAUSE = 1  # one that an engine can survive, such as running out of memory
    RUNNER_CAUSE = 2  # the last of the causes, since blaming the runner would hide a regression
    SYMPTOM = 3
    PASSING = 4  # a symptom that engines log many times and live on
    AFTERMATH = 5
    NOTHING = 6


class _Signature(NamedTuple):
    kind: str
    rank: _Rank
    pattern: str
    survivable: bool = False


def _rank_of_causes(kind: Kind) -> _Rank:
    if kind.survivable and kind.runner_fault:
        return _Rank.RUNNER_CAUSE
    return _Rank.CAUSE if kind.survivable or kind.secondary else _Rank.FATAL_CAUSE


def _signatures() -> list[_Signature]:
    """Causes come first, then symptoms, then aftermath, each in the order of the kinds."""
    groups = [(name, _rank_of_causes(kind), kind.causes) for name, kind in KINDS.items()]
    groups += [(name, _Rank.SYMPTOM, kind.symptoms) for name, kind in KINDS.items()]
    groups += [(name, _Rank.AFTERMATH, kind.aftermath) for name, kind in KINDS.items()]
    signatures = [
        _Signature(name, rank, "|".join(patterns), KINDS[name].survivable)
        for name, rank, patterns in groups
        if patterns
    ]
    for name, kind in KINDS.items():
        signatures += [_Signature(name, _Rank.PASSING, pattern, survivable=True) for pattern in kind.passing]
    return signatures


_SIGNATURES = _signatures()
_PATTERNS = tuple(signature.pattern for signature in _SIGNATURES)
_BEYOND_DOUBT = tuple(one for one in _SIGNATURES if one.rank < _Rank.SYMPTOM and not one.survivable)
# Once the engine is known to be dead, the exception that ends the next traceback says more than that.
_EXCEPTION = _Signature(
    "engine_death", _Rank.SYMPTOM, r"\b\w+(?:Error|Exception): \S|(?:^|\] )\w+Error$|what\(\): +\S"
)
_TRACEBACKS_READ = 1_000  # later ones are those of the requests that were open
_TAIL_BYTES = 1 << 18  # kept of a block, in case the log ends there


def crash_of(kind: str, line: str) -> Crash:
    known = KINDS[kind]
    return Crash(kind=kind, line=line, remedy=known.remedy, runner_fault=known.runner_fault)


def classify(lines: Iterable[str], *, only_fatal: bool = False) -> Crash | None:
    """`only_fatal` leaves out what an engine may yet recover from: running out of memory, a traceback."""
    reader = CrashReader()
    for block in blocks(lines):
        reader.read(block)
    if only_fatal and not reader.fatal:
        return None
    return reader.conclude()


class CrashReader:
    """Keeps the best explanation so far, and looks only for lines that could change it."""

    def __init__(self) -> None:
        self.fatal = False  # no later sign of life can take the crash back
        self._crash: Crash | None = None
        self._rank = _Rank.NOTHING
        self._outlived = False
        self._stopping = False
        self._in_echo = False
        self._tracebacks = 0
        self._rest: tuple[str, ...] = ()  # the line that the crash's own goes on in
        self._last_blocks: deque[bytes] = deque(maxlen=2)

    def read(self, block: bytes) -> None:
        self._last_blocks.append(block[-_TAIL_BYTES:])
        for line in find_lines(block, self._wanted):
            self._take(line)

    def _take(self, line: str) -> None:
        own_words = re.sub(KUBELET_ERROR, "", without_echoes(line))
        if self._crash and self._rest and matching(self._rest, own_words):
            self._name(self._crash.kind, excerpt(continued(self._crash.line, own_words)))
        self._in_echo = bool(matching(MANY_LINES, own_words))
        if not matching(QUOTING, own_words):
            self._read_line(own_words)

    def conclude(self) -> Crash | None:
        """What the log shows, if it ends here."""
        if self.fatal or self._stopping or (self._crash and not self._outlived):
            return self._crash
        tail = b"\n".join(self._last_blocks).rsplit(b"\n", LINES_NEEDED)[-LINES_NEEDED:]
        exception = final_exception([line.decode(errors="replace") for line in tail])
        return crash_of("uncaught_exception", excerpt(exception)) if exception else self._crash

    def outlived(self, crash: Crash | None) -> bool:
        """Whether the engine served requests after that line, which `conclude` gave."""
        return self._outlived and crash is self._crash

    def _wanted(self) -> tuple[str, ...]:
        if self._in_echo:
            return NEXT_ENTRY
        wanted = self._rest + MANY_LINES + (() if self.fatal else CANCELLED)
        if self._stopping:  # processes that are told to stop die noisily, but do not fault on a device
            return wanted + tuple(one.pattern for one in _BEYOND_DOUBT) + STARTING + READY
        wanted += _better_than(self._rank, or_fatal=not self.fatal)
        if not self.fatal:
            wanted += ASKED_TO_STOP
        if self._can_be_outlived:
            wanted += READY + CARRYING_ON + (() if self._outlived else SERVED)
        if self._wants_exception:
            wanted += (_EXCEPTION.pattern,)
        return wanted

    @property
    def _can_be_outlived(self) -> bool:
        if self._crash is None:
            return False
        return not self.fatal or (self._crash.kind == "hardware_fault" and not self._outlived)

    @property
    def _wants_exception(self) -> bool:
        return self.fatal and self._rank == _Rank.AFTERMATH and self._tracebacks < _TRACEBACKS_READ

    def _read_line(self, line: str) -> None:
        self._tracebacks += self._wants_exception
        found = [_SIGNATURES[index] for index in matching(_PATTERNS, line)]
        if self._stopping:
            found = [signature for signature in found if signature in _BEYOND_DOUBT]
        if found:
            # The best one stands for the line. The others can only show that it was fatal.
            reported = [signature for signature in found if _is_reported(signature, line)]
            if reported:
                self._note(reported[0], line)
                self._stopping = False
                self.fatal |= not all(signature.survivable for signature in reported)
        elif not self.fatal and matching(CANCELLED, line):
            self._cancel(line)
        elif self._stopping:
            self._stopping = not matching(STARTING + READY, line)
        elif self._wants_exception and matching((_EXCEPTION.pattern,), line):
            self._note(_EXCEPTION, line)
        elif not self.fatal and matching(ASKED_TO_STOP, line):
            self._stopping = True
        elif not self.fatal and matching(READY + CARRYING_ON, line):
            self._crash, self._rank, self._rest = None, _Rank.NOTHING, ()
        elif self._can_be_outlived and matching(READY + CARRYING_ON + SERVED, line):
            self._give_way()

    def _note(self, signature: _Signature, line: str) -> None:
        if signature.rank < self._rank:
            self._name(signature.kind, excerpt(line, _position(signature, line)))
            self._rank = signature.rank

    def _name(self, kind: str, line: str) -> None:
        self._crash = crash_of(kind, line)
        self._rest = rest_of(line)
        self._outlived = False

    def _cancel(self, line: str) -> None:
        """An engine that has shown no life since an error may have hung on it until its time was up."""
        if self._outlived or not self._crash:
            self._name("job_cancelled", excerpt(line))
            self._rank = _Rank.SYMPTOM
        self.fatal = self._stopping = True

    def _give_way(self) -> None:
        """The engine outlived the line, which may still be why requests failed. A later crash wins."""
        assert self._crash
        self._outlived, self._rest = True, ()
        if self.fatal:  # a fault of the hardware
            self._rank = _Rank.CAUSE
        elif self._crash.runner_fault:
            self._rank = _Rank.NOTHING
        else:  # streams still begin with 200 between running out of memory and "the engine is dead"
            self._rank = _Rank.AFTERMATH


class CrashSieve(CrashReader):
    """Picks from a flood the few lines that lead a reader to the same crash as all of them would."""

    def __init__(self) -> None:
        super().__init__()
        self._kinds_given: set[str] = set()
        self._held: list[str] = []  # a repeat of an outlived kind, which matters only if it proves fatal

    def sift(self, text: str) -> Iterator[str]:
        block = plain(text).replace("\r", "\n").encode()
        for line in find_lines(block, self._wanted):
            before, stood, was_stopping = self._state, self._standing, self._stopping
            self._take(line)
            if self._state == before:
                continue
            is_repeat = self._standing in self._kinds_given and bool(self._held or not stood)
            if self.fatal or self._stopping != was_stopping or (self._standing and not is_repeat):
                yield from (*self._held, line)
                self._held = []
                self._kinds_given.add(self._standing or "")
            elif is_repeat:
                self._held.append(line)
            elif self._held:  # the engine outlived it again
                self._held = []
            else:
                yield line

    @property
    def _state(self) -> tuple[object, ...]:
        return self._crash, self._outlived, self.fatal, self._stopping

    @property
    def _standing(self) -> str | None:
        """The kind of the crash that the engine has not outlived."""
        return self._crash.kind if self._crash and not self._outlived else None


def _position(signature: _Signature, line: str) -> int:
    match = re.search(signature.pattern, line, re.IGNORECASE)
    return match.start() if match else 0


def _is_reported(signature: _Signature, line: str) -> bool:
    before = line[: _position(signature, line)]
    if signature.survivable and re.search(HANDLED, before):
        return False
    return not re.search(NO_REPORT, before)


@cache
def _better_than(rank: _Rank, *, or_fatal: bool) -> tuple[str, ...]:
    return tuple(one.pattern for one in _SIGNATURES if one.rank < rank or (or_fatal and not one.survivable))
