"""How likely each start's result is at each possible level: the noise models of a search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Reading(NamedTuple):
    """One start. Higher is worse: a metric's signed logarithm (infinite for a hang), or 1 for a crash."""

    position: int
    badness: float


@dataclass(frozen=True)
class Grid:
    levels: Floats  # ascending, in badness
    scales: Floats  # of the noise; crashes have the one scale 0
    scale_prior: Floats
    good_prior: Floats  # this and the next two are over levels
    bad_prior: Floats
    middle_prior: Floats  # between two culprits
    least_step: int  # in levels: a smaller step is not worth calling a second culprit
    log_likelihood: Floats  # reading, scale, level


# Metrics are scaled so that the good end is near 0 and the bad end near 1, and one grid fits any effect.
_LEVELS = np.linspace(-1, 2, 76)
_SCALES = np.geomspace(0.06, 1.5, 12)  # from 0.06, as innocent commits also move a figure a little
_USUAL_NOISE, _LEAST_NOISE = 0.025, 0.004  # between starts, as shares: the prior's centre and its floor
_DF = 6  # of Student's t, whose heavy tails forgive an odd start
_PEAK = math.gamma((_DF + 1) / 2) / math.gamma(_DF / 2) / math.sqrt(_DF * math.pi)
_WILD_SHARE = 0.03  # of starts, which may land anywhere

_RATES = np.array([0.002, *np.linspace(0.025, 0.975, 39), 0.998])


def density(error: Floats, scale: Floats, span: float) -> Floats:
    """Of a start that is `error` from its level: Student-t, or else wild and anywhere within `span`."""
    usual = _PEAK / scale * (1 + (error / scale) ** 2 / _DF) ** (-(_DF + 1) / 2)
    return np.asarray((1 - _WILD_SHARE) * usual + _WILD_SHARE / span)


def metric_grid(readings: Sequence[Reading], last: int) -> Grid:
    """Student-t noise of unknown size. Both ends need a finite reading."""
    positions, badness = np.array(readings).T
    finite = np.isfinite(badness)
    good, bad = (badness[finite & (positions == end)] for end in (0, last))
    low, high = float(np.median(good)), float(np.median(bad))
    spread = float(np.median(np.abs(np.concatenate([good - low, bad - high]))))
    unit = max(abs(high - low), 3 * spread, 2.5 * _LEAST_NOISE)
    origin = (low + high - unit) / 2
    scaled = np.clip(np.where(finite, (badness - origin) / unit, 1), _LEVELS[0], _LEVELS[-1])

    likelihood = density(scaled[:, None, None] - _LEVELS, _SCALES[:, None], np.ptp(_LEVELS))
    usual = max(_USUAL_NOISE, _SCALES[0] * unit)
    scale_prior = np.exp(-0.5 * (np.log(_SCALES * unit / usual) / 1.2) ** 2)
    scale_prior[_SCALES * unit < _LEAST_NOISE] = 0
    flat = np.full(len(_LEVELS), 1 / len(_LEVELS))
    return Grid(
        levels=origin + unit * _LEVELS,
        scales=unit * _SCALES,
        scale_prior=scale_prior / scale_prior.sum(),
        good_prior=flat,
        bad_prior=2 * flat,  # only the half above the good level counts
        middle_prior=6 * flat,  # likewise the sixth between the other two
        least_step=6,
        log_likelihood=np.log(likelihood),
    )


def crash_grid(readings: Sequence[Reading]) -> Grid:
    """Each start crashes by chance. Good code mostly never does, and bad code often always."""
    crashed = np.array([reading.badness for reading in readings]) > 0
    flat = np.full(len(_RATES), 1 / len(_RATES))
    never, always = np.eye(len(_RATES))[[0, -1]]
    seldom = np.exp(-_RATES / 0.15) * (1 - never)
    return Grid(
        levels=_RATES,
        scales=np.zeros(1),
        scale_prior=np.ones(1),
        good_prior=0.65 * never + 0.25 * seldom / seldom.sum() + 0.1 * flat,
        bad_prior=0.55 * always + 0.45 * flat,
        middle_prior=2 * flat,
        least_step=4,
        log_likelihood=np.log(np.where(crashed[:, None, None], _RATES, 1 - _RATES)),
    )
