"""Runs a vendor's command-line tool. It comes with the driver, so it cannot be the wrong version."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

from tokendyno.common.errors import RunnerError

_TIMEOUT_S = 30
_NUMBER = re.compile(r"\s*(\d+(?:\.\d+)?)(?:\s*[A-Za-z%]+)?\s*")


def number(value: object) -> float | None:
    """A reading with or without its unit; None for `N/A` and the like."""
    found = _NUMBER.fullmatch(str(value))
    return float(found[1]) if found else None


class Tool(NamedTuple):
    name: str
    also_in: str  # a folder besides PATH
    remedy: str

    @property
    def path(self) -> str | None:
        return shutil.which(self.name, path=os.pathsep.join([*os.get_exec_path(), self.also_in]))

    def fault(self, problem: str) -> RunnerError:
        return RunnerError(f"{self.name} {problem}", self.remedy)

    def run(self, *arguments: str) -> str:
        try:
            command = [self.path or self.name, *arguments]
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired as error:
            raise self.fault(f"did not answer in {_TIMEOUT_S} s") from error
        except OSError as error:
            raise self.fault(f"cannot be run: {error.strerror}") from error
        if done.returncode:
            said = (done.stderr.strip() or done.stdout.strip() or "no message").splitlines()[-1]
            raise self.fault(f"failed with status {done.returncode}: {said[:300]}")
        return done.stdout
