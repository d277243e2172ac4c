"""Reads the rows of a JSON or CSV file one by one, however large it is, and counts what is not sent."""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from tokendyno.common.errors import InputError
from tokendyno.common.text import MIB, encodable
from tokendyno.measure.traffic.script import LARGEST_COUNT

Rows = Iterator[tuple[str, Any]]
# Makes an object of its pairs, and raises KeyError for a key that must not repeat.
MakeObject = Callable[[list[tuple[str, Any]]], dict[str, Any]]

# Mooncake's name, Azure's, BurstGPT's, the usual ones, and guidellm's.
INPUT_LENGTHS = ("input_length", "contexttokens", "request tokens", "input_tokens", "prompt_tokens")
OUTPUT_LENGTHS = (
    "output_length", "generatedtokens", "response tokens", "output_tokens", "completion_tokens",
    "output_tokens_count", "completion_tokens_count",
)  # fmt: skip
_LABELS = ("", "id", "custom_id", "question_id", "method", "total tokens")  # these ask for nothing

_LARGEST_ENTRY = 16 * MIB
_BETWEEN = re.compile(r"[\s,\ufeff]*")  # files joined with `cat` keep their byte-order marks
_MOST_SHOWN = 8  # keys or columns in a message
_MOST_KINDS = 20  # a file may have other keys on every line


def shown(value: Any) -> str:
    return json.dumps(value)[:40]


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def _refuse_comment(place: str, line: str) -> None:
    if line.startswith(("#", "//", "/*")):
        raise InputError(f"{place}: this is a comment, and neither JSON nor CSV has any", "take it out")


def as_object(place: str, value: Any, shape: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{place}: expected an object, found {shown(value)}", shape)
    return value


def json_rows(file: TextIO, path: Path, make_object: MakeObject, shape: str, text: str = "") -> Rows:
    """Of JSON Lines or of one array. `shape` says how to write it, and `text` has been read already."""
    decode = json.JSONDecoder(object_pairs_hook=make_object).raw_decode
    at, line, more = 0, 1, True
    begun = in_array = False
    while True:
        start = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]  # it matches anywhere
        line, at = line + text.count("\n", at, start), start
        if text.startswith("]", at) if in_array else not begun and text.startswith("[", at):
            at, begun, in_array = at + 1, True, not in_array
            continue
        try:
            value, end = decode(text, at)
        except json.JSONDecodeError as error:
            if more and len(text) - at <= _LARGEST_ENTRY:  # the entry may go on in the next block
                block = file.read(MIB)
                text, at, more = text[at:] + block, 0, bool(block)
                continue
            if at == len(text) and not in_array:
                return
            line += text.count("\n", at, error.pos)
            _refuse_comment(f"{path}:{line}", text[error.pos : error.pos + 2])
            limit = f", or an entry is above the limit of {_LARGEST_ENTRY // MIB} MiB" if more else ""
            raise InputError(f"{path}:{line}: not JSON ({error.msg}){limit}", shape) from error
        except KeyError as error:
            raise InputError(f"{path}:{line}: a key appears twice: {error}", "keep one of them") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}:{line}: the entry is too deep or has too long a number") from error
        yield f"{path}:{line}", value
        line, at, begun = line + text.count("\n", at, end), end, True


def csv_rows(file: TextIO, path: Path, head: str, shape: str) -> Rows:
    """A trace's rows, by the header's names. `head` has been read already, up to the header's end."""
    lines = head.splitlines(keepends=True)
    delimiter = max(",;\t", key=lines[-1].count)  # spreadsheets choose it by the user's language
    reader = csv.reader(chain(lines, file), delimiter=delimiter, skipinitialspace=True)
    names: list[str] = []
    try:
        for row in reader:
            cells, place = [cell.strip("\ufeff \t") for cell in row], f"{path}:{reader.line_num}"
            if not any(cells) or cells == names or cells[0].lower().startswith("sep="):
                continue  # a blank line, the header of an appended file, or Excel's hint
            if not names:
                names = cells
                _check_header(place, names, shape)
            elif any(cells[len(names) :]):
                raise InputError(f"{place}: the row has {len(cells)} cells, and the header {len(names)}")
            else:
                _refuse_comment(place, "" if any(cells[1:]) else cells[0])
                yield place, {name: cell or None for name, cell in zip_longest(names, cells[: len(names)])}
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: not CSV ({error})") from error


