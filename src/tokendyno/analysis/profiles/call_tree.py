"""Spans that nest or overlap, and their time by call path."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tokendyno.analysis.profiles.names import row_label
from tokendyno.analysis.profiles.steps import Floats, Places, read_mark
from tokendyno.data.profiles import Phase
from tokendyno.data.traces import Label

NO_PARENT = -1
CallPath = tuple[Label, ...]  # outermost first

_ROOT = 0
_SMALLEST_SHARE = 0.001  # a tenth of what is drawn, so that a path under it can count as absent
_DEEPEST = 200  # of the paths that are kept; runaway recursion would make them quadratic in size


class Nesting(NamedTuple):
    """Of the spans of one thread."""

    self_times: Floats  # in which each was the innermost one
    parents: Places
    outer_first: Places  # an order in which each comes after its parent


def nest(starts: Floats, durations: Floats) -> Nesting:
    """A span may outlast the one that it began in, as an annotation does with the function that opens it."""
    result = Nesting(np.zeros(len(starts)), np.full(len(starts), NO_PARENT), np.lexsort((-durations, starts)))
    own, parent_of = numbers(result.self_times), numbers(result.parents)
    start_of, duration_of = numbers(starts), numbers(durations)
    open_spans: list[tuple[int, float]] = []
    now = -np.inf

    def close_until(time: float) -> None:
        nonlocal now
        while open_spans and open_spans[-1][1] <= time:
            span, end = open_spans.pop()
            if end > now:
                own[span] += end - now
                now = end

    for span in numbers(result.outer_first):
        start = start_of[span]
        close_until(start)
        if open_spans:
            parent_of[span] = open_spans[-1][0]
            own[parent_of[span]] += start - now
        now = start
        open_spans.append((span, start + duration_of[span]))
    close_until(np.inf)
    return result


def numbers(array: Floats | Places) -> Any:
    """A view for loops: it gives Python's own numbers, which are several times quicker than numpy's."""
    return array.data


def busy_and_idle(starts: Floats, durations: Floats) -> tuple[Floats, Floats]:
    """For a device's spans in order of time: how much busy time each adds, and the idle time before it.

    Its streams run at once, so the sum of the durations would be more than the time that passed.
    """
    busy_until = np.maximum.accumulate(starts + durations)
    free_from = np.concatenate([starts[:1], busy_until[:-1]])
    idle = np.maximum(starts - free_from, 0)
    return busy_until - free_from - idle, idle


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
