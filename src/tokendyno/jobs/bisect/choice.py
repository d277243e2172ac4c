"""Which revision to start next, once the ends are known to differ."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokendyno.data.bisection import EVENTS, Probe
from tokendyno.jobs.bisect.likelihood import Floats
from tokendyno.jobs.bisect.observations import Observations

CONFIDENCE = 0.95
TWO_LEVEL_CONFIDENCE = 0.98  # asked for besides, of the posterior that lets the runner switch levels
CRASH_CONFIDENCE = 0.975  # the prior flatters a history whose good end also crashes now and then
_RECENT = 5  # readings
_REPEAT_COST = 1.5  # of the same revision twice running: those share the runner's level, and so tell less


class Costs(NamedTuple):
    start_s: float
    build_s: float

    @classmethod
    def of(cls, probes: Sequence[Probe]) -> "Costs":
        start_s = median([probe.start_s for probe in probes if not probe.skipped] or [0])
        firsts = {probe.revision: probe.build_s for probe in reversed(probes) if not probe.skipped}
        # The slower half, since the ends' builds were often at hand.
        return cls(start_s, median(sorted(firsts.values())[len(firsts) // 2 :] or [0]))


class Bracket(NamedTuple):
    """The culprit is after `before`, and at `after` at the latest."""

    before: int
    after: int
    chance: float

    def share_of(self, blame: Floats) -> float:
        return float(blame[self.before + 1 : self.after + 1].sum())


def likeliest(seen: Observations) -> Bracket:
    """The most suspect pair of neighbours. Skipped revisions between them cannot be told apart."""
    testable = np.setdiff1d(np.arange(len(seen.line)), [one for one in seen.skipped if 0 < one < seen.last])
    blame = np.diff(seen.posterior.blame.cumsum()[testable])
    # Of two steps in a metric, the one being chased: the two-level posterior looks for a step of that size.
    chased = np.diff(seen.posterior.step.chances.cumsum()[testable])
    top = int((blame if seen.symptom in EVENTS else chased).argmax())
    return Bracket(int(testable[top]), int(testable[top + 1]), min(float(blame[top]), 1))


def candidates(seen: Observations, *others: Floats) -> tuple[list[int], float]:
    """The fewest positions that hold the culprit with a chance of 95%, and that chance.

    `others` are further posteriors by position. The set holds for each, and the chance is the least.
    """
    chosen = _likeliest_positions(seen.posterior.step.chances)
    for chances in others:
        chosen |= _likeliest_positions(chances)
    own = (1 - seen.posterior.unchanged) * seen.posterior.step.chances
    chance = min(float(chances[chosen].sum()) for chances in (own, *others))
    return np.flatnonzero(chosen).tolist(), min(chance, 1)


def _likeliest_positions(chances: Floats) -> NDArray[np.bool_]:
    falling = np.sort(chances)[::-1]
    least = falling[np.searchsorted(falling.cumsum(), 0.95 * falling.sum())]
    return np.asarray(chances >= least * (1 - 1e-9))  # equals are all in or all out


def unconfirmed(seen: Observations, bracket: Bracket) -> int | None:
    """A side of the bracket that needs another start before the search may end. Each needs two."""
    sides = [side for side in bracket[:2] if side not in seen.skipped]
    for side in sorted(sides, key=lambda side: len(seen.at(side))):
        if len(seen.at(side)) < 2:
            return side
    if seen.symptom not in EVENTS:
        return None
    if bracket.after in sides and sum(seen.at(bracket.after)) < 2:  # good code may crash now and then too
        return bracket.after
    recent = {reading.position for reading in seen.readings[-_RECENT:]}
    return bracket.before if bracket.before in sides and bracket.before not in recent else None


def doubted(seen: Observations, bracket: Bracket, blame: Floats) -> int | None:
    """The side of the bracket to start again, or None if one of them cannot be started.

    It is the side beyond which more of the blame lies, unless the other has been left waiting:
    only starts of both that are close in time tell the commit from the runner.
    """
    before, after = bracket.before, bracket.after
    if before in seen.skipped or after in seen.skipped:
        return None
    side, other = (before, after) if blame[: before + 1].sum() > blame[after + 1 :].sum() else (after, before)
    recent = [reading.position for reading in seen.readings[-2:]]
    return side if other in recent or side not in recent else other


def most_informative(seen: Observations, costs: Costs, built: Sequence[int]) -> int | None:
    """The position with the most information a minute, or None if only the ends are left."""
    step, parent, bad_end = seen.posterior.step, seen.at(seen.last - 1), seen.at(seen.last)
    if seen.symptom in EVENTS and all(bad_end) and not any(parent) and len(parent) >= len(bad_end):
        return seen.last  # what is in doubt is whether the crash ever misses
    # A build serves all the starts of one halving. Charged in full, the search would stall on what is built.
    build = min(max(costs.build_s / max(costs.start_s, 1e-3), 2), 20)
    cost = np.full(len(seen.line), 1 + build / min(step.starts_per_halving, 4.5))
    if seen.skipped:  # broken commits come in runs
        distance = np.abs(np.arange(len(cost))[:, None] - list(seen.skipped)).min(axis=1)
        cost *= 1 + 0.3 / np.maximum(distance, 1)
    cost[list(built)] = 1
    if seen.symptom not in EVENTS:
        cost[seen.readings[-1].position] *= _REPEAT_COST
    worth = step.information() / cost
    worth[[0, seen.last, *seen.skipped]] = -np.inf
    return int(worth.argmax()) if np.isfinite(worth.max()) else None
