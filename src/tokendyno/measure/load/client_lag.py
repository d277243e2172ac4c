"""The client watching itself: a timer that fires late shows how long arriving bytes waited too."""

import asyncio
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import perf_counter, thread_time

import numpy as np

from tokendyno.data.timings import ClientLag, Times
from tokendyno.measure.load import arrival
from tokendyno.measure.load.endpoint import Request

_PERIOD_S = 0.01
_FULL_LOOP = 1024  # ready sockets, which libuv takes at a time
_SCHEDULER_COUNTS = Path("/proc/thread-self/schedstat")


def awake_s() -> float:
    """How long this thread has run, or waited for a core. It stands still while the process is stopped."""
    with suppress(OSError, ValueError, IndexError):
        return thread_time() + int(_SCHEDULER_COUNTS.read_bytes().split()[1]) / 1e9
    return thread_time()


def _overshoot_s(times: Sequence[float], age_s: float) -> float:
    """The kernel dates a body's end, which may come well after its last token. The pace so far shows that."""
    earlier = bisect_left(times, times[-1])
    if earlier < 2:
        return age_s
    pace_s = (times[earlier - 1] - times[0]) / (earlier - 1)
    return times[-1] - times[earlier - 1] - pace_s * (len(times) - earlier)


class LagMeter:
    def __init__(self) -> None:
        self._edges, self._lags = array("d", [perf_counter()]), array("d")
        self._ends = array("f")  # of each answer: when its first and last chunks were seen, and `blind_s`
        self._ages = array("f")  # and its `end_age_s`
        self._late_s, self._sends, self._most_open = 0.0, 0, 0
        self._overshoot_s = 0.0
        self._cpu_s = -thread_time()
        self._arm()

    def sent(self, late_s: float, open_requests: int) -> None:
        self._most_open = max(self._most_open, open_requests)
        self._late_s += max(0.0, late_s)
        self._sends += 1

    def ended(self, request: Request) -> None:
        times, blind_s = request.stream.times, request.blind_s
        zero = self._edges[0]
        self._ends.extend((times[0] - zero, times[-1] - zero, blind_s[0], blind_s[-1]))
        self._ages.append(request.end_age_s)
        if request.end_age_s > arrival.LEAST_TELLING_S:
            self._overshoot_s += _overshoot_s(times, request.end_age_s)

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
        first_ms, last_ms = self._at_the_ends_ms(waits)
        return ClientLag(
            first_ms=first_ms,
            last_ms=last_ms + 1e3 * max(0, self._overshoot_s) / max(1, len(self._ages)),
            lag_ms=1e3 * min((waits * shares).sum(), self._most_lag_s()),
            held_ms=1e3 * held.max(initial=0),
            late_ms=1e3 * self._late_s / max(1, self._sends),
            cores=self._cpu_s / (self._edges[-1] - self._edges[0]),
        )

    def _most_lag_s(self) -> float:
        """A loop that stays full reads on without its timers. Then the ends of answers tell the wait."""
        if self._most_open < _FULL_LOOP or not self._ages:
            return np.inf
        waited_s = float(self._most_waited_s().mean())
        return waited_s if waited_s > 2 * arrival.LEAST_TELLING_S else np.inf

    def _most_waited_s(self) -> Times:
        """For each answer's last bytes."""
        ages = np.asarray(self._ages)
        kernel_tells = bool((ages > 0).any())
        return np.where(kernel_tells & ~np.isnan(ages), ages + arrival.TICK_S / 2, np.inf)

    def _at_the_ends_ms(self, waits: Times) -> list[float]:
        """The loop's lag bounds each wait. So does the watcher, which looks even while the loop is busy."""
        seen_at, blind_s = np.hsplit(np.asarray(self._ends).reshape(-1, 4), 2)
        periods = (np.searchsorted(np.asarray(self._edges) - self._edges[0], seen_at) - 1).clip(
            0, len(waits) - 1
        )
        first_s, last_s = np.minimum(waits[periods], blind_s / 2).T
        dated = np.asarray(self._ages) > arrival.LEAST_TELLING_S
        last_s = np.minimum(last_s, np.where(dated, arrival.TICK_S / 2, self._most_waited_s()))
        return [1e3 * float(own.sum()) / max(1, own.size) for own in (first_s, last_s)]

    def _arm(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_PERIOD_S, self._read)

    def _read(self) -> None:
        self._timer.cancel()
        self._edges.append(perf_counter())
        self._lags.append(max(0.0, self._edges[-1] - self._edges[-2] - _PERIOD_S))
        self._arm()
