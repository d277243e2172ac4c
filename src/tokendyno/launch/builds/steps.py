"""Runs one build command: logged, limited in time, and dead with the harness."""

import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from tokendyno.common.errors import BuildError, RunnerError
from tokendyno.common.formatting import duration
from tokendyno.common.git import environment
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import scrub, without_own_secrets
from tokendyno.launch.builds.runner_faults import FaultReader

_LONGEST_S = 6 * 3600
_LONGEST_LINE = 1 << 16


def run_step(
    argv: Sequence[str], folder: Path, log: Path, what: str, progress: Progress, env: Mapping[str, str] = {}
) -> None:
    """Raises BuildError if the command fails, or RunnerError if its output blames the machine."""
    tail: deque[str] = deque(maxlen=5)
    faults = FaultReader()
    began = time.monotonic()
    # When our end of its input closes, by choice or by SIGKILL, the keeper ends the build.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "tokendyno.launch.builds.keeper", str(folder), *argv],
        env=without_own_secrets(environment(), argv) | dict(env),
        start_new_session=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.stdin
    copier = threading.Thread(target=_copy, args=(process.stdout, log, tail, faults), daemon=True)
    try:
        copier.start()
        while process.poll() is None:
            if time.monotonic() - began > _LONGEST_S:
                raise BuildError(f"the build of {what} took over {_LONGEST_S // 3600} hours", f"read {log}")
            progress.advance("building", duration(time.monotonic() - began))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    finally:
        process.stdin.close()
        process.wait()
        copier.join()
    if process.returncode == 0:
        return
    if process.returncode < 0:
        problem = f"the process that watches the build of {what} was killed by signal {-process.returncode}"
        raise RunnerError(problem, "end what is left of the build, and look for the OOM killer in `dmesg`")
    if faults.fault:
        raise RunnerError(f"this runner cannot build {what}: {faults.fault.line}", faults.fault.remedy)
    last = "".join(f"\n    {line}" for line in tail)
    raise BuildError(f"the build of {what} ended with status {process.returncode}{last}", f"read {log}")


def _copy(output: IO[bytes], log: Path, tail: deque[str], faults: FaultReader) -> None:
    with output:
        while raw := output.readline(_LONGEST_LINE):
            line = scrub(raw.decode(errors="replace"))
            if line.strip():
                tail.append(line.strip()[:300])
                faults.read(line)
            with suppress(OSError), log.open("a", encoding="utf-8") as file:  # the disk may be full
                file.write(line)
