"""A sweep that did not find the limit, or found it only roughly."""

from tokendyno.common.formatting import number, percent
from tokendyno.data.capacity import BEHIND, FAILED, Step, broke_off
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
    if step.by == FAILED and step.is_good:
        return "no latency reached a limit"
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
    return Finding(
        kind="limit_not_reached",
        message=f"the sweep never reached the limit, so the capacity is at least its heaviest load and a "
        f"loss above that goes unseen: {_at(best, workload)}",
        advice="raise the sweep's `up_to`"
        if workload.searches
        else "add heavier steps, or sweep with `auto`",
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
        advice="if loads were good and bad in turn, raise `prompts` or quieten the runner",
    )
