"""One response: when its tokens came, how many the server counted, and whether it ended properly."""

from array import array
from collections.abc import Callable, Sequence
from math import nan

from msgspec import DecodeError

from tokendyno.data.timings import ErrorKind
from tokendyno.measure.load.events import (
    Delta,
    Event,
    EventReader,
    EventTooLargeError,
    LlamaTimings,
    Usage,
    decode,
    decode_leniently,
    error_message,
    text_of_parts,
)

Decode = Callable[[bytes], Event]
_FAILED_ENDINGS = ("error", "abort")
_FEWEST_HIDDEN = 5  # tokens. An empty thought is counted as a few, for its markers


class Stream:
    __slots__ = (
        "_reader", "accepted_drafts", "cached_tokens", "cancelled", "done", "drafts", "ended_at", "ending",
        "error", "error_kind", "input_tokens", "output_tokens", "reasoning_tokens", "texts", "thoughts",
        "times",
    )  # fmt: skip

    def __init__(self) -> None:
        self.times = array("d")  # of the token-bearing chunks
        self.texts: list[str] = []
        self.thoughts: list[str] = []  # those of the texts that are reasoning
        self.reasoning_tokens = 0  # as the server counts them, among the output tokens
        self.input_tokens = self.output_tokens = self.cached_tokens = -1
        self.drafts = self.accepted_drafts = 0  # speculative tokens
        self.ending: str | None = None  # the finish reason
        self.ended_at = nan
        self.done = False
        self.cancelled = False  # by its own reader, which is no failure
        self.error: str | None = None
        self._reader = EventReader()

    @property
    def choices(self) -> Sequence["Stream"]:
        """The answers that the response holds, each with its own times and texts."""
        return (self,)

    @property
    def hidden_tokens(self) -> int:
        """The output tokens that were generated unseen before the first chunk, as reasoning may be."""
        counted, choices = self.reasoning_tokens, self.choices
        if not _FEWEST_HIDDEN * len(choices) <= counted <= self.output_tokens:
            return 0
        if len(self.times) > self.output_tokens - counted / 2:  # too many chunks for the answer alone
            return 0
        thoughts = [thought for choice in choices for thought in choice.thoughts]
        if len(thoughts) > len(choices):
            # Under a character a token, they are a summary. Then no chunk has a known place in the count.
            return self.output_tokens if sum(map(len, thoughts)) < counted else 0
        if any("</think>" in "".join(choice.texts) for choice in choices):  # it came as content
            return 0
        return counted - len(thoughts)  # reasoning that comes in one piece marks its own last token

    def feed(self, chunk: bytes, now: float) -> None:
        """`chunk` is all of the body that one read brought."""
        try:
            self._take(self._reader.feed(chunk), now)
        except EventTooLargeError as error:
            self.fail(str(error))

    def fail(self, reason: str, kind: str = "stream", status: int | None = None) -> None:
        """The first failure counts."""
        if not self.error:
            self.error, self.error_kind = reason, ErrorKind(kind=kind, status=status)

    def close(self) -> None:
        """The body is over. `[DONE]` proves nothing by itself, and several engines never send it."""
        if self.times:
            if not (self.ending or self.done):
                self.fail("the stream ended without a finish reason or [DONE]")
        # A model may choose to stop at once, and its stop token has no text.
        elif not (self.ending and (self.output_tokens > 0 or self.ending != "length")):
            instead = error_message(self._reader.leftover)
            no_stream = f"the reply is not an event stream: {instead}"
            self.fail(no_stream if instead else "the stream had no tokens")
        elif self.hidden_tokens:  # the limit came before the reasoning was over
            self.times.append(self.ended_at)

    def _take(self, events: Sequence[bytes], now: float, decode: Decode = decode) -> None:
        """The one loop that runs for every token, so it makes no call for a chunk of plain text."""
        texts = self.texts
        stamped = len(texts)  # so many have their times; those of the rest are added in one go
        for data in events:
            try:
                event = decode(data)
            except (DecodeError, ValueError, RecursionError):
                if not (lenient := self._take_irregular(data)):
                    continue
                event = lenient
            if event.error or not event.choices:
                self._take_without_choices(event, data)
            else:
                choice = event.choices[0]
                delta = choice.delta
                if delta is None:
                    text = choice.text
                elif type(content := delta.content) is str and content:
                    text = content
                else:
                    text = self._other_text(delta)
                if text:
                    texts.append(text)
                elif self._count_grew(event, len(texts) - stamped, finishing=bool(choice.finish_reason)):
                    self.times.append(now)
                if choice.finish_reason:
                    self._take_ending(choice.finish_reason, now)
            if event.usage is not None:
                self._take_usage(event.usage, event.timings)
        if (new := len(texts) - stamped) == 1:
            self.times.append(now)
        else:
            self.times += array("d", (now,)) * new

    def _take_without_choices(self, event: Event, data: bytes) -> None:
        if event.token is not None and not event.error:
            self._take_tgi(event, event.token.text)
        elif event.error or (event.message and event.usage is None):
            self.fail(f"error event: {error_message(data)}")

    def _take_ending(self, reason: str, now: float) -> None:
        self.ending, self.ended_at = reason, now
        if reason in _FAILED_ENDINGS:
            self.fail(f"the engine ended the request with finish reason '{reason}'")

    def _take_usage(self, usage: Usage, timings: LlamaTimings | None) -> None:
        if usage.completion_tokens is not None:
            self.output_tokens = usage.completion_tokens
        if usage.prompt_tokens is not None:
            self.input_tokens = usage.prompt_tokens
        details = usage.prompt_tokens_details
        if details and details.cached_tokens is not None:
            self.cached_tokens = details.cached_tokens
        if usage.completion_tokens_details:
            self.reasoning_tokens = usage.completion_tokens_details.reasoning_tokens or 0
        if timings:  # llama.cpp sends them with the usage
            self.drafts, self.accepted_drafts = timings.draft_n, timings.draft_n_accepted
            self.cached_tokens = self.cached_tokens if timings.cache_n is None else timings.cache_n

    def _other_text(self, delta: Delta) -> str | None:
        """Of a chat chunk whose `content` is no plain text."""
        thought = delta.reasoning or delta.reasoning_content or ""
        if delta.reasoning_details and not thought:
            thought = text_of_parts(delta.reasoning_details)
        said = ""
        for part in delta.content or ():
            if isinstance(part, dict) and part.get("type") in ("thinking", "reasoning"):
                thought += text_of_parts(part)
            else:
                said += text_of_parts(part)
        if thought:
            self.thoughts.append(thought)
        if not (thought or said) and (delta.tool_calls or delta.function_call):
            return _text_of_calls(delta.tool_calls or [{"function": delta.function_call}])
        return thought + said or delta.refusal

    def _take_irregular(self, data: bytes) -> Event | None:
        if data.strip() == b"[DONE]":
            self.done = True
        elif data.strip():
            if event := decode_leniently(data, Event):
                return event
            self.fail(f"unreadable event: {error_message(data)}")
        return None

    def _count_grew(self, event: Event, unstamped: int, *, finishing: bool) -> bool:
        """A token without text shows only in a running count, which a total at the end is not."""
        if event.usage is None or self.ending or (finishing and self.output_tokens < 0):
            return False
        return (event.usage.completion_tokens or 0) > max(self.output_tokens, len(self.times) + unstamped)

    def _take_tgi(self, event: Event, text: str) -> None:
        self.texts.append(text)
        if event.generated_text is not None or event.details:
            self.ending = "stop"
            self.output_tokens = len(self.texts)  # one token an event
        if event.details:
            self.output_tokens = event.details.generated_tokens or self.output_tokens
            self.input_tokens = event.details.input_length or -1


def _text_of_calls(calls: object) -> str:
    """What the model wrote, however a server cuts it into chunks. Never empty, since it is a token."""
    text = ""
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            text += f"{function.get('name') or ''}{function.get('arguments') or ''}"
    return text or " "


class KeptStream(Stream):
    """Keeps its events to be read again once the answer is over, so that no other stream pays for that."""

    __slots__ = ("events",)

    def __init__(self) -> None:
        super().__init__()
        self.events: list[bytes] = []

    def _take(self, events: Sequence[bytes], now: float, decode: Decode = decode) -> None:
        self.events += events
        super()._take(events, now, decode)
