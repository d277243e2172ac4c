"""Keeps a busy loop from waking for every single chunk, and gives its spare time to chores."""

import asyncio
from collections.abc import Callable
from time import perf_counter, sleep, thread_time

_TURN_S = 0.00025  # the shortest turn of a busy loop, and so about twice what this adds to a timestamp
_LOOK_S = 0.05
_BUSY = 0.3  # of a core. A client that uses less is left to wake at once


class Pacer:
    def __init__(self, chore: Callable[[], bool]) -> None:
        """`chore` does a little of the work that can wait, and gives False once there is none."""
        self._chore = chore
        self._loop = asyncio.get_running_loop()
        self._looked_at = self._turned_at = perf_counter()
        self._cpu_s, self._busy = thread_time(), False
        self._next: asyncio.Handle = self._loop.call_later(_LOOK_S, self._turn)

    def stop(self) -> None:
        self._next.cancel()

    def _turn(self) -> None:
        now = perf_counter()
        if now - self._looked_at >= _LOOK_S:
            before_s, self._cpu_s = self._cpu_s, thread_time()
            self._busy = self._cpu_s - before_s > _BUSY * (now - self._looked_at)
            self._looked_at = now
        if not (self._busy or self._chore()):
            self._next = self._loop.call_later(_LOOK_S, self._turn)
            return
        while (rest_s := self._turned_at + _TURN_S - perf_counter()) > 0:
            if not self._chore():
                sleep(rest_s)
        self._turned_at = perf_counter()
        self._next = self._loop.call_soon(self._turn)
