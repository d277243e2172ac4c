"""The engine gets worse as it runs."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tokendyno.analysis.diagnosis.lookups import samples_by_device
from tokendyno.common.formatting import number, percent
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
_WAVES = 3  # request lifetimes in a part; with fewer, where its edges fall decides its count


def memory_growth(record: Record) -> Finding | None:
    """In a soak, memory keeps growing after the caches have had time to fill."""
    workload = record.case.workload
    if not workload.duration_s or workload.sweep:
        return None
    series: dict[str, Sequence[UsageSample | DeviceSample]] = {"host memory": record.evidence.usage}
    if record.case.target.hardware.accelerator != "cpu":
        series |= {f"memory of device {name}": samples for name, samples in samples_by_device(record).items()}
    seen = [f"{name} {growth}" for name, samples in series.items() if (growth := _growth(samples))]
    if not seen:
        return None
    remedy = "soak for longer to see whether it levels off; if not, look for what is kept per request"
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
    good = load.ok & np.isfinite(load.sent + load.last) & (load.output_tokens > 0)
    if not good.any():
        return None
    sent, last, tokens = load.sent[good], load.last[good], load.output_tokens[good]
    lifetimes = np.maximum(last - sent, 1e-9)
    # Between the ramp-up and the last send, the load is level.
    edges = np.linspace(last.min(), sent.max(), _SPEED_PARTS + 1)
    part_s = edges[1] - edges[0]
    if part_s < _WAVES * np.median(lifetimes):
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
        f"output tokens/s fell by {fall}, from {early} in the first third of the soak to {late} in the last"
    )
