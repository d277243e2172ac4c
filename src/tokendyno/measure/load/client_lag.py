"""The client watching itself: a timer that fires late shows how long arriving bytes waited too."""

import asyncio
from array import array
from contextlib import suppress
from pathlib import Path
from time import perf_counter, thread_time

import numpy as np

from tokendyno.data.timings import ClientLag, Times

_PERIOD_S = 0.01
_SCHEDULER_COUNTS = Path("/proc/thread-self/schedstat")


def awake_s() -> float:
    """How long this thread has run, or waited for a core. It stands still while the process is stopped."""
    with suppress(OSError, ValueError, IndexError):
        return thread_time() + int(_SCHEDULER_COUNTS.read_bytes().split()[1]) / 1e9
    return thread_time()


class LagMeter:
    def __init__(self) -> None:
        self._edges, self._lags = array("d", [perf_counter()]), array("d")
        self._late_s, self._sends = 0.0, 0
        self._cpu_s = -thread_time()
        self._arm()

    def sent(self, late_s: float) -> None:
        self._late_s += max(0.0, late_s)
        self._sends += 1

    def stop(self) -> None:
        self._read()
        self._timer.cancel()
        self._cpu_s += thread_time()

    def lag(self, chunk_times: Times) -> ClientLag:
        """Weighs each reading by the chunks read with it: a hold-up with nothing to read does no harm."""
        chunks = np.histogram(chunk_times, self._edges)[0]
        shares = chunks / max(1, chunks.sum())
        lags = np.array(self._lags)
        # What piled up in a long hold-up may be read just after the timer instead of just before.
        lags[1:] = np.maximum(lags[1:], np.where(lags[:-1] > _PERIOD_S, lags[:-1], 0))
        # A reading stands for its period, and for what arrived during the hold-up and waited half of it.
        waits = lags * (_PERIOD_S + lags / 2) / (_PERIOD_S + lags)
        longest_first = np.argsort(-lags)
        held = lags[longest_first][np.cumsum(shares[longest_first]) >= 0.01]
        return ClientLag(
            lag_ms=1e3 * (waits * shares).sum(),
            held_ms=1e3 * held.max(initial=0),
            late_ms=1e3 * self._late_s / max(1, self._sends),
            cores=self._cpu_s / (self._edges[-1] - self._edges[0]),
        )

    def _arm(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_PERIOD_S, self._read)

    def _read(self) -> None:
        self._timer.cancel()
        self._edges.append(perf_counter())
        self._lags.append(max(0.0, self._edges[-1] - self._edges[-2] - _PERIOD_S))
        self._arm()
