"""The raw result of one load: timestamps and counts, from which every metric is derived later."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokendyno.data.specs import Spec

Times = NDArray[np.float64]
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]


class LoadInfo(Spec):
    started_at: float  # Unix time of second 0
    concurrency: int | None = None
    rate: float | None = None
    errors: dict[int, str] = {}  # by request
    stopped: str | None = None  # "no_progress", "deadline", "aborted" or "interrupted"; None if it ran out


@dataclass(frozen=True)
class Timings:
    """One entry a request, in seconds from the start of the load. NaN and -1 mean absent."""

    info: LoadInfo
    due: Times
    sent: Times
    first: Times
    last: Times
    ok: Flags
    asked_input: Counts
    asked_output: Counts
    input_tokens: Counts  # the server's counts
    output_tokens: Counts
    cached_tokens: Counts
    chunk_times: Times  # of all token-bearing chunks; request i has [chunk_offsets[i], chunk_offsets[i + 1])
    chunk_offsets: Counts
