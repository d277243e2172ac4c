"""The value of a number from the engine's own `/metrics` page, over one record's load."""

import numpy as np

from tokendyno.data.records import Record
from tokendyno.data.timings import Timings

_LEAST = 1e-6  # the gate takes anything smaller for 0


def engine_value(record: Record, metric: str) -> float | str:
    """Its value, or else why it has none."""
    value = _read(record, metric)
    if isinstance(value, str) or value == 0 or value > _LEAST:
        return value
    return f"it is {value:.3g}, and only 0 or a number above {_LEAST:g} can be judged by its ratio"


def _read(record: Record, metric: str) -> float | str:
    evidence, workload = record.evidence, record.case.workload
    if not record.loads:
        return "no load was sent to a server"
    if metric in evidence.unread:
        return evidence.unread[metric]
    if metric not in evidence.counters and metric not in evidence.means:
        return _mean_level(record, metric, record.main_load)
    if workload.searches:
        return "it counts all the loads of a search for capacity, which differ from start to start"
    if metric in evidence.means:
        return evidence.means[metric]
    # In a soak, a faster engine serves more requests and so counts more.
    requests = sum(load.ok.size for load in record.loads) if workload.duration_s else 1
    return evidence.counters[metric] / requests


def _mean_level(record: Record, metric: str, load: Timings) -> float | str:
    """Of a gauge. Readings from before and after the load would mix in the idle engine."""
    began = load.info.started_at
    ended = began + np.nanmax(load.last, initial=0)
    samples = [one for one in record.evidence.server if metric in one.gauges and began <= one.at <= ended]
    if not samples:
        return "no reading of it fell within the load, which must last a second or so"
    weights = np.gradient([one.at for one in samples]) if len(samples) > 1 else None
    return float(np.average([one.gauges[metric] for one in samples], weights=weights))
