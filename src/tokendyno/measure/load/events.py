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
_LONGEST_LEFTOVER = 1000
_DATA, _BLANK_LINE = b"data:", b"\n\n"
_DATA_SIZE, _NEXT_DATA = len(_DATA), _BLANK_LINE + _DATA
_NEWLINE, _RETURN = b"\n\r"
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
    """Server-sent events, by the WHATWG standard. Any split of the bytes gives the same events.

    It works on all the bytes of a read at once, since a step for each line would cost more than decoding.
    """

    __slots__ = ("_after_return", "_begun", "_rest", "_stray")

    def __init__(self) -> None:
        self._rest = bytearray()  # of an event that has not ended yet
        self._stray = b""  # the first line that is no field: what a server sent instead of a stream
        self._begun = self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that `chunk` completes. An error event is given as the usual JSON."""
        if self._after_return or _RETURN in chunk:
            chunk = self._with_plain_line_ends(chunk)
        if self._rest or chunk[-2:] != _BLANK_LINE:
            chunk = self._whole_events(chunk)
        if len(chunk) > LARGEST_EVENT:
            _check(max(map(len, chunk.split(_BLANK_LINE))))
        if not self._begun:
            self._begun, chunk = bool(chunk), chunk.removeprefix(BOM_UTF8)
        events = chunk[_DATA_SIZE:-2].split(_NEXT_DATA)
        if chunk.startswith(_DATA) and _NEWLINE not in b"".join(events):  # each is one line, as nearly always
            return events
        return [data for lines in chunk.split(_BLANK_LINE) if (data := self._data_of(lines))]

    @property
    def leftover(self) -> bytes:
        *lines, unfinished = bytes(self._rest[:_LONGEST_LEFTOVER]).removeprefix(BOM_UTF8).split(b"\n")
        self._data_of(b"\n".join(lines))
        return self._stray or unfinished

    def _with_plain_line_ends(self, chunk: bytes) -> bytes:
        own = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r") if chunk else self._after_return
        return own.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _whole_events(self, chunk: bytes) -> bytes:
        """Keeps what follows the last of them."""
        rest, searched = self._rest, max(0, len(self._rest) - 1)
        rest += chunk
        last = rest.rfind(_BLANK_LINE, searched)
        whole = bytes(rest[: last + 2]) if last >= 0 else b""
        del rest[: len(whole)]
        _check(len(rest))
        return whole

    def _data_of(self, lines: bytes) -> bytes:
        kind, data = b"", []
        for line in lines.split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"event":
                kind = value.removeprefix(b" ")
            elif field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"error":  # not in the standard: llama.cpp reported failures so until late 2025
                kind = field
                data.append(value.removeprefix(b" "))
            elif field not in (b"", b"id", b"retry"):
                self._stray = self._stray or line[:_LONGEST_LEFTOVER]
        if kind == b"error":
            return msgspec.json.encode({"error": error_message(b"\n".join(data)) or " "})
        return b"\n".join(data) if kind in (b"", b"message") else b""


def _check(size: int) -> None:
    if size > LARGEST_EVENT + _FIELD_NAMES:
        raise EventTooLargeError(f"an event is above the limit of {LARGEST_EVENT >> 20} MiB")
