import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
import yaml

from tests.support.histories import History
from tests.support.project import QUICK
from tests.support.real import ROOT
from tokendyno.cli import main
from tokendyno.data.bisection import Probe
from tokendyno.data.evidence import Crash
from tokendyno.jobs.bisect.probe import Prober

FAST = "--ttft-ms=5\n--itl-ms=2"


class Project:
    """A matrix whose one target is the scripted server, told how to behave by each commit's `flags` file."""

    def __init__(self, folder, command, tokenizer):
        self.folder, self.history = folder, History(folder / "the engine")
        self.starts_file, self.matrix, self.json = (
            folder / name for name in ("starts", "m.yaml", "out.json")
        )
        self.target = {
            "engine": "openai",
            "command": [*command, f"--starts-file={self.starts_file}", "@{checkout}/flags"],
            "model": "scripted",
            "tokenizer": str(tokenizer),
            "hardware": ["cpu"],
            "workloads": ["chat"],
            **QUICK,
        }
        self.workload = {"prompts": 2, "input_tokens": 8, "output_tokens": 4}
        self.write_matrix()

    def write_matrix(self):
        hardware, workloads = {"cpu": {"accelerator": "cpu"}}, {"chat": self.workload}
        matrix = {"hardware": hardware, "workloads": workloads, "targets": {"t": self.target}}
        self.matrix.write_text(yaml.safe_dump(matrix))

    def commits(self, count, changes):
        """`changes` gives further flags by commit number; each holds until the next."""
        changes = {0: "", **changes}
        return [
            self.history.commit(
                f"Commit {n}", **({"flags": f"{FAST}\n{changes[n]}".strip()} if n in changes else {})
            )
            for n in range(count)
        ]

    def arguments(self, good, bad, *more):
        words = ["--repo", self.history.folder, "--good", good, "--bad", bad, "--matrix", self.matrix]
        return [str(word) for word in (*words, "--json", self.json, *more)]

    def bisect(self, good, bad, *more):
        return main(["bisect", *self.arguments(good, bad, *more)])

    def tool(self, *arguments, script=ROOT / "tools/bisect.py", **options):
        command = [sys.executable, script, *arguments]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )

    @property
    def answer(self):
        return json.loads(self.json.read_text())

    @property
    def starts(self):
        return self.starts_file.read_text().splitlines() if self.starts_file.exists() else []


@pytest.fixture
def project(tmp_path, monkeypatch, scripted_command, tokenizer_path):
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path / "cache"))
    return Project(tmp_path, scripted_command, tokenizer_path)


@pytest.fixture
def paper_probes(project, monkeypatch):
    """Reads each revision's result from its files instead of starting it; gives the revisions asked for.

    Every file called `slow*` doubles TPOT, `broken` does not build, and `crash` crashes.
    """
    asked = []

    def probe(_, revision, symptom, most_starts):
        asked.append(revision)
        files, made = project.history.git("ls-tree", "--name-only", revision).split(), {}
        if "broken" in files:
            return Probe(revision=revision, at=datetime.now(UTC), skipped="it does not compile")
        if "crash" in files:
            made["crash"] = Crash(kind="engine_death", line="it died")
        else:
            made["values"] = {"tpot_ms.p50": 10 * 2 ** sum(name.startswith("slow") for name in files)}
        return Probe(revision=revision, at=datetime.now(UTC), record="none.json", **made)

    monkeypatch.setattr(Prober, "__call__", probe)
    return asked
