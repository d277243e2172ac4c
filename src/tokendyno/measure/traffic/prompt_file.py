"""Reads a user's prompts: JSON Lines or one JSON array, of plain prompts or of conversations (ShareGPT)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.common.text import encodable, open_text
from tokendyno.measure.traffic import request_lines
from tokendyno.measure.traffic.as_chat import SYSTEM_FIELDS
from tokendyno.measure.traffic.file_rows import OUTPUT_LENGTHS, Row, Tally, as_object, json_rows, shown
from tokendyno.measure.traffic.formats import format_of
from tokendyno.measure.traffic.recorded import RecordedRequest
from tokendyno.measure.traffic.script import LARGEST_COUNT

_SHAPE = 'write one entry a line, such as {"prompt": "Hello", "output_tokens": 64}, or use a ShareGPT file'

_PROMPT, _TURNS = ("prompt", "text", "text_input"), ("conversations", "messages")
_SPEAKER, _SAID = ("from", "role"), ("value", "content")
_USERS = ("human", "user")
_PROMPTING = (*_USERS, "system", "developer")
_LENGTH = ("output_tokens", "output_length", "max_tokens", "max_completion_tokens", *OUTPUT_LENGTHS)
_KEYS = {*_PROMPT, *_TURNS, *_SPEAKER, *_SAID, *_LENGTH}
# Formats of a replay whose request must be unwrapped first.
_WRAPPED = (
    request_lines.litellm,
    request_lines.langfuse,
    request_lines.batch,
    request_lines.anthropic_batch,
    request_lines.responses,
)


class FilePrompt(NamedTuple):
    place: str
    prompt: str
    output_tokens: int | None = None
    answer: str = ""


def read_entries(path: Path, most: int, not_sent: Tally | None = None) -> list[FilePrompt]:
    """The first `most` entries. The rest is never read, so the size of the file does not matter."""
    with open_text(path, "prompt file") as file:
        entries = []
        for place, value in json_rows(file, path, _in_lower_case, _SHAPE):
            row = Row(place, {"prompt": value} if isinstance(value, str) else value, _SHAPE)
            entry = _read(row)
            if not_sent:
                not_sent.add(row.not_sent)
            if entry:
                entries.append(entry)
            if len(entries) == most:
                break
    if not entries:
        raise InputError(f"{path}: the prompt file holds no prompt", _SHAPE)
    return entries


def _in_lower_case(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name in fields and name in _KEYS:
            raise KeyError(name)
        fields[name] = value
    return fields


def _read(row: Row) -> FilePrompt | None:
    fields, found = row.rest, format_of(row.given)
    if found and found.read in _WRAPPED and not row.has(*_PROMPT, "conversations"):
        request = found.read(row)
        row.leave_rest(row.not_sent)
        if not isinstance(request, RecordedRequest):
            return None
        fields = request.body
    entry = _entry(row.place, fields)
    row.not_sent.update(_dropped(fields) if entry else ["a conversation with no answer"])
    if entry and (system := _system_prompt(fields)):
        return entry._replace(prompt=f"{_text(row.place, fields[system])}\n{entry.prompt}")
    return entry


def _system_prompt(fields: dict[str, Any]) -> str | None:
    """The key that holds one."""
    keys = (key for key in SYSTEM_FIELDS if fields.get(key) and isinstance(fields[key], str | list))
    return next(keys, None)


def _entry(place: str, fields: dict[str, Any]) -> FilePrompt | None:
    length = _length(place, _first(fields, _LENGTH))
    turns = _first(fields, _TURNS)
    if isinstance(turns, list):
        return _exchange(place, turns, length)
    prompt = _text(place, _first(fields, _PROMPT))
    if not prompt.strip():
        seen = Row(place, fields).seen
        problem = f"{place}: the entry has no `prompt`, `text`, `conversations` or `messages`; it has {seen}"
        raise InputError(problem, _SHAPE)
    return FilePrompt(place, prompt, length)


def _exchange(place: str, turns: list[Any], length: int | None) -> FilePrompt | None:
    """All that is said before the first answer to a user, and that answer."""
    said: list[str] = []
    asked = False
    for turn in turns:
        fields = as_object(place, turn, _SHAPE)
        speaker = str(_first(fields, _SPEAKER)).lower()
        text = _text(place, _first(fields, _SAID))
        if speaker in _PROMPTING:
            said.append(text)
            asked = asked or (speaker in _USERS and bool(text.strip()))
        elif asked:
            return FilePrompt(place, "\n".join(said), length, text or " ")
    # Scraped sets hold empty and unanswered conversations. Request files (`role`) never have an answer.
    scraped = any("from" in turn for turn in turns)
    return FilePrompt(place, "\n".join(said), length) if asked and (length or not scraped) else None


def _dropped(value: dict[str, Any]) -> Iterator[str]:
    """All of an entry besides its one prompt and that prompt's output length."""
    system = _system_prompt(value)
    if system:
        yield "the role of a system prompt"
    used = (*_KEYS, "id", system)
    yield from (f"the key `{key[:40]}`" for key in value if key not in used and value[key] is not None)
    turns = _first(value, _TURNS)
    if not isinstance(turns, list):
        return
    speakers = [str(_first(turn, _SPEAKER)).lower() for turn in turns if isinstance(turn, dict)]
    asked = next((at for at, speaker in enumerate(speakers) if speaker in _USERS), 0)
    answered = next((at for at in range(asked, len(speakers)) if speakers[at] not in _PROMPTING), len(turns))
    if {"system", "developer"} & {*speakers[:answered]}:
        yield "the role of a system prompt"
    before = sum(speaker not in _PROMPTING for speaker in speakers[:asked])
    yield from ["a message outside the first exchange"] * (before + len(turns[answered + 1 :]))


def _first(fields: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def _text(place: str, value: Any) -> str:
    parts = value if isinstance(value, list) else [value or ""]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    several = len(parts) > 1 and not all(isinstance(part, dict) for part in parts)
    if several or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{place}: a prompt must be one text, not {shown(value)}", _SHAPE)
    return encodable("\n".join(map(str, texts)))


def _length(place: str, value: Any) -> int | None:
    if value is None:
        return None
    digits = re.fullmatch(r"([0-9]{1,9})(\.0)?", str(value).strip())
    if not digits or not 1 <= int(digits[1]) <= LARGEST_COUNT:
        wanted = f"a whole number from 1 to {LARGEST_COUNT:,}"
        raise InputError(f"{place}: the output length must be {wanted}, not {shown(value)}")
    return int(digits[1])
