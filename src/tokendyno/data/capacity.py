"""Which requests and loads stayed within `goodput`, and so how much an engine can carry."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokendyno.data.delivery import e2e_ms, tpot_ms
from tokendyno.data.timings import Flags, Times, Timings, failed_in
from tokendyno.data.workload import Goodput, Workload

FAILED, BEHIND = "failed", "behind"  # what may hold a load back, besides a limit
_MOST_BEHIND = 0.05  # seconds that the latency may grow in each second of a rate
_SURE = 4  # standard errors of that growth


class Step(NamedTuple):
    """One load of a sweep."""

    size: float  # its concurrency or rate
    strain: float  # how many times its tightest limit it came to
    by: str  # that limit's name, `FAILED` or `BEHIND`
    load: Timings

    @property
    def is_good(self) -> bool:
        return self.strain <= 1


class Capacity(NamedTuple):
    best: Step | None  # the heaviest that was good
    beyond: Step | None  # the lightest above it


def latencies_ms(load: Timings) -> dict[str, Times]:
    """By limit. A reader also waits through hidden reasoning, so TTFT ends at the first token seen."""
    return {"ttft_ms": 1e3 * (load.first - load.sent), "tpot_ms": tpot_ms(load), "e2e_ms": e2e_ms(load)}


def _strains(load: Timings, goodput: Goodput) -> dict[str, Times]:
    """Each request's latency as a multiple of each limit. One that is undefined breaks none."""
    latencies = latencies_ms(load)
    strains = {name: np.nan_to_num(latencies[name] / limit) for name, limit in goodput.limits.items()}
    return strains | {FAILED: np.where(load.ok & ~np.isnan(load.first), 0, np.inf)}


def good_requests(load: Timings, goodput: Goodput) -> Flags:
    good: Flags = np.max(list(_strains(load, goodput).values()), axis=0) <= 1
    return good


def steps_in(loads: Sequence[Timings], workload: Workload) -> list[Step]:
    """Empty unless the workload has a sweep and `goodput`."""
    return [_step(load, workload) for load in loads] if workload.sweep and workload.goodput else []


def _step(load: Timings, workload: Workload) -> Step:
    assert workload.sweep
    assert workload.goodput
    size = getattr(load.info, workload.sweep.axis) or 0
    # A search asks about the steady state, and the requests that open a load all meet in one burst.
    judged = load.due != 0 if workload.searches else np.ones_like(load.ok)
    if not judged.any():
        return Step(size, math.inf, FAILED, load)
    strains = {name: strain[judged] for name, strain in _strains(load, workload.goodput).items()}
    worst = np.max(list(strains.values()), axis=0)
    deciding = np.argsort(worst)[math.ceil(workload.goodput.share * worst.size - 1e-9) - 1]
    step = Step(size, float(worst[deciding]), max(strains, key=lambda name: strains[name][deciding]), load)
    if not (step.is_good and workload.searches):
        return step
    if load.info.rate and (behind := _falling_behind(load)) > 1:
        return step._replace(strain=behind, by=BEHIND)
    return step._replace(strain=math.inf, by=FAILED) if load.info.cut_short else step


def _falling_behind(load: Timings) -> float:
    """Above the engine's pace a queue grows without end, and only a short load stays within a limit."""
    served = np.flatnonzero(load.ok & ~np.isnan(load.first))
    served = served[np.argsort(load.sent[served])]
    tenth = len(served) // 10
    if not tenth:
        return 0
    # As if all answers had one length, or long ones at the end would look like a queue.
    gaps = np.maximum(load.output_tokens[served] - 1, 1)
    latency_s = (load.first - load.sent)[served] + (load.last - load.first)[served] * np.median(gaps) / gaps
    early, late = slice(2 * tenth, 5 * tenth), slice(-3 * tenth, None)
    grown_s = float(np.median(latency_s[late]) - np.median(latency_s[early]))
    error_s = math.sqrt((latency_s[early].var() + latency_s[late].var()) / (3 * tenth))
    between_s = float(np.median(load.sent[served][late]) - np.median(load.sent[served][early]))
    return grown_s / max(_MOST_BEHIND * between_s, _SURE * error_s, 1e-9)


def capacity_of(steps: Sequence[Step]) -> Capacity:
    """A load that was sent twice counts by its better time: a hiccup can only make one worse."""
    best = max((step for step in steps if step.is_good), key=lambda step: step.size, default=None)
    above = (step for step in steps if step.size > (best.size if best else -1))
    return Capacity(best, min(above, key=lambda step: (step.size, step.strain), default=None))


def broke_off(loads: Sequence[Timings]) -> bool:
    """Then a search has found only a bound."""
    return bool(failed_in(loads) or any(load.info.stopped for load in loads))
