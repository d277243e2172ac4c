"""Leaves out the combinations that `exclude` names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tokendyno.matrix.nodes import Names, Node, Place

Point = Mapping[str, set[str]]  # for each axis, the spellings of a case's value


class Exclusions:
    def __init__(self) -> None:
        self._values: dict[str, set[str]] = defaultdict(set)
        self._rules: dict[Place, Node] = {}

    def cover(self, rules: Sequence[Node], point: Point) -> bool:
        if not rules:
            return False
        self._rules.update((rule.place, rule) for rule in rules)
        for axis, spellings in point.items():
            self._values[axis] |= spellings
        return any(_matches(rule, point) for rule in rules)

    def check_names(self) -> None:
        """A mistyped value would exclude nothing. Rules may be shared, so this waits for all targets."""
        names = {axis: Names(f"{axis} value in `exclude`", values) for axis, values in self._values.items()}
        for rule in self._rules.values():
            if not rule.entries or any(values.null for values in rule.entries.values()):
                raise rule.error("an exclusion needs values, like {hardware: a100, quantization: fp8}")
            for axis, values in rule.entries.items():
                for value in values.items:
                    names[axis].of(value)


def _matches(rule: Node, point: Point) -> bool:
    return all(
        any(value.text.casefold() == name.casefold() for value in rule.listed(axis) for name in point[axis])
        for axis in rule.entries
    )
