"""Lasting changes of level in a case's history. They are advice: the runner drifts too."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.catalog import METRICS, format_change, format_value
from tokendyno.data.nights import Point
from tokendyno.data.verdicts import Outcome

SMALLEST_STEP = 0.025
SHORTEST_LEVEL = 3  # nights; anything shorter is a spike
_PENALTY = 3  # for each step, in units of noise x log(nights); benchmarks/steps.py shows what it gives
_QUIETEST = 0.001  # a series of repeated values must not make every wobble a step
_NIGHTS_AT_ONCE = 64
_MOST_EXACT_LEVELS = 100
_ALIKE = 0.01  # of the penalty, which comes to a fifth of the noise

# A series has two speeds if it jumps between nights often, far, and by about the same amount each time.
_FEWEST_JUMPS = 8
_LEAST_JUMP_SHARE = 0.1  # of nights
_SMALLEST_JUMP = 5.5  # in units of noise; normal noise alone gives about 3.3
_WIDEST_JUMP_SPREAD = 2  # in units of noise

Floats = NDArray[np.float64]


class _TwoSpeeds(NamedTuple):
    gap: float  # between their logarithms
    noise: float  # between nights of the same speed


@dataclass(frozen=True)
class Change:
    """From one level to another."""

    metric: str
    before: float
    after: float

    @property
    def worse(self) -> bool:
        return (self.after < self.before) == METRICS[self.metric].higher_is_better

    @property
    def change(self) -> str:
        old, new = format_value(self.metric, self.before), format_value(self.metric, self.after)
        return f"{METRICS[self.metric].label} {old} -> {new} ({self.size})"

    @property
    def size(self) -> str:
        scale = scale_of(self.metric)
        if scale.is_ratio and self.after and not self.before:
            return "up from 0"
        return format_change(self.metric, scale.change_between(self.before, self.after))


@dataclass(frozen=True)
class Step(Change):
    last_before: Point
    first_after: Point

    @property
    def at(self) -> datetime:
        return self.first_after.at

    @property
    def builds(self) -> str:
        """Where to look for the cause: a commit range, else the two builds."""
        old, new = self.last_before.build, self.first_after.build
        if old.commit and new.commit and old.commit != new.commit:
            return f"commits {old.commit[:10]}..{new.commit[:10]}"
        if old != new:
            return f"builds {old.label} -> {new.label}"
        if old.commit or old.digest:
            return "the build did not change: look at the runner and the target's settings"
        return "no build was recorded"


class Fit(NamedTuple):
    """One metric's runs under one set-up, cut into levels."""

    metric: str
    points: list[Point]
    losses: list[float]  # one a point
    edges: list[int]  # where each level but the first begins
    levels: list[float]  # as losses
    noise: float  # of one run
    two_speeds: bool

    def level_around(self, position: int) -> range:
        number = bisect_right(self.edges, position)
        return range([0, *self.edges][number], [*self.edges, len(self.points)][number])

    def loss_at(self, position: int) -> float:
        return self.levels[bisect_right(self.edges, position)]

    @property
    def steps(self) -> list[Step]:
        value = scale_of(self.metric).value
        return [
            Step(self.metric, value(before), value(after), self.points[edge - 1], self.points[edge])
            for edge, (before, after) in zip(self.edges, pairwise(self.levels), strict=True)
            if abs(after - before) >= SMALLEST_STEP
        ]


def counts(point: Point) -> bool:
    """A start that broke measures only the requests that survived, and a disturbed one not the engine."""
    return point.sound and point.outcome is not Outcome.CRASHED


def measured(points: Sequence[Point], metric: str) -> list[Point]:
    return [point for point in points if point.metrics.get(metric, -1) >= 0 and counts(point)]


def fits(points: Sequence[Point], metric: str) -> dict[str, Fit]:
    """By set-up: runs with another device, model or workload are never compared."""
    by_setup: dict[str, list[Point]] = defaultdict(list)
    for point in measured(points, metric):
        by_setup[point.setup].append(point)
    return {setup: _fit(alike, metric) for setup, alike in by_setup.items()}


def steps_in(fitted: Mapping[str, Fit]) -> list[Step]:
    """Oldest first."""
    return sorted((step for fit in fitted.values() for step in fit.steps), key=lambda step: step.at)


def find_steps(points: Sequence[Point], metric: str) -> list[Step]:
    return steps_in(fits(points, metric))


def _fit(points: list[Point], metric: str) -> Fit:
    losses = scale_of(metric).losses(point.metrics[metric] for point in points)
    logs = np.array(losses)
    if len(points) < 2 * SHORTEST_LEVEL:
        return Fit(metric, points, losses, [], [float(np.median(logs))], math.inf, False)
    if speeds := _two_speeds(logs):
        return Fit(metric, points, losses, *_fit_two_speeds(logs, speeds), speeds.noise, True)
    noise = max(float(np.median(np.abs(np.diff(logs)))), _QUIETEST)
    edges = _without_spikes(logs, change_points(logs, _PENALTY * noise * math.log(len(logs))))
    return Fit(metric, points, losses, edges, _medians(logs, edges), noise, False)


