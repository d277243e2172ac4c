"""Keeps what finished requests leave behind: 8 bytes a chunk and about 90 a request."""

import mmap
from array import array
from collections import Counter, deque

import numpy as np

from tokendyno.data.timings import ErrorKind, LoadInfo, Times, Timings
from tokendyno.measure.load.arrival import LEAST_TELLING_S
from tokendyno.measure.load.endpoint import UNTIMED, Request
from tokendyno.measure.load.pooled import PooledStream
from tokendyno.measure.load.text_checks import TextChecks
from tokendyno.measure.load.unstreamed import Unstreamed

_MOST_WAITING_CHUNKS = 600_000  # which take about 40 MB
_CHUNKS_A_REQUEST = 16  # take as much memory as its own objects


class Recorder:
    def __init__(self) -> None:
        self.settled = self.tokens = 0
        self._waiting: deque[Request] = deque()
        self._waiting_chunks = 0
        self._errors: dict[int, str] = {}
        self._error_kinds: dict[int, ErrorKind] = {}
        self._totals: Counter[str] = Counter()  # by their names in `LoadInfo`
        self._texts = TextChecks()
        # Finished before an earlier request, each with its hidden tokens. Rows are in request order.
        self._early: dict[int, tuple[Request, int]] = {}
        self._times, self._counts = array("d"), array("q")
        self._offsets, self._later_choices = array("q", [0]), array("q")
        # Grows in place. On the heap, each enlargement leaves a hole behind that still counts as memory.
        self._chunks = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)

    def add(self, request: Request) -> None:
        if request.index == UNTIMED:
            return
        self.settled += 1
        self.tokens += max(len(request.stream.times), request.stream.output_tokens)
        request.wire, request.then = b"", None
        self._waiting.append(request)
        self._waiting_chunks += len(request.stream.times) + _CHUNKS_A_REQUEST
        # A client that is behind first sends the requests that are due, and catches up on this later.
        if not request.end_age_s > LEAST_TELLING_S:
            self.catch_up()
        while self._waiting_chunks > _MOST_WAITING_CHUNKS:
            self.catch_up()

    def catch_up(self) -> bool:
        """Records one request that was put off. False if there is none."""
        if not self._waiting:
            return False
        request = self._waiting.popleft()
        self._waiting_chunks -= len(request.stream.times) + _CHUNKS_A_REQUEST
        self._record(request)
        return True

    def _record(self, request: Request) -> None:
        stream = request.stream
        self._totals["resent"] += request.resent
        if stream.error:
            self._errors[request.index] = stream.error
            self._error_kinds[request.index] = stream.error_kind
        elif request.reader or isinstance(stream, Unstreamed):  # its times would be the client's doing
            stream.output_tokens = -1
            for choice in (stream, *stream.choices):
                choice.times = array("d")
        elif not isinstance(stream, PooledStream):
            self._totals["draft_tokens"] += stream.drafts
            self._totals["accepted_draft_tokens"] += stream.accepted_drafts
            if stream.output_tokens < 0 or (stream.times and not stream.output_tokens):
                stream.output_tokens = len(stream.times)
                self._totals["estimated"] += 1
            self._texts.add(stream)
        self._early[request.index] = request, stream.hidden_tokens
        for choice in stream.choices:
            choice.texts, choice.thoughts = [], []
        while ready := self._early.pop(len(self._offsets) - 1, None):
            self._write_row(*ready)

    def _write_row(self, request: Request, hidden_tokens: int) -> None:
        stream = request.stream
        first, last = (stream.times[0], stream.times[-1]) if stream.times else (np.nan, np.nan)
        self._times.extend((request.due, request.sent, first, last))
        self._counts.extend((request.turn, request.asked_input, request.asked_output))
        self._counts.extend((stream.input_tokens, stream.output_tokens, stream.cached_tokens, hidden_tokens))
        begin = end = self._offsets[-1]
        for times in (choice.times for choice in stream.choices if choice.times):
            if end > begin:
                self._later_choices.append(end)
            end += len(times)
            if times.itemsize * end > len(self._chunks):
                self._chunks.resize(2 * times.itemsize * end)
            self._chunks.write(times)
        self._offsets.append(end)

    def chunk_times(self) -> Times:
        while self.catch_up():
            pass
        return np.frombuffer(self._chunks, count=self._offsets[-1])

    def timings(self, info: LoadInfo, zero: float) -> Timings:
        """`zero` is the clock's reading at the start of the load. The recorder's memory is handed over."""
        chunks = self.chunk_times()
        due, sent, first, last = np.frombuffer(self._times).reshape(-1, 4).T
        counts = np.frombuffer(self._counts, np.int64).reshape(-1, 7)
        turn, asked_input, asked_output, inputs, outputs, cached, hidden = counts.T
        for readings in (sent, first, last, chunks):
            readings -= zero
        ok = np.ones(len(due), np.bool_)
        ok[list(self._errors)] = False
        info = info.replace(
            errors=dict(sorted(self._errors.items())), error_kinds=self._error_kinds, **self._totals
        )
        return Timings(
            info=self._texts.added_to(info),
            due=due,
            sent=sent,
            first=first,
            last=last,
            ok=ok,
            asked_input=asked_input,
            asked_output=asked_output,
            input_tokens=inputs,
            output_tokens=outputs,
            cached_tokens=cached,
            chunk_times=chunks,
            chunk_offsets=np.frombuffer(self._offsets, np.int64),
            turn=turn,
            hidden_tokens=hidden,
            later_choices=np.array(self._later_choices, np.int64),
        )
