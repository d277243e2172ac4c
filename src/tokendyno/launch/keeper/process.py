"""An engine as a local process, inside its keeper."""

import ctypes
import math
import os
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from tokendyno.common.errors import RunnerError

_PR_SET_CHILD_SUBREAPER = 36


def cpus_of(cpuset: str) -> set[int]:
    spans = (span.split("-") for span in cpuset.split(","))
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def _has_children() -> bool:
    """Reaps the dead and asks the kernel: a scan of /proc misses a child whose parent dies meanwhile."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return False


def adopt_orphans() -> None:
    """They come to the keeper rather than to init, even those that left the engine's session."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def end_descendants(grace_s: int, limit_s: float = math.inf) -> None:
    keeper, deadline = psutil.Process(), time.monotonic() + grace_s
    for process in keeper.children(recursive=True):
        with suppress(psutil.Error):
            process.terminate()
            process.resume()  # a harness that was killed may have left it frozen
    while _has_children() and time.monotonic() < deadline + limit_s:
        # Listed anew each time, since a dying engine may still spawn.
        for process in keeper.children(recursive=True) if time.monotonic() > deadline else ():
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)


@dataclass(repr=False)  # `env` holds secrets
class Process:
    argv: list[str]
    env: dict[str, str]
    cwd: str | None
    cpuset: str | None = None
    open_files: int | None = None

    def start(self) -> int:
        adopt_orphans()
        try:
            if self.cpuset:
                os.sched_setaffinity(0, cpus_of(self.cpuset))
            if self.open_files:
                soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
                resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, self.open_files), hard))
            self._child = subprocess.Popen(
                self.argv,
                env=self.env,
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                process_group=0,
            )
        except (OSError, ValueError) as error:
            remedy = "check the target's `command` and `limits.cpuset`"
            raise RunnerError(f"cannot start {self.argv[0]}: {error}", remedy) from error
        return self._child.pid

    def output(self) -> Iterator[bytes]:
        assert self._child.stdout
        while chunk := self._child.stdout.read(1 << 16):
            yield chunk

    def wait(self) -> dict[str, Any]:
        return {"status": self._child.wait()}

    def remove(self, grace_s: int) -> None:
        end_descendants(grace_s)
