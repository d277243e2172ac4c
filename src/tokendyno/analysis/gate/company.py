"""When starts that were alive together cannot be trusted, so that they must be made one after the other."""

import math
from collections.abc import Sequence

from tokendyno.common.formatting import percent
from tokendyno.data.verdicts import Sample

NOT_SIDE_BY_SIDE = "measured one after the other, not side by side"

# Sharing a machine can bring these about, so they are held against neither build.
_CROWDING = ("host_out_of_memory", "hang")
_CROWDING_AT_START_UP = ("engine_death", "uncaught_exception", "no_room_for_kv", "collective_error")
_MOST_IDLE = 0.15  # of a load. A change may be wrong by about this share of itself
_DISTORTS = "so the engines cannot share a CPU fairly"


def never_served(sample: Sample) -> bool:
    return not (sample.completed or (sample.crash and sample.crash.requests))


def _may_be_crowded(sample: Sample) -> bool:
    crash = sample.crash
    if not crash:
        return False
    at_start_up = never_served(sample) and (crash.kind in _CROWDING_AT_START_UP or crash.runner_fault)
    return at_start_up or crash.kind in _CROWDING


def crash_in_company(samples: Sequence[Sample]) -> str | None:
    """How starts that were alive together failed, if that may be why."""
    crash = next((sample.crash for sample in samples if _may_be_crowded(sample)), None)
    return f"with {len(samples)} engines alive, one ended with {crash.headline}" if crash else None


def idling(samples: Sequence[Sample]) -> str:
    """Why turns on a CPU would give a change the wrong size, if one of these starts shows that they would.

    Timers run on while an engine is frozen. So its own clock misses a part of every wait, which may hide a
    loss or double it. A lone start shows this best, since turns may hide the waiting itself.
    """
    idle = max((sample.idle_share or 0 for sample in samples), default=0)
    return f"an engine waits for {percent(idle)} of a load, {_DISTORTS}" if idle > _MOST_IDLE else ""


def waiting(passes: Sequence[Sequence[Sample]], tolerance: float) -> str:
    """The same from engines that took turns. Each pass holds the starts that were alive together."""
    if why := idling(passes[-1]):
        return why
    # An engine with several threads can wait much and still keep one core busy.
    first, *others = zip(*passes, strict=True)
    for other in others:
        gaps = [_unexplained(old, new, tolerance) for old, new in zip(first, other, strict=True)]
        if len(gaps) > 1 and (min(gaps) > 0 or max(gaps) < 0):
            gap = percent(min(map(abs, gaps)))
            return f"one engine idles {gap} more of its time, {_DISTORTS}"
    return ""


def _unexplained(old: Sample, new: Sample, tolerance: float) -> float:
    """The change in the share of time spent working, or 0 if it is too small to matter."""
    if not (old.busy_cores and new.busy_cores):
        return 0
    rates = old.values.get("requests_per_s"), new.values.get("requests_per_s")
    change = abs(math.log(rates[0] / rates[1])) if rates[0] and rates[1] else 0
    gap = (old.busy_cores - new.busy_cores) / max(old.busy_cores, new.busy_cores)
    return gap if abs(gap) > max(tolerance / 2, _MOST_IDLE * change) else 0
