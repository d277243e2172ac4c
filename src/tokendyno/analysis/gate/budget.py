"""What confirmation may cost."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tokendyno.common.formatting import counted


class Budget:
    """Starts and minutes. Only time spent in its own starts counts, so it may be made early and shared."""

    def __init__(self, starts: int, minutes: float, clock: Callable[[], float] | None = None) -> None:
        self._starts, self._minutes, self._clock = starts, minutes, clock or time.monotonic
        self._spent_starts, self._spent_s = 0, 0.0

    def starts_left(self) -> int:
        """At the pace so far. A start that would probably overrun is not begun."""
        by_count, left_s = self._starts - self._spent_starts, self._minutes * 60 - self._spent_s
        if left_s <= 0:
            return 0
        by_time = int(left_s * self._spent_starts / self._spent_s) if self._spent_s else by_count
        return max(0, min(by_count, by_time))

    def shortage(self, starts: int = 1) -> str | None:
        """Why there cannot be so many further starts, or None."""
        if self._spent_starts + starts > self._starts:
            return f"the budget of {counted(self._starts, 'further start')} ran out; raise `confirm_starts`"
        if self.starts_left() < starts:
            return f"the budget of {self._minutes:g} minutes ran out; raise `confirm_minutes`"
        return None

    @contextmanager
    def spend(self, starts: int = 1) -> Iterator[None]:
        """Around one start, or several side by side."""
        began = self._clock()
        try:
            yield
        finally:
            self._spent_starts += starts
            self._spent_s += self._clock() - began
