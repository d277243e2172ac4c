"""When each request is due, in seconds from the start of the load."""

from collections.abc import Iterator
from itertools import count, repeat, takewhile

import numpy as np

from tokendyno.data.specs import Workload


def due_times(workload: Workload) -> Iterator[float]:
    """Absolute times, so that one late send does not move the next. With no rate, all are due at once."""
    if workload.rate is None:
        return repeat(0.0, workload.prompts) if workload.prompts else repeat(0.0)
    times = (time / workload.rate for time in _at_unit_rate(workload))
    return takewhile(lambda time: time < (workload.duration_s or np.inf), times)


def _at_unit_rate(workload: Workload) -> Iterator[float]:
    if workload.arrivals == "constant":
        yield from range(workload.prompts) if workload.prompts else count()
        return
    shape = workload.burstiness if workload.arrivals == "gamma" else 1.0
    random = np.random.RandomState(workload.seed % 2**32)  # unlike Generator's, its series never changes
    if workload.prompts:
        # Scaled so that the offered rate is the one asked for, however few the draws.
        gaps = random.gamma(shape, size=workload.prompts - 1)
        yield 0.0
        yield from map(float, np.cumsum(gaps) * len(gaps) / (gaps.sum() or 1))
        return
    time = 0.0
    while True:
        yield time
        time += random.gamma(shape, 1 / shape)
