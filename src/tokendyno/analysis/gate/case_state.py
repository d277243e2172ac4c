"""Where a case stands after its nights so far. `known`, the issues and the webhook all go by this."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import NamedTuple

from tokendyno.data.known import FaultState
from tokendyno.data.nights import PastNight, Point
from tokendyno.data.verdicts import Outcome

UNJUDGED = (Outcome.ERROR, Outcome.SKIPPED)


class Streak(NamedTuple):
    """Nights in a row. They count by date, so that running the workflow again does not make another."""

    nights: int = 0
    last: date | None = None

    def after(self, day: date, *, holds: bool) -> "Streak":
        if not holds:
            return Streak()
        return self if day == self.last else Streak(self.nights + 1, day)


class CaseState(NamedTuple):
    fault: Outcome | None = None  # it stands until a good night; an undecided one changes nothing
    excused: bool = False  # that fault was
    runner_error: bool = False  # on the latest night
    good: Streak = Streak()
    undecided: Streak = Streak()
    was_well: bool = False  # on any night
    last_trouble: FaultState | None = None  # it outlasts good nights, since a crash need not strike on each

    def after(self, at: datetime, outcome: Outcome, trouble: FaultState | None) -> "CaseState":
        state = self._replace(
            runner_error=outcome is Outcome.ERROR,
            was_well=self.was_well or outcome.good,
            last_trouble=trouble or self.last_trouble,
        )
        if outcome in UNJUDGED:
            return state
        if outcome.at_fault:
            state = state._replace(fault=outcome, excused=bool(trouble and trouble.excused))
        elif outcome.good:
            state = state._replace(fault=None, excused=False)
        return state._replace(
            good=self.good.after(at.date(), holds=outcome.good),
            undecided=self.undecided.after(at.date(), holds=outcome.undecided),
        )


def state_after(nights: Iterable[Point | PastNight]) -> CaseState:
    """`nights` come oldest first."""
    state = CaseState()
    for night in nights:
        state = state.after(night.at, night.outcome, night.trouble)
    return state
