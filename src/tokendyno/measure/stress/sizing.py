"""Learns what an engine takes and how fast it is, so that the load reaches its edges in the time given."""

import math
from collections.abc import Sequence
from random import Random
from time import perf_counter
from typing import NamedTuple

from tokendyno.engines.limits import LIMIT_PAGES, refuses, told_cache, told_context
from tokendyno.measure.caller import Caller, Exchange
from tokendyno.measure.stress.features import IN_CHAT, is_ignored
from tokendyno.measure.stress.requests import RequestWriter, Shape
from tokendyno.measure.stress.tally import Tally

_SHORT = Shape(input_tokens=24, output_tokens=4)
_FIRST_LENGTH, _MOST_TOKENS = 64, 1 << 20
_MOST_STREAMS = 1024
_SEARCH_STEPS = 3  # for the exact limit
_CUT = 0.9  # of a prompt's tokens; a server that counts fewer has cut it


class Size(NamedTuple):
    """Speeds are in tokens a second. They are rounded down hard, so that a seed gives the same load again."""

    longest: int  # prompt and answer together: the context, or less where time is short
    at_the_limit: bool  # whether that is the context
    cache: int | None
    most_streams: int  # that may be open
    streams: int  # the most that there is time for
    reading: float
    writing: float  # of one stream
    writing_in_a_batch: float
    best_reading: float = 0  # not rounded, so it decides no length


def rounded_down(value: float) -> int:
    """To a power of 2."""
    return 1 << int(math.log2(max(1, value)))


class Sizing:
    """Its requests go one at a time, so that what fails is known to fail by itself."""

    def __init__(self, caller: Caller, writer: RequestWriter, tally: Tally, step_s: float) -> None:
        """No request is to take much longer than `step_s`."""
        self._caller, self._writer, self._tally, self._step_s = caller, writer, tally, step_s
        self._random = Random(0)
        self._reading, self._best_reading, self._counted_share = 0.0, 0.0, 1.0
        self._is_promised = False  # the context, so that breaking below it is a fault
        self.features: list[str] = []
        self.left_out: dict[str, str] = {}
        self.context: int | None = None
        self.cache: int | None = None

    def try_features(self) -> None:
        self._try("")
        for name in self._writer.features:
            if name in IN_CHAT and "chat" in self.left_out:
                self.left_out[name] = "it needs chat"
            elif why := self._try(name):
                self.left_out[name] = why
            else:
                self.features.append(name)

    def _ask(self, shape: Shape, features: Sequence[str] = ()) -> Exchange:
        return self._caller.ask(self._writer.call(self._random, shape, features), on_trial=True)

    def _try(self, feature: str) -> str | None:
        """Why it is left out."""
        exchange = self._ask(_SHORT, [feature] if feature else [])
        stream = exchange.stream
        if stream.error:
            if not (feature and _is_turned_away(exchange)):
                self._tally.count([exchange])
            return stream.error
        if is_ignored(feature, exchange):
            return "the server ignores it"
        self._tally.count([exchange])
        if not feature or feature in ("chat", *IN_CHAT):
            self._writer.added[feature] = max(0, stream.input_tokens - exchange.call.input_tokens)
        return None

    def size(
        self, context: int | None, model_context: int | None, cache: int | None, most_streams: int | None
    ) -> Size:
        """`context` is the matrix's. The engine's own word counts for more, and the model's for less."""
        pages = self._caller.client.pages(LIMIT_PAGES)
        told = told_context(pages)
        self._is_promised = bool(told or context)
        self.context, self.cache = told or context or model_context, cache or told_cache(pages)
        longest = self._longest(told)
        at_the_limit = longest == self.context
        if self.context:  # from here on in the server's tokens, since its tokenizer may not be the target's
            self.context = max(self.context, self._tally.longest_prompt)
        if told and self.context and self.context < _CUT * told:
            self.left_out["whole context"] = f"it takes only {self.context:,} of {told:,} tokens"
        (alone,) = self._wave(1, 16)
        writing = max(1, alone.output_tokens) / (alone.ended - alone.sent)
        streams, in_a_batch = self._widest(most_streams or _MOST_STREAMS)
        return Size(
            longest=longest,
            at_the_limit=at_the_limit,
            cache=self.cache,
            most_streams=most_streams or 2 * _MOST_STREAMS,
            streams=streams,
            reading=rounded_down(self._reading),
            writing=rounded_down(writing),
            writing_in_a_batch=rounded_down(max(writing, in_a_batch)),
            best_reading=self._best_reading,
        )

    def _longest(self, told: int | None) -> int:
        """It climbs while there is time. If a length is too much, it seeks the limit just below that."""
        top, fits = self.context or _MOST_TOKENS, 0
        length = min(_FIRST_LENGTH, top)
        while self._fits(length, told):
            fits = length
            in_time = self._reading * self._step_s
            length = min(4 * length, top if top <= in_time else rounded_down(in_time))
            if length <= fits:
                return fits
        step, too_much, until = 1, length, perf_counter() + _SEARCH_STEPS * self._step_s
        while too_much - fits > 1 and perf_counter() < until:
            length = max(too_much - step, (fits + too_much) // 2)
            step *= 2
            if self._fits(length, told):
                fits = length
            else:
                too_much = length
        self.context = too_much - 1 if fits else None
        return fits or _SHORT.input_tokens

    def _fits(self, length: int, told: int | None) -> bool:
        """Where nothing was promised, any failure only shows the limit."""
        self._writer.begin(f"{self._tally.seed} length {length}")
        exchange = self._ask(Shape(length - 2, 2))
        stream = exchange.stream
        if stream.error:
            if self._is_promised and not _is_turned_away(exchange):
                self._tally.count([exchange])
            return False
        share = stream.input_tokens / max(1, length - 2) if stream.input_tokens > 0 else 1
        if length <= _FIRST_LENGTH:  # another tokenizer counts otherwise
            self._counted_share = min(share, 1)
        elif share < (1 if self._counted_share == 1 and not told else _CUT * self._counted_share):
            if told:
                cut = f"a prompt of {length - 2:,} tokens was cut to {stream.input_tokens:,}, though it fits"
                self._tally.add_fault(exchange, cut)
            return False
        self._tally.count([exchange])
        self._reading = length / ((stream.times[0] if stream.times else exchange.ended) - exchange.sent)
        self._best_reading = max(self._best_reading, self._reading)
        return True

    def _widest(self, most: int) -> tuple[int, float]:
        """The streams that there is time for, and the tokens a second that the engine writes for them."""
        streams = min(4, most)
        while True:
            wave = self._wave(streams, 8)
            seconds = max(one.ended for one in wave) - wave[0].sent
            if streams == most or 4 * seconds > self._step_s / 2:
                tokens = sum(one.call.output_tokens for one in wave if one.served)
                return min(most, streams * rounded_down(self._step_s / seconds)), tokens / seconds
            streams = min(4 * streams, most)

    def _wave(self, streams: int, output_tokens: int) -> list[Exchange]:
        self._writer.begin(f"{self._tally.seed} width {streams}")
        calls = [self._writer.call(self._random, Shape(4, output_tokens)) for _ in range(streams)]
        wave = self._caller.send(calls, streams)
        self._tally.count(wave, streams)
        return wave


def _is_turned_away(exchange: Exchange) -> bool:
    return exchange.shed or refuses(exchange.stream.error or "", exchange.stream.error_kind)
