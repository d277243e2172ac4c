"""What can be taken out of one request, and the request without it."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tokenizers import Tokenizer

from tokendyno.common.text import encodable
from tokendyno.engines.bodies import NO_PENALTIES, PATHS, WHOLE_VOCABULARY
from tokendyno.jobs.shrink.search import LONG_ANSWER, LONG_PROMPT, OWN_TEXT, Load
from tokendyno.measure.traffic.greedy import NEARLY_GREEDY, limit_of, with_limit
from tokendyno.measure.traffic.script import LIMIT_FIELDS, Body, Call, Reader, choices_in
from tokendyno.measure.traffic.words import Writer

SHARED_PREFIX = "shared_prefix"
_SHORT_PROMPT, _SHORT_ANSWER = 16, 4  # tokens
_LONG_TEXT = 120  # characters
_OPENING = 64  # characters, which two prompts share only on purpose
_TEXTS = ("prompt", "messages")
_NEVER_TAKEN_OUT = (*_TEXTS, *LIMIT_FIELDS, "stream", "stream_options", "ignore_eos", "temperature")
_NEUTRAL = NO_PENALTIES | WHOLE_VOCABULARY | {"repeat_penalty": 1, "n": 1}
# By the names that the stress load has for them. Any other field is a part under its own name.
_PART_OF_FIELD = {
    "n_cmpl": "n",
    "top_p": "sampling",
    "presence_penalty": "penalties",
    "frequency_penalty": "penalties",
    "repeat_penalty": "repetition_penalty",
    "top_logprobs": "logprobs",
    "response_format": "schema",
    "tool_choice": "tools",
}
# The API's own words, which say nothing of a user. Every other text of a private request is replaced.
_API_WORDS = {
    *("system", "developer", "user", "assistant", "tool", "function", "auto", "none", "required", "text"),
    *("json_schema", "json_object", "object", "array", "string", "number", "integer", "boolean", "null"),
    *("low", "medium", "high"),
}
_WITH_THE_APIS_KEYS = (
    "messages", "tools", "tool_choice", "response_format", "stream_options", "json_schema", "guided_json",
    "structured_outputs", "chat_template_kwargs",
)  # fmt: skip
_OWN_KEYS_IN = ("properties", "$defs", "definitions", "metadata", "arguments", "default", "examples", "const")


def parts_of(call: Call) -> Iterator[str]:
    body, reader, text = call.body, call.reader or Reader(), text_of(call.body)
    yield from filter(None, (_part_of(*field) for field in body.items()))
    temperature = body.get("temperature")
    present = {
        "sampling": isinstance(temperature, int | float) and temperature > NEARLY_GREEDY,
        "chat": "messages" in body,
        "images": any(map(_is_no_text, _pieces_of(body))),
        "other_scripts": not text.isascii(),
        "unstreamed": body.get("stream") is False,
        "cancel": reader._replace(stall_s=0) != Reader(),
        "stall": bool(reader.stall_s),
        LONG_PROMPT: len(text) > _LONG_TEXT,
        LONG_ANSWER: has_long_answer(body),
    }
    yield from (part for part, is_there in present.items() if is_there)


def has_long_answer(body: Body) -> bool:
    return not 0 < limit_of(body) <= _SHORT_ANSWER


def _part_of(field: str, value: Any) -> str | None:
    is_off = value is None or value is False or value == _NEUTRAL.get(field)
    return None if field in _NEVER_TAKEN_OUT or is_off else _PART_OF_FIELD.get(field, field)


def text_of(body: Body) -> str:
    texts: list[str] = []
    _with_texts(body, lambda text: texts.append(str(text)))
    return "\n".join(texts)


def shares_its_opening(bodies: Sequence[Body]) -> list[bool]:
    openings = [text_of(body)[:_OPENING] for body in bodies]
    counts = Counter(openings)
    return [len(opening) == _OPENING and counts[opening] > 1 for opening in openings]


def _pieces_of(body: Body) -> Iterator[Any]:
    for message in body.get("messages") or ():
        yield from content if isinstance(content := message.get("content"), list) else ()


def _is_no_text(piece: Any) -> bool:
    return not (isinstance(piece, dict) and piece.get("type") == "text")


def _with_texts(body: Body, change: Callable[[Any], Any]) -> Body:
    """`change` is given each text of the prompt or the messages, or a list of token ids."""

    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return value | {key: changed(value[key]) for key in ("content", "text") if value.get(key)}
        is_text = isinstance(value, str) or (isinstance(value, list) and isinstance(value[0], int))
        return change(value) if is_text else list(map(changed, value)) if isinstance(value, list) else value

    return body | {key: changed(body[key]) for key in _TEXTS if body.get(key)}


class Rewriter:
    def __init__(self, tokenizer: Tokenizer, salt: str) -> None:
        self._tokenizer, self._salt, self._words = tokenizer, salt, Writer(tokenizer).words

    def without(self, call: Call, parts: Collection[str], line: int, load: Load) -> Call:
        """`load` says how much stays of the lengths that are not among the `parts`."""
        body = {field: value for field, value in call.body.items() if _part_of(field, value) not in parts}
        if "sampling" in parts:
            body["temperature"] = NEARLY_GREEDY if choices_in(body) > 1 else 0
        if "unstreamed" in parts:
            body["stream"] = True
        if "images" in parts:
            body["messages"] = list(map(_without_images, body["messages"]))
        if "chat" in parts and not body.keys() & {"tools", "response_format"}:
            body = _as_a_prompt(body)
        body = self._shortened(body, parts, load)
        if OWN_TEXT in parts:
            body = {
                field: self._all_made_up(value, field, own_keys=field not in _WITH_THE_APIS_KEYS)
                for field, value in body.items()
            }
        if SHARED_PREFIX in parts or "other_scripts" in parts:
            body = _with_texts(body, lambda text: self._made_up(text, line if SHARED_PREFIX in parts else -1))
        reader = call.reader or Reader()
        reader = Reader(stall_s=reader.stall_s) if "cancel" in parts else reader
        reader = reader._replace(stall_s=0) if "stall" in parts else reader
        path = PATHS["chat" if "messages" in body else "completions"]
        return call._replace(path=path, body=body, reader=reader if reader != Reader() else None)

    def _shortened(self, body: Body, parts: Collection[str], load: Load) -> Body:
        prompt_share = 0 if LONG_PROMPT in parts else load.prompt_share
        if prompt_share < 1:
            body = _with_texts(body, lambda text: self._cut(text, prompt_share))
        answer_share = 0 if LONG_ANSWER in parts else load.answer_share
        if answer_share < 1 and has_long_answer(body):
            body = with_limit(body, max(_SHORT_ANSWER, int(answer_share * limit_of(body))))
        return body

    def _cut(self, text: Any, share: float) -> Any:
        """In the middle, since others may share its opening, and its question comes last."""
        ends = (
            range(1, len(text) + 1)
            if isinstance(text, list)
            else [end for _, end in self._encoded(text).offsets]
        )
        half = max(_SHORT_PROMPT, int(share * len(ends))) // 2
        return text if len(ends) <= 2 * half else text[: ends[half - 1]] + text[ends[-half - 1] :]

    def _encoded(self, text: str) -> Any:
        return self._tokenizer.encode(encodable(text), add_special_tokens=False)

    def _made_up(self, text: Any, owner: int = -1) -> Any:
        """A word for each token, which follows from all before it. So texts share just what they did."""
        digest, draws = hashlib.blake2b(f"{self._salt} {owner}".encode(), digest_size=4), []
        for token in text if isinstance(text, list) else self._encoded(text).ids:
            digest.update(b"%d " % token)
            draws.append(int.from_bytes(digest.digest()))
        words = [self._words[draw % len(self._words)] for draw in draws]
        return self._encoded(" ".join(words)).ids[: len(text)] if isinstance(text, list) else " ".join(words)

    def _all_made_up(self, value: Any, key: str, *, own_keys: bool = False) -> Any:
        """Equal texts stay equal, so a schema still names its own properties."""
        if isinstance(value, dict):
            own_keys = own_keys or key in _OWN_KEYS_IN
            is_a_schema = key in _OWN_KEYS_IN[:3]  # whose values have the API's keys again
            return {
                self._made_up(name) if own_keys else name: self._all_made_up(
                    inner, "" if own_keys else name, own_keys=own_keys and not is_a_schema
                )
                for name, inner in value.items()
            }
        if isinstance(value, list):
            is_ids = key == "prompt" and value and isinstance(value[0], int)
            return (
                self._made_up(value)
                if is_ids
                else [self._all_made_up(one, key, own_keys=own_keys) for one in value]
            )
        if (
            not isinstance(value, str)
            or key == "model"
            or (value in _API_WORDS and key not in ("", "required"))
        ):
            return value
        if key in ("arguments", "guided_json"):
            with suppress(ValueError, RecursionError):
                return json.dumps(self._all_made_up(json.loads(value), key))
        return self._made_up(value).replace(" ", "_") if key == "name" else self._made_up(value)


def _without_images(message: Body) -> Body:
    content = message.get("content")
    if not isinstance(content, list):
        return message
    return message | {"content": [piece for piece in content if not _is_no_text(piece)] or "."}


def _as_a_prompt(body: Body) -> Body:
    plain = {field: value for field, value in body.items() if field not in ("messages", "top_logprobs")}
    if plain.get("logprobs"):
        plain["logprobs"] = body.get("top_logprobs") or 1
    if limit := plain.pop("max_completion_tokens", None):
        plain["max_tokens"] = limit
    return plain | {"prompt": text_of(body) or "."}
