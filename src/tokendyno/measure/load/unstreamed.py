"""A response that comes as one JSON body, for a request with `stream: false`."""

import json
from contextlib import suppress

from tokendyno.measure.load.choices import ChoicesStream
from tokendyno.measure.load.events import LARGEST_EVENT


class Unstreamed(ChoicesStream):
    """It is read as a stream of one event."""

    __slots__ = ("_body", "_heard_at", "was_streamed")

    def __init__(self) -> None:
        super().__init__(keeps_events=True)
        self._body, self._heard_at = bytearray(), 0.0
        self.was_streamed = False  # all the same

    def feed(self, chunk: bytes, now: float) -> None:
        self._body += chunk
        self._heard_at = now
        if len(self._body) > 4 * LARGEST_EVENT:
            self.fail(f"the reply is larger than {4 * LARGEST_EVENT >> 20} MiB")

    def close(self) -> None:
        body, self._body = bytes(self._body), bytearray()
        self.was_streamed = not body.lstrip().startswith(b"{")
        if self.was_streamed:
            super().feed(body, self._heard_at)
        else:
            self._take([_as_event(body)], self._heard_at)
        super().close()


def _as_event(body: bytes) -> bytes:
    """What cannot be read stays as it is, for the stream to report."""
    with suppress(ValueError, RecursionError, TypeError, LookupError):
        reply = json.loads(body.decode(errors="replace"))
        for choice in reply["choices"]:
            if "message" in choice:
                choice["delta"] = choice.pop("message")
        return json.dumps(reply).encode()
    return body
