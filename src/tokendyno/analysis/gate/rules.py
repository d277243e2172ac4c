"""When the evidence is enough. Each rule is asked again after every start.

Each alpha is one-sided and for one look. benchmarks/gate.py shows what the whole sequence of looks comes
to, so run it after changing a number here. A margin is the loss that the tolerance allows.
"""

import math
from enum import IntEnum
from typing import NamedTuple

from tokendyno.analysis.gate.estimate import Estimate
from tokendyno.data.verdicts import Outcome

FEWEST_CANDIDATES = 3  # two slow starts in a row happen every night in a large matrix
FEWEST_REFERENCES = 2  # and a pass needs as many of each side
ALPHA = 1.2e-3  # the chance, at one look, of calling a change that is not there
ALPHA_OF_A_RUN = 0.005  # the same for all of a run's metrics together
ALPHA_SHIFT = 0.01  # for calling the runner slower, which wakes nobody
ALPHA_LAG = 0.05  # for judging first rounds by themselves, which only costs starts
FIRST_ROUNDS_SHARE = 0.2  # of alpha, for their verdict: it is a second look at starts chosen for being slow
SCREEN_MISSES = 0.15  # the most often that one start may let a loss of the tolerance through
# A true loss of just the margin is measured below it half the time, and would never be settled.
NEAR = 0.75  # so this share of a loss counts as that loss
GROSS_LOSS = math.log(1.5)  # half as slow again, which few runners fake
MOST_GRANTED = 12  # starts in all, after which even a gross loss has to live on the budget


class Need(IntEnum):
    """How much a further start is wanted."""

    NONE = 0
    HELPFUL = 1  # if the budget allows
    REQUIRED = 2  # there can be no verdict without it


class Ruling(NamedTuple):
    outcome: Outcome  # if no further start is made
    need: Need = Need.NONE


def alpha_for(metrics: int) -> float:
    """A large matrix needs more proof of each metric, or some would be red every night."""
    return min(ALPHA, ALPHA_OF_A_RUN / max(1, metrics))


def passes_screen(estimate: Estimate, margin: float, *, noise_known: bool) -> bool:
    """At most half the margin, and less where the known noise would often hide the whole of it."""
    doubt = estimate.half_width(SCREEN_MISSES) if noise_known else 0
    return estimate.loss <= margin - max(margin / 2, doubt)


def screen_can_tell(estimate: Estimate, margin: float) -> bool:
    """Whether the runner is quiet enough for one start to tell a loss of the margin from none."""
    return estimate.half_width(SCREEN_MISSES) <= margin / 2


def still_there(estimate: Estimate, known_loss: float, *, same_build: bool) -> bool:
    """Whether one start is nearer to a confirmed loss than to none. A new build may have mended it."""
    doubt = 0 if same_build or screen_can_tell(estimate, known_loss) else estimate.half_width()
    return estimate.loss >= max(known_loss / 2, doubt)


def promises_gain(estimate: Estimate, margin: float) -> bool:
    return -estimate.loss > max(margin, estimate.half_width())


def shifted(drift: Estimate, margin: float) -> bool:
    """Whether the runner has changed. `drift` sets the reference build today against its own baseline."""
    return drift.loss > max(margin, drift.half_width(ALPHA_SHIFT))


def slower_at_first(first: Estimate, lag: Estimate, margin: float) -> bool:
    """Whether the later rounds may hide a loss in the `first` ones. `lag` sets the two against each other."""
    doubt = lag.half_width(ALPHA_LAG) if lag.df else 0
    return first.loss >= NEAR * margin and lag.loss > doubt


def rule_exact(estimate: Estimate, margin: float) -> Ruling:
    if estimate.loss > margin:
        return Ruling(Outcome.REGRESSED)
    return Ruling(Outcome.IMPROVED if -estimate.loss > margin else Outcome.PASS)


def rule(estimate: Estimate, margin: float, alpha: float, candidates: int, references: int | None) -> Ruling:
    """For confirming starts. `references` is None where the other side is stored."""
    both_sides = references is None or references >= FEWEST_REFERENCES
    enough = both_sides and candidates >= FEWEST_CANDIDATES
    # Where starts vary much, some may come up at another speed, and three such in a row are not rare.
    varied = estimate.sampling_error > margin / 4 and abs(estimate.loss) < GROSS_LOSS
    proven = enough and not (varied and candidates == FEWEST_CANDIDATES)
    sure = proven and abs(estimate.loss) > estimate.half_width(alpha)
    if sure and -estimate.loss > margin:
        return Ruling(Outcome.IMPROVED)
    # A loss of half the margin or more may yet turn out to be the whole, so it waits for enough starts.
    early = both_sides and candidates >= FEWEST_REFERENCES and estimate.loss <= margin / 2
    if (enough or early) and estimate.interval[1] < margin:
        hopeful = promises_gain(estimate, margin) and candidates < 2 * FEWEST_CANDIDATES
        return Ruling(Outcome.PASS, Need.HELPFUL if hopeful else Need.NONE)
    if sure and estimate.loss >= (NEAR * margin if references else margin):
        return Ruling(Outcome.REGRESSED)
    # While a loss is gross, or plain to see and short only of starts, no budget stands in its way.
    plain = estimate.loss > max(margin, min(GROSS_LOSS, estimate.half_width(alpha)))
    granted = not enough or (plain and candidates + (references or 0) < MOST_GRANTED)
    return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED if granted else Need.HELPFUL)


def within_reach(estimate: Estimate, margin: float, alpha: float, starts: int, more: int) -> bool:
    """Whether `more` starts could still bring a verdict, if the estimate moves the right way for it."""
    total = starts + more
    final = estimate._replace(
        sampling_error=estimate.sampling_error * math.sqrt(starts / total),
        df=estimate.df + more * min(estimate.df, starts) // starts,
    )
    move = 2 * estimate.sampling_error * math.sqrt(more / total)  # about the most that it will
    can_pass = estimate.loss - move + final.half_width() < margin
    least = margin if estimate.drift else NEAR * margin  # only stored starts have a drift
    return can_pass or estimate.loss + move > max(least, final.half_width(alpha))


def rule_limit(miss: Estimate, starts: int) -> Ruling:
    """A floor or ceiling has no tolerance: the user has put the slack into the limit."""
    if miss.loss <= 1e-12 and starts != 2:  # one miss and one hit settle nothing
        return Ruling(Outcome.PASS)  # a value exactly at the limit meets it, whatever rounding did
    if starts < FEWEST_CANDIDATES:
        return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)
    if miss.loss > miss.half_width(ALPHA):
        return Ruling(Outcome.FAILED)
    if starts >= MOST_GRANTED:
        return Ruling(Outcome.INCONCLUSIVE)
    return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED if miss.loss > GROSS_LOSS else Need.HELPFUL)
