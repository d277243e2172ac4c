"""Collects what a log says about its engine: the first match of each clue, and the distinct warnings."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tokendyno.engines.logs.scan import excerpt, find_lines, matching

MOST_WARNINGS = 100
_MOST_WARNING_LINES = 5_000  # looked at; beyond them a log only repeats itself

# SGLang's lines begin with the time and the rank, and carry no level. Only the wording shows a warning.
_TIME_AND_RANK = r"\[\d{4}-\d\d-\d\d [\d:.]{8,12}(?: [\w ]{1,60})?\] "
_TROUBLE = (
    r"\b(?:not|no|cannot|only|but|instead|may|might|fail(?:s|ed|ure)?|error|timeout|timed out|fall\w* ?back"
    r"|disabl(?:e[ds]?|ing)|ignor(?:e[ds]?|ing)|skip(?:ped|ping)?|overrid\w+|exceed\w*|retract|slow|capped"
    r"|deprecated|experimental|invalid|missing|corrupted|un(?:able|available|expected|known|supported))\b"
)
_ROUTINE = (
    r"\[?(?:INFO|DEBUG)\b|\[[\w-]+\] \[|server_args=|Attention backend not|(?:Receive|Finish)\b"
    r"|Endpoint '/get_server_info'"  # we ask for it, for the sake of older versions
)
_WORDED_WARNING = re.compile(rf"{_TIME_AND_RANK}(?!{_ROUTINE})(.*{_TROUBLE}.*)", re.IGNORECASE)

# Python logging, Rust tracing, Python warnings, glog and llama.cpp.
_WARNING_MARKS = (
    r"\bWARN(?:ING)?\b",
    r"[a-z]Warning: ",
    r"\[W\d{3,4} ",
    r"^[\d.]+ W ",
    f"{_TIME_AND_RANK}.*{_TROUBLE}",
)
_WARNING = re.compile(
    r"(?:\bWARN(?:ING)?\b|^warning(?=: )|(?<=[a-z])Warning(?=: )|\[W\d{3,4}(?= )|^[\d.]+ W(?= ))"
    r"(?: [\d:. -]{8,32}\[?[\w./-]+:\d+\])?[\]:\s]*(.+)"
)
# Rust prints an optional value over three lines, as in the arguments that TGI logs.
_SPREAD_VALUE = re.compile(rb"Some\(\n +([^\n]{1,200}),\n +\)")
_VARYING = re.compile(r"\b(?:0x[0-9a-f]+|[0-9a-f-]{16,}|\d+(?:[.,:]\d+)*(?:[mnµ]?s)?)\b|/tmp/\S+")


class Clue(NamedTuple):
    """A line that matches `pattern` shows `fact`. The value may name groups; None means the line itself."""

    fact: str
    pattern: str
    value: str | None = r"\1"


class ClueReader:
    def __init__(self, clues: Iterable[Clue]) -> None:
        self.found: dict[Clue, str] = {}
        self.warnings: dict[str, None] = {}  # a set that keeps its order
        self._clues = tuple(dict.fromkeys(clues))
        self._patterns = tuple(clue.pattern for clue in self._clues)
        self._warning_lines = 0

    def read(self, block: bytes) -> None:
        if b"Some(\n" in block:
            block = _SPREAD_VALUE.sub(rb"Some(\1)", block)
        for line in find_lines(block, self._wanted):
            self._read_clues(line)
            self._read_warning(line)

    def _wanted(self) -> tuple[str, ...]:
        missing = (clue.pattern for clue in self._clues if clue not in self.found)
        return (*missing, *(_WARNING_MARKS if self._wants_warnings else ()))

    @property
    def _wants_warnings(self) -> bool:
        return self._warning_lines < _MOST_WARNING_LINES and len(self.warnings) < MOST_WARNINGS

    def _read_clues(self, line: str) -> None:
        for clue in (self._clues[index] for index in matching(self._patterns, line)):
            if clue not in self.found and (match := re.search(clue.pattern, line, re.IGNORECASE)):
                value = None if clue.value is None else match.expand(clue.value)
                self.found[clue] = excerpt(line, match.start()) if value is None else excerpt(value)

    def _read_warning(self, line: str) -> None:
        if self._wants_warnings and (match := _WARNING.search(line) or _WORDED_WARNING.search(line)):
            self.warnings[_VARYING.sub("#", excerpt(match[1], width=2000))[:240]] = None
        self._warning_lines += 1
