"""When the evidence is enough. Each rule is asked again after every start.

Each alpha is one-sided and for one look. benchmarks/gate.py shows what the whole sequence of looks comes
to, so run it after changing a number here. A margin is the loss that the tolerance allows.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from tokendyno.analysis.gate.estimate import Estimate
from tokendyno.data.verdicts import Outcome

# Of the candidate, for a change: two slow starts in a row happen every night in a large matrix.
FEWEST_STARTS = 3
FEWEST_EACH = 2  # of each side, for a pass after a doubt
ALPHA = 1.2e-3  # the chance, at one look, of calling a change that is not there
ALPHA_OF_A_RUN = 0.005  # the same for all of a run's metrics together
ALPHA_SIZE = 0.005  # for the size of a change that is known to be there
ALPHA_QUIET = 0.01  # for what wakes nobody: a slower runner, or a loss inside the tolerance
ALPHA_LAG = 0.05  # for judging first rounds by themselves, which only costs starts
FIRST_ROUNDS_SHARE = 0.2  # of alpha, for their verdict: it is a second look at starts chosen for being slow
SCREEN_MISSES = 0.15  # the most often that stored starts may let a loss of the tolerance through
# No number of starts tells on which side of the margin a loss of just that size lies. So the measured
# change decides, once these shares of the margin are ruled out.
SURELY_ABOVE, SURELY_BELOW = 0.8, 1.2
OTHER_SPEED = math.log(1.27)  # the widest gap that is reported between two starts of one build on a GPU
GROSS_LOSS = math.log(1.5)  # half as slow again, which few runners fake
MOST_GRANTED = 12  # starts in all, after which even a gross loss has to live on the budget
_HOPE = 1.5  # standard errors by which further starts are expected to move an estimate, at the most


class Need(IntEnum):
    """How much a further start is wanted."""

    NONE = 0
    HELPFUL = 1  # if the budget allows
    REQUIRED = 2  # there can be no verdict without it


class Ruling(NamedTuple):
    outcome: Outcome  # if no further start is made
    need: Need = Need.NONE


class Starts(NamedTuple):
    """Those that an estimate is made of."""

    candidates: int
    references: int | None = None  # None where the other side is stored
    screen: Estimate | None = None  # against the baseline, if it is not among them
    screen_has_misled: bool = False

    @property
    def total(self) -> int:
        return self.candidates + (self.references or 0)


def alpha_for(metrics: int) -> float:
    """A large matrix needs more proof of each metric, or some would be red every night."""
    return min(ALPHA, ALPHA_OF_A_RUN / max(1, metrics))


def passes_screen(estimate: Estimate, margin: float, *, noise_known: bool) -> bool:
    """At most half the margin, and less where the known noise would often hide the whole of it."""
    doubt = estimate.half_width(SCREEN_MISSES) if noise_known else 0
    return estimate.loss <= margin - max(margin / 2, doubt)


def screen_can_tell(estimate: Estimate, loss: float) -> bool:
    """Whether the runner is quiet enough for one start to tell a loss of that size from none."""
    return estimate.half_width(SCREEN_MISSES) <= loss


def rule_screen(estimate: Estimate, margin: float, *, noise_known: bool, can_pair: bool) -> Ruling:
    """For a first start. Where pairs can be had, one that could pass only by luck does not count."""
    by_luck = can_pair and not screen_can_tell(estimate, margin)
    if by_luck or not passes_screen(estimate, margin, noise_known=noise_known):
        return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)
    return _passed(estimate, margin, doubt=estimate.half_width())


def _passed(estimate: Estimate, margin: float, doubt: float = 0) -> Ruling:
    promises_gain = -estimate.loss > max(margin, doubt)
    return Ruling(Outcome.PASS, Need.HELPFUL if promises_gain else Need.NONE)


def after_more_rounds(estimate: Estimate) -> Estimate:
    """The best that a screen can hope for: less noise, and a change that is nearer to none."""
    move = math.copysign(min(abs(estimate.loss), _HOPE * estimate.sampling_error), estimate.loss)
    return estimate._replace(after=estimate.after - move, sampling_error=estimate.sampling_error / 2)


def still_shows(estimate: Estimate, earlier_loss: float) -> bool:
    """Whether tonight is nearer to an earlier change, either way, than to none."""
    return estimate.loss / earlier_loss >= 1 / 2 if earlier_loss else False


def stands_out(estimate: Estimate, least: float) -> bool:
    """Whether a loss is sure enough to be told, where that wakes nobody."""
    return estimate.loss > max(least, estimate.half_width(ALPHA_QUIET))


def proves_a_loss(estimate: Estimate, margin: float) -> bool:
    """Of a size that is worth a line, even if it passes."""
    return stands_out(estimate, margin / 4)


def slower_at_first(first: Estimate, lag: Estimate, margin: float) -> bool:
    """Whether the later rounds may hide a loss in the `first` ones. `lag` sets the two against each other."""
    doubt = lag.half_width(ALPHA_LAG) if lag.df else 0
    return first.loss > margin and lag.loss > doubt


def rule_exact(estimate: Estimate, margin: float) -> Ruling:
    if estimate.loss > margin:
        return Ruling(Outcome.REGRESSED)
    return Ruling(Outcome.IMPROVED if -estimate.loss > margin else Outcome.PASS)


def is_beyond(estimate: Estimate, margin: float, alpha: float) -> bool:
    """Whether a change, either way, is beyond the margin."""
    surely_large = SURELY_ABOVE * margin + estimate.half_width(ALPHA_SIZE)
    return abs(estimate.loss) > max(margin, surely_large, estimate.half_width(alpha))


def _is_within(estimate: Estimate, margin: float) -> bool:
    if estimate.drift:  # against stored starts, more of which would hardly narrow the interval
        return estimate.loss + estimate.half_width(SCREEN_MISSES) <= margin
    return estimate.loss <= margin and estimate.interval[1] < SURELY_BELOW * margin


def _enough_for_a_change(estimate: Estimate, margin: float, alpha: float, starts: Starts) -> bool:
    """Some engines now and then come up at another speed, and a few such starts in a row are not rare."""
    screen = starts.screen if starts.screen and still_shows(starts.screen, estimate.loss) else None
    candidates = starts.candidates + bool(screen)
    if screen and starts.references and min(abs(screen.loss), abs(estimate.loss)) > OTHER_SPEED:
        steady = screen_can_tell(screen, margin / 2) and not starts.screen_has_misled
        if steady and is_beyond(screen, margin, alpha):
            return True
    varied = estimate.sampling_error > margin / 4 and abs(estimate.loss) < GROSS_LOSS
    backed = screen or starts.references is None or starts.references >= FEWEST_EACH
    return bool(backed) and candidates >= FEWEST_STARTS + varied


def enough_for_a_pass(margin: float, starts: Starts) -> bool:
    """Two of each side, so that no stray start decides. A screen within the margin is as good as one more."""
    fewest = FEWEST_EACH - bool(starts.screen and starts.screen.loss <= margin)
    return starts.candidates >= fewest and (starts.references is None or starts.references >= fewest)


def rule(estimate: Estimate, margin: float, alpha: float, starts: Starts) -> Ruling:
    """For confirming starts."""
    beyond = is_beyond(estimate, margin, alpha)
    if beyond and _enough_for_a_change(estimate, margin, alpha, starts):
        return Ruling(Outcome.REGRESSED if estimate.loss > 0 else Outcome.IMPROVED)
    if not enough_for_a_pass(margin, starts):
        return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)
    if _is_within(estimate, margin):
        return _passed(estimate, margin)
    if estimate.half_width(alpha) < estimate.loss <= margin:  # its size is known well enough to prove it
        return Ruling(Outcome.PASS, Need.HELPFUL)
    # While a loss is gross, or plain to see and short only of starts, no budget stands in its way.
    plain = beyond or estimate.loss > max(margin, GROSS_LOSS)
    granted = plain and starts.total < MOST_GRANTED - 1
    return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED if granted else Need.HELPFUL)


def within_reach(estimate: Estimate, margin: float, alpha: float, starts: int, more: int) -> set[Outcome]:
    """The verdicts that `more` starts could still bring, if the estimate moves the right way for each."""
    total = starts + more
    final = estimate._replace(
        sampling_error=estimate.sampling_error * math.sqrt(starts / total),
        df=estimate.df + more * min(estimate.df, starts) // starts,
    )
    move = _HOPE * estimate.sampling_error * math.sqrt(more / total)
    best, worst = (final._replace(after=final.after + one) for one in (-move, move))
    possible = {
        Outcome.IMPROVED: best.loss < 0 and is_beyond(best, margin, alpha),
        Outcome.PASS: _is_within(best, margin),
        Outcome.REGRESSED: worst.loss > 0 and is_beyond(worst, margin, alpha),
    }
    return {outcome for outcome in possible if possible[outcome]}


def rule_limit(miss: Estimate, starts: int) -> Ruling:
    """A floor or ceiling has no tolerance: the user has put the slack into the limit."""
    if miss.loss <= 1e-12 and starts != 2:  # one miss and one hit settle nothing
        return Ruling(Outcome.PASS)  # a value exactly at the limit meets it, whatever rounding did
    if starts < FEWEST_STARTS:
        return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)
    if miss.loss > miss.half_width(ALPHA):
        return Ruling(Outcome.FAILED)
    if starts >= MOST_GRANTED:
        return Ruling(Outcome.INCONCLUSIVE)
    return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED if miss.loss > GROSS_LOSS else Need.HELPFUL)
