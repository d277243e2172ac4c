"""Runs one load: sends each request when it is due, and enforces the deadlines."""

import asyncio
import gc
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf, isnan, nan
from time import perf_counter
from typing import Any

from tokendyno.data.timings import LoadInfo, Timings
from tokendyno.measure.load.backlog import Backlog, DueQueue
from tokendyno.measure.load.client_lag import LagMeter, awake_s
from tokendyno.measure.load.connection import Connection
from tokendyno.measure.load.endpoint import UNTIMED, Endpoint, Request
from tokendyno.measure.load.pacer import Pacer
from tokendyno.measure.load.pool import Pool
from tokendyno.measure.load.recorder import Recorder
from tokendyno.measure.load.schedule import Schedule

Report = Callable[[int, int, float], None]  # finished requests, tokens and seconds so far
_CONNECT_FIRST_S = 2.0  # well under the 5 s after which servers close an idle connection
_CONNECT_AHEAD_S = 0.25
_PATROL_S = 0.1
_SUSPENDED_S = 1.0  # a patrol this late means that the process was stopped, or very busy
_AFTER_DONE_S = 1.0  # how long a body may stay open after [DONE]
_RUNAWAY_CHUNKS = 1024  # beyond twice what was asked for
_HOPELESS_FAILURES = 1000  # in a row; a soak on a dead server would otherwise fail as fast as it can


