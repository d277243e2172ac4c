"""Divides a trace's time into the engine's steps, by the annotations with which it marks them."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokendyno.data.profiles import Phase
from tokendyno.data.traces import Kind, Label, Trace, Track

# Requests, and their tokens in brackets. `detailed_trace_annotation` adds the parts that are skipped.
_VLLM = re.compile(
    r"execute_(?:\d+_)?context_\d+\((?:sq)?(\d{1,9})\w*\)_generation_\d+\((?:sq)?(\d{1,9})\w*\)"
)
_OLDER_VLLM = re.compile(r"execute_new_(\d{1,9})_cached_(\d{1,9})")  # requests only
# A draft model's steps are not among these, and so count towards the step before them.
_SGLANG = re.compile(r"step\[(EXTEND|MIXED|DECODE|VERIFY|IDLE) bs=(\d{1,9})(?: toks=(\d{1,9}))?.*\]")
# Ours: what a sampler saw of one phase, in one wave of requests or in all.
_SAMPLES = re.compile(
    r"samples\[(prefill|decode|whole requests) tokens=(\d{1,12}) interval_us=([1-9]\d{0,8})\]"
)
_TORCH = re.compile(r"ProfilerStep#\d+")

Floats = NDArray[np.float64]
Places = NDArray[np.intp]

NO_STEP = -1


@dataclass(frozen=True)
class Mark:
    phase: Phase
    tokens: int | None
    follows_on: bool  # it goes on with earlier requests, so the engine cannot have waited before it
    sample_us: int | None = None  # what one sample stands for, if this marks samples and not a step


NOTHING_TO_DO = Mark(Phase.OUTSIDE, None, follows_on=False)


def read_mark(label: Label) -> Mark | None:
    if label.kind.on_device:
        return None
    if match := _VLLM.fullmatch(label.name):
        prefill, decode = map(int, match.groups())
        return _vllm_step(prefill, decode, tokens=prefill + decode)
    if match := _OLDER_VLLM.fullmatch(label.name):
        new, running = map(int, match.groups())
        return _vllm_step(new, running, tokens=None if new else running)
    if match := _SGLANG.fullmatch(label.name):
        mode, requests, tokens = match.groups()
        if mode in ("DECODE", "VERIFY"):
            return Mark(Phase.DECODE, int(requests), follows_on=True)
        if mode == "IDLE":
            return NOTHING_TO_DO
        return Mark(Phase.PREFILL, int(tokens) if tokens else None, follows_on=mode == "MIXED")
    if match := _SAMPLES.fullmatch(label.name):
        return Mark(Phase(match[1]), int(match[2]), follows_on=False, sample_us=int(match[3]))
    if _TORCH.fullmatch(label.name):
        return Mark(Phase.STEP, None, follows_on=True)
    return None


def _vllm_step(prefill: int, decode: int, tokens: int | None) -> Mark:
    if not prefill and not decode:
        return NOTHING_TO_DO
    return Mark(Phase.PREFILL if prefill else Phase.DECODE, tokens, follows_on=decode > 0)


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
