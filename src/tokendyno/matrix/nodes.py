"""YAML values that remember where they were written, and the bounds on how many there may be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from tokendyno.common.errors import InputError, suggest
from tokendyno.common.secret_places import hide, in_script
from tokendyno.common.secrets import scrub
from tokendyno.common.text import MIB

_LONGEST_ECHO = 200
# Far above real use. They keep a runaway matrix from taking the machine.
LARGEST_FILE = 8 * MIB
DEEPEST = 32
MOST_VALUES = 500_000
MOST_CASES = 50_000
MOST_EXPANDED_VALUES = 5_000_000
LONGEST_NAME = 100
LONGEST_COMMAND_LINE = 32_000  # as one string; shlex takes quadratic time over a long word


class Place(NamedTuple):
    file: str
    line: int
    column: int

    def error(self, problem: str, remedy: str = "") -> InputError:
        return InputError(scrub(f"{self.file}:{self.line}:{self.column}: {problem}"), scrub(remedy))


class Node(NamedTuple):
    """Scalars stay text: YAML's own guesses turn commit 0123456 into 42798 and version 1.10 into 1.1."""

    value: str | list[Node] | dict[str, Node]
    place: Place
    key_place: Place  # of the key that holds it; its own place in a list
    quoted: bool = False
    size: int = 1  # values in it once aliases are expanded; long text counts as several
    depth: int = 0

    @property
    def text(self) -> str:
        assert isinstance(self.value, str)
        return self.value

    @property
    def items(self) -> list[Node]:
        assert isinstance(self.value, list)
        return self.value

    @property
    def entries(self) -> dict[str, Node]:
        assert isinstance(self.value, dict)
        return self.value

    @property
    def null(self) -> bool:
        return not self.quoted and self.value in ("", "~", "null", "Null", "NULL")

    def holding(self, value: str | list[Node] | dict[str, Node]) -> Node:
        return self._replace(value=value)

    def error(self, problem: str, remedy: str = "") -> InputError:
        return self.place.error(problem, remedy)

    def get(self, key: str) -> Node | None:
        entry = self.entries.get(key)
        return None if entry is None or entry.null else entry

    def listed(self, key: str) -> list[Node]:
        entry = self.get(key)
        return entry.items if entry else []

    def table(self, key: str) -> dict[str, Node]:
        entry = self.get(key)
        return entry.entries if entry else {}

    def only(self, keys: Iterable[str]) -> Node:
        entries = self.entries
        return self.holding({key: entries[key] for key in keys if key in entries})

    def over(self, below: Node) -> Node:
        """Mappings merge; lists, scalars and null replace."""
        if not (isinstance(self.value, dict) and isinstance(below.value, dict)):
            return self
        entries = dict(below.value)
        for key, entry in self.value.items():
            entries[key] = entry.over(entries[key]) if key in entries else entry
        return self._replace(value=entries, size=self.size + below.size)


def echo(text: str) -> str:
    """The user's text, quoted for a message."""
    text = scrub(hide(text, in_script(text)))
    return repr(text if len(text) <= _LONGEST_ECHO else f"{text[:_LONGEST_ECHO]}...")


class Names:
    """Valid names, found in any letter case."""

    def __init__(self, what: str, names: Iterable[str]) -> None:
        self._what = what
        self.by_folded = {name.casefold(): name for name in names}

    def find(self, text: str, place: Place) -> str:
        if name := self.by_folded.get(text.strip().casefold()):
            return name
        nearest = suggest(text[:_LONGEST_ECHO], self.by_folded.values())
        raise place.error(f"unknown {self._what} {echo(text)}; {nearest}")

    def of(self, node: Node) -> str:
        return self.find(node.text, node.place)


class Allowance:
    """Charged before axes are multiplied out, so that too large a product is refused and never built."""

    def __init__(self) -> None:
        self._cases = 0
        self._values = 0

    def spend(self, node: Node, cases: int, values: int) -> None:
        self._cases += cases
        self._values += values
        if self._cases > MOST_CASES:
            problem = f"the matrix grows past the limit of {MOST_CASES:,} cases here"
            remedy = "every list is an axis, and axes multiply: shorten one, or split the matrix"
            raise node.key_place.error(problem, remedy)
        if self._values > MOST_EXPANDED_VALUES:
            problem = f"the settings of all cases grow past the limit of {MOST_EXPANDED_VALUES:,} values here"
            raise node.key_place.error(problem, "shorten the longest lists, or split the matrix")
