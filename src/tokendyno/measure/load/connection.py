"""One HTTP/1.1 connection, carrying one request at a time. The clock is read before anything is parsed."""

import asyncio
import socket
from math import inf
from time import perf_counter
from typing import Protocol, cast

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpResponseParser

from tokendyno.measure.load import arrival
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.load.events import error_message
from tokendyno.measure.load.socket_watcher import MOST_MARKS, Mark, SocketWatcher
from tokendyno.measure.load.stream import Stream
from tokendyno.measure.traffic.script import Reader

_LONGEST_REFUSAL = 1 << 16
_RESET_WAIT_S = 0.5  # a busy or frozen server may take long over it
_RESET_POLL_S = 0.001  # but the wait counts against throughput, so it must end as soon as it can
_LAST_CHUNKS = 2


class Owner(Protocol):
    def finished(self, connection: "Connection", request: Request) -> None: ...
    def unread(self, connection: "Connection", request: Request) -> None: ...
    def lost(self, connection: "Connection") -> None: ...


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _raw: socket.socket
    _stream: Stream

    def __init__(self, owner: Owner, watcher: SocketWatcher) -> None:
        self.request: Request | None = None
        self.usable = True
        self.heard_at = 0.0  # when the current request's bytes last came; 0 before the first
        self.free_at = 0.0  # since when it could have taken a request
        self._owner, self._watcher = owner, watcher
        self._marks: list[Mark] = []
        self._socket = -1  # stays so under TLS, where the kernel's byte counts are not ours
        self._turning_point = inf  # chunks at which the watcher next stops or starts watching
        self._pieces: list[bytes] = []  # of the body, from the read in hand
        self.on_body = self._pieces.append  # the parser calls it for every token, so it is no Python function
        self._parser = HttpResponseParser(self)
        self.used = self._framed = self._complete = self._streaming = False
        self._status = 0
        self._blind_s = 0.0  # the longest that marked bytes can have gone unseen
        self._refusal = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # Otherwise uvloop holds writes until the end of the loop's turn, long after `sent` was stamped.
        self._transport.set_write_buffer_limits(0)
        self._raw = transport.get_extra_info("socket")
        if self._raw and not transport.get_extra_info("sslcontext"):
            self._socket = self._raw.fileno()
        self.free_at = perf_counter()

    def send(self, request: Request) -> None:
        self.request, self._stream = request, request.stream
        self._framed = self._complete = self._streaming = False
        self.heard_at, self._status, self._refusal = 0.0, 0, b""
        request.sent = perf_counter()
        if request.reader:
            self._send_for(request.reader, request)
            return
        self._transport.write(request.wire)
        if self._socket >= 0:
            self._watcher.watch(self._socket, self._marks)
            self._turning_point = 1
        if request.sent > self._watcher.due:  # a burst of writes keeps the loop from reading too
            self._watcher.poll()

    def _send_for(self, reader: Reader, request: Request) -> None:
        later = asyncio.get_running_loop().call_later
        self.usable = False
        self._unwatch()
        self._transport.write(request.wire[: len(request.wire) - reader.unsent_bytes])
        self._turning_point = reader.cancel_tokens or inf
        if reader.cancel_s is not None:
            later(reader.cancel_s, self._cancel)
        if reader.stall_s:
            self._transport.pause_reading()
            later(reader.stall_s, self._read_on)

    def _read_on(self) -> None:
        if self.request:
            self._transport.resume_reading()

    def _cancel(self) -> None:
        if self.request and self._status <= 200:  # without its message, a refusal would pass for a fault
            self._stream.cancelled = True
            self.end()

    def data_received(self, data: bytes) -> None:
        self.heard_at = perf_counter()
        if self.request is None:  # a 408 on an idle connection
            self.close()
            return
        try:
            self._parser.feed_data(self._after_marks(data) if self._marks else data)
        except HttpParserCallbackError as error:  # not the server's doing: an interrupt, above all
            raise error.__context__ or error from None
        except (HttpParserError, HttpParserUpgrade) as error:
            self.usable = False
            if not self._complete:
                self._pass_on()
                self._stream.fail(f"the reply is not valid HTTP: {error}")
        self._pass_on()
        if self._complete or self._stream.error:
            self.end()
        elif len(self._stream.times) >= self._turning_point:
            self._turn(self.request)
        if self.heard_at > self._watcher.due:
            self._watcher.poll()

    def _after_marks(self, data: bytes) -> bytes:
        """Parses the bytes that the watcher saw, each at its own time, and returns the rest."""
        now, parsed = self.heard_at, 0
        for waiting, seen_at, unseen_at in self._marks:
            self.heard_at, self._blind_s = seen_at, max(self._blind_s, seen_at - unseen_at)
            self._parser.feed_data(data[parsed:waiting])
            self._pass_on()
            parsed = waiting
        has_come = self._complete or len(self._stream.times) >= self._turning_point
        if len(self._marks) == MOST_MARKS and parsed < len(data) and not has_come:
            self._blind_s = inf  # the watcher had stopped counting
        self._marks.clear()
        self.heard_at = now
        return data[parsed:]

    def _turn(self, request: Request) -> None:
        if request.reader:
            self._cancel()
            return
        if not request.blind_s:
            self._note_blindness(request)
        if len(self._stream.times) < (nearly_over := request.asked_output - _LAST_CHUNKS):
            self._watcher.forget(self._socket)
            self._turning_point = nearly_over
        else:
            self._watcher.watch(self._socket, self._marks)
            self._turning_point = inf

    def _note_blindness(self, request: Request) -> None:
        since_poll_s = self.heard_at - self._watcher.polled_at if self._watcher.watches(self._socket) else inf
        request.blind_s.append(max(self._blind_s, since_poll_s))
        self._blind_s = 0

    def on_header(self, name: bytes, _value: bytes) -> None:
        self._framed = self._framed or name.lower() in (b"content-length", b"transfer-encoding")

    def on_headers_complete(self) -> None:
        if not self._complete:
            self._status = self._parser.get_status_code()
            self._streaming = self._status == 200

    def _pass_on(self) -> None:
        body = b"".join(self._pieces)
        self._pieces.clear()
        if self._streaming:
            self._stream.feed(body, self.heard_at)
        elif body:
            self._refusal += body
            if len(self._refusal) > _LONGEST_REFUSAL:
                self._refused()

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self._date_the_end()
            self._pass_on()
            self._complete, self._streaming = True, False
            self.usable = self.usable and self._parser.should_keep_alive()

    def _date_the_end(self) -> None:
        """A client that is far behind gets many chunks in a read, so it cannot watch for the last one."""
        if not self.request or self._complete:
            return
        self.request.end_age_s = arrival.age_s(self._raw)
        arrived_at = perf_counter() - self.request.end_age_s
        if self.heard_at - arrived_at > arrival.LEAST_TELLING_S:
            self.heard_at = max(
                arrived_at, self._stream.times[-1] if self._stream.times else self.request.sent
            )
        self.free_at = self.heard_at

    def eof_received(self) -> bool:
        self.usable = False
        if self.request is None or self.heard_at:
            return False
        if self._transport.get_extra_info("sslcontext"):  # TLS hides what became of the bytes
            self._closed_in_silence(unread=self.used)
            return False
        # A server that closed without reading the request sends a reset next; one that read it does not.
        give_up_at = perf_counter() + _RESET_WAIT_S
        asyncio.get_running_loop().call_later(_RESET_POLL_S, self._look_for_reset, give_up_at)
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self.usable = False
        self._unwatch()
        if self.request is None:
            self._owner.lost(self)
        elif not self.heard_at:
            self._closed_in_silence(isinstance(error, BrokenPipeError) or (self.used and error is not None))
        else:
            ends_at_close = self._status and not self._framed and error is None
            cut = not (ends_at_close or self._stream.done or self._status > 200)
            self.end("the server closed the connection in mid-stream" if cut else None)

    def end(self, failure: str | None = None, kind: str = "stream") -> None:
        """Settles the current request, by what has been read unless `failure` is given."""
        request, self.request = self.request, None
        if request is None:
            return
        self._note_blindness(request)
        if self._status > 200:
            self._refused()
        if not self._stream.cancelled:
            if failure:
                self._stream.fail(failure, kind)
            self._stream.close()
        self.used, self.free_at = True, self.free_at if self._complete else perf_counter()
        if not (self.usable and self._complete):
            self.close()
        self._owner.finished(self, request)

    def close(self) -> None:
        self.usable = False
        self._unwatch()
        self._transport.abort()

    def _unwatch(self) -> None:
        """For good, since the descriptor's number may soon be another connection's."""
        self._watcher.forget(self._socket)
        self._socket, self._turning_point = -1, inf

    def _refused(self) -> None:
        message = f"HTTP {self._status}: {error_message(self._refusal)}".removesuffix(": ")
        self._stream.fail(message, "http", self._status)

    def _look_for_reset(self, give_up_at: float) -> None:
        if self.request is None or self._transport.is_closing():
            return
        reset = bool(self._raw.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        if reset or perf_counter() > give_up_at:
            self._closed_in_silence(unread=reset)
        else:
            asyncio.get_running_loop().call_later(_RESET_POLL_S, self._look_for_reset, give_up_at)

    def _closed_in_silence(self, unread: bool) -> None:
        if unread and self.request and not self.request.resent:
            request, self.request = self.request, None
            self.close()
            self._owner.unread(self, request)
        else:
            self.end("the server closed the connection without answering")
