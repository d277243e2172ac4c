"""Progress for a person: a bar on a terminal, plain lines in a CI log."""

import re
import sys
import time
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.text import Text

from tokendyno.common.formatting import duration
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import scrub
from tokendyno.common.text import TERMINAL_CODE

_BAR_EVERY_S, _LINE_EVERY_S = 1, 15
_ENOUGH_TO_ESTIMATE = 0.05  # of the work; before that, the time left would be a wild guess
_CONTROL = re.compile(TERMINAL_CODE.pattern + r"|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*):(?=:)|#(?=#\[)", re.MULTILINE)


def printable(text: str) -> str:
    """Text from users and engines, safe to print: no secrets, terminal codes or GitHub workflow commands."""
    plain = _CONTROL.sub("", text)  # first, as a colour code may lie in the middle of a secret
    return _WORKFLOW_COMMAND.sub(r"\g<0> ", scrub(plain))


class ConsoleProgress(Progress):
    """Draws only when it is called, and seldom: a drawing thread would delay the timing of tokens."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stderr
        self._console = Console(file=self._stream, force_terminal=self._stream.isatty())
        self._label, self._began, self._shown_at = "", 0.0, time.monotonic()
        self._warned: set[str] = set()

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            super().warn(text)

    def note(self, text: str) -> None:
        self._label = ""
        self._write(f"{printable(text)}\n")

    def advance(self, label: str, state: str, share: float | None = None, least_s: float = 0) -> None:
        now, on_terminal = time.monotonic(), self._stream.isatty()
        if label != self._label:
            self._label, self._began = label, now
        if now - self._shown_at < (_BAR_EVERY_S if on_terminal else _LINE_EVERY_S):
            return
        if share and share >= _ENOUGH_TO_ESTIMATE and now > self._began:
            state += f", {duration(max(least_s, (now - self._began) * (1 - share) / share))} left"
        elif least_s > 0:
            state += f", at least {duration(least_s)} left"
        label = printable(f"{self.stage}, {label}" if self.stage else label)
        if not on_terminal:
            self._write(f"  {label}: {state}\n")
            return
        bar: list[RenderableType] = (
            [] if share is None else [ProgressBar(1, share, width=20), Text(" ", end="")]
        )
        label_text, state_text = (Text(text, no_wrap=True, end="") for text in (f"  {label} ", state))
        with self._console.capture() as line:
            self._console.print(Group(label_text, *bar, state_text))
        # Back at the margin, whatever is printed next overwrites it. rich's live display would hide the
        # cursor, and a killed harness could not bring that back.
        self._write(f"{line.get()}\r")

    def clear(self) -> None:
        """Takes the bar away, before something else prints."""
        self._write("")

    def _write(self, text: str) -> None:
        self._shown_at = time.monotonic()
        self._stream.write(f"\x1b[K{text}" if self._stream.isatty() else text)
        self._stream.flush()
