"""From a stream's bytes to its events: OpenAI's completions and chat, and TGI's native stream."""

import json
from codecs import BOM_UTF8
from typing import Annotated, Any, TypeVar

import msgspec

from tokendyno.common.secrets import scrub
from tokendyno.common.text import encodable

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_LONGEST_MESSAGE = 500
LARGEST_EVENT = 16 << 20
_FIELD_NAMES = 64  # room for `data: ` and the like on top of the largest event


class Delta(msgspec.Struct, gc=False):
    content: str | list[Any] | None = None  # Mistral's reasoning models send a list of parts
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None  # OpenRouter's and MiniMax's list of parts
    refusal: str | None = None
    tool_calls: Any = None
    function_call: Any = None


class StreamChoice(msgspec.Struct, gc=False):
    text: str | None = None
    delta: Delta | None = None
    finish_reason: str | None = None


class PromptDetails(msgspec.Struct, gc=False):
    cached_tokens: Count | None = None


class CompletionDetails(msgspec.Struct, gc=False):
    reasoning_tokens: Count | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: PromptDetails | None = None
    completion_tokens_details: CompletionDetails | None = None


class LlamaTimings(msgspec.Struct, gc=False):
    cache_n: int | None = None
    draft_n: Count = 0
    draft_n_accepted: Count = 0


class TgiToken(msgspec.Struct, gc=False):
    text: str = ""


class TgiDetails(msgspec.Struct, gc=False):
    generated_tokens: Count | None = None
    input_length: Count | None = None


class Event(msgspec.Struct, gc=False):
    choices: list[StreamChoice] | None = None
    usage: Usage | None = None
    error: Any = None
    message: Any = None  # vLLM before 0.10.1 and SGLang put an error's fields at the top
    timings: LlamaTimings | None = None
    token: TgiToken | None = None
    generated_text: str | None = None
    details: TgiDetails | None = None


AnEvent = TypeVar("AnEvent", bound=Event)
decode = msgspec.json.Decoder(Event).decode


def decode_leniently(data: bytes, kind: type[AnEvent]) -> AnEvent | None:
    """For what strict JSON forbids and engines send: half a character, a logprob of -Infinity."""
    try:
        return msgspec.convert(json.loads(data.decode(errors="replace")), kind)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None


def text_of_parts(parts: object) -> str:
    """Of a list of content or reasoning parts, which may hold further parts. An encrypted part has none."""
    texts, unread = [], [parts]
    while unread:
        part = unread.pop()
        if isinstance(part, str):
            texts.append(part)
        elif isinstance(part, list):
            unread += reversed(part)
        elif isinstance(part, dict):
            unread.append(part.get("text") or part.get("thinking") or part.get("summary"))
    return "".join(texts)


def error_message(data: bytes) -> str:
    """The gist of an error event or body, on one line."""
    text = data.decode(errors="replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = None
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    gist = found if isinstance(found, str) else text
    # Scrubbed before it is cut, or half a key would get through.
    return encodable(" ".join(scrub(gist).split())[:_LONGEST_MESSAGE])


class EventTooLargeError(Exception):
    pass


class EventReader:
    """Server-sent events, by the WHATWG standard. Any split of the bytes gives the same events."""

    __slots__ = ("_after_return", "_begun", "_data", "_kind", "_line", "at_rest", "stray")

    def __init__(self) -> None:
        self.at_rest = False  # between events, where a caller may take a whole event without `feed`
        self.stray = b""  # the first line that is no field: what a server sent instead of a stream
        self._line = bytearray()
        self._data = bytearray()
        self._kind = b""
        self._begun = self._after_return = False

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The kind and data of each event that `chunk` completes."""
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_return and chunk.startswith(b"\n"):
            del lines[0]
        self._after_return = chunk.endswith(b"\r")
        unfinished = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if self._line and lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        events = [event for line in lines if (event := self._read(line))]
        self._line += unfinished
        self._check(len(self._line))
        self.at_rest = not (self._line or self._data or self._kind or self._after_return)
        return events

    @property
    def leftover(self) -> bytes:
        return self.stray or bytes(self._line[:1000])

    def _read(self, line: bytes) -> tuple[bytes, bytes] | None:
        self._check(len(line))
        if not self._begun:
            self._begun, line = True, line.removeprefix(BOM_UTF8)
        if not line:
            event = (self._kind, bytes(self._data[:-1])) if self._data or self._kind == b"error" else None
            self._kind = b""
            self._data.clear()
            return event
        field, _, value = line.partition(b":")
        if field == b"event":
            self._kind = value.removeprefix(b" ")
        elif field in (b"data", b"error"):
            self._data += value.removeprefix(b" ") + b"\n"
            if field == b"error":  # not in the standard: llama.cpp reported failures this way until late 2025
                self._kind = field
        elif field not in (b"", b"id", b"retry"):
            self.stray = self.stray or line[:1000]
        return None

    def _check(self, line_size: int) -> None:
        if len(self._data) + line_size > LARGEST_EVENT + _FIELD_NAMES:
            raise EventTooLargeError(f"an event is above the limit of {LARGEST_EVENT >> 20} MiB")
