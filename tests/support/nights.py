"""Projects on the simulated engine, driven in this process, at the shipped defaults."""

import argparse
import json
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType

import pytest

from tests.support.project import Project
from tests.support.simulated_engine import TPOT_S, Faults, simulate
from tokendyno.cli import main
from tokendyno.data.launch import Build
from tokendyno.data.nights import Plan, Shard
from tokendyno.data.options import DEFAULT_MATRIX
from tokendyno.data.store.files import write_model
from tokendyno.data.store.results import read_summary, write_record
from tokendyno.data.verdicts import Baseline
from tokendyno.jobs.nightly.merging import merge
from tokendyno.jobs.run import engine_slot, variants
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.launch.builds.recipes import with_checkout

CASE = "t/cpu/chat"
_INTERRUPTED = {"tokendyno": 130, "pytest": pytest.ExitCode.INTERRUPTED}


class Nights:
    """`t` is under test and `u` is always well.

    Where `t` is `tracked`, each engine is a commit that can be started again. Otherwise it is a program
    of the host, which is overwritten.
    """

    def __init__(self, folder, monkeypatch, *, tracked, clock=None):
        monkeypatch.chdir(folder)
        self._monkeypatch, self.tracked, self.launches = monkeypatch, tracked, 0
        self.commits, self.head = {}, None
        self.runner_pace, self.next_start = 1, None
        self.workload = {"prompts": 16, "input_tokens": 32, "output_tokens": 16, "concurrency": 8}
        usual = {"engine": "openai", "model": "m", "tokenizer": "m", "hardware": "cpu", "workloads": ["chat"]}
        self.target = usual | {"command": [str(folder / "bin/serve"), "{port}"]}
        self.matrix = {
            "hardware": {"cpu": {"accelerator": "cpu"}},
            "workloads": {"chat": self.workload},
            "targets": {"t": self.target, "u": usual | {"command": ["true", "{port}"], "metrics": []}},
        }
        if tracked:
            self.target |= {"command": ["{checkout}/serve", "{port}"], "track": {"branch": "main"}}
            self.target["build"] = {"repo": str(folder)}
        for name, stand_in in {
            "prepare": lambda target, _, pinned=None: (
                pinned or Build(commit=self.head if target.build else None)
            ),
            "prepare_revision": lambda _, revision, __: Build(commit=revision),
            "restore": lambda _, build, __: build,
        }.items():
            monkeypatch.setattr(f"tokendyno.jobs.run.variants.{name}", stand_in)
        monkeypatch.setattr("tokendyno.jobs.bisect.probe.prepare_revision", variants.prepare_revision)
        simulate(monkeypatch, self.faults_of, clock)
        self.install(Faults())

    def commit(self, faults):
        name = "-".join(map(str, faults)).replace(".", "")
        self.commits[name] = faults
        return name

    def install(self, faults):
        self.head, program = self.commit(faults), Path("bin/serve")
        program.parent.mkdir(exist_ok=True)
        program.write_text(self.head)
        program.chmod(0o755)

    def faults_of(self, deployment):
        target, build, _ = deployment
        self.launches += 1
        if target.name != "t":
            return Faults(pace=self.runner_pace)
        faults = self.next_start or self.commits[build.commit or Path("bin/serve").read_text()]
        self.next_start = None
        return faults._replace(pace=faults.pace * self.runner_pace * (2 if "--slow" in target.args else 1))

    def tokendyno(self, *arguments):
        Path("perf_tests").mkdir(exist_ok=True)
        Path("perf_tests/matrix.yaml").write_text(json.dumps(self.matrix))
        self.status = main(list(arguments))
        return self.status

    def run(self, *options):
        cases = [] if self.matrix.get("comparisons") else ["--case=t"]
        return self.tokendyno("run", *cases, *options)

    def kill(self, *options, after, outright=True):
        """Runs until so many records are on disk. False if it ended before that."""
        left = [after]

        def write_and_stop(results, record):
            write_record(results, record)
            left[0] -= 1
            if not left[0]:
                shutil.copytree("results", "as-killed")
                raise KeyboardInterrupt

        with self._monkeypatch.context() as patch:
            patch.setattr("tokendyno.jobs.run.engine_slot.write_record", write_and_stop)
            self.run(*options)
        if left[0] <= 0 and outright:  # SIGKILL leaves no time for a summary
            shutil.rmtree("results")
            Path("as-killed").rename("results")
        shutil.rmtree("as-killed", ignore_errors=True)
        return left[0] <= 0

    def in_shards(self, **sections):
        """A nightly in which `u` has other hardware, and so another shard. Gives the merge's exit status."""
        usual = self.matrix
        self.matrix = usual | sections
        self.matrix["hardware"] = usual["hardware"] | {"other": {"accelerator": "cpu"}}
        self.matrix["targets"] = {"t": self.target, "u": usual["targets"]["u"] | {"hardware": "other"}}
        shards = [
            Shard(name=name, hardware=name, runs_on=(), cases=[case])
            for name, case in {"cpu": CASE, "other": "u/other/chat"}.items()
        ]
        write_model(Path("plan.json"), Plan(shards=shards))
        for shard in shards:
            self.tokendyno(
                "run", "--plan=plan.json", f"--shard={shard.name}", f"--results=shards/{shard.name}"
            )
        merged = merge(open_matrix(DEFAULT_MATRIX), Plan(shards=shards), Path("shards"), Path("merged"))
        shutil.rmtree("shards")
        self.matrix = usual
        return merged.exit_status()

    def list_as_known(self, why="upstream"):
        self.matrix["known"] = [{"case": "t", "until": "2999-01-01", "why": why}]

    @property
    def results(self):
        return {one.id: one for one in read_summary(Path("results")).cases}

    @property
    def result(self):
        return self.results[CASE]

    @property
    def baseline(self):
        return Baseline.model_validate_json(next(Path("baselines").rglob("t/cpu/chat.json")).read_text())

    @property
    def baseline_pace(self):
        values = self.baseline.values_of("tpot_ms.p50")
        return round(sum(values) / len(values) / 1000 / TPOT_S, 1)


