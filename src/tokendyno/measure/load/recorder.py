"""Keeps what finished requests leave behind: 8 bytes a chunk and about 90 a request."""

import mmap
import re
from array import array
from collections import Counter

import numpy as np

from tokendyno.common.text import encodable
from tokendyno.data.timings import ErrorKind, LoadInfo, Times, Timings
from tokendyno.measure.load.endpoint import UNTIMED, Request
from tokendyno.measure.load.stream import Stream
from tokendyno.measure.load.unstreamed import Unstreamed

_SHORTEST_JUDGED = 16  # a few tokens may well be all punctuation
_LONGEST_LOOP = 3  # tokens
_STRETCH, _LONGEST_PERIOD = 96, 32  # characters, since the same text may come in any chunks
_ALPHANUMERIC = re.compile(r"[^\W_]")


class Recorder:
    def __init__(self) -> None:
        self.settled = self.tokens = 0
        self._errors: dict[int, str] = {}
        self._error_kinds: dict[int, ErrorKind] = {}
        self._totals: Counter[str] = Counter()  # by their names in `LoadInfo`
        self._example = ""
        self._stuck: Counter[str] = Counter()  # answers, by what they were stuck on
        self._token_lengths = array("f")
        # Finished before an earlier request, each with its hidden tokens. Rows are in request order.
        self._early: dict[int, tuple[Request, int]] = {}
        self._times, self._counts = array("d"), array("q")
        self._offsets, self._later_choices = array("q", [0]), array("q")
        # Grows in place. On the heap, each enlargement leaves a hole behind that still counts as memory.
        self._chunks = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)

    def add(self, request: Request) -> None:
        if request.index == UNTIMED:
            return
        stream = request.stream
        self.settled += 1
        self.tokens += max(len(stream.times), stream.output_tokens)
        self._totals["resent"] += request.resent
        if stream.error:
            self._errors[request.index] = stream.error
            self._error_kinds[request.index] = stream.error_kind
        elif request.reader or isinstance(stream, Unstreamed):  # its times would be the client's doing
            stream.output_tokens = -1
            for choice in (stream, *stream.choices):
                choice.times = array("d")
        else:
            self._totals["draft_tokens"] += stream.drafts
            self._totals["accepted_draft_tokens"] += stream.accepted_drafts
            if stream.output_tokens < 0 or (stream.times and not stream.output_tokens):
                stream.output_tokens = len(stream.times)
                self._totals["estimated"] += 1
            self._judge_text(stream)
        self._early[request.index] = request, stream.hidden_tokens
        request.wire, request.then = b"", None
        for choice in stream.choices:
            choice.texts, choice.thoughts = [], []
        while ready := self._early.pop(len(self._offsets) - 1, None):
            self._write_row(*ready)

    def _judge_text(self, stream: Stream) -> None:
        """A request counts as its worst choice."""
        answers = [choice.texts for choice in stream.choices]
        whole = ["".join(texts) for texts in answers]
        if stream.output_tokens:
            self._token_lengths.append(sum(map(len, whole)) / stream.output_tokens)
        if stuck_on := next(filter(None, map(_stuck_on, whole)), None):
            self._stuck[stuck_on] += 1
        long_enough = stream.output_tokens - stream.hidden_tokens >= _SHORTEST_JUDGED * len(answers)
        if long_enough and (degenerate := list(filter(_degenerate, answers))):
            self._totals["degenerate"] += 1
            self._example = self._example or "".join(degenerate[0][:40])[:40]
        elif any(map(_looping, answers)):
            self._totals["looping"] += 1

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

    @property
    def chunk_times(self) -> Times:
        return np.frombuffer(self._chunks, count=self._offsets[-1])

    def timings(self, info: LoadInfo, zero: float) -> Timings:
        """`zero` is the clock's reading at the start of the load. The recorder's memory is handed over."""
        due, sent, first, last = np.frombuffer(self._times).reshape(-1, 4).T
        counts = np.frombuffer(self._counts, np.int64).reshape(-1, 7)
        turn, asked_input, asked_output, inputs, outputs, cached, hidden = counts.T
        chunks = self.chunk_times
        for readings in (sent, first, last, chunks):
            readings -= zero
        ok = np.ones(len(due), np.bool_)
        ok[list(self._errors)] = False
        info = info.replace(
            errors=dict(sorted(self._errors.items())),
            error_kinds=self._error_kinds,
            stuck=self._stuck.total(),
            stuck_alike=max(self._stuck.values(), default=0),
            degenerate_example=encodable(self._example),
            **self._totals,
        )
        if self._token_lengths:
            lengths = np.asarray(self._token_lengths)
            info = info.replace(token_length=float(lengths.mean()), token_length_sd=float(lengths.std()))
        return Timings(
            info=info,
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


def _stuck_on(text: str) -> str | None:
    """A name for the last stretch that is a loop or all symbols, the same wherever in the loop it begins."""
    for end in range(len(text), _STRETCH - 1, -_STRETCH):
        stretch = text[end - _STRETCH : end]
        if not _ALPHANUMERIC.search(stretch):
            return "symbols"
        period = stretch.find(stretch[:-_LONGEST_PERIOD], 1)
        if period > 0:
            return "".join(sorted(stretch[:period]))
    return None


def _looping(texts: list[str]) -> bool:
    return len(texts) >= _SHORTEST_JUDGED and len(set(texts[1:])) <= _LONGEST_LOOP


def _degenerate(texts: list[str]) -> bool:
    repeated = len(texts) >= _SHORTEST_JUDGED and texts[1] == texts[-1] and len(set(texts[1:])) == 1
    return repeated or not any(character.isalnum() for text in texts for character in text)
