"""The JSON of one event: OpenAI's completions and chat, and TGI's native stream. Other fields are skipped."""

import json
from typing import Annotated, Any, TypeVar

import msgspec

from tokendyno.common.secrets import scrub
from tokendyno.common.text import encodable

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_LONGEST_MESSAGE = 500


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
