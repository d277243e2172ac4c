"""Reads profilers' traces, and writes those that a run keeps: in Chrome's format, gzipped."""

import gzip
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import ijson

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import scrub
from tokendyno.common.text import MIB, open_text
from tokendyno.data.profiles import Phase
from tokendyno.data.store.files import write_bytes
from tokendyno.data.traces import NO_LAUNCH, Kind, Label, Trace, Track

Event = dict[str, Any]

# By category, in lower case; any other is a function. Older releases of torch wrote the second of each pair.
_KINDS = {
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.COPY, "memcpy": Kind.COPY,
    "gpu_memset": Kind.COPY, "memset": Kind.COPY,
    "cpu_op": Kind.OPERATOR, "operator": Kind.OPERATOR,
    "cuda_runtime": Kind.DRIVER_CALL, "runtime": Kind.DRIVER_CALL,
    "cuda_driver": Kind.DRIVER_CALL,
    "user_annotation": Kind.ANNOTATION,
    "sampled": Kind.SAMPLED,
}  # fmt: skip
# The profiler's own spans, and those that only repeat a host's span on a device's track.
_NOT_WORK = {"trace", "overhead", "gpu_user_annotation", "cuda_sync", "cuda_profiler_range"}
# Python names a method by its object. With the address, most calls would have a name of their own.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_CHUNK = 1 << 13
_DEEPEST = 2000  # the parser's memory grows with the square of the depth
_DIGITS = 1000  # the parser crashes on an integer of over 4,300, which fills such a stretch of some chunk
_LATEST_US = 1e19  # beyond any clock, even one that counts nanoseconds
_EXPECTED = "give a trace in Chrome's format, such as the *.pt.trace.json.gz of torch's profiler"

Stack = tuple[str, ...]  # outermost first


def read_trace(path: Path, progress: Progress) -> Trace:
    builder = _Builder()
    for number, event in enumerate(_events(path), start=1):
        try:
            builder.add(event)
        except KeyError as error:
            raise InputError(f"{path}: event {number:,} of the trace has no {error}", _EXPECTED) from error
        except (AttributeError, OverflowError, TypeError, ValueError) as error:
            raise InputError(
                f"{path}: event {number:,} of the trace is damaged: {error}", _EXPECTED
            ) from error
        if number % 100_000 == 0:
            progress.advance(path.name, f"{number:,} events read")
    trace = builder.finish()
    if not trace.labels:
        raise InputError(f"{path}: not a trace, or an empty one: it has no timed events", _EXPECTED)
    return trace


