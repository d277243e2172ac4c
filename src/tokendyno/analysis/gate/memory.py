"""What the baseline and earlier nights know of one metric."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

from tokendyno.analysis.gate.noise import KnownNoise, Reading, between_nights, mean_of, readings_of
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.nights import History, PastNight, Point
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Baseline, Outcome

NOISE_NIGHTS = 30  # how far back the history counts towards the noise
# On other nights the code may have been at another level, or the engine broken.
_USUAL = (Outcome.PASS, Outcome.INCONCLUSIVE, Outcome.NO_BASELINE, Outcome.ENVIRONMENT_SHIFTED)


class Tested(NamedTuple):
    """What a night had under test."""

    build: str = ""  # its identity
    settings: str = ""  # a digest
    named_reference: bool = False  # such a one may have moved on, and taken a gain with it


class Confirmed(NamedTuple):
    """What an earlier night's confirming starts showed, as losses."""

    outcome: Outcome
    loss: float
    most: float  # the upper end of its interval
    on: date
    tolerance: float  # that it was judged by
    same_settings: bool  # as tonight's
    same_build: bool


class Memory(NamedTuple):
    level: Sequence[Reading] = ()  # the baseline's
    noise: KnownNoise = KnownNoise()
    last: Confirmed | None = None  # the latest pass or regression, if no gain came after it
    gain: float = 0  # a negative loss: confirmed, never accepted, and not to be lost again
    gained_on: date | None = None


def recall(
    metric: str, baseline: Baseline | None, past: Sequence[PastNight] = (), tonight: Tested | None = None
) -> Memory:
    """`past` are the nights that measured the same thing, oldest first."""
    if baseline is None:
        return Memory()
    by_accept = groupby(sorted(baseline.starts, key=lambda start: start.added), lambda start: start.added)
    groups = [readings for _, starts in by_accept if (readings := readings_of(list(starts), metric))]
    level = readings_of(baseline.level_starts, metric)
    nights = max(
        between_nights(_series(metric, baseline, past)),
        between_nights([[mean_of(group) for group in groups]]),
        key=lambda variance: variance.df,
    )
    memory = Memory(level, KnownNoise(groups, nights))

    return _with_verdicts(memory, metric, baseline.anchor, past, tonight or Tested())


def _with_verdicts(
    memory: Memory, metric: str, anchor: str, past: Sequence[PastNight], tonight: Tested
) -> Memory:
    scale, gainers = scale_of(metric), set()
    for night in past:
        settled = night.settled.get(metric)
        if settled is None or settled.anchor != anchor:
            continue
        most = max(map(scale.loss_of, settled.interval))
        if settled.outcome is not Outcome.IMPROVED:
            last = Confirmed(
                outcome=settled.outcome,
                loss=scale.loss_of(settled.change),
                most=most,
                on=night.at.date(),
                tolerance=settled.tolerance,
                same_settings=settled.settings == tonight.settings,
                same_build=bool(night.build) and night.build == tonight.build,
            )
            memory = memory._replace(last=last)
        elif tonight.named_reference:
            memory = memory._replace(last=None)
        elif (night.build, settled.settings) not in gainers:  # a night that is run again finds it again
            gainers.add((night.build, settled.settings))
            memory = memory._replace(last=None, gain=memory.gain + most, gained_on=night.at.date())
    return memory


def _series(metric: str, baseline: Baseline, past: Sequence[PastNight]) -> list[list[float]]:
    """Apart before and after the level was set, since that may have been a step."""
    scale, since = scale_of(metric), baseline.level_starts[0].at.timestamp()
    usual = [night for night in past if night.outcome in _USUAL and night.values.get(metric, 0) > 0]
    parts = groupby(usual[-NOISE_NIGHTS:], lambda night: night.at.timestamp() < since)
    return [scale.losses(night.values[metric] for night in nights) for _, nights in parts]


def past_of(cases: Sequence[Case], history: History) -> dict[str, tuple[PastNight, ...]]:
    """By case id: the latest nights, every older one that settled something, and the last fault."""
    found = {}
    for case in cases:
        points = history.get(case.id, [])
        last_fault = next((point for point in reversed(points) if point.trouble), None)
        older = [point for point in points[:-NOISE_NIGHTS] if point.settled or point is last_fault]
        if points:
            found[case.id] = tuple(_past_night(point, case) for point in [*older, *points[-NOISE_NIGHTS:]])
    return found


def _past_night(point: Point, case: Case) -> PastNight:
    return PastNight(
        at=point.at,
        outcome=point.outcome,
        setup=point.setup,
        build=point.build.identity,
        values={name: value for name, value in point.metrics.items() if name in case.policy.judged},
        settled=point.settled,
        trouble=point.trouble,
    )