def _check_header(place: str, names: list[str], shape: str) -> None:
    if not any(name.lower() in INPUT_LENGTHS for name in names):
        _refuse_comment(place, names[0])
        seen = ", ".join(name[:40] for name in names[:_MOST_SHOWN] if name)
        problem = f"{place}: this is neither JSON nor a header with a column of input lengths; it has {seen}"
        raise InputError(
            problem, f"begin a table with a line like TIMESTAMP,ContextTokens,GeneratedTokens, or {shape}"
        )
    if repeated := {name for name in names if name and names.count(name) > 1}:
        raise InputError(f"{place}: the column {min(repeated)} appears twice", "keep one of them")


class Row:
    """A line's keys, which are taken one by one in any letter case. What is left is not sent."""

    def __init__(self, place: str, value: Any, shape: str = "") -> None:
        self.place = place
        self.rest: dict[Any, Any] = as_object(place, value, shape)
        self.not_sent: Counter[str] = Counter()
        self.remarks: Counter[str] = Counter()
        self._keys = {key.strip().lower(): key for key in value}
        self.given = frozenset(name for name, key in self._keys.items() if value[key] is not None)

    @property
    def seen(self) -> str:
        """Its first keys, for a message."""
        keys = (key[:40] + ("" if name in self.given else " (empty)") for name, key in self._keys.items())
        return ", ".join(islice(keys, _MOST_SHOWN)) or "no key"

    def has(self, *names: str) -> bool:
        return not self.given.isdisjoint(names)

    def spelled(self, *names: str) -> str | None:
        """The first of them that the line has, with or without a value, as it writes it."""
        return next((self._keys[name] for name in names if name in self._keys), None)

    def take(self, *names: str) -> Any:
        """The first of them that has a value."""
        for name in names:
            if name in self.given:
                return self.rest.pop(self._keys[name], None)
        return self.rest.pop(self._keys.get(names[0]), None)

    def length(self, names: tuple[str, ...]) -> int:
        side = "input" if names is INPUT_LENGTHS else "output"
        if not self.has(*names):
            key = self.spelled(*names)
            problem = f"`{key}` is empty" if key else f"there is no {side} length, such as `{side}_tokens`"
            raise InputError(f"{self.place}: {problem}", "fill it in, or take the line out")
        given = self.take(*names)
        number = as_number(given)
        if number is None or not (0 <= number <= LARGEST_COUNT and number.is_integer()):
            wanted = f"a whole number from 0 to {LARGEST_COUNT:,}"
            raise InputError(f"{self.place}: the {side} length must be {wanted}, not {shown(given)}")
        return int(number)

    def text(self, value: Any) -> str:
        if not isinstance(value, str):
            raise InputError(f"{self.place}: a message must be text, not {shown(value)}")
        return encodable(value)

    def skip(self, what: str) -> None:
        """Nothing of the line is sent, so its keys need no word of their own."""
        self.not_sent[what] += 1
        self.rest = {}

    def leave_rest(self, not_sent: Counter[str]) -> None:
        for key, value in self.rest.items():
            if value not in (None, "", []) and key.strip().lower() not in _LABELS:
                not_sent[f"the key `{key[:40]}`"] += 1


class Tally:
    """Counts how a file differs from what is sent, for the finding `not_as_written`."""

    def __init__(self, heading: str = "not sent: ") -> None:
        self._heading = heading
        self._counts: Counter[str] = Counter()

    def add(self, counts: Mapping[str, int]) -> None:
        for what, count in counts.items():
            has_room = what in self._counts or len(self._counts) < _MOST_KINDS
            self._counts[what if has_room else "something else"] += count

    @property
    def notes(self) -> tuple[str, ...]:
        kinds = ", ".join(f"{what} ({count:,} x)" for what, count in self._counts.most_common())
        return (encodable(self._heading + kinds),) if kinds else ()
