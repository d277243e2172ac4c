"""Sums a trace up into a profile: self time by phase and name."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from tokendyno.analysis.profiles.call_tree import CallPath, CallTree, busy_and_idle, nest
from tokendyno.analysis.profiles.names import is_wait, mirrors_other_work, row_label
from tokendyno.analysis.profiles.steps import NO_STEP, Floats, Places, Steps, find_steps
from tokendyno.data.profiles import Phase
from tokendyno.data.traces import Label, Trace, Track

_PHASES = list(Phase)
_US_PER_MS = 1000
_FEWEST_STEPS = 3  # whose spread says anything


@dataclass
class CallTotals:
    """Of all calls of one thing."""

    calls: int = 0  # or samples
    ms: float = 0
    variance: float = 0  # of `ms`, as far as one trace can tell

    def __add__(self, other: "CallTotals") -> "CallTotals":
        return CallTotals(self.calls + other.calls, self.ms + other.ms, self.variance + other.variance)


@dataclass
class PhaseProfile:
    steps: int = 0
    tokens: int | None = None
    elapsed_ms: float = 0  # on the host's clock
    busy_ms: float = 0  # of the devices, like the next
    idle_ms: float = 0
    costs: dict[Label, CallTotals] = field(default_factory=lambda: defaultdict(CallTotals))
    paths: dict[CallPath, float] = field(default_factory=lambda: defaultdict(float))  # ms, callees included


@dataclass
class Profile:
    phases: dict[Phase, PhaseProfile] = field(default_factory=lambda: defaultdict(PhaseProfile))
    waiting_ms: float = 0
    incomplete_spans: int = 0
    devices: int = 0

    def merged(self, phases: Collection[Phase], into: Phase) -> "Profile":
        """A copy in which these phases are one, and have no steps."""
        kept = {phase: part for phase, part in self.phases.items() if phase not in (*phases, into)}
        whole = PhaseProfile()
        for part in (part for phase, part in self.phases.items() if phase not in kept):
            whole.busy_ms += part.busy_ms
            whole.idle_ms += part.idle_ms
            for label, cost in part.costs.items():
                whole.costs[label] += cost
            for path, ms in part.paths.items():
                whole.paths[path] += ms
        return replace(self, phases=kept | {into: whole})


def profile_of(trace: Trace) -> Profile:
    return _Summer(trace, find_steps(trace)).run()


class _Summer:
    def __init__(self, trace: Trace, steps: Steps) -> None:
        self._trace, self._steps = trace, steps
        self._profile = Profile(incomplete_spans=trace.incomplete_spans, devices=len(trace.devices))
        # Each of these has one more entry at its end, which NO_STEP picks.
        phases = [mark.phase for mark in steps.marks] + [Phase.OUTSIDE if steps.marks else Phase.WHOLE]
        self._phase_of_step = np.array([_PHASES.index(phase) for phase in phases], np.int8)
        self._follows_on = np.array([mark.follows_on for mark in steps.marks] + [False])
        self._waits = np.array([is_wait(label) for label in trace.labels])
        self._mirrors = np.array([mirrors_other_work(label) for label in trace.labels])
        self._sample_us = next((mark.sample_us for mark in steps.marks), None)
        self._tree = CallTree(trace.labels)

    def run(self) -> Profile:
        self._count_steps()
        for thread in self._trace.threads:
            self._add_thread(thread)
        for device in self._trace.devices:
            self._add_device(device)
        for phase, part in self._profile.phases.items():
            part.paths |= self._tree.paths(phase)
        return self._profile

    def _count_steps(self) -> None:
        lengths = self._steps.ends - self._steps.begins
        for phase in {mark.phase for mark in self._steps.marks} - {Phase.OUTSIDE}:
            chosen = [step for step, mark in enumerate(self._steps.marks) if mark.phase is phase]
            tokens = [self._steps.marks[step].tokens for step in chosen]
            part = self._profile.phases[phase]
            part.steps = 0 if self._sample_us else len(chosen)
            part.tokens = sum(filter(None, tokens)) if all(tokens) else None
            part.elapsed_ms = float(lengths[chosen].sum()) / _US_PER_MS

    def _add_thread(self, thread: Track) -> None:
        starts, durations, labels = map(np.asarray, (thread.starts, thread.durations, thread.labels))
        nesting = nest(starts, durations)
        own, nodes = nesting.self_times, self._tree.nodes_of(labels, nesting)
        del nesting  # each column is tens of megabytes
        step = self._steps.at(starts)

        # A thread with nothing to do waits for as long as the others work, so it would top every list.
        waiting = self._waits[labels]
        if thread is self._steps.thread:  # here, a wait within a step holds the engine up
            waits = np.flatnonzero(waiting)
            within = (step[waits] != NO_STEP) & (
                starts[waits] + durations[waits] <= self._steps.ends[step[waits]]
            )
            waiting[waits[within]] = False
        # A loop that spins also calls helpers, whose names say nothing of waiting.
        waiting |= np.isin(nodes, self._tree.with_callees(nodes[self._mirrors[labels]]))
        self._profile.waiting_ms += float(own[waiting].sum()) / _US_PER_MS

        phases = self._phase_of_step[step]
        for number in np.unique(phases):
            chosen = (phases == number) & ~waiting
            self._add_costs(_PHASES[number], labels[chosen], own[chosen], step[chosen])
            self._tree.add(_PHASES[number], nodes[chosen], own[chosen] / _US_PER_MS)

    def _add_device(self, device: Track) -> None:
        order = np.argsort(device.starts, kind="stable")
        starts, durations = np.asarray(device.starts)[order], np.asarray(device.durations)[order]
        labels = np.asarray(device.labels)[order]
        step = self._steps.at(self._launch_times(np.asarray(device.launches)[order], starts))

        busy, idle = busy_and_idle(starts, durations)
        first_of_step = np.diff(step, prepend=NO_STEP) != 0
        idle[first_of_step & ~self._follows_on[step]] = 0  # there may have been no request

        phases = self._phase_of_step[step]
        for number in np.unique(phases):
            chosen = phases == number
            self._add_costs(_PHASES[number], labels[chosen], durations[chosen], step[chosen])
            part = self._profile.phases[_PHASES[number]]
            part.busy_ms += float(busy[chosen].sum()) / _US_PER_MS
            part.idle_ms += float(idle[chosen].sum()) / _US_PER_MS

    def _launch_times(self, launches: Places, starts: Floats) -> Floats:
        """A kernel belongs to the step that launched it. Where that is not recorded, its own start serves."""
        ids, times = np.asarray(self._trace.launch_ids), np.asarray(self._trace.launch_times)
        if not len(ids):
            return starts
        by_id = np.argsort(ids)
        nearest = by_id[np.searchsorted(ids, launches, sorter=by_id).clip(max=len(ids) - 1)]
        return np.where(ids[nearest] == launches, times[nearest], starts)

    def _add_costs(self, phase: Phase, labels: Places, microseconds: Floats, steps: Places) -> None:
        """For a sampler, a step is a wave of requests."""
        sums = _sum_by_label(labels, microseconds)
        step_count = sum(mark.phase is phase for mark in self._steps.marks)

        def by_step() -> Floats:  # sorts every span, so only where it is used
            return _variance_of_sum(sums, _squares_by_step(labels, microseconds, steps), step_count)

        if self._sample_us:
            calls = np.rint(sums / self._sample_us).astype(np.intp)
            # At least that of a count of chance events.
            variances = np.maximum(by_step(), sums**2 / np.maximum(calls, 1))
        else:
            calls = np.bincount(labels)
            variances = _variance_of_sum(sums, _sum_by_label(labels, microseconds**2), calls)
            if step_count >= _FEWEST_STEPS and phase is not Phase.OUTSIDE:
                # Calls differ in shape, and steps in their batch. What either keeps steady is not noise.
                variances = np.minimum(variances, by_step())

        part = self._profile.phases[phase]
        for place in np.flatnonzero(calls):
            cost = CallTotals(
                int(calls[place]), float(sums[place]) / _US_PER_MS, float(variances[place]) / _US_PER_MS**2
            )
            label = self._trace.labels[place]
            part.costs[label] += cost
            if label.kind.on_device:  # kernels call nothing, so the variants of each stand in for its callees
                for path in {(row_label(label),), tuple(dict.fromkeys((row_label(label), label)))}:
                    part.paths[path] += cost.ms


def _sum_by_label(labels: Places, values: Floats) -> Floats:
    return np.bincount(labels, values).astype(np.float64)


def _squares_by_step(labels: Places, times: Floats, steps: Places) -> Floats:
    """For each label, the sum over the steps of its squared time in that step."""
    squares = np.zeros(labels.max(initial=-1) + 1)
    for spans in np.split(np.argsort(steps, kind="stable"), np.cumsum(np.bincount(steps - NO_STEP))):
        in_step = _sum_by_label(labels[spans], times[spans])
        squares[: len(in_step)] += in_step**2
    return squares


def _variance_of_sum(sums: Floats, squares: Floats, parts: Places | int) -> Floats:
    """Where one slow part makes up a row's growth, the root of this is as large as the growth."""
    spread = np.maximum(squares - sums**2 / np.maximum(parts, 1), 0)
    return np.where(parts > 1, spread * parts / np.maximum(parts - 1, 1), 0)
