"""The two ends of a range: whether they differ, in what, and whether they have drifted since."""

import math
from collections.abc import Sequence
from itertools import pairwise, takewhile
from statistics import median

from tokendyno.data.bisection import ANSWERS, EVENTS
from tokendyno.jobs.bisect.observations import Observations

_DOUBT = 0.02  # a search begins when "no change" is less likely than this
_CRASH_DOUBT = 0.08  # clean starts tell little each, and inside the range they tell about the culprit too
_LEAST_CHANGE = 0.02  # for a metric that nobody asked for by name; the gate calls nothing smaller either
_MOST_STARTS = 15  # of each end, for a metric
_MOST_CRASH_STARTS = 40  # of each end, where a crash has been seen
# Clean starts of the bad end that dismiss a crash. They miss one that strikes 3 starts in 10 by 1 chance
# in 70, or in 1,250 when a crash is all that is looked for.
_CLEAN_STARTS, _CLEAN_STARTS_WHEN_ASKED = 12, 20
# The runner may drift, so the ends are measured again after so many starts between them, or such a pause.
_RECHECK_STARTS, _RECHECK_CRASH_STARTS = 12, 24
_RECHECK_PAUSE_S = 3600


def established(by_symptom: Sequence[Observations]) -> Observations | None:
    """The symptom to follow: a crash or wrong answers, or else the metric that differs most for its noise."""
    least = _LEAST_CHANGE if len(by_symptom) > 1 else 0
    clear = [
        seen
        for seen in by_symptom
        if (seen.gap or 0) > least
        and min(len(seen.at(0)), len(seen.at(seen.last))) >= 2
        and seen.posterior.unchanged < (_CRASH_DOUBT if seen.symptom in EVENTS else _DOUBT)
    ]
    return max(clear, key=_clearness, default=None)


def _clearness(seen: Observations) -> tuple[bool, float]:
    ratio = (seen.gap or 0) / (seen.posterior.step.noise + 0.01)
    return seen.symptom in EVENTS, round(ratio, 6)  # or the CPU's rounding would break a tie


def next_end(by_symptom: Sequence[Observations]) -> int | None:
    """The end to start next, or None when more starts would not show a difference."""
    last = by_symptom[0].last
    line, probes = by_symptom[0].line, by_symptom[0].probes
    good, bad = (sum(probe.revision == line[end] for probe in probes) for end in (0, last))
    wanted = [_starts_wanted(seen, alone=len(by_symptom) == 1) for seen in by_symptom]
    good_wanted, bad_wanted = (max(2, *counts) for counts in zip(*wanted, strict=True))
    if good < good_wanted and (good <= bad or bad >= bad_wanted):
        return 0
    return last if bad < bad_wanted else None


def _starts_wanted(seen: Observations, alone: bool) -> tuple[int, int]:
    good, bad = seen.at(0), seen.at(seen.last)
    if seen.symptom == ANSWERS and seen.skipped.keys() & {0, seen.last}:
        return 2, 2
    if seen.symptom in EVENTS:
        if not any(bad) and sum(good) >= 2:
            return 2, 2
        if not any(bad):
            return 2, _CLEAN_STARTS_WHEN_ASKED if alone else _CLEAN_STARTS
        both_crash = sum(good) >= 2 and seen.gap is not None and seen.posterior.unchanged > 0.9
        return (2, 2) if both_crash else (_MOST_CRASH_STARTS, _MOST_CRASH_STARTS)
    if seen.skipped.keys() & {0, seen.last}:
        return 2, 2
    if seen.gap is None:
        return 3, 3
    if min(len(good), len(bad)) >= 3:
        error = seen.posterior.step.noise * math.sqrt(1 / len(good) + 1 / len(bad))
        if seen.gap <= 0 or (not alone and seen.gap + 3 * error < _LEAST_CHANGE):
            return 2, 2
    return _MOST_STARTS, _MOST_STARTS


def recheck_due(seen: Observations) -> bool:
    """After many starts inside the range, or a long pause such as that before resuming."""
    inner = 0
    for earlier, probe in reversed(list(pairwise(seen.probes))):
        if probe.revision in (seen.line[0], seen.line[-1]):
            break
        inner += not probe.skipped
        if (probe.at - earlier.at).total_seconds() - earlier.build_s - earlier.start_s > _RECHECK_PAUSE_S:
            return True
    return inner >= (_RECHECK_CRASH_STARTS if seen.symptom in EVENTS else _RECHECK_STARTS)


def rechecked(seen: Observations) -> int:
    """How many of the latest probes were of the ends."""
    ends = (seen.line[0], seen.line[-1])
    return len(list(takewhile(lambda probe: probe.revision in ends, reversed(seen.probes))))


def drifted(seen: Observations, count: int) -> bool:
    """Whether the latest `count` probes, all of the ends, have left their earlier levels the same way."""
    earlier = Observations(seen.symptom, seen.line, seen.probes[:-count])
    if earlier.gap is None:
        return False
    least = max(earlier.gap / 3, earlier.posterior.step.noise)
    latest = seen.readings[len(earlier.readings) :]
    shifts = [value - median(earlier.at(position)) for position, value in latest]
    return len(shifts) == count and (min(shifts) > least or max(shifts) < -least)
