"""An engine as a process of this host."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

import psutil

from tokendyno.common.errors import BuildError, RunnerError
from tokendyno.common.installation import with_origin
from tokendyno.common.secrets import without_own_secrets
from tokendyno.data.launch import Build, Command, Launch
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.launch.builds.recipes import uses_checkout
from tokendyno.launch.runtimes import owner
from tokendyno.launch.runtimes.base import Deployment, Leftover
from tokendyno.launch.runtimes.freezers import Freezer, process_freezer
from tokendyno.launch.runtimes.host import HostRuntime, HostServer
from tokendyno.launch.runtimes.launches import environment, shell_line

_START = "TOKENDYNO_START"  # marks the processes of one start
_DEATH_LIMIT_S = 30


class ProcessServer(HostServer):
    def _order(self) -> dict[str, Any]:
        launch = self.launch
        inherited = without_own_secrets(os.environ, launch.argv)
        # Python buffers a pipe, which would hold back the lines that explain a hang.
        env = {"PYTHONUNBUFFERED": "1", **inherited, **environment(launch), owner.VARIABLE: owner.own_mark()}
        env[_START] = str(self.log.absolute())
        cwd = launch.cwd and str(launch.cwd)
        limits = {"cpuset": launch.limits.cpuset, "open_files": launch.open_files}
        return {"process": {"argv": launch.argv, "env": env, "cwd": cwd, **limits}}

    def freezer(self) -> AbstractContextManager[Freezer]:
        return process_freezer(self._keeper.pid)

    def run_beside(self, argv: Sequence[str]) -> tuple[int, str]:
        done = subprocess.run(argv, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, errors="replace")
        return done.returncode, done.stdout

    def _remove(self) -> None:
        deadline = time.monotonic() + _DEATH_LIMIT_S
        while left := list(filter(self._is_left, psutil.process_iter())):
            if time.monotonic() > deadline:
                problem = f"process {left[0].pid} of the engine does not end"
                raise RunnerError(problem, "run `tokendyno clean`")
            for process in left:
                _kill(process)
            time.sleep(0.05)

    def _is_left(self, process: psutil.Process) -> bool:
        """A process may overwrite its variables or leave the keeper's session, but hardly does both."""
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE:
                marked = process.environ().get(_START) == str(self.log.absolute())
                return marked or os.getsid(process.pid) == self._keeper.pid
        return False

    def _owns(self, ancestors: list[psutil.Process]) -> bool:
        # A user's command may start its server through Docker, outside the engine's own tree.
        delegated = any(one.name().startswith(("containerd", "docker")) for one in ancestors)
        return delegated or any(one.pid == self._keeper.pid for one in ancestors)

    def _distributions(self) -> list[Path]:
        program = Path(self.launch.argv[0])
        with suppress(OSError), program.open("rb") as file:
            head = file.read(256)
            if program.name.startswith("python") or (head.startswith(b"#!") and b"python" in head):
                return packages_beside(program)
        return []


class ProcessRuntime(HostRuntime):
    def takes(self, target: Target, build: Build) -> bool:
        return True

    def _adapted(self, launch: Launch, deployment: Deployment, command: Command) -> Launch:
        return launch.replace(cwd=deployment.build.checkout)

    def _server(self, launch: Launch, target: Target, log: Path) -> HostServer:
        argv = list(launch.argv)
        argv[ENGINES[target.engine].program_position] = _program(launch, target)
        return ProcessServer(launch.replace(argv=argv), log)

    def pasteable(self, launch: Launch) -> str:
        return shell_line(launch)

    def check(self, target: Target) -> Path | None:
        launch = self._trial_launch(target)
        yet_to_be_built = target.build and (uses_checkout(target) or target.build.makes_image)
        return None if yet_to_be_built else Path(_program(launch, target))

    def leftovers(self) -> Iterator[Leftover]:
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if owner.is_dead(process.environ().get(owner.VARIABLE, "")):
                    yield Leftover(f"process {process.pid} ({process.name()})", partial(_kill, process))


def packages_beside(program: Path) -> list[Path]:
    """The `.dist-info` folders of the Python environment that it is in."""
    return list(program.parent.parent.glob("lib/python*/site-packages/*.dist-info"))


def _program(launch: Launch, target: Target) -> str:
    name = launch.argv[ENGINES[target.engine].program_position]
    folders = [launch.env.get("PATH", os.environ.get("PATH", "")), str(Path(sys.executable).parent)]
    in_checkout = launch.cwd / name if launch.cwd and "/" in name else None
    if program := shutil.which(str(in_checkout or name), path=os.pathsep.join(folders)):
        return program
    if launch.cwd and in_checkout and in_checkout.is_relative_to(launch.cwd):
        raise BuildError(f"this revision has no program {name}", "check the build command")
    remedy = with_origin(ENGINES[target.engine].install_hint)
    if target.command:
        remedy = "check the target's `command`; an offline benchmark must be beside it"
    raise RunnerError(f"{target.id} needs the program `{name}`, which is missing or not executable", remedy)


def _kill(process: psutil.Process) -> None:
    # With its descendants, since those that set their title (vLLM's workers) overwrite the mark.
    with suppress(psutil.NoSuchProcess):
        for one in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                one.kill()
