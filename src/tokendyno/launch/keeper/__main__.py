"""A small process that owns one engine: starts it, writes its log, and removes it when its input closes.

The pipe from the harness closes on SIGKILL too, which no handler inside the harness could answer. Copying the
log here also keeps that work away from the thread that times tokens. One line of JSON comes in, the order;
`pid`, `ending`, `log_lost` and `fault` events go out.
"""

import json
import os
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from tokendyno.common import secrets
from tokendyno.common.errors import DynoError, RunnerError, own_faults
from tokendyno.launch.keeper.log import LogWriter

GRACE_S = 3  # a cancelled GitHub job has about 10 s in all


class Kept(Protocol):
    def start(self) -> int | None: ...
    def output(self) -> Iterable[bytes]: ...
    def wait(self) -> dict[str, Any]: ...
    def remove(self, grace_s: int) -> None: ...


def _tell(**event: object) -> None:
    with suppress(OSError):  # the harness is gone
        os.write(sys.stdout.fileno(), json.dumps(event).encode() + b"\n")


def _tell_fault(error: DynoError) -> None:
    _tell(fault=[type(error).__name__, error.problem, error.remedy])


def _watch(engine: Kept, copier: threading.Thread, ended: threading.Event) -> None:
    try:
        with own_faults():  # or the harness would wait for ever
            ending = engine.wait()
    except RunnerError as error:
        _tell_fault(error)
    else:
        ended.set()
        copier.join(timeout=1)  # a surviving child may hold the pipe open
        _tell(ending=ending)


def _choose(order: dict[str, Any]) -> Kept:
    if "container" in order:
        from tokendyno.launch.keeper.container import Container

        return Container(order["container"])
    if "job" in order:
        from tokendyno.launch.keeper.job import Job

        return Job(order["job"], _tell)
    if "scripts" in order:
        from tokendyno.launch.keeper.scripts import Scripts

        return Scripts(**order["scripts"])
    from tokendyno.launch.keeper.process import Process

    return Process(**order["process"])


def main() -> None:
    # Signals meant for the job reach the harness, which then closes the pipe. A handler, unlike SIG_IGN,
    # is not inherited by the engine.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    line = sys.stdin.readline()
    if not line.endswith("\n"):
        return
    order = json.loads(line)
    for value in order["secrets"]:
        secrets.remember(value)
    engine, copier, ended = _choose(order), None, threading.Event()
    log = LogWriter(Path(order["log"]), lambda why: _tell(log_lost=why))
    try:
        _tell(pid=engine.start())
        copier = threading.Thread(target=log.copy, args=(engine.output(),), daemon=True)
        copier.start()
        threading.Thread(target=_watch, args=(engine, copier, ended), daemon=True).start()
        sys.stdin.read()
    except DynoError as error:
        _tell_fault(error)
    finally:
        if not ended.is_set():
            log.mark_stop()
        try:
            engine.remove(GRACE_S)
        except RunnerError as error:  # the harness no longer listens, if it still lives
            problem = secrets.scrub(error.problem)
            print(f"tokendyno: {problem}\n  next: run `tokendyno clean`", file=sys.stderr)
        if copier:
            copier.join(timeout=1)  # the engine's last words may name a fault


if __name__ == "__main__":
    main()