def _events(path: Path) -> Iterator[Event]:
    unfinished = "wait until the profiler has written all of it, which can take minutes, and copy it again"
    try:
        # torch writes a kernel's name as the bytes that it is given.
        with open_text(path, "trace", errors="replace", unpack=True) as file:
            chunk = file.read(_CHUNK).lstrip()
            if not chunk.startswith(("{", "[")):
                raise InputError(f"{path}: not a trace: it is {'not JSON' if chunk else 'empty'}", _EXPECTED)
            parsed = ijson.sendable_list()
            place = "item" if chunk.startswith("[") else "traceEvents.item"
            parser = ijson.items_coro(parsed, place)  # with `use_float`, it refuses large integers
            depth = 0  # roughly, since brackets in names count too; so it begins anew with each event
            while chunk:
                depth += sum(map(chunk.count, "[{")) - sum(map(chunk.count, "]}"))
                if depth > _DEEPEST:
                    raise InputError(f"{path}: not a trace: it is nested too deeply", _EXPECTED)
                if _has_endless_number(chunk):
                    raise ValueError("a number has thousands of digits")
                parser.send(chunk.encode())
                depth = 0 if parsed else depth
                yield from parsed
                parsed.clear()
                chunk = file.read(_CHUNK)
            parser.close()
    except (ijson.JSONError, ArithmeticError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: the trace is cut short or damaged: {cause}", unfinished) from error


def _has_endless_number(chunk: str) -> bool:
    return any(chunk[end - _DIGITS : end].isdigit() for end in range(_DIGITS, len(chunk) + 1, _DIGITS))


class _Builder:
    def __init__(self) -> None:
        self._trace = Trace()
        self._places: dict[tuple[Kind, str], int] = {}
        self._threads: dict[object, Track] = defaultdict(Track)
        self._devices: dict[object, Track] = defaultdict(Track)
        self._begun: dict[object, list[Event]] = defaultdict(list)

    def add(self, event: Event) -> None:
        """A span is one event with a duration, or one that begins it and one that ends it."""
        match event.get("ph"):
            case "X":
                self._add_span(event, float(event["dur"]))
            case "B":
                self._begun[_thread(event)].append(event)
            case "E" if self._begun[_thread(event)]:
                begin = self._begun[_thread(event)].pop()
                self._add_span(begin, float(event["ts"]) - float(begin["ts"]))
            case "E":
                self._trace.incomplete_spans += 1

    def finish(self) -> Trace:
        self._trace.threads = list(self._threads.values())
        self._trace.devices = list(self._devices.values())
        self._trace.incomplete_spans += sum(map(len, self._begun.values()))
        return self._trace

    def _add_span(self, event: Event, duration: float) -> None:
        category = (event.get("cat") or "").lower()
        if category in _NOT_WORK:
            return
        start = float(event["ts"])
        if not abs(start) + abs(duration) < _LATEST_US:
            raise ValueError(f"it cannot begin at {start:g} and last {duration:g}")
        if duration < 0:  # what torch writes for a span that was open when it stopped
            self._trace.incomplete_spans += 1
            return

        kind = _KINDS.get(category, Kind.FUNCTION)
        if kind.on_device:
            track = self._devices[event.get("pid")]
            track.launches.append(_launch(event))
        else:
            track = self._threads[_thread(event)]
        track.starts.append(start)
        track.durations.append(duration)
        track.labels.append(self._place(kind, event))
        if kind is Kind.DRIVER_CALL and _launch(event) != NO_LAUNCH:
            self._trace.launch_ids.append(_launch(event))
            self._trace.launch_times.append(start)

    def _place(self, kind: Kind, event: Event) -> int:
        key = (kind, _ADDRESS.sub("", event["name"]))
        if key not in self._places:
            self._places[key] = len(self._trace.labels)
            self._trace.labels.append(Label(kind, scrub(key[1])))
        return self._places[key]


def _thread(event: Event) -> tuple[object, object]:
    return event.get("pid"), event.get("tid")


def _launch(event: Event) -> int:
    arguments = event.get("args") or {}
    return int(float(arguments.get("correlation", NO_LAUNCH)))


class Samples(NamedTuple):
    """What a sampler saw of a stretch of one phase, in which the engine got through so many tokens."""

    phase: Phase
    tokens: int
    stacks: Counter[Stack]


def keep_trace(source: Path, trace: Path) -> None:
    """A copy of what an engine wrote."""
    with open_text(source, "trace", "replace", unpack=True) as original, gzip.open(trace, "wt", 1) as copy:
        while lines := original.readlines(MIB):
            copy.write(scrub("".join(lines)))


def write_samples(trace: Path, phases: Sequence[Samples], rate_hz: int) -> None:
    """As spans, so that one reader and one viewer serve all profilers. Equal stacks are laid side by side."""
    interval_us, now_us, events = round(1e6 / rate_hz), 0, []
    for phase, tokens, stacks in phases:
        if not tokens:
            continue
        length_us = interval_us * stacks.total()
        mark = f"samples[{phase} tokens={tokens} interval_us={interval_us}]"
        events.append(_span("user_annotation", mark, now_us, length_us))
        events += _spans(sorted(stacks.items()), 0, now_us, interval_us)
        now_us += length_us + 1  # or a stretch without samples would begin with the next
    if not any(event["cat"] == "sampled" for event in events):
        raise RunnerError("it took no samples: the engine's processes hardly ran")
    write_bytes(trace, gzip.compress(json.dumps({"traceEvents": events}).encode()))


def _spans(
    stacks: Sequence[tuple[Stack, int]], depth: int, now_us: int, interval_us: int
) -> Iterator[dict[str, object]]:
    for frames, same in groupby(stacks, key=lambda counted: counted[0][depth : depth + 1]):
        group = list(same)
        length_us = interval_us * sum(count for _, count in group)
        if frames:  # or else these stacks end in the caller
            yield _span("sampled", scrub(frames[0]), now_us, length_us)
            yield from _spans(group, depth + 1, now_us, interval_us)
        now_us += length_us


def _span(category: str, name: str, start_us: int, length_us: int) -> dict[str, object]:
    return {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": 0, "ts": start_us, "dur": length_us}
