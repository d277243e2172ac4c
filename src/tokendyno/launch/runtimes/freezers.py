"""Stops an engine and lets it go on, quickly enough for turns of a few milliseconds."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from tokendyno.common.errors import RunnerError
from tokendyno.launch.docker_daemon import connect, docker_faults

# `docker pause` starts a program for each call, and the host's process ids may be out of our reach or
# sight. To a shell inside, -1 means every process of the container but itself and the init.
# Its input also ends when the harness is killed, so the last word is always "go on".
_SHELL = 'while read -r name; do kill -s "$name" -- -1 2>/dev/null; echo; done; kill -s CONT -- -1'
_ANSWER_S = 30
_EMPTY_LINE = b"\x01\x00\x00\x00\x00\x00\x00\x01\n"  # Docker's header and the shell's empty line


class Freezer:
    """Neither call fails for an engine that has died: its load will show that."""

    def freeze(self) -> None:
        self._send(signal.SIGSTOP)

    def thaw(self) -> None:
        self._send(signal.SIGCONT)

    def _send(self, number: signal.Signals) -> None:
        pass


class Gone(Freezer):
    """For an engine that died before it could be frozen."""


class _Processes(Freezer):
    def __init__(self, processes: Sequence[psutil.Process]) -> None:
        self._processes = processes

    def _send(self, number: signal.Signals) -> None:
        for process in self._processes:
            try:
                process.send_signal(number)
            except psutil.NoSuchProcess:
                continue
            except psutil.AccessDenied as error:
                raise RunnerError(f"process {process.pid} of the engine belongs to another user") from error


@contextmanager
def process_freezer(keeper: int) -> Iterator[Freezer]:
    """For the keeper's descendants as they are now."""
    processes = []
    with suppress(psutil.NoSuchProcess):
        processes = psutil.Process(keeper).children(recursive=True)
    freezer = _Processes(processes)
    try:
        yield freezer
    finally:
        freezer.thaw()


class _Shell(Freezer):
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def _send(self, number: signal.Signals) -> None:
        self.tell(number.name.removeprefix("SIG"))

    def tell(self, name: str) -> bool:
        """Whether the shell has sent that signal."""
        answer = b""
        try:
            self._connection.sendall(f"{name}\n".encode())
            while len(answer) < len(_EMPTY_LINE):
                part = self._connection.recv(len(_EMPTY_LINE) - len(answer))
                if not part:
                    break
                answer += part
        except TimeoutError as error:
            raise RunnerError(f"Docker did not pass on a signal within {_ANSWER_S} s") from error
        except OSError:  # the container is gone
            return False
        return answer == _EMPTY_LINE


@contextmanager
def container_freezer(container: str) -> Iterator[Freezer]:
    with docker_faults("open a shell in the engine's container"):
        api = connect().api
        run = api.exec_create(container, ["sh", "-c", _SHELL], stdin=True, user="0")["Id"]
        stream: Any = api.exec_start(run, socket=True)
    with stream, stream._sock as connection:  # the SDK hands out the reading side only
        connection.settimeout(_ANSWER_S)
        shell = _Shell(connection)
        if not shell.tell("CONT"):
            raise RunnerError("the image has no `sh` with which to freeze the engine")
        try:
            yield shell
        finally:
            shell.thaw()
