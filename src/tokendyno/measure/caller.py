"""Sends untimed requests for the checks that go step by step, each step depending on the last."""

import gzip
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan
from time import perf_counter

from tokendyno.data.specs import Deadlines
from tokendyno.measure.answers.reply_stream import ReplyStream
from tokendyno.measure.client import EngineClient
from tokendyno.measure.load.choices import ChoicesStream
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.load.send import room_for_connections, run_untimed
from tokendyno.measure.load.stream import KeptStream
from tokendyno.measure.load.unstreamed import Unstreamed
from tokendyno.measure.traffic.script import Call, choices_in

_FLOWING_S = 1.0


class EngineStopped(Exception):
    """It has died or hung, so no further step can be made."""


@dataclass
class Exchange:
    """A request that was sent, and what came of it. Times are by `perf_counter`."""

    call: Call
    stream: KeptStream
    sent: float
    ended: float
    line: int = 0  # in the log of what was sent

    @property
    def served(self) -> bool:
        return not (self.stream.error or self.stream.cancelled)


class SentLog:
    """Every request with its time, a line each, as a replay would read it."""

    def __init__(self) -> None:
        self._buffer, self._lines, self.zero = io.BytesIO(), 0, perf_counter()
        self._file = gzip.GzipFile(fileobj=self._buffer, mode="wb", compresslevel=1, mtime=0)

    def add(self, exchange: Exchange) -> None:
        call, stream = exchange.call, exchange.stream
        line = {
            "timestamp": round(1e3 * (exchange.sent - self.zero), 1),
            "url": call.path,
            "body": {name: value for name, value in call.body.items() if name != "model"},
            "reader": call.reader and call.reader.written(),
            "features": call.features,
            "ended": round(1e3 * (exchange.ended - self.zero), 1),
            "outcome": stream.error or ("cancelled" if stream.cancelled else stream.ending),
        }
        self._file.write(json.dumps({key: value for key, value in line.items() if value}).encode() + b"\n")
        self._lines += 1
        exchange.line = self._lines

    def close(self) -> bytes:
        self._file.close()
        return self._buffer.getvalue()


class Caller:
    def __init__(self, client: EngineClient, deadlines: Deadlines, log: SentLog | None = None) -> None:
        self.client, self.deadlines, self._log = client, deadlines, log
        self.stalled = False
        self.latest: list[Exchange] = []  # of the last `send`, also where that raised

    def ask(self, call: Call) -> Exchange:
        return self.send([call])[0]

    def send(
        self, calls: Sequence[Call], streams: int = 1, *, gap_s: float = 0, seconds: float = inf
    ) -> list[Exchange]:
        """In the order in which they went out. Raises EngineStopped.

        None goes out after `seconds`. After twice that, all that are still open are cancelled, but only while
        tokens come: a hang must not pass for a slow engine.
        """
        ended: dict[Request, float] = {}
        requests = [self._request(call, number * gap_s, ended) for number, call in enumerate(calls)]
        began = heard_at = perf_counter()
        heard = 0

        def report(_finished: int, tokens: int, _seconds: float) -> None:
            nonlocal heard, heard_at
            heard, heard_at = tokens, heard_at if tokens == heard else perf_counter()

        def abort() -> bool:
            now = perf_counter()
            is_over = now > began + 2 * seconds and now < heard_at + _FLOWING_S
            for request in requests if is_over else ():
                request.stream.cancelled |= request not in ended
            return is_over or self.client.abort()

        assert self.client.working
        endpoint = self.client.endpoint(self.client.working)
        endpoint.narrow = any(call.reader and call.reader.stall_s for call in calls)
        with room_for_connections(streams):
            load = run_untimed(endpoint, requests, streams, self.deadlines, abort, report, seconds)
        self._keep(calls, requests, ended)
        self.stalled = load.info.stopped in ("no_progress", "deadline")
        if self.stalled or self.client.abort() or self._has_died():
            raise EngineStopped
        return self.latest

    def _request(self, call: Call, due: float, ended: dict[Request, float]) -> Request:
        assert self.client.working
        request = self.client.endpoint(self.client.working).request(call)  # it holds its own path
        request.due = due
        request.then = lambda request: ended.update({request: perf_counter()})
        if call.body.get("stream") is False:
            request.stream = Unstreamed()
        elif choices_in(call.body) > 1:
            request.stream = ChoicesStream(keeps_events=True)
        else:
            request.stream = ReplyStream()
        return request

    def _keep(self, calls: Sequence[Call], requests: Sequence[Request], ended: dict[Request, float]) -> None:
        self.latest = []
        for call, request in zip(calls, requests, strict=True):
            stream = request.stream
            assert isinstance(stream, KeptStream)
            if not isnan(request.sent):
                self.latest.append(Exchange(call, stream, request.sent, ended.get(request, perf_counter())))
            elif stream.error and stream.error_kind.kind == "connect":
                self.latest.append(Exchange(call, stream, ended[request], ended[request]))
        self.latest.sort(key=lambda exchange: exchange.sent)
        for exchange in self.latest if self._log else ():
            assert self._log
            self._log.add(exchange)

    def _has_died(self) -> bool:
        """Its process may live on, or not be ours to see."""
        last = max(self.latest, key=lambda exchange: exchange.ended, default=None)
        if not (last and last.stream.error) or last.stream.error_kind.of_the_form:
            return False
        refusal = self.client.lasting_refusal(self.deadlines.progress_s)
        self.stalled = bool(refusal and refusal.silent)
        return refusal is not None
