"""The client watching itself: a timer that fires late shows how long arriving bytes waited too."""

import asyncio
from array import array
from time import perf_counter, thread_time

import numpy as np

from tokendyno.data.timings import ClientStrain

_PERIOD_S = 0.01


class StrainGauge:
    def __init__(self) -> None:
        self._lags = array("d")
        self._late_s, self._sends = 0.0, 0
        self._began, self._cpu_began = perf_counter(), thread_time()
        self._arm()

    def sent(self, late_s: float) -> None:
        self._late_s += max(0.0, late_s)
        self._sends += 1

    def stop(self) -> ClientStrain:
        self._read()
        self._timer.cancel()
        seconds = perf_counter() - self._began
        lags = np.sort(self._lags)[::-1]
        # A reading stands for its period, and for all that arrived during the hold-up and waited half of it.
        lag = (lags * _PERIOD_S + lags**2 / 2).sum() / seconds
        covering = np.searchsorted(np.cumsum(lags), seconds / 100)
        return ClientStrain(
            lag_ms=1e3 * lag,
            held_ms=1e3 * lags[covering] if covering < len(lags) else 0,
            late_ms=1e3 * self._late_s / max(1, self._sends),
            cores=(thread_time() - self._cpu_began) / seconds,
        )

    def _arm(self) -> None:
        self._due = perf_counter() + _PERIOD_S
        self._timer = asyncio.get_running_loop().call_later(_PERIOD_S, self._read)

    def _read(self) -> None:
        self._timer.cancel()
        self._lags.append(max(0.0, perf_counter() - self._due))
        self._arm()
