"""How far one metric of a case has moved between two dates. A number is right or absent."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.steps import (
    SHORTEST_LEVEL,
    SMALLEST_STEP,
    Change,
    Fit,
    Step,
    fits,
    measured,
    steps_in,
)
from tokendyno.data.nights import Point
from tokendyno.data.verdicts import Outcome

MONTH = timedelta(days=30)
TOO_SHORT = "history too short"
JUST_CHANGED = "just changed"

_MOST_RUNS = 7  # in a level
_LONGEST_LEVEL = timedelta(days=22)  # so that weekly runs make one
_STALE = timedelta(days=8)  # a run that is longer before a date does not speak for it
_LATE = timedelta(days=3)  # a history that begins this soon after a date does
_FEW_RUNS = 30  # too few for the fit to tell that an engine has two speeds
_MOST_CROSSINGS = 3  # those of one step and one spike
_CLEAR = 4.5  # standard errors of a mean. A median's is a quarter larger, and a page has hundreds of series


class Period(NamedTuple):
    since: datetime
    until: datetime
    chosen: bool = False  # by the user; otherwise it is the last month


@dataclass(frozen=True)
class Move(Change):
    """From the level at one date to that at another."""

    since: datetime
    clear: bool  # it is not noise


class Course(NamedTuple):
    """Where a move is absent, a text in its place says why."""

    metric: str
    steps: list[Step]
    in_period: Move | str
    since_start: Move | str  # of the present set-up


def course_of(points: Sequence[Point], metric: str, period: Period) -> Course:
    fitted = fits(points, metric)
    steps = steps_in(fitted)
    runs = [point for point in points if point.at <= period.until]
    usable = measured(runs, metric)
    if why := _why_no_level(runs, usable, period.until):
        return Course(metric, steps, why, why)
    fit = fitted[usable[-1].setup]
    last = _last_by(fit, period.until)
    if _has_just_changed(fit, last):
        return Course(metric, steps, JUST_CHANGED, JUST_CHANGED)
    in_period = _move(fit, _run_at(fit, period.since), last, period.since)
    first = min(_MOST_RUNS - 1, (last - 1) // 2, fit.level_around(0).stop - 1)
    first = min(first, _last_by(fit, fit.points[0].at + _LONGEST_LEVEL))
    since_start = _move(fit, first, last, fit.points[0].at)
    return Course(
        metric,
        steps,
        in_period or _why_no_move(usable, period.since),
        since_start or _why_no_move(usable, usable[0].at),
    )


def _why_no_level(runs: Sequence[Point], usable: Sequence[Point], at: datetime) -> str:
    if not usable:
        return "not measured" if runs else TOO_SHORT
    if len(runs) >= SHORTEST_LEVEL and usable[-1].at < runs[-SHORTEST_LEVEL].at:
        return "no sound run lately"
    return "no run near that date" if at - usable[-1].at > _STALE else ""


def _has_just_changed(fit: Fit, last: int) -> bool:
    """The gate has confirmed a change that is too new to be a level. The old level is then out of date."""
    runs = _runs_of_level(fit, last)
    distance = abs(fit.losses[last] - median_low(fit.losses[runs.start : runs.stop]))
    confirmed = fit.points[last].outcome in (Outcome.REGRESSED, Outcome.IMPROVED)
    return confirmed and not fit.two_speeds and distance > max(SMALLEST_STEP, _CLEAR * fit.noise)


def _why_no_move(usable: Sequence[Point], since: datetime) -> str:
    if any(point.setup != usable[-1].setup and point.at >= since - _STALE for point in usable):
        return "set-up changed"
    too_short = usable[0].at > since or len(usable) < 2 * SHORTEST_LEVEL
    return TOO_SHORT if too_short else "too few runs"


def _last_by(fit: Fit, at: datetime) -> int:
    return bisect_right(fit.points, at, key=lambda point: point.at) - 1


def _run_at(fit: Fit, at: datetime) -> int:
    """The position of the run that speaks for a date, or -1."""
    position = max(_last_by(fit, at), 0)
    return position if at - _STALE <= fit.points[position].at <= at + _LATE else -1


def _runs_of_level(fit: Fit, position: int, earliest: int = 0) -> range:
    """The last few up to this one, and later ones if those are too few. They never span a step."""
    level, at = fit.level_around(position), fit.points[position].at
    begin = max(level.start, earliest, position + 1 - _MOST_RUNS, _last_by(fit, at - _LONGEST_LEVEL) + 1)
    end = min(level.stop, max(position + 1, begin + SHORTEST_LEVEL), _last_by(fit, at + _LONGEST_LEVEL) + 1)
    return range(begin, end)


def _move(fit: Fit, first: int, last: int, since: datetime) -> Move | None:
    if not 0 <= first < last:
        return None
    then = _runs_of_level(fit, first)
    now = _runs_of_level(fit, last, earliest=then.stop)
    if min(len(then), len(now)) < SHORTEST_LEVEL:
        return None
    old, new = (sorted(fit.losses[runs.start : runs.stop]) for runs in (then, now))
    if fit.two_speeds:  # a few runs would show only which speed they drew
        before, after, apart = fit.loss_at(first), fit.loss_at(last), True
    else:
        before, after = median_low(old), median_low(new)
        apart = _are_apart(old, new) and last not in fit.level_around(first)
        apart = apart and not _flips(fit.losses, (before + after) / 2)
    noise = fit.noise * (1 + 6 / len(fit.points))  # a short series may be quiet by luck
    least = max(SMALLEST_STEP, _CLEAR * noise * math.sqrt(1 / len(old) + 1 / len(new)))
    value = scale_of(fit.metric).value
    return Move(fit.metric, value(before), value(after), since, apart and abs(after - before) >= least)


def _flips(losses: Sequence[float], middle: float) -> bool:
    """Whether a short series goes back and forth between two levels."""
    crossings = ((one > middle) != (later > middle) for one, later in pairwise(losses))
    return len(losses) < _FEW_RUNS and sum(crossings) > _MOST_CROSSINGS


def _are_apart(*levels: Sequence[float]) -> bool:
    """Whether two sorted sets of runs overlap in no more than a stray run each."""
    lower, upper = sorted(levels, key=median_low)
    return lower[-2] < upper[1]
