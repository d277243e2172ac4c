"""Reads a YAML file into nodes, with anchors and merges worked out.

It walks the parser's events, not a composed tree, so that limits apply before memory or stack is spent.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from yaml.reader import Reader

from tokendyno.common.errors import InputError
from tokendyno.common.text import read_text
from tokendyno.matrix.nodes import DEEPEST, LARGEST_FILE, MOST_VALUES, Node, Place, echo

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TEXT_TAG = "tag:yaml.org,2002:str"
_HARMLESS_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq", "merge")
}
_CHARACTERS_PER_VALUE = 64


def read_document(path: Path) -> Node:
    text = read_text(path, "matrix", LARGEST_FILE)
    if odd := Reader.NON_PRINTABLE.search(text):
        at = odd.start()
        place = Place(str(path), text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at))
        raise place.error(f"the character U+{ord(odd[0]):04X} is not allowed in YAML", "delete it")
    try:
        documents = _Composer(str(path), yaml.parse(text, _LOADER)).documents()
        first, second = next(documents, None), next(documents, None)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None  # the original may quote a line that holds a secret
    if first is None:
        raise InputError(f"{path}:1:1: the matrix is empty", "`tokendyno init` writes one to start from")
    if second is not None:
        raise second.error("a second YAML document starts here", "remove the `---` above it")
    return first


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> InputError:
    mark, opened = error.problem_mark, error.context_mark
    place = Place(str(path), mark.line + 1, mark.column + 1) if mark else Place(str(path), 1, 1)
    context = f" ({error.context} from line {opened.line + 1})" if opened else ""
    # The parser often notices one line after the cause.
    line = "".join(text.split("\n")[max(0, place.line - 2) : place.line])
    if "\t" in line or "\xa0" in line:
        remedy = "use plain spaces: this line or the one above holds a tab or a no-break space"
    elif "${" in line or "{port}" in line or "{checkout}" in line:
        remedy = "put quotes around a value that holds braces"
    else:
        remedy = "check the indentation, quotes and brackets"
    return place.error(f"not valid YAML: {error.problem}{context}", remedy)


class _Composer:
    def __init__(self, file: str, events: Iterator[Any]) -> None:
        self._file = file
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def documents(self) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and not (node := self._node(event, 0)).null:
                yield node

    def _node(self, event: Any, level: int) -> Node:
        place = Place(self._file, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(str(event.anchor), place)
            self._count(place, node.size, level + node.depth)
            return node
        if event.tag and event.tag not in _HARMLESS_TAGS:
            raise place.error(f"the YAML tag {echo(event.tag)} is not supported", "quote it if it is text")
        if isinstance(event, yaml.ScalarEvent):
            size = max(1, len(event.value.split()), len(event.value) // _CHARACTERS_PER_VALUE)
            self._count(place, size, level)
            node = Node(event.value, place, place, bool(event.style) or event.tag == _TEXT_TAG, size)
        else:
            node = self._collection(event, place, level)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, anchor: str, place: Place) -> Node:
        if anchor not in self._anchors:
            remedy = f"write &{anchor} first; an anchor cannot be used inside itself"
            raise place.error(f"the alias *{anchor} has no finished anchor above it", remedy)
        return self._anchors[anchor]._replace(key_place=place)

    def _collection(self, start: Any, place: Place, level: int) -> Node:
        before = self._values
        self._count(place, 1, level + 1)
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, level + 1))
        value = _mapping(children) if isinstance(start, yaml.MappingStartEvent) else children
        # What `<<` brings in lands one level up, so a long chain of merges is not deep.
        kept = value.values() if isinstance(value, dict) else value
        depth = 1 + max((child.depth for child in kept), default=0)
        return Node(value, place, place, size=self._values - before, depth=depth)

    def _count(self, place: Place, size: int, depth: int) -> None:
        self._values += size
        if depth > DEEPEST:
            raise place.error(f"nested deeper than the limit of {DEEPEST} levels")
        if self._values > MOST_VALUES:
            problem = f"with its aliases expanded, the file passes the limit of {MOST_VALUES:,} values"
            raise place.error(problem)


def _mapping(children: list[Node]) -> dict[str, Node]:
    own: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, child in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise key.error("a key must be text", "put quotes around a value that holds braces")
        if key.value == "<<" and not key.quoted:
            for source in child.value if isinstance(child.value, list) else [child]:
                if not isinstance(source.value, dict):
                    raise key.error("`<<` merges a mapping, or a list of mappings")
                for name, entry in source.value.items():
                    merged.setdefault(name, entry)
        elif key.value in own:
            problem = f"{echo(key.value)} is given twice, first on line {own[key.value].key_place.line}"
            raise key.error(problem)
        else:
            own[key.value] = child._replace(key_place=key.key_place)
    return merged | own
