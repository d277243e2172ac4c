"""Which figures of a load the client's own lag has put off. Each error is set against the figure's size."""

import numpy as np

from tokendyno.common.formatting import number
from tokendyno.data.catalog import COST, OF_A_SEARCH, TURN_LATENCIES, usual_tolerance
from tokendyno.data.timings import Times, Timings

ITL, THROUGHPUT = "itl_ms", "output_tokens_per_s"
_FLOOR_MS = 3.0  # ordinary jitter
_SHORTEST_MS = 0.001
_OF_A_GAP = 0.25  # ITL is the difference of two waits, and shows their blur in full
_OF_A_DECODE = 0.25  # with such a backlog, full buffers may have held the server up
_HELD_SHARE, _HELD_FLOOR_MS = 0.5, 100.0
_TAILS = (".p90", ".p99")
# What the other metrics are made of.
_PARTS = {
    **dict.fromkeys(TURN_LATENCIES, ("ttft_ms",)),
    **dict.fromkeys(("goodput_per_s", *OF_A_SEARCH), (THROUGHPUT, "ttft_ms", "tpot_ms")),
    **dict.fromkeys(("input_tokens_per_s", "requests_per_s", "joules_per_token", COST), (THROUGHPUT,)),
}


class ClientError:
    def __init__(self, load: Timings) -> None:
        self._load, self._client = load, load.info.client
        self._ttft_ms = self._median_ms(load.first - load.sent)
        self._decode_ms = self._median_ms(load.last - load.first)
        self._request_ms = self._ttft_ms + self._decode_ms
        gaps = np.diff(load.chunk_offsets) - 1
        if (gaps > 0).any():  # a hold-up over a whole answer leaves it no length at all
            self._decode_ms = max(self._decode_ms, _SHORTEST_MS)
        self._gap_ms = self._median_ms((load.last - load.first) / np.where(gaps > 0, gaps, np.nan))
        # A record without the two ends' own waits has only that of all chunks.
        self._first_ms, self._last_ms = (
            self._client.lag_ms if own is None else own
            for own in (self._client.first_ms, self._client.last_ms)
        )

    def of(self, metric: str, tolerance: float = 1) -> str | None:
        """The evidence that this metric is off by half its tolerance, or half of the usual one."""
        if not self._request_ms:
            return None
        name = metric.partition(".")[0]
        found = (
            self._of_part(part, tolerance, tail=metric.endswith(_TAILS)) for part in _PARTS.get(name, (name,))
        )
        return next(filter(None, found), None)

    def _of_part(self, name: str, tolerance: float, *, tail: bool) -> str | None:
        allowed = min(tolerance, usual_tolerance(name)) / 2

        def off(error_ms: float, size_ms: float, share: float = allowed) -> bool:
            return error_ms > max(_FLOOR_MS, share * size_ms)

        client, first_ms, last_ms = self._client, self._first_ms, self._last_ms
        ttft_ms = 0 if self._load.info.pools else self._ttft_ms
        sizes = {"ttft_ms": ttft_ms, "tpot_ms": self._decode_ms, "e2e_ms": self._request_ms}
        size_ms = (sizes | {THROUGHPUT: self._request_ms, ITL: self._gap_ms}).get(name)
        if not size_ms:
            return None
        if (tail or name == ITL) and client.held_ms > max(_HELD_FLOOR_MS, _HELD_SHARE * size_ms):
            return f"its loop was held up for {number(client.held_ms)} ms"
        if name == "ttft_ms":
            return _waited("first tokens", first_ms, size_ms) if off(first_ms, size_ms) else None
        if off(client.lag_ms, size_ms, _OF_A_GAP if name == ITL else _OF_A_DECODE):
            return _waited("tokens", client.lag_ms, size_ms)
        # The same wait at both ends of a decode cancels out.
        if name != ITL and off(abs(last_ms - first_ms) if name == "tpot_ms" else last_ms, size_ms):
            which, wait_ms = ("last tokens", last_ms) if last_ms >= first_ms else ("first tokens", first_ms)
            return _waited(which, wait_ms, size_ms)
        if name == THROUGHPUT and off(late_ms := self._late_ms(), size_ms):
            return f"requests of {number(size_ms)} ms left {number(late_ms)} ms late"
        return None

    def _late_ms(self) -> float:
        """A rate has a timetable to miss, and a place is idle from the end of an answer until it is filled.

        The writes of a burst cannot but follow one another.
        """
        info = self._load.info
        refilled = self._load.turn.any() or self._load.ok.size > (info.concurrency or np.inf)
        return self._client.late_ms if info.rate or refilled else 0

    def _median_ms(self, spans: Times) -> float:
        known = spans[self._load.ok & ~np.isnan(spans)]
        return 1e3 * float(np.median(known)) if known.size else 0


def _waited(which: str, wait_ms: float, size_ms: float) -> str:
    return f"{which} waited about {number(wait_ms)} ms to be seen, against {number(size_ms)} ms measured"
