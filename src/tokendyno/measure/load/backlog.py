"""The requests of a load that have not been sent yet."""

from collections import deque
from collections.abc import Iterator
from itertools import chain
from time import perf_counter

from tokendyno.measure.load.endpoint import Request

_AHEAD_BYTES = 8 << 20
_OVERHEAD_BYTES = 700  # of a request's objects
_BUILDING_S = 0.0003  # at a stretch; tokens that arrive meanwhile wait to be read


class DueQueue:
    """Requests in the order in which they are due."""

    def __init__(self) -> None:
        self.requests: deque[Request] = deque()
        self._near = 0  # how many at the head are known to be due soon

    def pop(self) -> Request:
        self._near = max(0, self._near - 1)
        return self.requests.popleft()

    def put_back(self, request: Request) -> None:
        self.requests.appendleft(request)
        self._near += 1

    def due_by(self, time: float) -> int:
        while self._near < len(self.requests) and self.requests[self._near].due <= time:
            self._near += 1
        return self._near

    def take_all(self) -> deque[Request]:
        requests, self.requests, self._near = self.requests, deque(), 0
        return requests


class Backlog:
    """Requests are built before the clock starts, up to a bound on memory, and then replaced as they go."""

    def __init__(self, requests: Iterator[Request], at_once: int) -> None:
        self.new = DueQueue()  # each needs a place under the concurrency limit
        self.later_turns = DueQueue()  # each has its conversation's place
        self.to_replace = 0
        self._source = requests
        size = 0
        for request in requests:
            self.new.requests.append(request)
            size += len(request.wire) + _OVERHEAD_BYTES if len(self.new.requests) > at_once else 0
            if size > _AHEAD_BYTES:
                break

    def __bool__(self) -> bool:
        return bool(self.new.requests or self.later_turns.requests or self.to_replace)

    def pop(self, queue: DueQueue) -> Request:
        request = queue.pop()
        self.to_replace += queue is self.new and not request.resent
        return request

    def put_back(self, request: Request) -> None:
        (self.later_turns if request.turn else self.new).put_back(request)

    def top_up(self) -> None:
        """Call it after all that is due has been sent, so that building delays no request."""
        until = perf_counter() + _BUILDING_S
        while self.to_replace:
            request = next(self._source, None)
            self.to_replace = self.to_replace - 1 if request else 0
            if request:
                self.new.requests.append(request)
            if perf_counter() > until:
                break

    def send_no_more(self) -> None:
        """What is left was never asked for, as when a soak ends. A conversation that has begun goes on."""
        self._source, self.to_replace = iter(()), 0
        waiting = self.new.take_all()
        self.new.requests.extend(request for request in waiting if request.resent)

    def drain(self) -> Iterator[Request]:
        rest = chain(self.later_turns.take_all(), self.new.take_all(), self._source)
        self._source, self.to_replace = iter(()), 0
        return rest