class Driver:
    """Runs once. Every request ends as a row of the timings, whatever the server does."""

    def __init__(self, endpoint: Endpoint, schedule: Schedule, *, on_trial: bool = False) -> None:
        """A load that is `on_trial` stops as "refused" if its first requests all are, for their form."""
        self._schedule, self._workload, self._dialect = schedule, schedule.step, endpoint.dialect
        self._limit = schedule.step.concurrency or inf
        self._backlog = Backlog(schedule.requests, schedule.at_once)
        self._new, self._later_turns = self._backlog.new, self._backlog.later_turns
        self._on_trial = on_trial
        self._pool = Pool(endpoint, self, self._connected)
        self._recorder = Recorder()
        self._busy: set[Connection] = set()
        self._freed_at: deque[float] = deque()  # when places under the concurrency limit came free
        self._wake = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._running = False
        self._failures_in_a_row = self._open_tokens = self._begun = 0
        self._fault: BaseException | None = None
        self._suspended_s = 0.0
        self._resumed_at = -inf
        self.zero = 0.0  # the clock's reading when the load began

    @property
    def settled(self) -> int:
        """The requests that have ended, well or badly."""
        return self._recorder.settled

    async def run(self, abort: Callable[[], bool], report: Report) -> Timings:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(partial(self._note_fault, loop.get_exception_handler()))
        try:
            await self._connect_first()
            gc.freeze()  # what exists by now is not walked again, so a collection takes microseconds
            started_at, self.zero = time.time(), perf_counter()
            self._advanced_at = self.zero
            self._lag_meter, pacer = LagMeter(), Pacer(self._recorder.catch_up)
            self._running = True
            self._dispatch()
            stopped = await self._supervise(abort, report)
            pacer.stop()
            self._lag_meter.stop()
            self._running = False
            if stopped:
                self._give_up(stopped)
            while self._recorder.catch_up():
                await asyncio.sleep(0)  # a driver beside this one may still be timing
        finally:
            self._running = False
            gc.unfreeze()
            for connection in self._busy:
                connection.close()
            await self._pool.close()
        if self._fault:
            raise self._fault
        workload = self._workload
        info = LoadInfo(
            started_at=started_at,
            concurrency=workload.concurrency,
            rate=self._schedule.rate,
            stopped=stopped,
            api=self._dialect.api,
            optional_fields=self._dialect.optional_fields,
            suspended_s=self._suspended_s,
            client=self._lag_meter.lag(self._recorder.chunk_times()),
        )
        return self._recorder.timings(info, self.zero)

    def finished(self, connection: Connection, request: Request) -> None:
        self._busy.discard(connection)
        if not self._dialect.keep_alive:
            connection.close()
        elif connection.usable:
            self._pool.idle.append(connection)
        self._settle(request, connection.free_at)
        self._dispatch()

    def unread(self, connection: Connection, request: Request) -> None:
        self._busy.discard(connection)
        request.resent = True
        self._backlog.put_back(request)
        self._dispatch()

    def lost(self, connection: Connection) -> None:
        if connection in self._pool.idle:
            self._pool.idle.remove(connection)

    def _note_fault(
        self, earlier: Callable[..., object] | None, loop: object, context: dict[str, Any]
    ) -> None:
        """The loop would only log what a callback raises, a signal's KeyboardInterrupt included."""
        if earlier:  # of a driver beside this one, which may outlast it
            earlier(loop, context)
        error = context.get("exception")
        if not isinstance(error, OSError):
            self._fault = self._fault or error
            self._wake.set()

    async def _connect_first(self) -> None:
        wanted = int(min(self._limit, self._new.due_by(_CONNECT_AHEAD_S)))
        self._pool.keep(wanted)
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONNECT_FIRST_S):
                while self._pool.opening:
                    await self._wake.wait()
                    self._wake.clear()
                    self._pool.keep(0 if self._failures_in_a_row else wanted)
        self._failures_in_a_row = 0

    def _connected(self, failure: str | None) -> None:
        if not self._running:
            self._failures_in_a_row += bool(failure)
            self._wake.set()
        elif not failure:
            self._dispatch()
        elif queue := self._due_queue():
            request = self._backlog.pop(queue)
            request.stream.fail(failure, "connect")
            self._settle(request, perf_counter())
            self._dispatch()

    @property
    def _room(self) -> float:
        """For new conversations."""
        if self._looks_refused and not (self._busy and self._schedule.rate):  # a timetable cannot wait
            return 0
        return self._limit - len(self._busy) - len(self._later_turns.requests)

    @property
    def _looks_refused(self) -> bool:
        return self._on_trial and self._recorder.settled > 0

    def _due_queue(self) -> DueQueue | None:
        """The one whose first request should be sent now."""
        now = perf_counter() - self.zero
        if self._later_turns.requests and self._later_turns.requests[0].due <= now:
            return self._later_turns
        if self._new.requests and self._new.requests[0].due <= now and self._room > 0:
            return self._new
        return None

    def _dispatch(self) -> None:
        if not self._running or self._fault:
            return
        backlog, workload = self._backlog, self._workload
        begun = self._busy or self._recorder.settled  # a soak that sent nothing must not end as a success
        if workload.duration_s and begun and perf_counter() - self.zero > workload.duration_s:
            backlog.send_no_more()
        while (queue := self._due_queue()) and (connection := self._pool.take(queue.requests[0].resent)):
            self._send(connection, backlog.pop(queue))
        backlog.top_up()
        soon = perf_counter() - self.zero + _CONNECT_AHEAD_S
        self._pool.keep(int(min(self._room, self._new.due_by(soon))) + self._later_turns.due_by(soon))
        self._set_timer()
        if not (backlog or self._busy):
            self._wake.set()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        now = perf_counter() - self.zero
        queues = (self._later_turns, self._new) if self._room > 0 else (self._later_turns,)
        waits = [queue.requests[0].due - now for queue in queues if queue.requests]
        if not self._pool.idle:  # what is due by now goes out when a connection comes
            waits = [wait for wait in waits if wait > 0]
        if self._backlog.to_replace:
            waits.append(0)
        if waits:
            self._timer = asyncio.get_running_loop().call_later(max(0, min(waits)), self._dispatch)

    def _send(self, connection: Connection, request: Request) -> None:
        if not (request.turn or request.resent or request.index == UNTIMED):
            self._begun += 1
            if self._freed_at and self._begun > self._limit:
                request.due = max(request.due, self._freed_at.popleft() - self.zero)
        self._busy.add(connection)
        connection.send(request)
        # A wait for the server to accept the connection is not the client's doing.
        self._lag_meter.sent(request.sent - max(self.zero + request.due, connection.free_at), len(self._busy))

    def _settle(self, request: Request, ended_at: float) -> None:
        stream = request.stream
        self._failures_in_a_row = self._failures_in_a_row + 1 if stream.error else 0
        self._on_trial = self._on_trial and bool(stream.error and stream.error_kind.of_the_form)
        if stream.times:
            self._advanced_at = max(self._advanced_at, stream.times[-1])
            if not (stream.error or request.reader):
                self._lag_meter.ended(request)
        if self._schedule.is_lost(request):
            self._backlog.send_no_more()
        following = self._record(request)
        if following:
            following.due = ended_at - self.zero + self._workload.think_s
            self._later_turns.requests.append(following)
        elif self._workload.concurrency and not isnan(request.sent):
            self._freed_at.append(ended_at)

    def _record(self, request: Request) -> Request | None:
        """Gives the conversation's next turn. After a failure there is none, and the rest fail too."""
        while True:
            following = request.then(request) if request.then else None
            self._recorder.add(request)
            if not (following and request.stream.error):
                return following
            following.stream.fail("never sent: an earlier turn of its conversation failed", "stopped")
            following.due, request = nan, following

    async def _supervise(self, abort: Callable[[], bool], report: Report) -> str | None:
        """Returns why the load had to be stopped, or None once it has run out."""
        workload = self._workload
        last_moment = self.zero + self._schedule.span_s + workload.deadlines.total_s
        now, awake = perf_counter(), awake_s()
        while not self._fault:  # one more patrol after the last request, or a late suspension goes unseen
            before, now = now, perf_counter()
            awake_before, awake = awake, awake_s()
            if now - before > _SUSPENDED_S:  # time in which we did not listen is not the engine's
                stopped_s = now - before - (awake - awake_before)  # being busy is the lag meter's to tell
                if stopped_s > _SUSPENDED_S:
                    self._suspended_s = max(self._suspended_s, stopped_s)
                self._resumed_at = self._advanced_at = now
                last_moment += now - before
            self._patrol(now)
            self._dispatch()
            if self._looks_refused and not self._busy:
                return "refused"
            if not (self._backlog or self._busy):
                break
            if abort():
                return "aborted"
            if now > last_moment:
                return "deadline"
            if now - self._advanced_at > workload.deadlines.progress_s:
                return "no_progress"
            if workload.duration_s and self._failures_in_a_row >= _HOPELESS_FAILURES:
                return "failing"
            tokens = self._recorder.tokens + self._open_tokens
            report(self._recorder.settled, tokens, perf_counter() - self.zero)
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATROL_S):
                    await self._wake.wait()
        return None

    def _patrol(self, now: float) -> None:
        first_token_s = self._workload.deadlines.first_token_s
        if not (self._busy or self._due_queue()):
            self._advanced_at = now  # a pause between arrivals
        self._open_tokens = 0
        for connection in list(self._busy):
            request = connection.request
            if request is None:
                continue
            times = request.stream.times
            self._open_tokens += len(times)
            if times:
                self._advanced_at, self._on_trial = max(self._advanced_at, times[-1]), False
            if request.stream.cancelled:
                connection.end()
            elif request.stream.done:
                if now - connection.heard_at > _AFTER_DONE_S:
                    connection.end()
            elif request.asked_output and len(times) > 2 * request.asked_output + _RUNAWAY_CHUNKS:
                connection.end(f"the stream ran on far beyond the {request.asked_output} tokens asked for")
            elif first_token_s and not times and now - max(request.sent, self._resumed_at) > first_token_s:
                connection.end(f"no first token within {first_token_s:g} s", "timeout")

    def _give_up(self, stopped: str) -> None:
        deadlines = self._workload.deadlines
        reason = {
            "aborted": "the load was aborted",
            "deadline": f"the load ran past its deadline of {deadlines.total_s:g} s",
            "no_progress": f"no token came on any stream for {deadlines.progress_s:g} s",
            "failing": f"{_HOPELESS_FAILURES} requests in a row had failed",
            "refused": "the server refuses this form of request",
        }[stopped]
        for connection in list(self._busy):
            done = connection.request and connection.request.stream.done
            connection.end(None if done else reason, "stopped")
        never_sent = f"never sent: {reason}"
        self._schedule.abandon()
        for request in self._backlog.drain():
            request.stream.fail(never_sent, "stopped")
            self._record(request)
            if stopped == "refused":
                break  # the load will be sent anew
            if self._workload.duration_s and not (request.resent or request.turn):
                break  # a soak has no set number; one request stands for the rest
