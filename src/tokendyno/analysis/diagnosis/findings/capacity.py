"""A sweep that did not find the limit, found it only roughly, or lost requests below it."""

from tokendyno.common.formatting import number, percent
from tokendyno.data.capacity import BEHIND, FAILED, Step, broke_off, steps_in
from tokendyno.data.catalog import LATENCIES
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.data.workload import Workload

_ROUGH = 1.1


def standing(step: Step, workload: Workload) -> str:
    """How a load stood to its limits."""
    assert workload.goodput
    if step.by == BEHIND:
        return "the engine fell ever further behind"
    if not step.strain:
        return "no latency that has a limit could be measured"
    if step.by == FAILED:
        error = next(iter(step.load.info.errors.values()), None)
        return f"too many requests failed: {error}" if error else "too many requests were late"
    limit = workload.goodput.limits[step.by]
    latency = f"{LATENCIES[step.by]} p{100 * workload.goodput.share:g} was {number(step.strain * limit)} ms"
    return f"{latency}, {percent(step.strain)} of its limit"


def _at(step: Step, workload: Workload) -> str:
    assert workload.sweep
    return f"at a {workload.sweep.axis} of {number(step.size)}, {standing(step, workload)}"


def no_good_load(record: Record) -> Finding | None:
    best, beyond = record.capacity
    if best or not beyond or broke_off(record.loads):
        return None
    return Finding(
        kind="no_good_load",
        message=f"no load stayed within `goodput`: even {_at(beyond, record.case.workload)}",
        advice="check that the limits suit this model, these lengths and this hardware",
    )


def limit_not_reached(record: Record) -> Finding | None:
    (best, beyond), workload = record.capacity, record.case.workload
    if not best or beyond or broke_off(record.loads):
        return None
    assert workload.sweep
    advice = "raise the sweep's `up_to`" if workload.searches else "add heavier steps, or sweep with `auto`"
    if best.size < workload.sweep.heaviest:
        advice = "further requests only wait, which a limit on TPOT does not see; add `goodput.ttft_ms`"
    return Finding(
        kind="limit_not_reached",
        message="the sweep never reached the limit, so the capacity is at least its heaviest load and a "
        f"loss above that goes unseen: {_at(best, workload)}",
        advice=advice,
    )


def shed_below_capacity(record: Record) -> Finding | None:
    """A search lets an engine turn requests away. With half of its streams free, that is no overload."""
    best, workload = record.capacity.best, record.case.workload
    good = [step for step in steps_in(record.loads, workload) if best and step.size <= best.size]
    step = min((one for one in good if one.load.info.turned_away), key=lambda one: one.size, default=None)
    if not (best and step and workload.sweep):
        return None
    info, axis = step.load.info, workload.sweep.axis
    # Arrivals come in bursts at any rate, and a quota is not the engine's doing.
    unavailable = any(error.status == 503 for error in info.error_kinds.values())
    return Finding(
        kind="shed_below_capacity",
        message=f"{len(info.turned_away):,} of {step.load.ok.size:,} requests were turned away at a {axis} "
        f"of {number(step.size)}, which is within the capacity: {info.errors[info.turned_away[0]]}",
        advice="read the log; to allow no such request in a good load, set `goodput.share` to 1",
        fails=unavailable and axis == "concurrency" and 2 * step.size <= best.size,
    )


def rough_capacity(record: Record) -> Finding | None:
    (best, beyond), workload = record.capacity, record.case.workload
    if not (workload.sweep and workload.searches and best and beyond) or broke_off(record.loads):
        return None
    if beyond.size <= max(_ROUGH * best.size, best.size + 1 if workload.sweep.concurrency else 0):
        return None
    return Finding(
        kind="rough_capacity",
        message=f"the search ran out of loads between {number(best.size)} and {number(beyond.size)}",
        advice="if loads were good and bad in turn, raise `prompts` or use a quieter runner",
    )