class SimulatedProject(Project):
    """A `Project` that starts no process. Its engines take the scripted server's two options for timing."""

    defaults = MappingProxyType({})

    def __init__(self, folder, monkeypatch, capfd):
        super().__init__(folder, ["true", "--port", "{port}"], tokenizer="m")
        self._monkeypatch, self._capfd = monkeypatch, capfd
        self._started, self._alive = [], 0
        self._overlapped = False
        simulate(monkeypatch, _timing_of)
        monkeypatch.setattr(engine_slot, "start_engine", self._counting(engine_slot.start_engine))

    def _counting(self, start_engine):
        @contextmanager
        def counted(pending, *arguments):
            self._started.append(pending)
            self._overlapped |= self._alive > 0
            self._alive += 1
            try:
                with start_engine(pending, *arguments) as start:
                    yield start
            finally:
                self._alive -= 1

        return counted

    @property
    def starts(self):
        """Those that the last command made, none beside another."""
        assert not self._overlapped
        return self._started

    def kill(self, *command, when):
        """Ends the command as SIGKILL would, at the first start at which `when()` holds."""
        results, as_killed = self.folder / "results", self.folder / "as-killed"
        start_engine = engine_slot.start_engine

        def start_or_stop(*arguments):
            if when():
                shutil.copytree(results, as_killed)
                raise KeyboardInterrupt
            return start_engine(*arguments)

        module, *arguments = command
        with self._monkeypatch.context() as patch:
            patch.setattr(engine_slot, "start_engine", start_or_stop)
            self._finish(module, arguments, expect=_INTERRUPTED[module])
        shutil.rmtree(results)  # SIGKILL leaves no time for a summary
        as_killed.rename(results)

    def _finish(self, module, arguments, expect):
        self._started, self._overlapped = [], False
        command = {"tokendyno": main, "pytest": _pytest_within_pytest}[module]
        with self._monkeypatch.context() as patch:
            patch.chdir(self.folder)
            for name, value in self.env.items():
                patch.setenv(name, value)
            status = command([str(argument) for argument in arguments])
        output = "".join(self._capfd.readouterr())
        assert status == expect, output
        assert "Traceback" not in output, output
        return output


def _timing_of(deployment):
    """Any other option of the scripted server is an error, so that no test counts on it in vain."""
    target, build, _ = deployment
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
    parser.add_argument("--port")
    parser.add_argument("--starts-file")
    parser.add_argument("--ttft-ms", type=float, default=40)
    parser.add_argument("--itl-ms", type=float, default=20)
    words = [with_checkout(word, target, build) for word in (*target.command[1:], *target.args)]
    options = parser.parse_args(words)
    return Faults(ttft_s=options.ttft_ms / 1000, tpot_s=options.itl_ms / 1000)


def _pytest_within_pytest(arguments):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "path", list(sys.path))
            for name in [name for name in os.environ if "XDIST" in name]:
                patch.delenv(name)
            # That plugin collects all garbage several times, which is slow in a large process.
            return pytest.main([*arguments, "-p", "no:unraisableexception"])
    finally:
        # The next project has files of the same names.
        for test in (*Path().glob("conftest.py"), *Path().glob("perf_tests/*.py")):
            sys.modules.pop(test.stem, None)
