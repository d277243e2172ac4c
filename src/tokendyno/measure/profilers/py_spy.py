"""py-spy, which samples the stacks of an engine's Python processes without stopping them.

It is one static program, so it runs inside an engine's container. That takes no right beyond Docker's.
"""

import json
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tokendyno.common.errors import RunnerError
from tokendyno.data.launch import Build
from tokendyno.data.profiles import Phase
from tokendyno.data.specs import Target
from tokendyno.data.store.traces import Samples, Stack, write_samples
from tokendyno.launch.runtimes.scratch import Scratch
from tokendyno.measure.profilers.base import NothingToSee, Profiler, last_words
from tokendyno.measure.profilers.waves import Waves, input_tokens
from tokendyno.measure.start import Start

_RATE_HZ = 100  # at more, it falls behind on an engine of several processes
_OPTIONS = ("--subprocesses", "--nonblocking", "--nolineno", f"--rate={_RATE_HZ}", "--format=speedscope")
_SECONDS = 6
_ATTACH_LIMIT_S = 60
_ALLOW = "run as root, set kernel.yama.ptrace_scope to 0, or give the target an `image`"


class PySpy(Profiler):
    def check(self, *, in_container: bool) -> None:
        program = _program()
        if in_container:
            return
        # Like an engine, this Python is no child of py-spy.
        idle = [sys.executable, "-c", "print(flush=True); input()"]
        with subprocess.Popen(idle, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as python:
            assert python.stdout
            python.stdout.readline()
            trial = [program, "dump", "--nonblocking", "--pid", str(python.pid)]
            done = subprocess.run(trial, capture_output=True, text=True)
            python.communicate("\n")
        if done.returncode:
            raise RunnerError(f"py-spy cannot read a process: {last_words(done.stderr)}", _ALLOW)

    def prepared(self, target: Target, build: Build, scratch: Scratch) -> Target:
        shutil.copy(_program(), scratch.shared / "py-spy")
        return target.replace(docker_args=(*target.docker_args, "--cap-add=SYS_PTRACE"))

    def record(self, start: Start, waves: Waves, scratch: Scratch, trace: Path) -> None:
        program, stem = scratch.shared / "py-spy", scratch.shared / uuid.uuid4().hex
        output, log, pid = map(stem.with_suffix, (".stacks", ".log", ".pid"))
        arguments = ("record", *_OPTIONS, f"--pid={start.server.own_pid}", f"--output={output}")
        command = shlex.join([str(program), *arguments])
        script = f"echo $$ >{shlex.quote(str(pid))}; exec {command} >{shlex.quote(str(log))} 2>&1"

        def said() -> str:
            with suppress(FileNotFoundError), scratch.file(log) as path:
                return path.read_text(errors="replace")
            return ""

        # If the harness dies, py-spy ends with the engine.
        with ThreadPoolExecutor(1) as background:
            running = background.submit(start.server.run_beside, ["sh", "-c", script])
            try:
                deadline = time.monotonic() + _ATTACH_LIMIT_S
                while "Sampling process" not in said():
                    if running.done():
                        raise _refusal(said() or running.result()[1])
                    if time.monotonic() > deadline:
                        raise RunnerError(f"py-spy did not attach within {_ATTACH_LIMIT_S} s")
                    time.sleep(0.05)
                loads = waves.send("py-spy", seconds=_SECONDS)
                if running.done():  # its samples would be of fewer tokens than were counted
                    raise RunnerError(f"py-spy ended early: {last_words(said())}")
            finally:
                _interrupt(start, pid, running.done)
        if running.result()[0]:
            raise _refusal(said())

        tokens = sum(input_tokens(one) if one.info.pools else int(one.output_tokens.sum()) for one in loads)
        with scratch.file(output) as path:
            write_samples(trace, [Samples(Phase.REQUESTS, tokens, _stacks(path))], _RATE_HZ)


def _program() -> str:
    if program := shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy"):
        return program
    raise RunnerError("py-spy is not installed", "pip install py-spy")


def _interrupt(start: Start, pid: Path, is_over: Callable[[], bool]) -> None:
    """It then writes its samples. Before it has attached, the signal may be lost."""
    deadline = time.monotonic() + _ATTACH_LIMIT_S
    for name in ("INT", "KILL"):
        if not is_over():
            start.server.run_beside(["sh", "-c", f"kill -{name} $(cat {shlex.quote(str(pid))})"])
        while not is_over() and time.monotonic() < deadline:
            time.sleep(0.05)


def _refusal(output: str) -> Exception:
    if "No python processes found" in output:
        return NothingToSee()
    return RunnerError(last_words(output), _ALLOW if "ermission" in output else "")


def _stacks(path: Path) -> Counter[Stack]:
    recording = json.loads(path.read_bytes())
    # A frame without a file is a process, named by its pid and command line.
    names = [frame["file"] and f"{frame['file']}: {frame['name']}" for frame in recording["shared"]["frames"]]
    samples = (sample for thread in recording["profiles"] for sample in thread["samples"])
    stacks = (tuple(names[frame] for frame in sample if names[frame]) for sample in samples)
    return Counter(filter(None, stacks))
