"""A second posterior over the culprit, for a runner that may switch between a fast and a slow level.

The main posterior takes starts to be independent, so it reads a slow spell of the runner as a few bad
commits. This one is a hidden Markov model of the runner's level. A step that shows each time two revisions
are started in turn would take a switch at every start to fake, and that is what convinces it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tokendyno.jobs.bisect.likelihood import Floats, Reading, density
from tokendyno.jobs.bisect.posterior import LevelChange

_UNCHANGED = 0.3  # the prior that no commit is to blame
_STEADY = 0.4  # the prior that the runner has one level
_SWITCH_RATES = np.array([0.08, 0.33])  # the chance of a switch before a start: a calm runner, a restless one

# Sizes are in ticks, a fixed share of the step that the main posterior found, so one grid fits any effect.
_TICKS_IN_STEP = 5
_STEPS = np.array([0, 2, 3, 4, 5, 6, 7])  # what the culprit costs
_SHIFTS = np.array([0, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14])  # from the runner's fast level to its slow one
_SCALES = np.geomspace(0.6, 5, 5)  # of the noise
_WILD_SPAN = 25  # over which wild starts land
_MARGIN = 2  # by which the level of good code may be misjudged

_NEGLIGIBLE = 1e-25  # keeps weights clear of denormal numbers, on which arithmetic is slow


def blame(readings: Sequence[Reading], last: int, step: LevelChange) -> Floats:
    """The chance that each position is the culprit. Readings are in time order, of two positions or more."""
    positions, badness = np.array(readings).T
    badness[np.isinf(badness)] = step.after  # a hang counts as bad
    tick = max(step.after - step.before, step.noise) / _TICKS_IN_STEP
    ticks = (badness - step.before) / tick

    # All that lie in one gap between measured positions are alike, so the work is per gap.
    measured, ranks = np.unique(positions.astype(int), return_inverse=True)
    widths = np.diff(measured)
    likelihood = _likelihood(ticks, ranks)
    no_step = likelihood[0, 0]
    by_position = np.full(last + 1, no_step)  # a culprit outside the measured positions would not show
    by_position[0] = 0
    by_position[measured[0] + 1 : measured[-1] + 1] = np.repeat(likelihood[:, 1:].mean(axis=1), widths)
    changed = (1 - _UNCHANGED) / last * by_position
    return np.asarray(changed / (changed.sum() + _UNCHANGED * no_step))


def _likelihood(ticks: Floats, ranks: NDArray[np.intp]) -> Floats:
    """By the culprit's gap and its step, up to a factor: the forward algorithm.

    A start's rank is the number of gaps before its position. It is bad if one of them holds the culprit.
    """
    # Where good code lies on the fast level: below 0 if it was mostly seen on the slow one.
    lowest = round(np.clip(ticks.min(), -_SHIFTS[-1], 0))
    bases = np.arange(lowest - _MARGIN, _MARGIN + 1)
    shifts = np.outer([0, 1], _SHIFTS)  # by state: fast, slow
    levels = shifts[:, None, :, None] + _STEPS[:, None, None] + bases  # state, step, shift, base
    lattice = np.arange(bases[0], levels.max() + 1)
    densities = density(ticks[:, None, None] - lattice[:, None], _SCALES, _WILD_SPAN).astype(np.float32)
    rates = _SWITCH_RATES.astype(np.float32).reshape(-1, 1, 1, 1, 1, 1)

    # By state, switch rate, gap, step, shift, base and scale.
    weight = np.ones((2, len(rates), ranks.max(), *levels.shape[1:], len(_SCALES)), np.float32)
    fast, slow = weight
    for by_level, gaps_before in zip(densities, ranks, strict=True):
        switched = rates * (slow - fast)
        fast += switched
        slow -= switched
        if_bad = by_level[levels - bases[0]][:, None, None] / weight.max()  # rescaled against underflow
        if_good = if_bad[:, :, :, :1]
        weight[:, :, :gaps_before] *= if_bad
        weight[:, :, gaps_before:] *= if_good
        weight += _NEGLIGIBLE
    by_shift = weight.sum(axis=(0, 1, 5, 6), dtype=float)
    return np.asarray(_STEADY * by_shift[..., 0] + (1 - _STEADY) * by_shift[..., 1:].mean(axis=-1))
