"""Time by call path, for a flame graph."""

from collections.abc import Sequence

import numpy as np

from tokendyno.analysis.profiles.names import row_label
from tokendyno.analysis.profiles.steps import Floats, Places, read_mark
from tokendyno.analysis.profiles.timeline import NO_PARENT, Nesting, numbers
from tokendyno.data.profiles import Phase
from tokendyno.data.traces import Label

CallPath = tuple[Label, ...]  # outermost first

_ROOT = 0
_SMALLEST_SHARE = 0.001  # a tenth of what is drawn, so that a path under it can count as absent
_DEEPEST = 200  # of the paths that are kept; runaway recursion would make them quadratic in size


class CallTree:
    """A node for each distinct path. Nodes are numbered after their parents."""

    def __init__(self, labels: Sequence[Label]) -> None:
        # A step's mark is no caller, and its name differs from step to step.
        self._rows = [None if read_mark(label) else row_label(label) for label in labels]
        self._nodes: dict[tuple[int, Label], int] = {}  # by parent and own label
        self._self_ms: dict[Phase, dict[int, float]] = {}

    def nodes_of(self, labels: Places, nesting: Nesting) -> Places:
        """The node of each span of a thread."""
        result = np.zeros(len(labels), np.intp)
        node_of, label_of, parent_of = map(numbers, (result, labels, nesting.parents))
        for span in numbers(nesting.outer_first):
            node = _ROOT if parent_of[span] == NO_PARENT else node_of[parent_of[span]]
            if row := self._rows[label_of[span]]:
                node = self._nodes.setdefault((node, row), len(self._nodes) + 1)
            node_of[span] = node
        return result

    def with_callees(self, nodes: Places) -> list[int]:
        """These nodes, and all below them."""
        found = set(np.unique(nodes).tolist())
        if found:
            for (parent, _), node in self._nodes.items():
                if parent in found:
                    found.add(node)
        return sorted(found)

    def add(self, phase: Phase, nodes: Places, self_ms: Floats) -> None:
        sums, known = np.bincount(nodes, self_ms), self._self_ms.setdefault(phase, {})
        for node in np.flatnonzero(sums).tolist():
            known[node] = known.get(node, 0) + float(sums[node])

    def paths(self, phase: Phase) -> dict[CallPath, float]:
        """The milliseconds of each path that matters, with those of all that it calls."""
        total_ms = [0.0] * (len(self._nodes) + 1)
        for node, ms in self._self_ms.get(phase, {}).items():
            total_ms[node] = ms
        for (parent, _), node in reversed(self._nodes.items()):
            total_ms[parent] += total_ms[node]

        kept: dict[int, CallPath] = {_ROOT: ()}
        for (parent, label), node in self._nodes.items():
            large = total_ms[node] > _SMALLEST_SHARE * total_ms[_ROOT]
            if large and parent in kept and len(kept[parent]) < _DEEPEST:
                kept[node] = (*kept[parent], label)
        return {path: total_ms[node] for node, path in kept.items() if path}
