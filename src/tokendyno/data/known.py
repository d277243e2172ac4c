"""Faults that a team knows of, and how bad each was when it became known."""

from datetime import date
from enum import IntEnum

from tokendyno.data.answers import Replies
from tokendyno.data.base import Spec


class KnownEntry(Spec):
    """One item of a matrix's `known`."""

    case: str
    until: date  # the last day, in UTC, on which it is excused
    why: str

    @property
    def name(self) -> str:
        """An entry that is edited is another one, and accepts the fault as it then stands."""
        return f"{self.until} {self.why}"


class Known(Spec):
    """What its entry comes to for one result."""

    until: date
    why: str
    excused: bool  # the result does not make the run red
    note: str


class Severity(IntEnum):
    SLOW = 0  # a regression, or a missed limit
    BROKEN = 1  # failed requests or wrong answers
    CRASHED = 2


class FaultSummary(Spec):
    """How bad a fault is."""

    severity: Severity
    kinds: tuple[str, ...] = ()  # of its crash and of what was wrong with its output
    losses: dict[str, float] = {}  # the most that each may be, on the gate's scale
    baseline: str = ""  # the anchor of the one that the losses are from
    answers: Replies = ()  # where they were at fault
    seed: int | None = None  # of the stress load that showed it


class FaultState(Spec):
    """What later runs need of a red result, or of a good one whose entry has never met a fault."""

    seen: FaultSummary
    entry: str = ""  # the name of the entry that covered it,
    accepted: FaultSummary | None = None  # and what that entry stands for
    excused: bool = False
