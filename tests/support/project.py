"""A user's project in a temporary folder, driven through the real commands."""

import json
import os
import shutil
import subprocess
import sys
import time
from types import MappingProxyType

import psutil
import yaml

from tests.support.real import ROOT

CHAT = {"prompts": 4, "input_tokens": 8, "output_tokens": 4, "concurrency": 4}
BURST = {"prompts": 32, "input_tokens": 8, "output_tokens": 2, "stability": True}
QUICK = {"answers": False, "linger_s": 0}  # each costs seconds a start; their own tests turn them on
# Options of the scripted server, for a start that must count even if a busy machine holds the client up.
UNHURRIED = ("--ttft-ms=400", "--itl-ms=200")
HARDWARE = {"cpu": {"accelerator": "cpu"}, "h100": {"accelerator": "nvidia", "device": "H100"}}


class Project:
    # Wide, since only planted changes of several times may count on a busy machine.
    defaults = MappingProxyType({"tolerance": "50%", "baseline_starts": 3} | QUICK)

    def __init__(self, folder, scripted_command, tokenizer):
        self.folder, self.env = folder, {"CUDA_VISIBLE_DEVICES": ""}
        self._command, self._tokenizer = scripted_command, tokenizer
        self.python, self.wrapper = sys.executable, []
        self._starts = folder / "starts.txt"
        (folder / "perf_tests").mkdir(parents=True)
        for test in (ROOT / "perf_tests").glob("test_*.py"):
            shutil.copy(test, folder / "perf_tests")

    def scripted(self, *options, **keys):
        """A target that is the scripted server."""
        command = [*self._command, "--starts-file", str(self._starts), *map(str, options)]
        target = {"engine": "openai", "command": command, "model": "m", "tokenizer": str(self._tokenizer)}
        return target | {"hardware": "cpu", "workloads": ["chat"]} | keys

    def faulty(self, *options, **keys):
        """A target that is the scripted server with answers, which are checked."""
        return self.served_by("faulty_engine", *options, **{"answers": True} | keys)

    def served_by(self, server, *options, **keys):
        """A target that is another of the scripted servers."""
        target = self.scripted(*options, **keys)
        return target | {"command": [word.replace("scripted_engine", server) for word in target["command"]]}

    def write(self, targets, workloads=None, **sections):
        defaults = self.defaults | sections.pop("defaults", {})
        workloads = {"chat": CHAT, "burst": BURST} | (workloads or {})
        matrix = {"defaults": defaults, "hardware": HARDWARE, "workloads": workloads, "targets": targets}
        (self.folder / "perf_tests/matrix.yaml").write_text(
            yaml.safe_dump(matrix | sections, sort_keys=False)
        )

    def begin(self, module, *arguments):
        self._starts.unlink(missing_ok=True)
        return subprocess.Popen(
            [*self.wrapper, self.python, "-m", module, *map(str, arguments)],
            cwd=self.folder,
            env={name: value for name, value in os.environ.items() if "XDIST" not in name} | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def _finish(self, module, arguments, expect):
        with self.begin(module, *arguments) as process:
            try:
                output = process.communicate(timeout=900)[0]
            finally:
                process.kill()
        assert process.returncode == expect, output
        assert "Traceback" not in output.partition("end of log")[0], output
        return output

    def tokendyno(self, *arguments, expect=0):
        return self._finish("tokendyno", arguments, expect)

    def pytest(self, *arguments, expect=0):
        return self._finish("pytest", ("perf_tests", "-ra", *arguments), expect)

    @property
    def starts(self):
        """Process ids of the scripted servers that the last command started, none beside another."""
        lines = self._starts.read_text().splitlines() if self._starts.exists() else []
        assert not any("overlap" in line for line in lines)
        return [int(line.split()[1]) for line in lines]

    @property
    def summary(self):
        return json.loads((self.folder / "results/summary.json").read_text())

    @property
    def cases(self):
        return {case["id"]: case for case in self.summary["cases"]}

    @property
    def outcomes(self):
        return {name: case["outcome"] for name, case in self.cases.items()}

    @property
    def logs(self):
        return "".join(log.read_text() for log in sorted(self.folder.glob("results/starts/*/engine.log")))


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
