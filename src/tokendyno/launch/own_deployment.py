"""Takes down what a target's own `start` brought up, and remembers on disk that this is still to do."""

import hashlib
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from tokendyno.common import web
from tokendyno.common.errors import RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.common.secrets import without_own_secrets
from tokendyno.data.base import Spec

_GONE_LIMIT_S = 120  # `scancel` and `helm uninstall` return before the server has ended
_PATIENCE_S = 5


def note_of(url: str) -> Path:
    """The file that exists from before `start` until `stop` has worked."""
    return cache_folder("deployments", f"{hashlib.sha256(url.encode()).hexdigest()[:16]}.json").absolute()


class OwnDeployment(Spec):
    url: str
    ready_paths: tuple[str, ...]
    stop: tuple[str, ...]
    env: dict[str, str]  # on top of the harness's own
    folder: str | None
    limit_s: float  # for `stop`
    pending: bool = True  # it has neither answered nor crashed, so it could come up at any time
    host: str | None = None  # that of the harness, since hosts may share a home

    def is_up(self) -> bool:
        """One that wants a key is up too."""
        replies = (web.get(self.url + path) for path in self.ready_paths)
        return any(reply and reply.status in (200, 401, 403) for reply in replies)

    def is_taken(self) -> bool:
        """By any answer: a refusal may come from a gateway, and an error from an engine that is loading."""
        return bool(web.get(self.url + self.ready_paths[0], timeout_s=_PATIENCE_S)) or self._holds_on()

    def _holds_on(self) -> bool:
        """A busy or frozen server keeps a connection open. A tunnel with nothing behind it hangs up."""
        parts = urlsplit(self.url)
        address = (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        with suppress(OSError), socket.create_connection(address, _PATIENCE_S) as connection:
            try:
                connection.recv(1)
            except TimeoutError:
                return True
        return False

    def run_stop(self, output: int) -> None:
        """`output` is an open file."""
        try:
            status = subprocess.run(
                self.stop,
                env=without_own_secrets(os.environ, self.stop) | self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                timeout=self.limit_s,
                process_group=0,  # a second Ctrl-C must not cut it short
            ).returncode
        except OSError as error:
            raise self._not_stopped(f"cannot be run: {error}") from error
        except subprocess.TimeoutExpired:
            raise self._not_stopped(f"took over {self.limit_s:g} s (`startup_timeout_s`)") from None
        if status:
            raise self._not_stopped(f"exited with status {status}")

    def await_gone(self) -> None:
        limit_s = min(self.limit_s, _GONE_LIMIT_S)
        deadline = time.monotonic() + limit_s
        while self.is_taken():
            if time.monotonic() > deadline:
                raise self._not_stopped(f"succeeded, but the server still answers after {limit_s:g} s")
            time.sleep(0.25)
        note_of(self.url).unlink(missing_ok=True)

    def _not_stopped(self, what: str) -> RunnerError:
        remedy = "take it down by hand, and mend `stop`: it must also succeed when nothing is running"
        return RunnerError(f"{self.url} may still be running: its `stop` {what}", remedy)
