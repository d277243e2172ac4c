"""The forms a value may take. Each gives what a person wrote one spelling, or says what is wrong."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol

from tokendyno.common.errors import InputError
from tokendyno.data.catalog import metric_named
from tokendyno.matrix.nodes import LONGEST_COMMAND_LINE, LONGEST_NAME, Names, Node, Place, echo

_NAME = re.compile(r"[^\W_][\w.+-]*")
_SHELL_OPERATORS = {"&&", "||", "|", ";", "&", ">", ">>", "<", "2>&1"}


class Shape(Protocol):
    def tidy(self, node: Node, key: str) -> Node: ...


def safe_name(name: str, place: Place) -> str:
    """Names become parts of ids, and so of paths under the results and baselines folders."""
    if not _NAME.fullmatch(name) or ".." in name or len(name.encode()) > LONGEST_NAME:
        remedy = f"use up to {LONGEST_NAME} letters, digits and `_.+-`, starting with a letter or digit"
        raise place.error(f"{echo(name)} cannot be a name", remedy)
    return name


def _scalar(node: Node, key: str) -> str:
    if isinstance(node.value, list):
        raise node.error(f"`{key}` takes one value here, not a list")
    if isinstance(node.value, dict):
        raise node.error(f"`{key}` takes a plain value here, not a mapping", "quote text that holds braces")
    if "\0" in node.value:
        raise node.error(f"`{key}` holds a NUL character")
    return node.value


def _entries(node: Node, key: str) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise node.error(f"`{key}` must be a mapping, written `name: value` with a space after the colon")
    return node.value


def _put(entries: dict[str, Node], name: str, node: Node) -> None:
    if name in entries:
        problem = f"{echo(name)} is given twice, first on line {entries[name].key_place.line}"
        raise node.key_place.error(problem)
    entries[name] = node


@dataclass(frozen=True)
class Text:
    verbatim: bool = False  # may be empty, and keeps its outer spaces

    def tidy(self, node: Node, key: str) -> Node:
        text = _scalar(node, key)
        if self.verbatim:
            return node
        if not text.strip():
            raise node.error(f"`{key}` is empty")
        return node.holding(text.strip())


@dataclass(frozen=True)
class Number:
    whole: bool = False

    def tidy(self, node: Node, key: str) -> Node:
        node = Text().tidy(node, key)
        # `[1,024]` is a list of two to YAML, and 010 is eight to some readers.
        if re.fullmatch(r"0\d+|\d+(,\d+)+", node.text):
            raise node.error(f"`{key}`: write {echo(node.text)} with no leading zero or comma")
        return node


class Flag(Text):
    """Any of YAML's spellings of true and false."""


@dataclass(frozen=True)
class Fraction:
    may_be_all: bool = False  # so that 1 means 100%

    def tidy(self, node: Node, key: str) -> Node:
        text = Text().tidy(node, key).text
        match = re.fullmatch(r"((?:\d{1,9}(?:\.\d*)?|\.\d+)(?:[eE]-\d)?)\s*(%?)", text)
        if not match:
            raise node.error(f"`{key}`: {echo(text)} is not a share", "write it like 5% or 0.05")
        number = float(match[1])
        if not match[2] and (number > 1 or (number == 1 and not self.may_be_all)):
            raise node.error(f"`{key}`: {text} is ambiguous", f"write {text}% or {number / 100:g}")
        return node.holding(repr(round(number / 100, 12) if match[2] else number))


class Choice:
    def __init__(self, what: str, choices: Iterable[str]) -> None:
        self.names = Names(what, choices)

    def tidy(self, node: Node, key: str) -> Node:
        return node.holding(self.names.find(_scalar(node, key), node.place))


class MetricName:
    def tidy(self, node: Node, key: str) -> Node:
        if isinstance(node.value, dict):
            raise node.error(f"`{key}` takes names of metrics", "put no space after `lower:` or `higher:`")
        return node.holding(_metric(_scalar(node, key), node.place))


def _metric(text: str, place: Place, others: tuple[str, ...] = ()) -> str:
    try:
        return metric_named(text, others)
    except InputError as error:
        raise place.error(error.problem, error.remedy) from None


