"""A response of several choices, as for `n: 2` or a list of prompts. Each is read as a stream of its own.

Only a request that asks for several is read here, so that the others do not pay for the sorting.
"""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from tokendyno.measure.load.events import Event, StreamChoice, decode, decode_leniently
from tokendyno.measure.load.stream import Decode, KeptStream, Stream


class _NumberedChoice(StreamChoice, gc=False):
    index: int | None = None


class _NumberedEvent(Event, gc=False):
    choices: list[_NumberedChoice] | None = None  # type: ignore[assignment]


_decode = msgspec.json.Decoder(_NumberedEvent).decode


class ChoicesStream(KeptStream):
    """Its `times` are those of all choices, and once it is closed its counts are their totals."""

    __slots__ = ("_by_index", "_counted_at_end", "_just_ended", "_keeps", "_prompts")

    def __init__(self, prompts: int = 1, *, keeps_events: bool = False) -> None:
        super().__init__()
        self._prompts, self._keeps = prompts, keeps_events
        self._by_index: dict[int, Stream] = defaultdict(Stream)
        self._just_ended: Stream | None = None  # and has had no usage yet
        self._counted_at_end: list[Stream] = []  # their first usage came with their end, or just after

    @property
    def choices(self) -> Sequence[Stream]:
        return [self._by_index[index] for index in sorted(self._by_index)] or [self]

    def close(self) -> None:
        choices = self.choices
        if len(self._counted_at_end) == len(choices):
            self._add_up(choices)
        ended = [choice for choice in choices if choice.ending]
        if len(ended) == len(choices):
            last = max(ended, key=lambda choice: choice.ended_at)
            self.ending, self.ended_at = last.ending, last.ended_at
        elif ended:  # [DONE] may stand for the finish reasons only on a server that sends none
            self.fail(f"the stream ended with only {len(ended)} of its {len(choices)} choices finished")
        unseen = not self.times
        super().close()
        if unseen:
            choices[0].times = self.times

    def _add_up(self, choices: Sequence[Stream]) -> None:
        """llama.cpp ends each choice with a usage of its own. The other engines send one total."""
        self.output_tokens = sum(choice.output_tokens for choice in choices)
        self.reasoning_tokens = sum(choice.reasoning_tokens for choice in choices)
        self.drafts = sum(choice.drafts for choice in choices)
        self.accepted_drafts = sum(choice.accepted_drafts for choice in choices)
        firsts = choices[:: max(1, len(choices) // self._prompts)]  # the choices of a prompt share it
        self.input_tokens = max(-1, sum(choice.input_tokens for choice in firsts))
        self.cached_tokens = max(-1, sum(choice.cached_tokens for choice in firsts))

    def _take(self, events: Sequence[bytes], now: float, decode: Decode = decode) -> None:
        if self._keeps:
            self.events += events
        for data in events:
            self._sort(data, now)

    def _sort(self, data: bytes, now: float) -> None:
        whole = _decoded(data)
        if whole is None or whole.error:
            Stream._take(self, [data], now)
        elif not whole.choices:
            _hand_over(self, whole, data, now)
            if whole.usage and self._just_ended:
                self._pass_on(self._just_ended, data, now, whole)
            elif whole.usage:
                self._counted_at_end.clear()  # it is a total after all
        else:
            usage = whole.usage if len(whole.choices) == 1 else None
            for choice in whole.choices:
                part = Event(choices=[choice], usage=usage, timings=whole.timings)
                self._pass_on(self._by_index[choice.index or 0], data, now, part)
            if whole.usage:  # the last one stands as the total, unless `close` finds otherwise
                self._take_usage(whole.usage, None)

    def _pass_on(self, choice: Stream, data: bytes, now: float, event: Event) -> None:
        chunks, was_counted = len(choice.times), choice.output_tokens > 0
        _hand_over(choice, event, data, now)
        if len(choice.times) > chunks:
            self.times.append(now)
        if choice.error:
            self.fail(choice.error)
        is_counted = choice.output_tokens > 0
        self._just_ended = choice if choice.ending and not is_counted else None
        if choice.ending and is_counted and not was_counted:
            self._counted_at_end.append(choice)


def _hand_over(stream: Stream, event: Event, data: bytes, now: float) -> None:
    """`event` is the part of `data` that concerns that stream."""
    Stream._take(stream, [data], now, lambda _: event)


def _decoded(data: bytes) -> _NumberedEvent | None:
    """None for [DONE] and for what cannot be read."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError):  # in msgspec 0.19 it is no ValueError
        return decode_leniently(data, _NumberedEvent)
