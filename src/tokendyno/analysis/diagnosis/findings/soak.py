"""The engine gets worse as it runs."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tokendyno.analysis.diagnosis.lookups import samples_by_device
from tokendyno.common.formatting import number, percent
from tokendyno.data.aftermath import Growth
from tokendyno.data.evidence import DeviceSample, UsageSample
from tokendyno.data.records import Record
from tokendyno.data.timings import Timings
from tokendyno.data.verdicts import Finding

_MEMORY_PARTS = 5  # of the soak; the first is left out as warm-up
_LEAST_BYTES = 32e6
_LEAST_SHARE = 0.01
_STEADY = 0.4  # every part adds at least this much of the mean step: neither one jump nor levelling off

_SPEED_PARTS = 3
_LOSS = 0.15
_LEAST_PART_S = 1  # over less, any hiccup of the host is a fall
_WAVES = 3  # request lifetimes in a part; with fewer, where its edges fall decides its count


def memory_leak(record: Record) -> Finding | None:
    """Memory, files or threads grew with requests that no cache grows by, and went on over further ones."""
    leaks = [growth for growth in record.aftermath.growths if growth.is_a_leak] if record.aftermath else []
    if not leaks:
        return None
    return Finding(
        kind="memory_leak",
        message=f"the engine leaks {leaks[0].resource}: {'; '.join(map(_described, leaks))}",
        advice="look for what it keeps of each request, and bisect",
        fails=True,
    )


def _described(growth: Growth) -> str:
    if growth.resource.endswith("memory"):
        each, grown = f"{growth.a_request:,.0f} bytes", f"{number(growth.grown / 1e6)} MB"
    else:
        each, grown = f"{number(growth.a_request)} {growth.resource}", f"{growth.grown:,}"
    return f"{growth.owner} grew by {each} a request, {grown} over {growth.requests:,} repeated requests"


def left_running(record: Record) -> Finding | None:
    """Long after the last request has ended, the engine's own gauges say that it is not idle."""
    if not (record.aftermath and (busy := record.aftermath.still_busy)):
        return None
    held = [f"{count:g} {gauge}" for gauge, count in busy.items() if gauge != "kv_used"]
    held += [f"{percent(busy['kv_used'])} of the KV cache in use"] if "kv_used" in busy else []
    return Finding(
        kind="left_running",
        message=f"the engine holds on to requests that have ended: {', '.join(held)}, "
        f"{record.aftermath.waited_s:g} s after the last",
        advice="look at how it frees a request that was cancelled or preempted, and bisect",
        fails=True,
    )


def left_failing(record: Record) -> Finding | None:
    if not (record.aftermath and record.aftermath.broke_on):
        return None
    return Finding(
        kind="left_failing",
        message=f"around the load, the engine broke on {record.aftermath.broke_on}",
        advice="look for the cause in the log; these are the workload's first requests, with short answers",
        fails=True,
    )


def left_slower(record: Record) -> Finding | None:
    after = record.aftermath
    if not (after and after.is_slower):
        return None
    times = (
        f"a few short requests took {number(after.before_ms)} ms before, and {number(after.after_ms)} after"
    )
    return Finding(
        kind="left_slower",
        message=f"the load left the engine slower: {times}"
        + (after.slower_excuse and f", but {after.slower_excuse}"),
        advice="look for work that goes on after a cancellation, or for a fallback that is never left",
        fails=not after.slower_excuse,
    )


def memory_growth(record: Record) -> Finding | None:
    """It keeps growing, but too slowly to be called a leak, or only with new requests as a cache would."""
    workload = record.case.workload
    remedy = "soak for longer to see whether it levels off; if not, look for what is kept per request"
    if memory_leak(record):
        return None
    if record.aftermath and record.aftermath.growths:
        message = "; ".join(map(_described, record.aftermath.growths))
        return Finding(kind="memory_growth", message=message, advice=remedy)
    if not workload.duration_s or workload.sweep or workload.stress:
        return None
    series: dict[str, Sequence[UsageSample | DeviceSample]] = {"host memory": record.evidence.usage}
    if record.case.target.hardware.accelerator != "cpu":
        series |= {f"memory of device {name}": samples for name, samples in samples_by_device(record).items()}
    seen = [f"{name} {growth}" for name, samples in series.items() if (growth := _growth(samples))]
    if not seen:
        return None
    return Finding(kind="memory_growth", message="; ".join(seen), advice=remedy)


def _growth(samples: Sequence[UsageSample | DeviceSample]) -> str | None:
    points = np.array([(sample.at, sample.memory_bytes) for sample in samples if sample.memory_bytes])
    if len(points) < 2 * _MEMORY_PARTS:
        return None
    edges = np.linspace(points[0, 0], points[-1, 0], _MEMORY_PARTS + 1)[1:-1]
    parts = np.split(points, np.searchsorted(points[:, 0], edges))[1:]
    if not all(map(len, parts)):
        return None
    times, sizes = np.array([np.median(part, axis=0) for part in parts]).T
    grown, minutes = sizes[-1] - sizes[0], (times[-1] - times[0]) / 60
    steady = all(after - before >= _STEADY * grown / (len(sizes) - 1) for before, after in pairwise(sizes))
    if not steady or minutes <= 0 or grown < max(_LEAST_BYTES, _LEAST_SHARE * sizes[0]):
        return None
    span = f"from {number(sizes[0] / 1e6)} to {number(sizes[-1] / 1e6)} MB"
    return f"grew steadily {span}, by {number(grown / 1e6 / minutes)} MB a minute"


def throughput_decay(record: Record) -> Finding | None:
    """In a soak, the engine gets slower under an unchanged load."""
    if not record.case.workload.duration_s:
        return None
    message = next(filter(None, map(_decay, record.loads)), None)
    if message is None:
        return None
    remedy = "look for what piles up as it runs: memory, cache entries, a queue, or heat"
    return Finding(kind="throughput_decay", message=message, advice=remedy)


def _decay(load: Timings) -> str | None:
    kind, counts = ("input", load.asked_input) if load.info.pools else ("output", load.output_tokens)
    good = load.ok & np.isfinite(load.sent + load.last) & (counts > 0)
    if not good.any():
        return None
    sent, last, tokens = load.sent[good], load.last[good], counts[good]
    lifetimes = np.maximum(last - sent, 1e-9)
    # Between the ramp-up and the last send, the load is level.
    edges = np.linspace(last.min(), sent.max(), _SPEED_PARTS + 1)
    part_s = edges[1] - edges[0]
    if part_s < max(_LEAST_PART_S, _WAVES * np.median(lifetimes)):
        return None
    delivered = np.diff([(tokens * np.clip((edge - sent) / lifetimes, 0, 1)).sum() for edge in edges])
    # Random arrivals may offer less at the end, which is not the engine's doing.
    offered = np.histogram(sent, edges, weights=tokens)[0]
    behind = not load.info.rate or delivered[-1] < (1 - _LOSS) * offered[-1]
    if not behind or delivered[-1] >= min((1 - _LOSS) * delivered[0], (1 + _LOSS) * delivered[1]):
        return None
    fall = percent(1 - delivered[-1] / delivered[0])
    early, late = number(delivered[0] / part_s), number(delivered[-1] / part_s)
    return (
        f"{kind} tokens/s fell by {fall}, from {early} in the first third of the soak to {late} in the last"
    )
