"""The sampler's own process. It answers `begin` and `end` on a socket, and ends when that closes."""

import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from tokendyno.common.web import Headers
from tokendyno.data.evidence import Counter, Device, DeviceSample, Evidence, Gauge
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.measure.monitor.series import Series
from tokendyno.measure.monitor.server_metrics import ServerWatch
from tokendyno.measure.monitor.usage import Idle, UsageWatch

READING_S = 5.0  # how long either end of a load waits for its readings


@dataclass(frozen=True)
class Sources:
    """What to watch."""

    url: str
    headers: Headers | None
    counters: Mapping[Counter, tuple[str, ...]]
    gauges: Mapping[Gauge, tuple[str, ...]]
    accelerator: str
    devices: tuple[Device, ...]
    pid: int | None
    idle: Idle
    engine_metrics: tuple[str, ...] = ()


def merged(earlier: DeviceSample, later: DeviceSample) -> DeviceSample:
    """Thinning must not lose a fault."""
    throttled_by = tuple(sorted({*earlier.throttled_by, *later.throttled_by}))
    xids = tuple(sorted({*earlier.xids, *later.xids}))
    return later.replace(throttled_by=throttled_by, xids=xids)


def pause_s(elapsed_s: float, reading_s: float) -> float:
    """Often at first, for short loads; then seldom, as the engine pays for each metrics page.

    A source that is slow to read, such as a vendor's command-line tool, is read less often still.
    """
    return max(min(max(0.25, elapsed_s / 4), 2.0), min(10 * reading_s, 5.0))


class Window:
    """One load. Each source has a thread, so that a hung engine does not stop the device samples."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._server = ServerWatch(
            sources.url, sources.headers, sources.counters, sources.gauges, sources.engine_metrics
        )
        self._usage = UsageWatch(sources.pid, sources.idle, harness=(os.getpid(), os.getppid()))
        self._devices: dict[str, Series[DeviceSample]] = defaultdict(lambda: Series(merged))
        self._over = threading.Event()
        readers = (self._server.read, self._usage.read, self._read_devices)
        self._begun = threading.Semaphore(0)
        self._threads = [threading.Thread(target=self._watch, args=(read,), daemon=True) for read in readers]

    def _read_devices(self, first: bool, last: bool) -> None:
        for sample in ACCELERATORS[self._sources.accelerator].sample(self._sources.devices):
            self._devices[sample.device].add(sample)

    def _watch(self, read: Callable[[bool, bool], None]) -> None:
        began = time.monotonic()
        read(True, False)
        self._begun.release()
        reading_s = 0.0  # the first reading also opens things, and says little about the next
        while not self._over.wait(pause_s(time.monotonic() - began, reading_s)):
            before = time.monotonic()
            read(False, False)
            reading_s = time.monotonic() - before
        read(False, True)

    def begin(self) -> None:
        deadline = time.monotonic() + READING_S
        for thread in self._threads:
            thread.start()
        for _ in self._threads:
            self._begun.acquire(timeout=max(0, deadline - time.monotonic()))

    def end(self) -> Evidence:
        deadline = time.monotonic() + READING_S
        self._over.set()
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        devices = [sample for series in list(self._devices.values()) for sample in series.items]
        return self._server.evidence().replace(
            devices=tuple(sorted(devices, key=lambda sample: sample.at)),
            usage=self._usage.samples(),
            threads=self._usage.threads,
            runnable_s=self._usage.runnable_s,
            starved_s=self._usage.starved_s,
        )


def serve(descriptor: int) -> None:
    """Sources begin a window, and None ends it. Both are answered with the evidence of the window before."""
    # Where it shares a core, it gives way to the load. Not SCHED_IDLE: a CPU engine would starve it.
    with suppress(OSError):
        os.nice(10)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    harness = Connection(descriptor)
    window = None
    with suppress(EOFError, OSError):
        while True:
            sources = harness.recv()
            evidence = window.end() if window else Evidence()
            window = Window(sources) if sources else None
            if window:
                window.begin()
            harness.send(evidence)
    os._exit(0)  # a thread may be stuck in a driver


if __name__ == "__main__":
    serve(int(sys.argv[1]))
