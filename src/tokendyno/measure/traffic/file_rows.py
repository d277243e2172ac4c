"""Reads the rows of a JSON or CSV file one by one, however large it is, and counts what is not sent."""

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from tokendyno.common.errors import InputError
from tokendyno.common.text import MIB, encodable

Rows = Iterator[tuple[str, Any]]
# Makes an object of its pairs, and raises KeyError for a key that must not repeat.
MakeObject = Callable[[list[tuple[str, Any]]], dict[str, Any]]

_LARGEST_ENTRY = 16 * MIB
_BETWEEN = re.compile(r"[\s,\ufeff]*")  # files joined with `cat` keep their byte-order marks
_MOST_KINDS = 20  # a file may have other keys on every line


def shown(value: Any) -> str:
    return json.dumps(value)[:40]


def as_object(place: str, value: Any, shape: str) -> dict[str, Any]:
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
            limit = f", or an entry is above the limit of {_LARGEST_ENTRY // MIB} MiB" if more else ""
            raise InputError(f"{path}:{line}: not JSON ({error.msg}){limit}", shape) from error
        except KeyError as error:
            raise InputError(f"{path}:{line}: a key appears twice: {error}", "keep one of them") from error
        except (RecursionError, ValueError) as error:
            raise InputError(f"{path}:{line}: the entry is too deep or has too long a number") from error
        yield f"{path}:{line}", value
        line, at, begun = line + text.count("\n", at, end), end, True


def csv_rows(file: TextIO, path: Path, head: str) -> Rows:
    """Each row by the header's names. `head` has been read already, and ends with the header's line."""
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
                if repeated := {name for name in names if name and names.count(name) > 1}:
                    raise InputError(f"{place}: the column {min(repeated)} appears twice", "keep one of them")
            elif any(cells[len(names) :]):
                raise InputError(f"{place}: the row has {len(cells)} cells, and the header {len(names)}")
            else:
                yield place, {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: not CSV ({error})") from error


class NotSent:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, counts: Mapping[str, int]) -> None:
        for what, count in counts.items():
            has_room = what in self._counts or len(self._counts) < _MOST_KINDS
            self._counts[what if has_room else "something else"] += count

    @property
    def notes(self) -> tuple[str, ...]:
        kinds = ", ".join(f"{what} ({count:,} x)" for what, count in self._counts.most_common())
        return (encodable(f"not sent: {kinds}"),) if kinds else ()
