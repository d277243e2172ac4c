"""The formats of recorded traffic: from the lines of a file to what each one asks for."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.common.text import encodable, open_text
from tokendyno.data.workload import Api
from tokendyno.measure.traffic.file_rows import as_object, csv_rows, json_rows, shown
from tokendyno.measure.traffic.script import LARGEST_COUNT, LIMIT_FIELDS, Body, Reader

BLOCK_TOKENS = 512  # for which one of Mooncake's hashes stands

_FORMATS = (
    "give OpenAI requests or a batch file, ShareGPT or MT-Bench conversations, a Mooncake trace, "
    "or Azure's or BurstGPT's CSV"
)
# Mooncake's name, Azure's, BurstGPT's, and the usual ones.
_INPUT = ("input_length", "contexttokens", "request tokens", "input_tokens", "prompt_tokens")
_OUTPUT = ("output_length", "generatedtokens", "response tokens", "output_tokens", "completion_tokens")
_LABELS = ("", "id", "custom_id", "question_id", "method", "total tokens")  # these ask for nothing
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    "system": "system",
}
_UNIX_TIME = (1e9, 1e10)  # in seconds, from the year 2001 on. As milliseconds since a start, 12 days or more


class TraceRow(NamedTuple):
    """Lengths without text."""

    input_tokens: int
    output_tokens: int
    blocks: tuple[int | str, ...] = ()  # rows that begin with the same ones share that prefix


class RecordedRequest(NamedTuple):
    api: Api
    body: Body
    input_tokens: int = 0  # counted later
    reader: Reader | None = None
    as_is: bool = False  # no words are put before it, and it is streamed only if it says so


class Message(NamedTuple):
    role: str
    text: str | None  # None for an answer that the engine is to give
    tokens: int = 0  # counted later


class RecordedConversation(NamedTuple):
    messages: tuple[Message, ...]

    @property
    def answers(self) -> list[int]:
        """Where its answers to a user stand. Each takes one request."""
        roles = [message.role for message in self.messages]
        return [at for at in range(1, len(roles)) if roles[at - 1 : at + 1] == ["user", "assistant"]]


Content = TraceRow | RecordedRequest | RecordedConversation


class Line(NamedTuple):
    place: str
    at_s: float | None
    content: Content | None  # None if it cannot be sent
    not_sent: Counter[str]  # what of it


def read_recording_lines(path: Path) -> Iterator[Line]:
    with open_text(path, "recording", unpack=True) as file:
        head = ""
        while (more := file.readline(1 << 16)) and _is_preamble(more):
            head += more
        head += more
        is_json = head.lstrip("\ufeff \t\n").startswith(("{", "[")) or not more
        if is_json:
            rows = json_rows(file, path, _without_repeats, _FORMATS, head)
        else:
            rows = csv_rows(file, path, head)
        clock = _Clock()
        for place, value in rows:
            row = _Row(place, value)
            unit_s = 1e-3 if is_json and not row.has("request tokens") else 1  # BurstGPT's, in any file
            at_s = clock.seconds(place, row.take("timestamp"), unit_s)
            content = _content(row, text_allowed=is_json)
            yield Line(place, at_s, content, row.not_sent)


def _is_preamble(line: str) -> bool:
    return not line.strip("\ufeff \t\n") or line.lower().startswith("sep=")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


class _Row:
    """A line's keys, which are taken one by one in any letter case. What is left is not sent."""

    def __init__(self, place: str, value: Any) -> None:
        self.place = place
        self.rest: dict[Any, Any] = as_object(place, value, _FORMATS)
        self.not_sent: Counter[str] = Counter()
        self._keys = {key.strip().lower(): key for key in value}

    def has(self, *names: str) -> bool:
        return any(self.rest.get(self._keys.get(name)) is not None for name in names)

    def take(self, *names: str) -> Any:
        """The first of them that has a value."""
        name = next((name for name in names if self.has(name)), names[0])
        return self.rest.pop(self._keys.get(name), None)

    def leave_rest(self) -> None:
        for key, value in self.rest.items():
            if value not in (None, "", []) and key.strip().lower() not in _LABELS:
                self.not_sent[f"the key `{key[:40]}`"] += 1

    def length(self, names: tuple[str, ...]) -> int:
        given = self.take(*names)
        number = _number(given)
        if number is None or not (0 <= number <= LARGEST_COUNT and number.is_integer()):
            side = "input" if names is _INPUT else "output"
            wanted = f"a whole number from 0 to {LARGEST_COUNT:,}"
            raise InputError(f"{self.place}: the {side} length must be {wanted}, not {shown(given)}")
        return int(number)


def _content(row: _Row, *, text_allowed: bool) -> Content | None:
    content: Content | None
    if text_allowed and row.has("messages", "prompt"):
        return _request(row, row.rest)
    if text_allowed and row.has("body"):
        content = _batch_request(row)
    elif text_allowed and row.has("conversations", "conversation"):
        content = _sharegpt(row)
    elif text_allowed and row.has("turns"):
        content = _mt_bench(row)
    elif row.has(*_INPUT):
        content = _trace_row(row)
    else:
        keys = ", ".join(key[:40] for key in list(row.rest)[:8]) or "nothing else"
        raise InputError(f"{row.place}: this is no request, conversation or trace; it has {keys}", _FORMATS)
    if content:
        row.leave_rest()
    return content


