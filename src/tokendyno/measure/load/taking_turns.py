"""Engines that share a processor run in very short turns, each timed on a clock that runs only in its own.

Whatever slows the machine for longer than a turn then slows them all alike.
"""

import asyncio
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from time import perf_counter

import numpy as np

from tokendyno.data.timings import Times, Timings
from tokendyno.launch.runtimes.freezers import Freezer

TURN_S = 0.004  # on average. Shorter turns cancel more noise, and lose more to cold caches
_MOST_SAT_OUT = 25  # turns in a row, so that an engine never waits long for one that hangs


def slowdown(engines: int) -> int:
    """The most by which turns stretch an engine's time: it sits out no more of them than it takes."""
    return 2 * engines - 1


def in_step(engines: int, finished: Callable[[int], int]) -> Iterator[int]:
    """Whose turn it is, without end. An engine that has finished more requests than another waits for it.

    Left to drift apart, they would serve the same request at different times, under different noise.
    """
    may_sit_out = [0] * engines
    for engine in cycle(random.sample(range(engines), engines)):
        ahead = finished(engine) > min(map(finished, range(engines)))
        if ahead and may_sit_out[engine]:
            may_sit_out[engine] -= 1
        else:
            may_sit_out[engine] = min(may_sit_out[engine] + 1, _MOST_SAT_OUT)
            yield engine


class Turns:
    """Serves one load of each engine."""

    def __init__(self, freezers: Sequence[Freezer]) -> None:
        self._freezers = freezers
        self._edges: list[list[float]] = [[] for _ in freezers]  # when each turn began and ended

    async def take(self, finished: Callable[[int], int]) -> None:
        """Until it is cancelled. It leaves every engine frozen; their freezers' blocks thaw them.

        `finished` counts an engine's finished requests.
        """
        for freezer in self._freezers:
            freezer.freeze()
        for engine in in_step(len(self._freezers), finished):
            # Read first: the woken engine may take this very core.
            self._edges[engine].append(perf_counter())
            try:
                self._freezers[engine].thaw()
                # Of varying length, so that no engine's timer can fall into step with the turns.
                await asyncio.sleep(TURN_S * random.uniform(0.5, 1.5))
            finally:
                self._freezers[engine].freeze()
                self._edges[engine].append(perf_counter())

    def on_own_clock(self, engine: int, timings: Timings, zero: float) -> Timings:
        """`zero` is the clock's reading at the load's second 0."""
        edges = np.array(self._edges[engine]) - zero
        if not edges.size:  # every request failed at once
            return timings
        spans = np.diff(edges, prepend=edges[0])
        spans[::2] = 0  # the others' turns
        elapsed = spans.cumsum()

        def own(times: Times) -> Times:
            return np.asarray(np.interp(times, edges, elapsed) - np.interp(0, edges, elapsed))

        return replace(
            timings,
            due=own(timings.due),
            sent=own(timings.sent),
            first=own(timings.first),
            last=own(timings.last),
            chunk_times=own(timings.chunk_times),
        )
