"""CPU and memory of an engine's processes, read from the host, which also sees into containers."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from tokendyno.data.evidence import ThreadUsage, UsageSample
from tokendyno.measuring.sampler_series import Series

Thread = tuple[int, int]  # process id, thread id
_SHOWN_THREADS = 8
_STIRRING = 0.1  # cores above its idle use, for a thread to count as working
_SHORTEST_S = 0.1  # the kernel counts in steps of 10 ms, so a shorter span says little


@dataclass
class Snapshot:
    """CPU seconds so far. Empty once the engine is gone."""

    clock: float = field(default_factory=time.monotonic)
    processes: dict[int, float] = field(default_factory=dict)
    threads: dict[Thread, float] = field(default_factory=dict)
    memory_bytes: int = 0


def _thread_seconds(process: psutil.Process) -> dict[int, float]:
    """Time on a core or queued for one: a thread that has to share its core is saturated all the same."""
    seconds = {}
    tasks = f"/proc/{process.pid}/task"
    for thread_id in os.listdir(tasks):  # noqa: PTH208  (pathlib would double the cost of a reading)
        with suppress(OSError), open(f"{tasks}/{thread_id}/schedstat", "rb", buffering=0) as file:  # noqa: PTH123
            seconds[int(thread_id)] = sum(map(int, file.read(128).split()[:2])) / 1e9
    if any(seconds.values()):
        return seconds
    return {thread.id: thread.user_time + thread.system_time for thread in process.threads()}  # no schedstat


def snapshot(pid: int) -> Snapshot:
    family = []
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        family = [root, *root.children(recursive=True)]
    seen = Snapshot()
    for process in family:
        with suppress(psutil.Error, OSError), process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            # Resident size counts shared pages once a process. The exact figure, from smaps, stalls the
            # engine while the kernel walks its page tables.
            seen.memory_bytes += process.memory_info().rss
            seen.processes[process.pid] = sum(process.cpu_times()[:2])
            for thread_id, seconds in _thread_seconds(process).items():
                seen.threads[process.pid, thread_id] = seconds
    return seen


def thread_cores(before: Snapshot, after: Snapshot) -> dict[Thread, float]:
    seconds = after.clock - before.clock
    return {
        thread: max(0.0, used - before.threads.get(thread, 0.0)) / seconds
        for thread, used in after.threads.items()
    }


def _names(thread: Thread) -> tuple[str, str]:
    pid, thread_id = thread
    with suppress(psutil.Error, OSError):
        own = Path(f"/proc/{pid}/task/{thread_id}/comm").read_text(errors="replace").strip()
        process = psutil.Process(pid).name().encode(errors="replace").decode()
        return process, "main" if thread_id == pid else own
    return "unknown", "unknown"


class _Point(NamedTuple):
    at: float
    clock: float
    cpu_s: float  # since the load began
    memory_bytes: int


def _merged(earlier: _Point, later: _Point) -> _Point:
    return later._replace(memory_bytes=max(earlier.memory_bytes, later.memory_bytes))


class UsageWatch:
    def __init__(self, pid: int | None, idle: Mapping[Thread, float]) -> None:
        self._pid = pid
        self._idle = idle
        self._series = Series(_merged)
        self._cpu_s = 0.0
        self._latest: Snapshot | None = None
        self._base: Snapshot | None = None
        self._working = False
        self.threads: tuple[ThreadUsage, ...] = ()  # busiest first

    def read(self, first: bool, last: bool) -> None:
        now = snapshot(self._pid) if self._pid else Snapshot()
        if not now.processes:
            return
        before, self._latest = self._latest or now, now
        self._cpu_s += sum(max(0, used - before.processes.get(pid, 0)) for pid, used in now.processes.items())
        self._series.add(_Point(time.time(), now.clock, self._cpu_s, now.memory_bytes))
        if not self._working and now.clock - before.clock >= _SHORTEST_S:
            # The client builds its prompts first. Counting that wait would hide a thread at a full core.
            recent = thread_cores(before, now)
            if any(cores > self._idle.get(thread, 0) + _STIRRING for thread, cores in recent.items()):
                self._working, self._base = True, before
        self._base = self._base or now
        if now.clock - self._base.clock >= _SHORTEST_S:
            self._rank(thread_cores(self._base, now))

    def _rank(self, cores: Mapping[Thread, float]) -> None:
        """At every reading, since a crashed engine has no threads left to name."""
        busiest = []
        for thread in sorted(filter(cores.get, cores), key=lambda thread: -cores[thread])[:_SHOWN_THREADS]:
            process, name = _names(thread)
            idle = self._idle.get(thread)
            usage = ThreadUsage(
                process=process,
                pid=thread[0],
                thread=name,
                cores=round(min(1.0, cores[thread]), 3),
                idle_cores=None if idle is None else round(min(1.0, idle), 3),
            )
            busiest.append(usage)
        self.threads = tuple(busiest)

    def samples(self) -> tuple[UsageSample, ...]:
        points = list(self._series.items)
        return tuple(
            UsageSample(
                at=point.at,
                cores=round((point.cpu_s - before.cpu_s) / span, 3)
                if (span := point.clock - before.clock) >= _SHORTEST_S
                else None,
                memory_bytes=point.memory_bytes,
            )
            for before, point in pairwise(points[:1] + points)
        )