def _trace_row(row: _Row) -> TraceRow | None:
    input_tokens, output_tokens = row.length(_INPUT), row.length(_OUTPUT)
    blocks = row.take("hash_ids") or []
    if not isinstance(blocks, list) or not all(isinstance(block, int | str) for block in blocks):
        raise InputError(f"{row.place}: `hash_ids` must be a list of numbers, not {shown(blocks)}")
    if not (input_tokens and output_tokens):  # how BurstGPT records a failure
        row.not_sent["a request with no input or no output"] += 1
        return None
    if len(blocks) > math.ceil(input_tokens / BLOCK_TOKENS):
        problem = f"{row.place}: {len(blocks)} `hash_ids` do not fit in {input_tokens:,} tokens"
        raise InputError(problem, f"each must stand for {BLOCK_TOKENS} tokens, as in Mooncake's traces")
    return TraceRow(input_tokens, output_tokens, tuple(blocks))


def _batch_request(row: _Row) -> RecordedRequest | None:
    url, body = str(row.take("url") or "/completions"), row.take("body")
    if not url.rstrip("/").endswith("/completions"):
        row.not_sent[f"a request to {url[:40]}"] += 1
        return None
    request = _request(row, as_object(row.place, body, _FORMATS), as_is=row.take("as_is") is True)
    return request._replace(reader=_reader(row.place, row.take("reader")))


def _reader(place: str, given: Any) -> Reader | None:
    if not given:
        return None
    numbers = {name: _number(value) for name, value in as_object(place, given, _FORMATS).items()}
    fields: dict[str, Any] = {}
    for name, number in numbers.items():
        if name not in Reader._fields or number is None or not 0 <= number <= LARGEST_COUNT:
            raise InputError(
                f"{place}: a `reader` has only {', '.join(Reader._fields)}, each a number from 0 on"
            )
        fields[name] = number if name.endswith("_s") else int(number)
    if fields.get("unsent_bytes") and "cancel_s" not in fields:
        raise InputError(f"{place}: with `unsent_bytes` no answer can come, so the `reader` needs `cancel_s`")
    return Reader(**fields)


def _request(row: _Row, body: Body, *, as_is: bool = False) -> RecordedRequest:
    if body is row.rest:
        if row.has("output_tokens", "output_length") and not any(map(body.get, LIMIT_FIELDS)):
            body["max_tokens"] = row.length(_OUTPUT)  # as a prompt file has it
        for label in ("id", "custom_id"):
            row.take(label)
    messages, prompt = body.get("messages"), body.get("prompt")
    if isinstance(messages, list) and messages and all(isinstance(one, dict) for one in messages):
        api: Api = "chat"
    elif messages is None and prompt and isinstance(prompt, str | list):
        api = "completions"
    else:
        raise InputError(f"{row.place}: a request needs `messages`, a list of objects, or a `prompt`")
    if body.get("stream") is False and not as_is:
        row.not_sent["`stream: false`, since only a stream can be timed"] += 1
    return RecordedRequest(api, body, as_is=as_is)


def _sharegpt(row: _Row) -> RecordedConversation | None:
    system, said = row.take("system"), row.take("conversations", "conversation")
    messages = [Message("system", _text(row.place, system))] if system else []
    for at, value in enumerate(_listed(row.place, said)):
        turn = _Row(row.place, value)
        speaker = str(turn.take("from", "role")).strip().lower()
        if speaker not in _ROLES:
            row.not_sent[f"a message from `{speaker[:40]}` or after one"] += len(said) - at
            break
        messages.append(Message(_ROLES[speaker], _text(row.place, turn.take("value", "content") or "")))
        turn.leave_rest()
        row.not_sent += turn.not_sent
    if messages and messages[-1].role == "user":
        messages.append(Message("assistant", None))
    return _conversation(row, messages)


def _mt_bench(row: _Row) -> RecordedConversation | None:
    messages = []
    for question in _listed(row.place, row.take("turns")):
        messages += [Message("user", _text(row.place, question)), Message("assistant", None)]
    return _conversation(row, messages)


def _conversation(row: _Row, messages: list[Message]) -> RecordedConversation | None:
    answers = RecordedConversation(tuple(messages)).answers
    if not answers:
        row.not_sent["a conversation in which no user asks"] += 1
        return None
    if after := len(messages) - answers[-1] - 1:
        row.not_sent["a message after a conversation's last answer"] += after
    return RecordedConversation(tuple(messages[: answers[-1] + 1]))


def _listed(place: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{place}: a conversation must be a list, not {shown(value)}", _FORMATS)
    return value


def _text(place: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: a message must be text, not {shown(value)}", _FORMATS)
    return encodable(value)


class _Clock:
    """Reads a file's timestamps, which are all Unix times or dates, or all count from some start."""

    def __init__(self) -> None:
        self._is_absolute: bool | None = None

    def seconds(self, place: str, value: Any, unit_s: float) -> float | None:
        """`unit_s` is that of a number that is no Unix time."""
        if value is None:
            return None
        number = _number(value)
        if number is None:
            absolute: float | None = _date(place, value).timestamp()
        else:  # in seconds, milliseconds, microseconds or nanoseconds
            readings = (number / per_second for per_second in (1, 1e3, 1e6, 1e9))
            absolute = next((one for one in readings if _UNIX_TIME[0] <= one < _UNIX_TIME[1]), None)
        if self._is_absolute not in (None, absolute is not None):
            problem = f"{place}: the timestamp {shown(value)} is of another kind than the first"
            raise InputError(problem, "write all as Unix times, or all from the recording's start")
        self._is_absolute = absolute is not None
        return (number or 0) * unit_s if absolute is None else absolute


def _date(place: str, value: Any) -> datetime:
    try:
        time = datetime.fromisoformat(str(value).strip())
    except ValueError:
        remedy = "write a number, or a time like 2030-01-02 03:04:05.678"
        raise InputError(f"{place}: {shown(value)} is no timestamp", remedy) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)  # so that no clock change falls inside


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None
