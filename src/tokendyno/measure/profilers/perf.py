"""Linux's perf, which samples native code from the host, in containers too."""

import re
import shutil
import subprocess
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tokendyno.common.errors import RunnerError
from tokendyno.data.profiles import Phase
from tokendyno.data.store.traces import Samples, Stack, write_samples
from tokendyno.data.timings import Timings
from tokendyno.launch.runtimes.scratch import Scratch
from tokendyno.measure.monitor.usage import family_of
from tokendyno.measure.profilers.base import Profiler, last_words
from tokendyno.measure.profilers.waves import Waves, input_tokens
from tokendyno.measure.start import Start

_RATE_HZ = 499  # not a round number, which could fall in step with a timer
_SECONDS = 5
_WAVES = 6  # their spread is the noise: an engine may batch one wave otherwise, and take another path
# Virtual machines have no other event. There are no stacks, as release builds lack frame pointers.
_RECORD = ("record", "--event=cpu-clock", f"--freq={_RATE_HZ}", "--clockid=monotonic", "--no-buildid")
_SAMPLE = re.compile(
    r"\s*(?P<time>\d+\.\d+):\s+[0-9a-f]+ (?P<symbol>.*) \((?P<file>[/\[].*?)( \(deleted\))?\)"
)
_ALLOW = "run as root, or for an engine that is a process, set kernel.perf_event_paranoid to 2 or less"
_CAP_SYS_PTRACE = 19


class Perf(Profiler):
    def check(self, *, in_container: bool) -> None:
        done = _perf(*_RECORD, "--output=-", "--", "true")
        if done.returncode:
            raise RunnerError(f"perf cannot record: {last_words(done.stderr)}", _ALLOW)
        if in_container and not _may_read_other_users():
            raise RunnerError("perf may not read a container's processes", "run as root")

    def record(self, start: Start, waves: Waves, scratch: Scratch, trace: Path) -> None:
        family = family_of(start.server.pid) if start.server.pid else []
        if not family:
            raise RunnerError("the engine's processes cannot be seen from here", "run with `--pid host`")
        output, pids = scratch.private / "perf.data", ",".join(str(process.pid) for process in family)
        # perf records for as long as this command runs: until its input closes, if need be by our death.
        waiting = ("sh", "-c", "echo; exec cat")
        command = [_program(), *_RECORD, f"--pid={pids}", f"--output={output}", "--", *waiting]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, errors="replace"
        ) as perf:
            assert perf.stdout
            loads = waves.send("perf", _WAVES, _SECONDS) if perf.stdout.readline() else []
            complaint = perf.communicate()[1]
        if perf.returncode or not loads:
            raise RunnerError(last_words(complaint), _ALLOW)

        # Now, since the symbols of a container are read through its live processes.
        done = _perf("script", f"--input={output}", "--fields=time,ip,sym,dso")
        if done.returncode:
            raise RunnerError(last_words(done.stderr))
        write_samples(trace, by_phase(done.stdout, loads, time.time() - time.monotonic()), _RATE_HZ)


def by_phase(listing: str, loads: Sequence[Timings], clock_offset_s: float) -> list[Samples]:
    """A wave is in prefill until each of its requests has a token."""
    moments = [
        load.info.started_at - clock_offset_s + float(moment)
        for load in loads
        for moment in (load.sent.min(), load.first.max(), load.last.max())
    ]
    stretches = [Counter[Stack]() for _ in range(len(moments) + 1)]
    for moment, stack in _samples(listing):
        stretches[bisect_left(moments, moment)][stack] += 1
    found = []
    # Every third lies between two waves.
    for load, prefill, decode in zip(loads, stretches[1::3], stretches[2::3], strict=True):
        decoded = round(float(np.mean(load.chunk_times > load.first.max())) * int(load.output_tokens.sum()))
        found += [Samples(Phase.PREFILL, input_tokens(load), prefill), Samples(Phase.DECODE, decoded, decode)]
    return found


def _samples(listing: str) -> Iterator[tuple[float, Stack]]:
    for sample in filter(None, map(_SAMPLE.fullmatch, listing.splitlines())):
        # Its folder and its version differ between builds.
        library = re.sub(r"\.so[.\d]*$", ".so", Path(sample["file"]).name)
        symbol = sample["symbol"]
        if symbol == "[unknown]":
            symbol = f"(code of {library} without symbols)"
        yield float(sample["time"]), (library, symbol)


def _program() -> str:
    if program := shutil.which("perf"):
        return program
    raise RunnerError("perf is not installed", "install linux-perf (Debian) or linux-tools-generic (Ubuntu)")


def _perf(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([_program(), *arguments], capture_output=True, text=True, errors="replace")


def _may_read_other_users() -> bool:
    held = re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())
    return bool(held and int(held[1], 16) >> _CAP_SYS_PTRACE & 1)
