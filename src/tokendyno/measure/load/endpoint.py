"""Where requests go, and their bytes. No proxy setting is ever read."""

import json
import ssl
from collections.abc import Callable
from math import nan
from urllib.parse import urlsplit

import msgspec

from tokendyno import __version__
from tokendyno.common.web import Headers, server_root
from tokendyno.data.launch import Dialect
from tokendyno.measure.load.stream import Stream
from tokendyno.measure.traffic.script import Call, Reader

UNTIMED = -1  # the index of a request that gets no row in the timings


class Request:
    """Built ahead of its time, and filled in as it runs."""

    __slots__ = (
        "asked_input", "asked_output", "blind_s", "due", "end_age_s", "index", "reader", "resent",
        "sent", "stream", "then", "turn", "wire",
    )  # fmt: skip

    def __init__(self, index: int, due: float, wire: bytes, asked_input: int, asked_output: int) -> None:
        self.index, self.due, self.wire = index, due, wire
        self.asked_input, self.asked_output = asked_input, asked_output
        self.sent = nan
        self.resent = False
        self.blind_s: list[float] = []  # the longest that its first chunk, and its last, can have gone unseen
        self.end_age_s = nan  # how long its last bytes waited to be read
        self.stream = Stream()
        self.reader: Reader | None = None
        self.turn = 0
        self.then: Callable[[Request], Request | None] | None = None  # once it has ended; gives the next turn


class Endpoint:
    def __init__(self, url: str, dialect: Dialect, headers: Headers | None) -> None:
        parts = urlsplit(server_root(url))
        self.tls = ssl.create_default_context() if parts.scheme == "https" else None
        self.host = parts.hostname or ""
        self.port = parts.port or (443 if self.tls else 80)
        self.dialect, self._root = dialect, parts.path
        self.narrow = False  # its connections buffer little, so that the server feels a reader that stalls
        ours = {
            "Host": parts.netloc,
            "User-Agent": f"tokendyno/{__version__}",
            "Accept": "text/event-stream",
            "Accept-Encoding": "identity",
            "Content-Type": "application/json",
        }
        pairs = (*ours.items(), *(headers or {}).items())
        lines = {name.lower(): f"{name}: {value}\r\n" for name, value in pairs}  # the user's win
        self._headers = "".join(lines.values())

    def request(self, call: Call, index: int = UNTIMED) -> Request:
        try:
            body = msgspec.json.encode(call.body)
        except UnicodeEncodeError:  # a recording holds half a character, which only an escape can carry
            body = json.dumps(call.body).encode()
        head = f"POST {self._root}{call.path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n"
        request = Request(index, 0, head.encode() + body, call.input_tokens, call.output_tokens)
        request.reader = call.reader
        return request