@dataclass(frozen=True)
class ByMetric:
    """A mapping from metrics. With a `shorthand`, a plain value is short for `{shorthand: value}`."""

    name: str
    value: Shape
    shorthand: str = ""

    def tidy(self, node: Node, key: str) -> Node:
        if self.shorthand and not isinstance(node.value, dict):
            return node.holding({self.shorthand: self.value.tidy(node, key)})
        entries: dict[str, Node] = {}
        for written, entry in _entries(node, key).items():
            name = _metric(written, entry.key_place, (self.shorthand,) if self.shorthand else ())
            _put(entries, name, entry if entry.null else self.value.tidy(entry, name))
        return node.holding(entries)


class Json:
    """Passed on to an engine as it is."""

    def tidy(self, node: Node, key: str) -> Node:
        return node


@dataclass(frozen=True)
class Many:
    """A list; one value stands for a list of one."""

    item: Shape
    axis: bool = False  # an empty axis would silently leave no cases

    def tidy(self, node: Node, key: str) -> Node:
        items = node.value if isinstance(node.value, list) else [node]
        if self.axis and not items:
            raise node.error(f"`{key}` lists nothing")
        return node.holding([self.item.tidy(item, key) for item in items])


@dataclass(frozen=True)
class OrWord:
    """One fixed word, or else another shape."""

    shape: Shape
    word: str

    def tidy(self, node: Node, key: str) -> Node:
        is_word = isinstance(node.value, str) and node.value.strip().lower() == self.word
        return node.holding(self.word) if is_word else self.shape.tidy(node, key)


class Words:
    """A command line: a list, or one string that is split as a shell would split it."""

    def tidy(self, node: Node, key: str) -> Node:
        if isinstance(node.value, list):
            for item in node.value:
                if re.match(r"--[\w.-]+ +\S", _scalar(item, key)):
                    problem = f"one item of `{key}` holds both {item.text.split()[0]} and its value"
                    raise item.error(problem, "put a comma or `=` between them")
            return node
        if len(_scalar(node, key)) > LONGEST_COMMAND_LINE:
            raise node.error(f"`{key}` passes the limit of {LONGEST_COMMAND_LINE:,} characters", "use a list")
        try:
            words = shlex.split(node.text.replace("\\\n", ""))
        except ValueError as error:
            raise node.error(f"`{key}` cannot be split into words: {str(error).lower()}") from None
        if operators := _SHELL_OPERATORS.intersection(words):
            raise node.error(
                f"`{key}` is not run by a shell, so `{min(operators)}` would be passed on as an argument",
                "write `command: [sh, -c, '...']`, or a list if it is meant as an argument",
            )
        return node.holding([node.holding(word) for word in words])


class Script:
    """Text for a shell, or a list of a program and its arguments."""

    def tidy(self, node: Node, key: str) -> Node:
        if node.value == []:
            raise node.error(f"`{key}` is empty")
        return (Words() if isinstance(node.value, list) else Text()).tidy(node, key)


@dataclass(frozen=True)
class Table:
    """A mapping whose keys the user chooses."""

    value: Shape

    def tidy(self, node: Node, key: str) -> Node:
        entries = _entries(node, key).items()
        return node.holding({name: one if one.null else self.value.tidy(one, name) for name, one in entries})


@dataclass(frozen=True)
class Section:
    """Definitions by name. Names that differ only in case would share a folder on some file systems."""

    definition: Shape

    def tidy(self, node: Node, key: str) -> Node:
        folded: dict[str, Node] = {}
        for name, entry in _entries(node, key).items():
            _put(folded, safe_name(name, entry.key_place).casefold(), entry)
        entries = {name: entry.holding({}) if entry.null else entry for name, entry in node.entries.items()}
        return node.holding({name: self.definition.tidy(entry, name) for name, entry in entries.items()})


class Keys:
    """A mapping with fixed keys, in any letter case. A plain value is short for `{shorthand: value}`."""

    def __init__(self, name: str, keys: Mapping[str, Shape], shorthand: str = "") -> None:
        self.name = name
        self.keys = keys
        self.shorthand = shorthand
        self._names = Names("key", keys)

    def tidy(self, node: Node, key: str) -> Node:
        if self.shorthand and not isinstance(node.value, dict):
            return node.holding({self.shorthand: self.keys[self.shorthand].tidy(node, key)})
        entries: dict[str, Node] = {}
        for written, entry in _entries(node, key).items():
            name = self._names.find(written, entry.key_place)
            _put(entries, name, entry if entry.null else self.keys[name].tidy(entry, name))
        return node.holding(entries)


@dataclass(frozen=True)
class Either:
    plain: Shape
    mapping: Shape

    def tidy(self, node: Node, key: str) -> Node:
        return (self.mapping if isinstance(node.value, dict) else self.plain).tidy(node, key)
