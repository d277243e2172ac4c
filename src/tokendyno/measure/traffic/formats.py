"""The formats of recorded traffic: from the lines of a file to what each one asks for."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.common.text import open_text
from tokendyno.data.workload import TimeUnit
from tokendyno.measure.traffic import request_lines
from tokendyno.measure.traffic.file_rows import INPUT_LENGTHS, OUTPUT_LENGTHS, Row, csv_rows, json_rows, shown
from tokendyno.measure.traffic.recorded import BLOCK_TOKENS, Content, Message, RecordedConversation, TraceRow
from tokendyno.measure.traffic.timestamps import (
    MILLISECONDS,
    SECONDS,
    USUALLY_MILLISECONDS,
    WHOLE_MILLISECONDS,
    Clock,
    Unit,
)

_BAILIAN_BLOCK_TOKENS = 16
_READ_AHEAD = 200  # lines that show the unit of time, however few of them are replayed
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model"), "assistant"),
    "system": "system",
}


def _trace_row(row: Row, block_tokens: int = BLOCK_TOKENS) -> TraceRow | None:
    is_open = row.has("input_length") and not row.spelled(*OUTPUT_LENGTHS)  # as aiperf allows
    input_tokens = row.length(INPUT_LENGTHS)
    output_tokens = 0 if is_open else row.length(OUTPUT_LENGTHS)
    blocks = row.take("hash_ids") or []
    if not isinstance(blocks, list) or not all(isinstance(block, int | str) for block in blocks):
        raise InputError(f"{row.place}: `hash_ids` must be a list of integers, not {shown(blocks)}")
    if not (input_tokens and (output_tokens or is_open)):  # how BurstGPT records a failure
        row.skip("a request with no input or no output")
        return None
    if len(blocks) > math.ceil(input_tokens / block_tokens):
        problem = f"{row.place}: {len(blocks)} `hash_ids` do not fit in {input_tokens:,} tokens"
        sizes = f"{BLOCK_TOKENS} tokens, or {_BAILIAN_BLOCK_TOKENS} in Bailian's traces"
        raise InputError(problem, f"each must stand for {sizes}, which have `chat_id` and `parent_chat_id`")
    return TraceRow(input_tokens, output_tokens, tuple(blocks), block_tokens)


def _bailian(row: Row) -> TraceRow | None:
    for label in ("chat_id", "parent_chat_id", "turn", "type"):  # its hashes hold what the turns share
        row.take(label)
    return _trace_row(row, _BAILIAN_BLOCK_TOKENS)


def _sharegpt(row: Row) -> RecordedConversation | None:
    system, said = row.take("system"), row.take("conversations", "conversation")
    messages = [Message("system", row.text(system))] if system else []
    for at, value in enumerate(_listed(row.place, said)):
        turn = Row(row.place, value)
        speaker = str(turn.take("from", "role")).strip().lower()
        if speaker not in _ROLES:
            row.not_sent[f"a message from `{speaker[:40]}` or after one"] += len(said) - at
            break
        messages.append(Message(_ROLES[speaker], row.text(turn.take("value", "content") or "")))
        turn.leave_rest(row.not_sent)
    if messages and messages[-1].role == "user":
        messages.append(Message("assistant", None))
    return _conversation(row, messages)


def _questions(row: Row) -> RecordedConversation | None:
    messages = []
    for question in _listed(row.place, row.take("turns")):
        turn = Row(row.place, question if isinstance(question, dict) else {"text": question})
        messages += [Message("user", row.text(turn.take("text") or question)), Message("assistant", None)]
        turn.leave_rest(row.not_sent)
    return _conversation(row, messages)


def _conversation(row: Row, messages: list[Message]) -> RecordedConversation | None:
    answers = RecordedConversation(tuple(messages)).answers
    if not answers:
        row.skip("a conversation in which no user asks")
        return None
    if after := len(messages) - answers[-1] - 1:
        row.not_sent["a message after a conversation's last answer"] += after
    return RecordedConversation(tuple(messages[: answers[-1] + 1]))


def _listed(place: str, value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{place}: a conversation must be a list, not {shown(value)}")
    return value


class Format(NamedTuple):
    name: str
    known_by: str  # keys that must all have a value, with commas between them; `|` parts alternatives
    read: Callable[[Row], Content | None]
    unit: Unit = USUALLY_MILLISECONDS
    time: tuple[str, ...] = ("timestamp",)


_START = ("starttime", "start_time", "timestamp")
_TABLE = Format("Azure", "|".join(INPUT_LENGTHS), _trace_row, SECONDS)  # and every other CSV file
# The first that fits a line is its format.
FORMATS = (
    Format("LiteLLM", "call_type,model_parameters", request_lines.litellm, time=_START),
    Format("Langfuse", "traceid|trace_id,type,starttime|start_time", request_lines.langfuse, time=_START),
    Format("guidellm", "prompt,output_tokens_count|completion_tokens_count", request_lines.guidellm),
    Format("OpenAI", "messages|prompt", request_lines.openai),
    Format("OpenAI batch", "body,as_is|ended", request_lines.batch, MILLISECONDS),  # as tokendyno writes it
    Format("OpenAI batch", "body", request_lines.batch),
    Format("Anthropic", "custom_id,params", request_lines.anthropic_batch),
    Format("ShareGPT", "conversations|conversation", _sharegpt),
    Format("MT-Bench", "turns", _questions),
    Format("Bailian", "chat_id,parent_chat_id,input_length", _bailian, SECONDS),
    Format("BurstGPT", "request tokens", _trace_row, SECONDS),
    Format("Mooncake", "input_length,hash_ids", _trace_row, WHOLE_MILLISECONDS),
    _TABLE._replace(unit=USUALLY_MILLISECONDS),
    Format("Responses", "input", request_lines.responses),
    Format("aiperf", "text|text_input", request_lines.aiperf),
)
_KNOWN = f"give a file in a known format: {', '.join(dict.fromkeys(one.name for one in FORMATS))}"


@lru_cache(maxsize=256)  # the lines of a file have few sets of keys
def format_of(keys: frozenset[str]) -> Format | None:
    for one in FORMATS:
        if all(keys.intersection(names.split("|")) for names in one.known_by.split(",")):
            return one
    return None


class Line(NamedTuple):
    place: str
    at_s: float | None
    content: Content | None  # None if it cannot be sent
    not_sent: Counter[str]  # what of it
    remarks: Counter[str]


def read_recording_lines(path: Path, time_unit: TimeUnit | None) -> Iterator[Line]:
    clock = Clock(time_unit)
    lines = _lines(path, clock)
    ahead = list(islice(lines, _READ_AHEAD))
    clock.check_unit()
    yield from ahead
    yield from lines
    clock.check_unit()


def _lines(path: Path, clock: Clock) -> Iterator[Line]:
    with open_text(path, "recording", unpack=True) as file:
        head = ""
        while (more := file.readline(1 << 16)) and _is_preamble(more):
            head += more
        head += more
        is_json = head.lstrip("\ufeff \t\n").startswith(("{", "[")) or not more
        if is_json:
            rows = json_rows(file, path, _without_repeats, _KNOWN, head)
        else:
            rows = csv_rows(file, path, head, _KNOWN)
        for place, value in rows:
            row = Row(place, value, _KNOWN)
            found = format_of(row.given) if is_json else _TABLE
            if not found:
                problem = f"{place}: this is no request, conversation or trace; it has {row.seen}"
                raise InputError(problem, _KNOWN)
            at_s = clock.seconds(place, row.take(*found.time), found.unit)
            content = found.read(row)
            row.leave_rest(row.not_sent)
            yield Line(place, at_s, content, row.not_sent, row.remarks)


def _is_preamble(line: str) -> bool:
    return not line.strip("\ufeff \t\n") or line.lower().startswith("sep=")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields
