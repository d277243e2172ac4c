"""How much worse one set of starts is than another, and how sure that is. All values are losses."""

import math
import statistics
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tokendyno.analysis.gate.noise import (
    LEAST_NOISE,
    KnownNoise,
    Reading,
    between_rounds,
    mean_of,
    start_noise,
)
from tokendyno.analysis.gate.scale import Scale

_STRICT = 1e-3  # an alpha of the order of those that a verdict needs
_WIDEST_SHOWN = 1000  # times the value. Only the noise of a 0 among other values makes an interval so wide


class Shown(NamedTuple):
    """An estimate in the metric's own unit. A change is a signed fraction, and so are the interval's ends."""

    before: float
    after: float
    change: float | None
    interval: tuple[float, float] | None  # 95%


class Estimate(NamedTuple):
    before: float
    after: float
    sampling_error: float  # shrinks with more starts; 0 only for a counted value
    df: int  # degrees of freedom
    drift: float = 0  # what the runner may have moved in between, which no number of starts removes
    sides: tuple[Sequence[Reading], Sequence[Reading]] = ((), ())  # what `before` and `after` come from

    @property
    def loss(self) -> float:
        return self.after - self.before

    @property
    def standard_error(self) -> float:
        return math.hypot(self.sampling_error, self.drift)

    def half_width(self, alpha: float = 0.025) -> float:
        """Of the confidence interval that leaves a probability of `alpha` on each side."""
        return t_critical(alpha, self.df) * self.standard_error

    @property
    def interval(self) -> tuple[float, float]:
        return self.loss - self.half_width(), self.loss + self.half_width()

    @property
    def detectable(self) -> float:
        """The loss whose 95% interval would leave out zero four times in five."""
        return self.half_width() + self.half_width(0.2)

    def shown(self, scale: Scale) -> Shown:
        """Where a mean would be no value that could have been measured, each side shows its middle one."""
        before, after = scale.value(self.before), scale.value(self.after)
        change = scale.change(self.loss)
        low, high = sorted(map(scale.change, self.interval))
        by_middles = any(_has_no_mean(scale, side) for side in self.sides)
        if by_middles:
            before, after = (_middle(scale, side) for side in self.sides)
            change = scale.change_between(before, after)
            low, high = min(low, change), max(high, change)
        if scale.is_ratio and not before:
            return Shown(before, after, None, None)
        return Shown(before, after, change, None if by_middles and high > _WIDEST_SHOWN else (low, high))


def level_of(scale: Scale, readings: Sequence[Reading]) -> float:
    """The value that stands for some starts."""
    return _middle(scale, readings) if _has_no_mean(scale, readings) else scale.value(mean_of(readings))


def _has_no_mean(scale: Scale, readings: Sequence[Reading]) -> bool:
    """A sweep has no load between its steps, and a single 0 draws a geometric mean to nothing."""
    values = [scale.value(loss) for reading in readings for loss in reading.rounds]
    return bool(values) and (scale.stepped or (scale.is_ratio and 0 in values))


def _middle(scale: Scale, readings: Sequence[Reading]) -> float:
    return statistics.median_low(
        statistics.median_low(map(scale.value, reading.rounds)) for reading in readings
    )


def interleaved(before: Sequence[Reading], after: Sequence[Reading], known: KnownNoise) -> Estimate:
    """For starts that took turns on one runner, so that whatever the night adds falls on both sides."""
    noise = start_noise([before, after], known)
    error = noise.deviation * math.sqrt(1 / len(before) + 1 / len(after))
    return Estimate(mean_of(before), mean_of(after), error, noise.df, sides=(before, after))


def paired(before: Sequence[Reading], after: Sequence[Reading], known: KnownNoise) -> Estimate:
    """For starts that were alive two by two. Only the difference within each pair counts."""
    differences = [new.less(old) for old, new in zip(before, after, strict=True)]
    # What is known of lone starts includes the noise that a pair cancels, so it may help or hinder.
    noises = (start_noise([differences], one, starts_each=2) for one in (known, KnownNoise()))
    noise = min(noises, key=lambda one: one.deviation * t_critical(_STRICT, one.df))
    error = noise.deviation / math.sqrt(len(differences))
    return Estimate(mean_of(before), mean_of(after), error, noise.df, sides=(before, after))


def unpaired(stored: Sequence[Reading], tonight: Sequence[Reading], known: KnownNoise) -> Estimate:
    """For starts made on different nights. `known` holds what the stored ones say of the noise."""
    rounds = max(len(reading.rounds) for reading in tonight)
    stored = [reading.first(rounds) for reading in stored]  # a first round may be slower, or faster
    noise = start_noise([tonight], known)
    error = noise.deviation * math.sqrt(1 / len(stored) + 1 / len(tonight))
    drift = known.drift(tonight)
    return Estimate(mean_of(stored), mean_of(tonight), error, noise.df, drift, sides=(stored, tonight))


def first_round_lag(before: Sequence[Reading], after: Sequence[Reading], known: KnownNoise) -> Estimate:
    """How far a start's first round is behind its later ones. The luck of the start and the night cancel.

    A side that never made a second round is taken to have no lag.
    """
    lags, weight = [], 0.0
    for side in (before, after):
        repeated = [reading for reading in side if len(reading.rounds) > 1]
        count = len(repeated) or 1
        lags.append(sum(reading.rounds[0] - reading.later().mean for reading in repeated) / count)
        weight += sum(1 + 1 / len(reading.later().rounds) for reading in repeated) / count**2
    # Without the first rounds, or the lag would pass for noise. `before` may be among the known starts.
    starts = {reading for group in (before, after, *known.groups) for reading in group}
    noise = between_rounds([[reading.later() for reading in starts]])
    return Estimate(lags[0], lags[1], noise.deviation * math.sqrt(weight), noise.df)


def against_limit(limit: float, readings: Sequence[Reading], known: KnownNoise) -> Estimate:
    noise = start_noise([readings], known)
    return Estimate(limit, mean_of(readings), noise.deviation / math.sqrt(len(readings)), noise.df)


def exact(before: Sequence[Reading], after: Sequence[Reading]) -> Estimate | None:
    """For a counted value, provided that it is indeed the same in every start of each side."""
    for side in (before, after):
        if max(one.mean for one in side) - min(one.mean for one in side) > LEAST_NOISE:
            return None
    return Estimate(mean_of(before), mean_of(after), 0.0, 1, sides=(before, after))


def _within(angle: float, df: int) -> float:
    """P(|T| < sqrt(df) * tan(angle)), by the series in Abramowitz and Stegun 26.7.3 and 26.7.4."""
    odd = df % 2
    cosine = math.cos(angle)
    term, total = cosine**odd, 0.0
    for power in range(odd, df - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


def t_tail(value: float, df: int) -> float:
    """The probability that Student's t exceeds a positive value."""
    return max(0, 1 - _within(math.atan(value / math.sqrt(df)), df)) / 2


@cache
def t_critical(alpha: float, df: int) -> float:
    """What Student's t exceeds with probability `alpha` (below 0.5). SciPy would add 100 MB for this."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        if _within(middle, df) < 1 - 2 * alpha:
            low = middle
        else:
            high = middle
    return math.sqrt(df) * math.tan(low)