def _medians(logs: Floats, edges: Sequence[int]) -> list[float]:
    return [float(np.median(stretch)) for stretch in np.split(logs, edges)]


def _without_spikes(logs: Floats, edges: list[int]) -> list[int]:
    """The fit makes a level of two odd nights, by borrowing a usual one from beside them."""
    levels, bounds, kept = _medians(logs, edges), [0, *edges, len(logs)], set(edges)
    for number, (begin, end) in enumerate(pairwise(bounds)):
        if end - begin > SHORTEST_LEVEL:
            continue
        for night, other, edge in ((begin, number - 1, begin), (end - 1, number + 1, end)):
            if edge in kept and abs(logs[night] - levels[other]) < abs(logs[night] - levels[number]):
                kept.remove(edge)
    return sorted(kept)


def _two_speeds(logs: Floats) -> _TwoSpeeds | None:
    """Some set-ups come up at one of two speeds by chance. A few slow nights in a row are then no step."""
    changes = np.abs(np.diff(logs))
    is_jump = changes > np.quantile(changes, 1 - _LEAST_JUMP_SHARE) / 2
    jumps, others = changes[is_jump], changes[~is_jump]
    if len(jumps) < _FEWEST_JUMPS or not len(others):
        return None
    gap = float(np.median(jumps))
    noise = max(float(np.median(others)), _QUIETEST)
    spread = np.median(np.abs(jumps - gap))
    if gap < _SMALLEST_JUMP * noise or spread > _WIDEST_JUMP_SPREAD * noise:
        return None
    return _TwoSpeeds(gap, noise)


def _fit_two_speeds(logs: Floats, speeds: _TwoSpeeds) -> tuple[list[int], list[float]]:
    """Where new levels begin, and every level. One may be a pair of speeds, reported as the better one."""
    penalty = _PENALTY * speeds.noise * math.log(len(logs))
    levels = _possible_levels(logs, penalty)
    worse = levels + speeds.gap
    # A pair pays for the coin toss each night, so that staying on the worse speed for good is still a step.
    toss = speeds.noise * math.log(2)
    alone = np.abs(logs[:, None] - levels)
    errors = np.hstack([alone, np.minimum(alone, np.abs(logs[:, None] - worse)) + toss])
    edges = _best_edges(errors, penalty)
    best = [stretch.sum(axis=0).argmin() for stretch in np.split(errors, edges)]
    return edges, [levels[index % len(levels)] for index in best]


def change_points(values: Sequence[float] | Floats, penalty: float) -> list[int]:
    """Where new levels begin, in the fit with the least absolute error plus `penalty` a level (L1 Potts)."""
    series = np.asarray(values, np.float64)
    return _best_edges(np.abs(series[:, None] - _possible_levels(series, penalty)), penalty)


def _possible_levels(values: Floats, penalty: float) -> Floats:
    """A best level is a median, and so one of the values. In a long series, one of those alike will do."""
    levels = np.unique(values)
    if len(levels) <= _MOST_EXACT_LEVELS:
        return levels
    _, firsts = np.unique((levels / (_ALIKE * penalty)).round(), return_index=True)
    return levels[firsts]


def _best_edges(errors: Floats, penalty: float) -> list[int]:
    """`errors` has a row for each night and a column for each level."""
    so_far = np.vstack([np.zeros(errors.shape[1]), errors.cumsum(axis=0)])
    costs = np.full(len(so_far), np.inf)  # of the best fit to the first so many nights
    costs[0] = 0
    # By night and level: the cost of beginning it there, and the least of ending it as soon as it may.
    opening, closed = np.empty_like(so_far[:-SHORTEST_LEVEL]), np.empty_like(so_far[:-SHORTEST_LEVEL])
    carried = np.full(errors.shape[1], np.inf)
    for first in range(0, len(opening), _NIGHTS_AT_ONCE):
        begins = slice(first, min(first + _NIGHTS_AT_ONCE, len(opening)))
        ends = slice(begins.start + SHORTEST_LEVEL, begins.stop + SHORTEST_LEVEL)
        while True:  # each pass allows one more step among these nights
            opening[begins] = costs[begins, None] + penalty - so_far[begins]
            cheapest = np.minimum(np.minimum.accumulate(opening[begins]), carried)
            closed[begins] = cheapest + so_far[ends]
            least = closed[begins].min(axis=1)
            if not (least < costs[ends]).any():
                break
            costs[ends] = least
        carried = cheapest[-1]
    edges = [len(errors)]
    while edges[0] >= SHORTEST_LEVEL:
        latest = edges[0] - SHORTEST_LEVEL  # that the level before this edge can have begun
        edges.insert(0, int(opening[: latest + 1, closed[latest].argmin()].argmin()))
    return edges[1:-1]
