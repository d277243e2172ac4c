"""The three kinds of noise: between the rounds of a start, between starts, and between nights.

One start is one sample, because its requests and rounds share a memory layout, tuned kernels and clocks.
Noise is taken to be proportional to the value, which is why the gate works in logarithms.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.verdicts import BaselineStart, Sample

LEAST_NOISE = 0.005  # starts that agree more closely than this do so by luck or rounding
LEAST_DRIFT = 0.01  # no runner is trusted to stay closer than this from one night to another
ASSUMED_NOISE = 0.05  # for what nothing has measured yet
FEWEST_DF = 3  # a noise is known once it has this many degrees of freedom; the assumption fills up to here
MOST_EARLIER_DF = 10  # the most that other nights count for: tonight may be noisier than any of them


class Reading(NamedTuple):
    """One metric in one start: the loss of each round."""

    rounds: tuple[float, ...]

    @property
    def mean(self) -> float:
        return sum(self.rounds) / len(self.rounds)

    def first(self, count: int) -> "Reading":
        return Reading(self.rounds[:count])

    def later(self) -> "Reading":
        return Reading(self.rounds[1:])

    def shifted(self, loss: float) -> "Reading":
        return Reading(tuple(one + loss for one in self.rounds))

    def less(self, other: "Reading") -> "Reading":
        """Round by round, for two starts that made their rounds together."""
        if len(self.rounds) != len(other.rounds):
            return Reading((self.mean - other.mean,))
        return Reading(tuple(ours - theirs for ours, theirs in zip(self.rounds, other.rounds, strict=True)))


def readings_of(starts: Sequence[Sample | BaselineStart], metric: str) -> list[Reading]:
    """Of those that have the metric."""
    scale, found = scale_of(metric), []
    for start in starts:
        value = start.values.get(metric)
        if value is not None and value >= 0:
            rounds = [values[metric] for values in start.rounds if metric in values]
            found.append(Reading(tuple(scale.losses(rounds or [value]))))
    return found


def first_rounds(readings: Sequence[Reading]) -> list[Reading]:
    return [reading.first(1) for reading in readings]


def mean_of(readings: Sequence[Reading]) -> float:
    """Each start counts once, however many rounds it had."""
    return sum(reading.mean for reading in readings) / len(readings)


class Variance(NamedTuple):
    """A sum of squared deviations, and its degrees of freedom."""

    squares: float = 0
    df: int = 0

    @classmethod
    def within(cls, groups: Iterable[Sequence[float]]) -> "Variance":
        squares, df = 0.0, 0
        for group in filter(None, groups):
            centre = sum(group) / len(group)
            squares += sum((value - centre) ** 2 for value in group)
            df += len(group) - 1
        return cls(squares, df)

    @property
    def value(self) -> float:
        return self.squares / self.df if self.df else 0

    @property
    def deviation(self) -> float:
        return math.sqrt(self.value)

    def pooled(self, other: "Variance") -> "Variance":
        return Variance(self.squares + other.squares, self.df + other.df)

    def plus(self, other: "Variance", share: float) -> "Variance":
        """With a share of an independent one. The degrees of freedom are Satterthwaite's."""
        own, added = self.value, share * other.value
        if not added:
            return self
        df = int((own + added) ** 2 / (own**2 / self.df + added**2 / other.df))
        return Variance((own + added) * df, df)

    def at_least(self, value: float) -> "Variance":
        return Variance(max(self.value, value) * self.df, self.df)

    def with_df(self, df: int) -> "Variance":
        return Variance(self.value * df, df)

    def filled(self, assumed: float) -> "Variance":
        missing = max(0, FEWEST_DF - self.df)
        return self.pooled(Variance(missing * assumed, missing))


def between_starts(groups: Iterable[Sequence[Reading]]) -> Variance:
    """The starts of a group are of one build and one night."""
    return Variance.within([reading.mean for reading in group] for group in groups)


def between_rounds(groups: Iterable[Sequence[Reading]]) -> Variance:
    return Variance.within(reading.rounds for group in groups for reading in group)


def between_nights(series: Iterable[Sequence[float]]) -> Variance:
    """From each night to the next, so that a lasting step or a slow slide adds little."""
    steps = [after - before for nights in series for before, after in pairwise(nights)]
    return Variance(sum(step**2 for step in steps) / 2, len(steps))


class KnownNoise(NamedTuple):
    """What the baseline and the history say."""

    groups: Sequence[Sequence[Reading]] = ()  # the baseline's starts, by the run that made them
    nights: Variance = Variance()  # of one value a night, so it holds every kind of noise
    most_drift: float = ASSUMED_NOISE  # that is assumed until the nights have measured it

    @property
    def is_measured(self) -> bool:
        return max(between_starts(self.groups).df, self.nights.df) >= FEWEST_DF - 1

    def of_first_rounds(self) -> "KnownNoise":
        return self._replace(groups=[first_rounds(group) for group in self.groups])

    def of_starts(self, rounds: int) -> Variance:
        """Between starts of that many rounds. Where the starts are too few, the nights give a bound."""
        starts = between_starts(self.groups)
        if starts.df:  # fewer rounds than theirs average less of the rounds' noise away
            theirs = fmean(1 / len(reading.rounds) for group in self.groups for reading in group)
            starts = starts.plus(between_rounds(self.groups), max(0, 1 / rounds - theirs))
        if starts.df < min(FEWEST_DF, self.nights.df):
            starts = self.nights
        return starts.with_df(min(starts.df, MOST_EARLIER_DF))

    def drift(self, tonight: Sequence[Reading]) -> float:
        """The deviation of the runner's level between two nights."""
        lone_rounds = start_noise([[reading.first(1) for reading in tonight]], self)
        if self.nights.df < FEWEST_DF:  # then a runner is taken to drift as much as its starts vary
            return max(LEAST_DRIFT, min(self.most_drift, lone_rounds.deviation))
        starts = start_noise([tonight], self).value
        return max(LEAST_DRIFT, math.sqrt(2 * max(0, self.nights.value - starts)))


def start_noise(groups: Sequence[Sequence[Reading]], known: KnownNoise, starts_each: int = 1) -> Variance:
    """Between tonight's readings, each of which is made of `starts_each` starts. No start is left out.

    Tonight's rounds say nothing of a start's luck, so they add no degree of freedom. They only set a floor.
    """
    counts = [len(reading.rounds) for group in groups for reading in group]
    tonight, earlier = between_starts(groups), known.of_starts(min(counts))
    earlier = Variance(earlier.squares * starts_each, earlier.df)
    rounds = between_rounds(groups)
    if starts_each == 1:
        rounds = rounds.pooled(between_rounds(known.groups)).at_least(rounds.value)
    floor = max(
        starts_each * LEAST_NOISE**2,
        rounds.value * sum(1 / count for count in counts) / len(counts),
        tonight.value,  # a rough night is not measured by the calm of others
    )
    return earlier.pooled(tonight).filled(starts_each * ASSUMED_NOISE**2).at_least(floor)
