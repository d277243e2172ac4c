"""What the baseline and earlier nights know of one metric."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby
from typing import NamedTuple

from tokendyno.analysis.gate.estimate import Estimate
from tokendyno.analysis.gate.noise import KnownNoise, Reading, between_nights, mean_of, readings_of
from tokendyno.analysis.gate.pooling import from_interval
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.catalog import usual_tolerance
from tokendyno.data.nights import RECENT_NIGHTS, History, PastNight, Point
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Baseline, Outcome

_SLOW_NIGHTS = 2  # before tonight, after which a slow runner is no passing spell
# On other nights the code may have been at another level, or the engine broken.
_USUAL = (Outcome.PASS, Outcome.INCONCLUSIVE, Outcome.NO_BASELINE, Outcome.ENVIRONMENT_SHIFTED)


class Tested(NamedTuple):
    """What a night had under test."""

    build: str = ""  # its identity
    settings: str = ""  # a digest


class Confirmed(NamedTuple):
    """What an earlier night's confirming starts showed."""

    outcome: Outcome
    estimate: Estimate
    on: date
    nights: int  # as in a verdict
    proved: bool  # likewise
    same_settings: bool  # as tonight's
    same_build: bool


class Memory(NamedTuple):
    level: Sequence[Reading] = ()  # the baseline's
    noise: KnownNoise = KnownNoise()
    last: Confirmed | None = None  # the latest that was decided
    evidence: Sequence[Confirmed] = ()  # from starts of both builds, oldest first, with no night in two
    screen_has_misled: bool = False  # lately it raised a doubt, and further starts showed nothing
    latest: Sequence[float] = ()  # the losses of the last few nights since the level was set

    def was_slow_lately(self, margin: float) -> bool:
        return len(self.latest) == _SLOW_NIGHTS and min(self.latest) > mean_of(self.level) + margin


def recall(
    metric: str, baseline: Baseline | None, past: Sequence[PastNight] = (), tonight: Tested | None = None
) -> Memory:
    """`past` are the nights that measured the same thing, oldest first."""
    if baseline is None:
        return Memory()
    by_accept = groupby(sorted(baseline.starts, key=lambda start: start.added), lambda start: start.added)
    groups = [readings for _, starts in by_accept if (readings := readings_of(list(starts), metric))]
    series = _series(metric, baseline, past)
    nights = max(
        between_nights(series),
        between_nights([[mean_of(group) for group in groups]]),
        key=lambda variance: variance.df,
    )
    recent = _confirmed(metric, baseline.anchor, past[-RECENT_NIGHTS:], tonight or Tested())
    return Memory(
        level=readings_of(baseline.level_starts, metric),
        noise=KnownNoise(groups, nights, usual_tolerance(metric)),
        last=next((one for one in reversed(recent) if not one.outcome.undecided), None),
        evidence=_evidence(recent),
        screen_has_misled=any(one.outcome is Outcome.PASS and not one.proved for one in recent),
        latest=series[-1][-_SLOW_NIGHTS:],
    )


def _confirmed(metric: str, anchor: str, past: Sequence[PastNight], tonight: Tested) -> list[Confirmed]:
    scale = scale_of(metric)
    return [
        Confirmed(
            outcome=settled.outcome,
            estimate=from_interval(scale.loss_of(settled.change), *map(scale.loss_of, settled.interval)),
            on=night.at.date(),
            nights=settled.nights,
            proved=settled.proved,
            same_settings=settled.settings == tonight.settings,
            same_build=bool(night.build) and night.build == tonight.build,
        )
        for night in past
        if (settled := night.settled.get(metric)) and settled.anchor == anchor
    ]


def _evidence(confirmed: Sequence[Confirmed]) -> list[Confirmed]:
    evidence: list[Confirmed] = []
    for one in confirmed:
        # Other settings are another question, and what proved a regression must not outweigh its mend.
        if one.outcome is Outcome.REGRESSED or not one.same_settings:
            evidence = []
        elif one.nights > 1:  # it holds the nights before it
            evidence = [one]
        elif one.nights and one.estimate.standard_error:
            evidence.append(one)
    return evidence


def _series(metric: str, baseline: Baseline, past: Sequence[PastNight]) -> list[list[float]]:
    """Apart before and after the level was set, since that may have been a step."""
    scale, since = scale_of(metric), baseline.level_starts[0].at.timestamp()
    usual = [night for night in past if night.outcome in _USUAL and night.values.get(metric, 0) > 0]
    recent = usual[-RECENT_NIGHTS:]
    return [
        scale.losses(night.values[metric] for night in recent if (night.at.timestamp() >= since) is after)
        for after in (False, True)
    ]


def past_of(cases: Sequence[Case], history: History) -> dict[str, tuple[PastNight, ...]]:
    """By case id: the recent nights, and the last fault."""
    found = {}
    for case in cases:
        points = history.get(case.id, [])
        last_fault = next((point for point in reversed(points) if point.trouble), None)
        older = [point for point in points[:-RECENT_NIGHTS] if point is last_fault]
        if points:
            found[case.id] = tuple(_past_night(point, case) for point in [*older, *points[-RECENT_NIGHTS:]])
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
