"""What a planner asks for, what it is told, and what it may spend.

A planner answers one question, such as whether a case has regressed. It is a generator: it yields a request,
is sent what came of it, and in the end returns its answer. It does no I/O and reads no clock, so the same
events always lead to the same requests. That is all it takes to resume a run, or to simulate one.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from tokendyno.common.errors import DynoError
from tokendyno.common.formatting import counted
from tokendyno.data.records import StartInfo
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Sample

# The one callback: how many rounds a live start should make in all, given each engine's sample so far.
RoundsWanted = Callable[[Sequence[Sample]], int]


def one_round(_: Sequence[Sample]) -> int:
    return 1


class Order(NamedTuple):
    """One case that a start is to measure."""

    case: Case
    rounds: RoundsWanted = one_round

    def without_questions(self) -> "Order":
        """For builds whose answers are known by now. The questions can take longer than all the rounds."""
        return self._replace(case=self.case.replace(policy=self.case.policy.replace(answers=False)))


class Measure(NamedTuple):
    """Asks for one fresh start of one side, or with `side_by_side` of each of several, alive together."""

    sides: tuple[str, ...]  # arms, cases, variants or revisions, by name; the job knows how to start each
    orders: Sequence[Order]
    side_by_side: bool = False
    memory_mb: float | None = None  # what one engine was seen to take


class Event(NamedTuple):
    """What came of a `Measure`. A case is missing if an engine broke before its turn."""

    sides: tuple[str, ...]
    samples: Mapping[str, Sequence[Sample]] = {}  # by case id, one for each side
    starts: Mapping[str, StartInfo] = {}  # by their ids
    seconds: float = 0  # without builds, or one slow build would pass for a slow start
    error: DynoError | None = None  # why nothing was measured. With several sides, each alone may still work
    refused: bool = False  # the error came before any launch


Request = TypeVar("Request")
Reply = TypeVar("Reply")
Result = TypeVar("Result")
Planner = Generator[Measure, Event, Result]


def follow(planner: Generator[Request, Reply, Result], carry_out: Callable[[Request], Reply]) -> Result:
    """Runs any planner to its end. The bisect's asks for probes, and the others for a `Measure`."""
    reply: Any = None  # what a generator is sent first
    while True:
        try:
            request = planner.send(reply)
        except StopIteration as done:
            result: Result = done.value
            return result
        reply = carry_out(request)


class Budget:
    """The starts and minutes that confirming may cost. Several planners may share one."""

    def __init__(self, starts: int, minutes: float) -> None:
        self._starts, self._minutes = starts, minutes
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

    def spend(self, starts: int, seconds: float) -> None:
        self._spent_starts += starts
        self._spent_s += seconds
