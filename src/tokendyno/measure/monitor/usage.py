"""CPU and memory of an engine's processes, read from the host, which also sees into containers."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from tokendyno.common.text import encodable
from tokendyno.data.evidence import ThreadUsage, UsageSample
from tokendyno.measure.monitor.series import Series

Thread = tuple[int, int]  # process id, thread id
_SHOWN_THREADS = 8
_STIRRING = 0.1  # cores above its idle use, for an engine to count as working
_BUSY = 0.5  # of the time, for a thread whose waits hold the engine up
_SHORTEST_S = 0.1  # the kernel counts in steps of 10 ms, so a shorter span says little
_RELIST_S = 30  # finding the engine's processes means reading all of the host's


@dataclass
class Snapshot:
    """CPU seconds so far. Empty once the engine is gone."""

    clock: float = field(default_factory=time.monotonic)
    processes: dict[int, float] = field(default_factory=dict)
    threads: dict[Thread, float] = field(default_factory=dict)
    memory_bytes: int = 0
    queued: dict[Thread, float] = field(default_factory=dict)  # the part of `threads` spent waiting

    def seconds_since(self, before: "Snapshot") -> float:
        return sum(max(0.0, used - before.processes.get(pid, 0)) for pid, used in self.processes.items())


class Idle(NamedTuple):
    """Cores in use with no load."""

    cores: float = 0
    threads: dict[Thread, float] = {}


def family_of(pid: int) -> list[psutil.Process]:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def seconds_of_others(ours: Iterable[int]) -> float:
    """On a core since the host began, by all but these processes and their children that have ended."""
    host = psutil.cpu_times()
    seconds = host.user + host.nice + host.system + host.steal
    for pid in ours:
        with suppress(psutil.Error):
            seconds -= sum(psutil.Process(pid).cpu_times()[:4])
    return float(seconds)


def _thread_seconds(process: psutil.Process) -> dict[int, tuple[float, float]]:
    """Time on a core, and time queued for one."""
    seconds = {}
    tasks = f"/proc/{process.pid}/task"
    for thread_id in os.listdir(tasks):  # noqa: PTH208  (pathlib would double the cost of a reading)
        path = f"{tasks}/{thread_id}/schedstat"
        with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
            running_ns, queued_ns, _ = file.read(128).split()
            seconds[int(thread_id)] = int(running_ns) / 1e9, int(queued_ns) / 1e9
    if any(map(any, seconds.values())):
        return seconds
    return {one.id: (one.user_time + one.system_time, 0) for one in process.threads()}  # no schedstat


def snapshot(family: Sequence[psutil.Process], *, threads: bool) -> Snapshot:
    seen = Snapshot()
    for process in family:
        with suppress(psutil.Error, OSError), process.oneshot():
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            # Resident size counts shared pages once a process. The exact figure, from smaps, stalls the
            # engine while the kernel walks its page tables.
            seen.memory_bytes += process.memory_info().rss
            seen.processes[process.pid] = sum(process.cpu_times()[:2])
            for thread_id, (running, queued) in _thread_seconds(process).items() if threads else ():
                # A thread that has to share its core is saturated all the same.
                seen.threads[process.pid, thread_id] = running + queued
                seen.queued[process.pid, thread_id] = queued
    return seen


def measure_idle(pid: int, seconds: float) -> Idle:
    family = family_of(pid)
    before = snapshot(family, threads=True)
    time.sleep(max(_SHORTEST_S, before.clock + seconds - time.monotonic()))
    after = snapshot(family, threads=True)
    span = after.clock - before.clock
    used_s = {thread: used - before.threads.get(thread, 0) for thread, used in after.threads.items()}
    return Idle(after.seconds_since(before) / span, {one: min(1.0, s / span) for one, s in used_s.items()})


def _names(thread: Thread) -> tuple[str, str]:
    pid, thread_id = thread
    with suppress(psutil.Error, OSError):
        own = Path(f"/proc/{pid}/task/{thread_id}/comm").read_text(errors="replace").strip()
        process = encodable(psutil.Process(pid).name())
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
    """Threads are read only at the two ends: there can be thousands, and reading them delays the load."""

    def __init__(self, pid: int | None, idle: Idle, harness: Sequence[int] = ()) -> None:
        self._pid = pid
        self._harness = harness  # its processes, which share the host with the engine in every run
        self._idle = idle
        self._family: list[psutil.Process] = []
        self._listed_at = 0.0
        self._series = Series(_merged)
        self._cpu_s = 0.0
        self._first: Snapshot | None = None
        self._latest: Snapshot | None = None
        self._quiet_until: Snapshot | None = None
        self.threads: tuple[ThreadUsage, ...] = ()  # busiest first
        self._others_before_s = 0.0
        self.runnable_s: float | None = None
        self.starved_s = 0.0

    def read(self, first: bool, last: bool) -> None:
        if self._pid and (first or last or time.monotonic() - self._listed_at > _RELIST_S):
            self._family, self._listed_at = family_of(self._pid), time.monotonic()
        now = snapshot(self._family, threads=first or last)
        if not now.processes:
            return
        if not self._first:
            self._first, self._others_before_s = now, self._others_s(now)
        before, self._latest = self._latest or now, now
        used_s, span = now.seconds_since(before), now.clock - before.clock
        self._cpu_s += used_s
        self._series.add(_Point(time.time(), now.clock, self._cpu_s, now.memory_bytes))
        if not self._quiet_until and span >= _SHORTEST_S and used_s / span > self._idle.cores + _STIRRING:
            self._quiet_until = before
        if last and now is not self._first:
            earlier = self._first.threads
            living_s = sum(used - earlier.get(thread, 0) for thread, used in now.threads.items())
            self.runnable_s = round(max(living_s, self._cpu_s), 4)  # a thread that ended took its count along
        if last and now.clock - self._first.clock >= _SHORTEST_S:
            self.threads = tuple(self._busiest(self._first, now))
            self.starved_s = self._starved_s(self._first, now)

    def _others_s(self, now: Snapshot) -> float:
        return seconds_of_others([*self._harness, *now.processes])

    def _starved_s(self, first: Snapshot, last: Snapshot) -> float:
        """An engine with more threads than cores queues too, but for that no other program is to blame."""
        least_s = _BUSY * (last.clock - first.clock)
        busy = [one for one, used in last.threads.items() if used - first.threads.get(one, 0) >= least_s]
        queued_s = sum(last.queued.get(one, 0) - first.queued.get(one, 0) for one in busy)
        others_s = self._others_s(last) - self._others_before_s
        return round(max(0, min(queued_s, others_s)), 3)

    def _busiest(self, first: Snapshot, last: Snapshot) -> Iterator[ThreadUsage]:
        # The client builds its prompts first. Counting that wait would hide a thread at a full core.
        # A "wait" that outlasts the rest is more likely an engine that has little to do.
        quiet = self._quiet_until or first
        if quiet.clock - first.clock > last.clock - quiet.clock:
            quiet = first
        waited_s = quiet.clock - first.clock
        # Whose the use above idle was meanwhile is not known, so no thread is credited with it.
        stray_s = max(0.0, quiet.seconds_since(first) - self._idle.cores * waited_s)
        working_s = {}
        for thread, used in last.threads.items():
            idle_s = self._idle.threads.get(thread, 0) * waited_s
            working_s[thread] = used - first.threads.get(thread, 0) - idle_s - stray_s
        for thread in sorted(working_s, key=lambda thread: -working_s[thread])[:_SHOWN_THREADS]:
            cores = round(min(1.0, working_s[thread] / (last.clock - quiet.clock)), 3)
            idle = self._idle.threads.get(thread)
            process, name = _names(thread)
            if cores > 0:
                idle = idle and round(idle, 3)
                yield ThreadUsage(process=process, pid=thread[0], thread=name, cores=cores, idle_cores=idle)

    def samples(self) -> tuple[UsageSample, ...]:
        points, samples = list(self._series.items), []
        for before, point in pairwise(points[:1] + points):
            span = point.clock - before.clock
            cores = round((point.cpu_s - before.cpu_s) / span, 3) if span >= _SHORTEST_S else None
            samples.append(UsageSample(at=point.at, cores=cores, memory_bytes=point.memory_bytes))
        return tuple(samples)
