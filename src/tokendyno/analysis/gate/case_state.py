"""Where a case stands after its nights so far. `known`, the issues and the webhook all go by this."""

from collections.abc import Iterable
from datetime import date, datetime
from typing import NamedTuple

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.known import FaultState
from tokendyno.data.nights import PastNight, Point, Settled
from tokendyno.data.verdicts import Outcome

UNDECIDED_NIGHTS = 3  # in a row, that show that their cause is here to stay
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
    undecided: Streak = Streak()  # for a cause, and not by noise alone
    was_well: bool = False  # on any night
    last_trouble: FaultState | None = None  # it outlasts good nights, since a crash need not strike on each

    @property
    def stays_undecided(self) -> bool:
        return self.undecided.nights >= UNDECIDED_NIGHTS

    def after(
        self, at: datetime, outcome: Outcome, trouble: FaultState | None, *, by_noise: bool = False
    ) -> "CaseState":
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
            undecided=self.undecided.after(at.date(), holds=outcome.undecided and not by_noise),
        )


def state_after(nights: Iterable[Point | PastNight]) -> CaseState:
    """`nights` come oldest first."""
    state = CaseState()
    for night in nights:
        state = state.after(night.at, night.outcome, night.trouble, by_noise=_only_by_noise(night))
    return state


def _only_by_noise(night: Point | PastNight) -> bool:
    """Whether it was measured and left open, with nothing that points to a loss."""
    if night.outcome is not Outcome.INCONCLUSIVE:
        return False
    unsettled = {name: one for name, one in night.settled.items() if one.outcome is Outcome.INCONCLUSIVE}
    return bool(unsettled) and all(_may_be_noise(name, one) for name, one in unsettled.items())


def _may_be_noise(metric: str, settled: Settled) -> bool:
    """An interval that is inside the tolerance was left open for some other reason.

    Against stored starts nothing adds up to a verdict, so there the change alone has to count.
    """
    loss_of = scale_of(metric).loss_of
    best, worst = sorted(settled.interval, key=loss_of)
    worse = loss_of(best if settled.nights else settled.change) > 0
    points_to_a_loss = worse and abs(settled.change) > settled.tolerance
    return abs(worst) > settled.tolerance and not points_to_a_loss
