"""Tells which rows of a phase grew by more than two runs of the same code differ.

There is only one trace of each build, so the noise has to be read from the other rows and a row's own spread.
"""

import math
import statistics
from collections.abc import Mapping

from tokendyno.analysis.profiles.profile import CallTotals
from tokendyno.data.profiles import Times
from tokendyno.data.traces import Label

Pairs = Mapping[Label, tuple[CallTotals, CallTotals]]  # before and after

SMALLEST_SHARE = 0.02  # of a phase's time. Less growth than this explains no regression
_SMALLEST_ON_DEVICE = 1.1  # as a factor, beyond what all rows share
_SMALLEST_ON_HOST = 1.5  # its caches and cores are shared, so single rows move far more
_STANDARD_ERRORS = 3
_FEWEST_HOST_CALLS = 3  # with fewer, slow code looks the same as a thread that was once descheduled
_FEWEST_YARDSTICKS = 3
_YARDSTICK_SHARE = 0.002  # smaller rows are mostly the profiler's own overhead


def is_notable(change_ms: float, elapsed: Times) -> bool:
    """Whether it is enough of a phase's time to explain a regression."""
    return change_ms > SMALLEST_SHARE * elapsed.before_ms


def common_factor(pairs: Pairs, scale: float) -> float | None:
    """How much slower the median row became. A slower clock or a busy neighbour moves all rows alike."""
    return _median_factor(_factors(pairs, scale), apart_from=None)


def standing_out(pairs: Pairs, scale: float) -> set[Label]:
    """`scale` brings the second trace to as much work as the first."""
    factors = _factors(pairs, scale)
    smallest_ms = SMALLEST_SHARE * sum(before.ms for before, _ in pairs.values())
    found = set()
    for label, (before, after) in pairs.items():
        after_ms = scale * after.ms
        if after_ms - before.ms <= smallest_ms:
            continue
        common = max(_median_factor(factors, apart_from=label) or 1, 1)
        expected_ms = common * before.ms
        error_ms = math.sqrt(common**2 * before.variance + scale**2 * after.variance)
        smallest_factor = _SMALLEST_ON_DEVICE if label.kind.on_device else _SMALLEST_ON_HOST
        if (
            (label.kind.on_device or after.calls >= _FEWEST_HOST_CALLS)
            and after_ms > smallest_factor * expected_ms
            and after_ms - expected_ms > max(common * smallest_ms, _STANDARD_ERRORS * error_ms)
        ):
            found.add(label)
    return found


def _factors(pairs: Pairs, scale: float) -> dict[Label, float]:
    smallest_ms = _YARDSTICK_SHARE * sum(before.ms for before, _ in pairs.values())
    return {
        label: scale * after.ms / before.ms
        for label, (before, after) in pairs.items()
        if before.ms > smallest_ms and after.calls
    }


def _median_factor(factors: Mapping[Label, float], apart_from: Label | None) -> float | None:
    others = [factor for label, factor in factors.items() if label != apart_from]
    return statistics.median(others) if len(others) >= _FEWEST_YARDSTICKS else None
