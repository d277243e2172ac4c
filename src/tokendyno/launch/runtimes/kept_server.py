"""The harness's end of a keeper: the handle on an engine that the keeper owns."""

import json
import os
import select
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from tokendyno.common import secrets
from tokendyno.common.errors import BuildError, DynoError, InputError, RunnerError
from tokendyno.data.store.files import write_bytes
from tokendyno.launch.runtimes.base import Ending, Server

_LAUNCH_LIMIT_S = 180
_ERRORS = {error.__name__: error for error in (RunnerError, BuildError, InputError)}


class KeptServer(Server, ABC):
    """It is gone when the `with` block ends, or when the harness dies."""

    log: Path
    _removal_limit_s: float = 60  # a process inside a wedged GPU driver can outlast SIGKILL
    _locks: tuple[int, ...] = ()  # open files, which the keeper then holds until the engine is gone

    def __init__(self, url: str, log: Path) -> None:
        super().__init__(url)
        self.log = log
        self._events: dict[str, Any] = {}

    @abstractmethod
    def _order(self) -> dict[str, Any]:
        """What the keeper is to start."""

    @abstractmethod
    def _remove(self) -> None:
        """Does the keeper's last job, where the keeper was killed."""

    def __enter__(self) -> Self:
        order = self._order() | {"log": str(self.log.absolute()), "secrets": secrets.remembered()}
        write_bytes(self.log, b"")
        # GitHub's runner kills whatever carries its tracking id, which would orphan the container.
        env = {name: value for name, value in os.environ.items() if name != "RUNNER_TRACKING_ID"}
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "tokendyno.launch.keeper"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            bufsize=0,
            start_new_session=True,
            pass_fds=self._locks,
        )
        try:
            assert self._keeper.stdin
            self._keeper.stdin.write(json.dumps(order).encode() + b"\n")
            self.launched_at = time.monotonic()
            if not self._await("pid", _LAUNCH_LIMIT_S):
                raise RunnerError(f"the launch took over {_LAUNCH_LIMIT_S} s", "run `tokendyno doctor`")
        except BaseException:
            self.__exit__()
            raise
        self.pid = self._events["pid"]
        return self

    def __exit__(self, *_: object) -> None:
        assert self._keeper.stdin
        assert self._keeper.stdout
        self._keeper.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._keeper.wait(self._removal_limit_s)
        with suppress(DynoError):  # takes in its last reports, up to the end of the pipe
            self._await("log_lost", 0)
        self._keeper.stdout.close()
        if self._keeper.returncode:
            self._remove()

    def ending(self, wait_s: float = 0) -> Ending | None:
        return Ending(**self._events["ending"]) if self._await("ending", wait_s) else None

    def log_lost(self) -> str | None:
        assert self._keeper.stdout
        if not self._keeper.stdout.closed:
            self._await("log_lost", 0)
        return self._events.get("log_lost")

    def _await(self, event: str, wait_s: float) -> bool:
        assert self._keeper.stdout
        deadline = time.monotonic() + wait_s
        readable = select.poll()  # not `select`: a large load takes descriptors past its limit of 1024
        readable.register(self._keeper.stdout, select.POLLIN)
        while event not in self._events:
            if "fault" in self._events:
                kind, problem, remedy = self._events["fault"]
                raise _ERRORS.get(kind, RunnerError)(problem, remedy)
            if not readable.poll(max(0, deadline - time.monotonic()) * 1e3):
                return False
            lost = ["RunnerError", "the process that watched the engine was killed", "run `tokendyno clean`"]
            line = self._keeper.stdout.readline()
            self._events |= json.loads(line) if line else {"fault": lost}
        return True
