"""A small process that owns one build command: `python -m tokendyno.launch.builds.keeper FOLDER COMMAND...`.

It passes on the command's output and exit status. When the command ends, or the pipe from the harness closes,
as it does on SIGKILL too, it ends all that the command started. A signal to the process group would miss
ninja's jobs, which each have their own, and a compiler cache's server.
"""

import os
import signal
import sys
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread

from tokendyno.common.errors import RunnerError
from tokendyno.launch.keeper.process import Process

_GRACE_S = 1  # between SIGTERM and SIGKILL
_PATIENCE_S = 10  # what a command started through sudo cannot be ended, and may hold its output for good
_CANNOT_START = 127  # as in a shell


def _pass_on_output(build: Process) -> None:
    for chunk in build.output():
        with suppress(OSError):  # the harness is gone
            while chunk:
                written = os.write(sys.stdout.fileno(), chunk)
                chunk = chunk[written:]


def _await_command(pid: int, statuses: SimpleQueue[int]) -> None:
    with suppress(ChildProcessError):  # it was removed meanwhile
        ended, status = os.wait()
        while ended != pid:  # an orphan, which is the keeper's to reap
            ended, status = os.wait()
        code = os.waitstatus_to_exitcode(status)
        statuses.put(code if code >= 0 else 128 - code)


def _await_harness(statuses: SimpleQueue[int]) -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing is ever sent
    statuses.put(128 + signal.SIGTERM)


def main(folder: str, argv: list[str]) -> int:
    # Signals meant for the job reach the harness, which then closes the pipe.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    build = Process(argv, dict(os.environ), folder)
    try:
        pid = build.start()
    except RunnerError as error:
        print(error.problem)
        return _CANNOT_START
    statuses: SimpleQueue[int] = SimpleQueue()
    copier = Thread(target=_pass_on_output, args=(build,), daemon=True)
    copier.start()
    Thread(target=_await_command, args=(pid, statuses), daemon=True).start()
    Thread(target=_await_harness, args=(statuses,), daemon=True).start()
    status = statuses.get()
    remover = Thread(target=build.remove, args=(_GRACE_S,), daemon=True)
    remover.start()
    remover.join(_PATIENCE_S)
    copier.join(_PATIENCE_S)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
