"""Bytes that have been read and stamped, and wait to be parsed.

When a thousand requests end together, settling them takes tens of milliseconds. Doing that in short
slices, with the sockets read in between, keeps it out of the timestamps of the other streams.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import perf_counter

_SLICE_S = 0.0005
_LONGEST_WAIT_S = 0.05  # past it, parsing comes first: memory stays bounded, and the overload shows as lag


class Inbox:
    def __init__(self) -> None:
        self.waiting: deque[tuple[float, Callable[[bytes, float], None], bytes]] = deque()

    def schedule(self) -> None:
        """To be called before adding to an empty inbox."""
        asyncio.get_running_loop().call_soon(self._parse_some)

    def parse_all(self) -> None:
        while self.waiting:
            stamp, parse, data = self.waiting.popleft()
            parse(data, stamp)

    def _parse_some(self) -> None:
        waiting, until = self.waiting, perf_counter() + _SLICE_S
        while waiting:
            if (now := perf_counter()) > until and now - waiting[0][0] < _LONGEST_WAIT_S:
                self.schedule()
                return
            stamp, parse, data = waiting.popleft()
            parse(data, stamp)
