"""Gathers the evidence around each load of one start.

The reading is done by a child process: a thread here would take the interpreter's lock from the load, and
every token that arrived meanwhile would be timed late.
"""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from typing import Self

from tokendyno.common.web import Headers
from tokendyno.data.evidence import Device, Evidence, Gauge
from tokendyno.engines import ENGINES
from tokendyno.measure.monitor import sampler_child
from tokendyno.measure.monitor.sampler_child import READING_S, Sources
from tokendyno.measure.monitor.server_metrics import ServerWatch
from tokendyno.measure.monitor.usage import Idle, measure_idle

_IDLE_S = 0.25
_ANSWER_S = 3 * READING_S


def watch_any_engine(url: str, headers: Headers | None) -> ServerWatch:
    """Its preemptions and gauges, by the names of every engine, since any may stand behind `openai`."""
    gauges: dict[Gauge, tuple[str, ...]] = defaultdict(tuple)
    for engine in ENGINES.values():
        for gauge, names in engine.gauges.items():
            gauges[gauge] += names
    preemptions = (name for engine in ENGINES.values() for name in engine.counters.get("preemptions", ()))
    return ServerWatch(url, headers, {"preemptions": tuple(preemptions)}, gauges)


class _Child:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                # -P: a folder of the user's project must not pose as a library.
                [sys.executable, "-P", "-m", sampler_child.__name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Ctrl-C must leave it to hand over what it has. Not a session of its own: Linux gives each
                # session an equal share of a core (autogroup), whatever its niceness.
                process_group=0,
            )

    def stop(self) -> None:
        self.connection.close()
        self.process.kill()
        with suppress(subprocess.TimeoutExpired):  # a call into a failed driver cannot be killed
            self.process.wait(READING_S)


class Sampler:
    """Enter it while the engine is warm and idle. Evidence only explains, so its failure fails nothing."""

    def __init__(
        self,
        url: str,
        engine_name: str,
        accelerator_name: str,
        devices: Sequence[Device],
        pid: int | None,
        headers: Headers | None = None,
    ) -> None:
        engine = ENGINES[engine_name]
        counters, gauges = dict(engine.counters), dict(engine.gauges)
        self._sources = Sources(url, headers, counters, gauges, accelerator_name, tuple(devices), pid, Idle())
        self._child: _Child | None = None

    def __enter__(self) -> Self:
        self._start()
        if pid := self._sources.pid:
            # While the child starts, see which threads spin with nothing to do.
            self._sources = replace(self._sources, idle=measure_idle(pid, _IDLE_S))
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()

    def begin(self, engine_metrics: tuple[str, ...] = ()) -> None:
        if not self._child:
            self._start()
        self._ask(replace(self._sources, engine_metrics=engine_metrics))

    def end(self) -> Evidence:
        return self._ask(None)

    def _start(self) -> None:
        with suppress(OSError):
            self._child = _Child()

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child:
            child.stop()

    def _ask(self, request: Sources | None) -> Evidence:
        answer: Evidence | None = None
        try:
            with suppress(OSError, EOFError):
                if self._child:
                    self._child.connection.send(request)
                    if self._child.connection.poll(_ANSWER_S):
                        answer = self._child.connection.recv()
        finally:
            if answer is None:  # its late answer would be taken for the next one
                self._stop()
        return answer or Evidence()
