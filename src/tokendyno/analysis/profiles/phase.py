"""Compares one phase of two profiles, row by row and as a differential flame graph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from tokendyno.analysis.profiles.call_tree import CallPath
from tokendyno.analysis.profiles.names import is_collective, row_label
from tokendyno.analysis.profiles.noise import Pairs, common_factor, is_notable, standing_out
from tokendyno.analysis.profiles.profile import CallTotals, PhaseProfile
from tokendyno.data.profiles import FlameBox, Phase, PhaseComparison, ProfileRow, Times
from tokendyno.data.traces import Kind, Label

_SMALLEST_SHARE = 0.01
_PASSED_ON = 0.98  # a caller that passes this much of its time to one callee is left out
_DEEPEST = 16


def flame(
    before: PhaseProfile, after: PhaseProfile, scale: float, *, on_device: bool
) -> tuple[FlameBox, ...]:
    widths = {path: scale * ms for path, ms in after.paths.items() if path[0].kind.on_device == on_device}
    smallest_ms = _SMALLEST_SHARE * sum(ms for path, ms in widths.items() if len(path) == 1)
    callees: dict[CallPath, list[CallPath]] = defaultdict(list)
    for path in sorted(widths, key=lambda path: -widths[path]):
        if widths[path] > smallest_ms:
            callees[path[:-1]].append(path)

    def telling(path: CallPath) -> CallPath:
        """Python's stacks are a hundred frames deep, and most of them only call the next."""
        while callees[path] and widths[callees[path][0]] > _PASSED_ON * widths[path]:
            path = callees[path][0]
        return path

    def boxes(caller: CallPath, depth: int, left_ms: float) -> Iterator[FlameBox]:
        for callee in callees[caller] if depth < _DEEPEST else ():
            path = callee if on_device else telling(callee)
            times = {"before_ms": before.paths.get(path, 0), "after_ms": widths[path]}
            yield FlameBox(name=path[-1].name, depth=depth, left_ms=left_ms, **times)
            yield from boxes(path, depth + 1, left_ms)
            left_ms += widths[path]

    return tuple(boxes((), 0, 0))


def compare_phase(
    phase: Phase, before: PhaseProfile, after: PhaseProfile, *, on_device: bool
) -> tuple[PhaseComparison, list[ProfileRow]]:
    """With `on_device`, the device's time is what counts, and the host only where it kept the device idle."""
    scales = _scales(before, after)
    # A decode step takes much the same time for any batch, while prefill takes its time by the token.
    unit: Literal["step", "token"] | None = "step" if "step" in scales else None
    if "token" in scales and (phase is Phase.PREFILL or not unit):
        unit = "token"
    scale = scales[unit] if unit else 1.0

    members = _members(before, after)
    pairs = {row: (_total(before, labels), _total(after, labels)) for row, labels in members.items()}
    host = {row: pair for row, pair in pairs.items() if not row.kind.on_device}
    deciding = {row: pair for row, pair in pairs.items() if row.kind.on_device} if on_device else host
    elapsed = Times(before_ms=_elapsed_ms(before, on_device), after_ms=scale * _elapsed_ms(after, on_device))
    idle = Times(before_ms=before.idle_ms, after_ms=scale * after.idle_ms)

    def beyond_noise(group: Pairs) -> set[Label]:
        """By the step and by the token alike, or else other batches would pass for slower code."""
        if phase is Phase.OUTSIDE:  # it may hold any amount of work
            return set()
        return set.intersection(*(standing_out(group, each) for each in scales.values() or [1.0]))

    marked = beyond_noise(deciding)
    if on_device and is_notable(idle.growth_ms, elapsed):
        marked |= beyond_noise(host)

    rows = {
        row: ProfileRow(
            name=row.name,
            kind=row.kind,
            phase=phase,
            before_ms=first.ms,
            after_ms=scale * second.ms,
            before_calls=first.calls,
            after_calls=scale * second.calls,
            stands_out=row in marked,
            full_name=_most_changed(row, members[row], before, after, scale),
        )
        for row, (first, second) in pairs.items()
    }
    deciding_rows = [rows[row] for row in deciding]
    common = common_factor(deciding, scale)
    comparison = PhaseComparison(
        phase=phase,
        unit=unit,
        units=(before.tokens if unit == "token" else before.steps) or 1,
        before_steps=before.steps,
        after_steps=after.steps,
        elapsed=elapsed,
        collectives=_sum(row for row in deciding_rows if is_collective(row.name)),
        copies=_sum(row for row in deciding_rows if row.kind is Kind.COPY) if on_device else None,
        idle=idle if on_device else None,
        common_change=None if common is None else common - 1,
        explained_ms=_explained_ms(deciding_rows),
        flame=() if phase is Phase.OUTSIDE else flame(before, after, scale, on_device=on_device),
    )
    return comparison, list(rows.values())


def _scales(before: PhaseProfile, after: PhaseProfile) -> dict[str, float]:
    """By unit of work, the factor that brings the second trace to as much of it as the first."""
    scales = {}
    if before.steps and after.steps:
        scales["step"] = before.steps / after.steps
    if before.tokens and after.tokens:
        scales["token"] = before.tokens / after.tokens
    return scales


def _members(before: PhaseProfile, after: PhaseProfile) -> dict[Label, list[Label]]:
    members = defaultdict(list)
    for label in sorted(before.costs.keys() | after.costs.keys()):
        members[row_label(label)].append(label)
    return members


def _total(profile: PhaseProfile, labels: Iterable[Label]) -> CallTotals:
    return sum((profile.costs.get(label, CallTotals()) for label in labels), CallTotals())


def _elapsed_ms(profile: PhaseProfile, on_device: bool) -> float:
    if on_device:
        return profile.busy_ms + profile.idle_ms
    if profile.steps:
        return profile.elapsed_ms
    # The length of the recording would only say when somebody stopped it.
    return sum(cost.ms for label, cost in profile.costs.items() if not label.kind.on_device)


def _most_changed(
    row: Label, labels: list[Label], before: PhaseProfile, after: PhaseProfile, scale: float
) -> str | None:
    """A template's arguments often say what a kernel does: `elementwise_kernel<MulFunctor>`."""
    if row.kind is not Kind.KERNEL:
        return None
    grown = max(labels, key=lambda label: scale * _total(after, [label]).ms - _total(before, [label]).ms)
    return None if grown.name == row.name else grown.name


def _explained_ms(rows: list[ProfileRow]) -> float:
    """A kernel that replaces another explains only what it takes beyond that one's time."""
    marked = [row for row in rows if row.stands_out]
    replacing_ms = sum(row.after_ms for row in marked if not row.before_calls)
    vanished_ms = sum(row.before_ms for row in rows if not row.after_calls)
    return sum(row.growth_ms for row in marked) - min(replacing_ms, vanished_ms)


def _sum(rows: Iterable[ProfileRow]) -> Times:
    chosen = list(rows)
    return Times(before_ms=sum(row.before_ms for row in chosen), after_ms=sum(row.after_ms for row in chosen))
