"""Whether other programs, by taking the engine's cores, may have caused a loss.

This matters only against stored starts and limits. A reference build meets the same neighbours.
"""

import math
import statistics
from collections.abc import Sequence

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.common.formatting import percent
from tokendyno.data.verdicts import Sample

_LEAST_SHARE = 0.05  # of a load; any host takes a little, and did so from the baseline too
_KNOCK_ON = 1.5  # the engine also comes back to cold caches, and the client has to wait too
_NOT_TIMED = ("peak_memory_mb", "kv_capacity_tokens")


def starvation(samples: Sequence[Sample], metric: str, excess: float) -> str:
    """What these starts show of it, if that is enough for a loss of `excess` beyond what is allowed."""
    share = statistics.fmean(sample.starved_share for sample in samples)
    is_timed = scale_of(metric).is_ratio and metric not in _NOT_TIMED
    most = -_KNOCK_ON * math.log(1 - share) if share < 1 else math.inf
    if not (is_timed and share >= _LEAST_SHARE and 0 < excess <= most):
        return ""
    return f"other programs kept the engine from its cores for {percent(share)} of the load"
