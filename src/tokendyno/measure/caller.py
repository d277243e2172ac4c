"""Sends untimed requests for the checks that go step by step, each step depending on the last."""

import gzip
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isnan
from time import perf_counter

from tokendyno.data.workload import Deadlines
from tokendyno.engines.limits import sheds
from tokendyno.measure.answers.reply_stream import ReplyStream
from tokendyno.measure.client import EngineClient
from tokendyno.measure.load.choices import ChoicesStream
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.load.pooled import PooledStream
from tokendyno.measure.load.send import room_for_connections, run_untimed
from tokendyno.measure.load.stream import KeptStream
from tokendyno.measure.load.unstreamed import Unstreamed
from tokendyno.measure.traffic.script import Call, choices_in, inputs_in

_FLOWING_S = 1.0
_TRIES = 3
_FEWEST_BROKEN = 3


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
    shed_when_idle: bool = False  # again and again, which no load explains

    @property
    def served(self) -> bool:
        return not (self.stream.error or self.stream.cancelled)

    @property
    def output_tokens(self) -> int:
        """A chunk may hold several, and a server may not count them."""
        return max(self.stream.output_tokens, len(self.stream.times))

    @property
    def shed(self) -> bool:
        error = self.stream.error
        return bool(error and sheds(error, self.stream.error_kind) and not self.shed_when_idle)

    @property
    def broke(self) -> bool:
        return self.shed_when_idle or bool(
            self.stream.error and self.stream.error_kind.broke and not self.shed
        )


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
        # A check passes over a request that failed, so these are kept for the verdict.
        self.broken: list[Exchange] = []
        self._sent = 0
        self._tries = _TRIES

    def ask(self, call: Call, *, on_trial: bool = False) -> Exchange:
        """On its own. It is sent again if it is shed. One that is `on_trial` may well fail."""
        for _ in range(self._tries):
            (exchange,) = self._send([call], 1, 0, inf)
            if not exchange.shed:
                break
        else:
            exchange.shed_when_idle = exchange.stream.error_kind.status == 503  # 429 may be a rate limit
            self._tries = 1 if exchange.shed_when_idle else _TRIES  # it is red by then
        if not on_trial:
            self._note([exchange])
        return exchange

    def send(
        self, calls: Sequence[Call], streams: int = 1, *, gap_s: float = 0, seconds: float = inf
    ) -> list[Exchange]:
        """In the order in which they went out. Raises EngineStopped.

        None goes out after `seconds`. After twice that, those that are merely slow are cancelled.
        """
        self._note(self._send(calls, streams, gap_s, seconds))
        return self.latest

    def broke_on(self) -> str:
        """Empty unless it broke on a quarter: llama.cpp fails an answer that is cut within a character."""
        if len(self.broken) < max(_FEWEST_BROKEN, self._sent / 4):
            return ""
        return f"{len(self.broken):,} of {self._sent:,} untimed requests: {self.broken[0].stream.error}"

    def _note(self, exchanges: Sequence[Exchange]) -> None:
        self._sent += len(exchanges)
        self.broken += [one for one in exchanges if one.broke]

    def _send(self, calls: Sequence[Call], streams: int, gap_s: float, seconds: float) -> list[Exchange]:
        ended: dict[Request, float] = {}
        requests = [self._request(call, number * gap_s, ended) for number, call in enumerate(calls)]
        overtime = perf_counter() + 2 * seconds

        def patrol() -> bool:
            if perf_counter() > overtime:
                for request in _merely_slow(requests):
                    request.stream.cancelled |= request not in ended
            return self.client.abort()

        assert self.client.working
        endpoint = self.client.endpoint(self.client.working)
        endpoint.narrow = any(call.reader and call.reader.stall_s for call in calls)
        deadlines = self.client.admitting(min(streams, len(calls)), self.deadlines)
        with room_for_connections(streams):
            load = run_untimed(endpoint, requests, streams, deadlines, patrol, seconds)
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
        if inputs_in(call.body):
            request.stream = PooledStream(call.body, reads_all=True)
        elif call.body.get("stream") is False:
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
        refusal = self.client.refusal_after_overload(self.deadlines.progress_s)
        self.stalled = bool(refusal and refusal.silent)
        return bool(refusal)


def _merely_slow(requests: Sequence[Request]) -> list[Request]:
    """Those that are getting tokens, and those that queue behind them. Any other may have hung."""
    answered = [request for request in requests if request.stream.times]
    since = perf_counter() - _FLOWING_S
    flowing = [request for request in answered if request.stream.times[-1] > since]
    last_taken = max((request.sent for request in answered), default=inf)
    return flowing and flowing + [request for request in requests if request.sent > last_taken]
