"""An engine behind the user's own `start` and `stop` commands, inside its keeper."""

import os
import subprocess
import threading
from collections.abc import Iterator
from typing import Any

from tokendyno.common.errors import RunnerError
from tokendyno.common.secrets import without_own_secrets
from tokendyno.launch.keeper.process import adopt_orphans, end_descendants
from tokendyno.launch.own_deployment import OwnDeployment, note_of

_KILL_LIMIT_S = 5  # what runs under sudo cannot be killed, and must not keep `stop` from running


class Scripts:
    def __init__(self, start: list[str], mark: dict[str, str], deployment: dict[str, Any]) -> None:
        self._start, self._mark, self._deployment = start, mark, OwnDeployment(**deployment)
        # One pipe for both commands, and for whatever they leave in the background.
        self._reading, self._writing = os.pipe()
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        """Gives no process id: the command's own is seldom the engine's."""
        adopt_orphans()
        try:
            self._child = subprocess.Popen(
                self._start,
                env=without_own_secrets(os.environ, self._start) | self._deployment.env | self._mark,
                cwd=self._deployment.folder,
                stdin=subprocess.DEVNULL,
                stdout=self._writing,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            note_of(self._deployment.url).unlink(missing_ok=True)
            raise RunnerError(f"cannot run `start`: {error}", "it runs in the matrix's folder") from error

    def output(self) -> Iterator[bytes]:
        while chunk := os.read(self._reading, 1 << 16):
            yield chunk

    def wait(self) -> dict[str, Any]:
        assert self._child
        status = self._child.wait()
        if not status:  # it has handed the engine over, as `docker compose up --detach` does
            threading.Event().wait()
        return {"status": status}

    def remove(self, grace_s: int) -> None:
        if not self._child:
            return
        # A `start` that is still at work could bring up more after `stop` has run.
        if self._child.returncode is None and not self._deployment.is_up():
            end_descendants(grace_s, _KILL_LIMIT_S)
        try:
            self._deployment.run_stop(self._writing)
        finally:
            os.close(self._writing)
            end_descendants(grace_s, _KILL_LIMIT_S)
        self._deployment.await_gone()
