"""Finds the uncaught exception that a log ends in, and the rest of a message that takes several lines."""

import re
from collections.abc import Sequence

from tokendyno.engines.logs.echoes import without_echoes
from tokendyno.engines.logs.scan import matching
from tokendyno.engines.logs.signatures import CARRYING_ON, READY, SERVED

LINES_NEEDED = 500  # of the log's end: a traceback, and what a process prints as it exits
_MOST_LINES_AFTER = 100  # the rest of a long message, and warnings of leaks

_HEADER = "Traceback (most recent call last):"
_FRAME = re.compile(rf'{re.escape(_HEADER)}|  File \\?"[^"]+", line \d+(?:, in |$|\\n)')
_EXCEPTION = re.compile(r"(?:\w+\.)*(?:[A-Z]\w*[a-z]\w*|\w+\.\w+)(?:: |:?$|\\n)")
_PANIC = re.compile(r"thread 'main' (?:\(\d+\) )?panicked at |^panic: ")  # Rust, Go
_ON_REQUEST = re.compile(r"KeyboardInterrupt|SystemExit|CancelledError")

# What catches an exception puts a level before each line of the traceback, or one of these lines above it.
_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARN(?:ING)?|ERROR)\b")
_CAUGHT = re.compile(
    r"Exception (?:ignored|in ASGI application|in callback|in thread)|--- Logging error ---"
    r"|exception was never retrieved|\b(?:future|handle): <"
)
_CHAINED = re.compile(r"During handling of the above exception|The above exception was the direct cause")

_ROUTINE = re.compile(
    r'(?<!NCCL )\b(?:INFO|DEBUG)\b|^[\d.]+ [DI] |"level": ?"(?:info|debug)"'
    r"|\b(?:srv|slot) +\w+: |Parsed message: "  # llama.cpp may leave out the level
)
_EXITING = re.compile(r"shut ?down|shutting down|exiting|finished server process|terminat", re.IGNORECASE)

# The ends of lines that only announce their reason, each with the later line that gives it.
_RESTS = {
    r"\w:$": r"\S",
    r"validation errors? for \S+(?: [\w.]+)?$": r"\S",  # pydantic's, which may name a field first
    r"CUDBG_EXCEPTION_\w+ \(\d+\)$": r"coredump: +#0\s",  # the innermost frame names the kernel
}
_BEFORE_EXCEPTION = re.compile(r"(.*?)[\w.]+(?:Error|Exception):")
_NOT_THE_REASON = re.compile(r"^.*coredump: +| \[type=.*")  # pydantic goes on to quote its whole input


def rest_of(line: str) -> tuple[str, ...]:
    """The pattern of the line that this one goes on in, if it does."""
    return tuple(rest for ending, rest in _RESTS.items() if re.search(ending, line))


def continued(line: str, rest: str) -> str:
    """The two as one line, without the rank or time that begins both."""
    if before := _BEFORE_EXCEPTION.match(line):
        same_but_for_numbers = re.sub(r"\d+", r"\\d+", re.escape(before[1].strip()))
        rest = re.sub(rf"^\s*{same_but_for_numbers}", "", rest)
    return " ".join([line, *_NOT_THE_REASON.sub("", rest).split()])


def final_exception(tail: Sequence[str]) -> str | None:
    """The line that names the exception, unless the engine went on after it."""
    lines = [without_echoes(line.rstrip()) for line in tail]
    index = _last_uncaught(lines)
    if index is None or _ON_REQUEST.search(lines[index]):
        return None
    after = lines[index + 1 :]
    if len(after) > _MOST_LINES_AFTER or any(map(_shows_life, after)):
        return None
    exception = lines[index]
    for line in after:
        if rest_of(exception):
            exception = continued(exception, line)
    return exception


def _last_uncaught(lines: Sequence[str]) -> int | None:
    found = None
    prefix = None  # what begins each line of the open traceback, such as a time or a rank
    caught = False
    for index, line in enumerate(lines):
        if _HEADER in line:
            above = "\n".join(lines[max(0, index - 2) : index + 1])
            if not _CHAINED.search(above):
                caught = bool(_CAUGHT.search(above))
        if frame := _FRAME.search(line):
            prefix = line[: frame.start()]
        elif prefix is not None and _EXCEPTION.match(line, len(prefix)):  # the first line not indented
            if not caught and not _LEVEL.search(prefix):
                found = index
            prefix = None
        elif _PANIC.search(line):
            found = index
    return found


def _shows_life(line: str) -> bool:
    if matching(READY + CARRYING_ON + SERVED, line):
        return True
    return bool(_ROUTINE.search(line)) and not _EXITING.search(line)
