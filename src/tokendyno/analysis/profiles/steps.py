"""Divides a trace's time into the engine's steps."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokendyno.analysis.profiles.marks import NOTHING_TO_DO, Mark, read_mark
from tokendyno.data.profiles import Phase
from tokendyno.data.traces import Kind, Trace, Track

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

NO_STEP = -1


@dataclass(frozen=True)
class Steps:
    """In order of time. They do not overlap, and a pause lies in none."""

    marks: list[Mark]
    begins: Floats
    ends: Floats
    thread: Track | None  # the one that runs them

    def at(self, times: Floats) -> Places:
        """The step that each time lies in, or NO_STEP."""
        if not self.marks:
            return np.full(len(times), NO_STEP)
        latest = np.searchsorted(self.begins, times, side="right") - 1
        latest[times >= self.ends[latest]] = NO_STEP
        return latest


def find_steps(trace: Trace) -> Steps:
    marks = {place: mark for place, label in enumerate(trace.labels) if (mark := read_mark(label))}
    # Beside an engine's own marks, those of torch's profiler would count each step twice.
    marks = {place: mark for place, mark in marks.items() if mark.phase is not Phase.STEP} or marks
    if not marks:
        return Steps([], np.empty(0), np.empty(0), None)

    def marking_spans(thread: Track) -> Places:
        return np.flatnonzero(np.isin(thread.labels, list(marks)))

    thread = max(trace.threads, key=lambda thread: len(marking_spans(thread)))
    spans = _outermost(thread, marking_spans(thread))
    in_order = [marks[thread.labels[span]] for span in spans]
    begins = np.asarray(thread.starts)[spans]
    marked_ends = begins + np.asarray(thread.durations)[spans]
    # torch opens one more step just before it stops.
    if in_order[-1].phase is Phase.STEP and len(spans) > 1 and not _has_operators(trace, since=begins[-1]):
        in_order[-1] = NOTHING_TO_DO
    return Steps(in_order, begins, _ends(in_order, begins, marked_ends), thread)


def _outermost(thread: Track, spans: Places) -> Places:
    """In order of time. A mark inside another is a second name for that step, or a part of it."""
    begins, durations = np.asarray(thread.starts)[spans], np.asarray(thread.durations)[spans]
    order = np.lexsort((-durations, begins))
    begins, durations = begins[order], durations[order]
    covered_until = np.append(-np.inf, np.maximum.accumulate(begins + durations)[:-1])
    middles = begins + durations / 2  # the ends of neighbours can overlap by a rounding error
    return np.extract(middles >= covered_until, spans[order])


def _has_operators(trace: Trace, since: float) -> bool:
    is_work = np.array([label.kind not in (Kind.FUNCTION, Kind.ANNOTATION) for label in trace.labels])
    is_work &= [read_mark(label) is None for label in trace.labels]
    tracks = [*trace.threads, *trace.devices]
    return any(is_work[np.asarray(track.labels)[np.asarray(track.starts) >= since]].any() for track in tracks)


def _ends(marks: list[Mark], begins: Floats, marked_ends: Floats) -> Floats:
    """Sampling and scheduling come after the marked part, so a step lasts until the next one begins.

    Where the engine may have waited for a request in between, it gets the usual time for that work.
    """
    next_begins = np.append(begins[1:], np.inf)
    followed = np.array([mark.follows_on for mark in marks[1:]] + [False])
    tails = (next_begins - marked_ends)[followed]
    usual_tail = np.median(tails) if len(tails) else 0
    return np.where(followed, next_begins, np.minimum(marked_ends + usual_tail, next_begins))
