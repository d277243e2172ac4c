"""The machine that `make test-gpu` runs on."""

import json
import os
import platform
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.project import Project
from tokendyno.common.errors import Exit
from tokendyno.common.progress import Progress
from tokendyno.data.specs import Hardware
from tokendyno.data.store.results import read_record
from tokendyno.data.verdicts import Outcome
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import lease
from tokendyno.launch.accelerators.matching import matching_devices

HERE = Path(__file__).parent
PART_S = float(os.environ.get("TOKENDYNO_TEST_PART_S") or 0)  # a part's time limit; 0 is none
LOADS = {
    "nvidia": {"prompts": 32, "input_tokens": 128, "output_tokens": 64, "concurrency": 16},
    "cpu": {"prompts": 16, "input_tokens": 16, "output_tokens": 16, "concurrency": 8},
}


class Host:
    """The device under test, a project that serves a random model on it, and what has been seen so far."""

    def __init__(self, accelerator, folder, recordings):
        self.hardware = Hardware(name="device", accelerator=accelerator)
        self.accelerator = ACCELERATORS[accelerator]
        self.devices = matching_devices(self.hardware)
        assert self.devices, f"this host has no {accelerator} device; to rehearse, set ACCELERATOR=cpu"
        self.on_gpu, self.load = accelerator != "cpu", LOADS[accelerator]
        self.model, self.recordings = folder / "model", recordings
        self.project = Project(folder / "project", None, None)
        self.project.env = {
            "HF_HUB_OFFLINE": "1",
            "USE_HUB_KERNELS": "NO",
            "TOKENDYNO_CACHE": str(folder / "cache"),
        }
        self.seen = {}
        self.note(
            devices=[device.model_dump() for device in self.devices],
            versions={"python": platform.python_version()}
            | {name: version(name) for name in ("torch", "transformers")},
        )

    def write_matrix(self, workloads, **keys):
        target = {
            "engine": "transformers",
            "model": str(self.model),
            "args": ["--continuous-batching", "--cb-num-blocks", "256", "--cb-max-batch-tokens", "1024"],
            "env": {"USE_HUB_KERNELS": "NO"},  # there may be no network
            "hardware": "device",
            "max_rounds": 3,
            "workloads": list(workloads),
        }
        self.project.write(
            {"random": target | keys},
            workloads,
            hardware={"device": {"accelerator": self.hardware.accelerator}},
            # A GPU gets the shipped tolerance. A CPU is shared with whatever else runs.
            defaults={"answers": True} | ({"tolerance": "5%"} if self.on_gpu else {}),
        )

    def run(self, name, *options):
        """One `tokendyno run`, whose results and output are kept. Gives its cases by workload.

        A red run is returned too, so that its figures are written down before a test judges them.
        """
        results = self.recordings / name
        with (
            (self.recordings / f"{name}.txt").open("w", buffering=1) as kept,
            self.project.begin("tokendyno", "run", "--results", results, *options) as process,
        ):
            try:
                for line in process.stdout:
                    kept.write(line)
                    print(line, end="")  # pytest shows it with a failure
                process.wait()
            finally:
                process.kill()
        assert process.returncode in (Exit.FINE, Exit.RED), "the run reached no verdict"
        cases = json.loads((results / "summary.json").read_text())["cases"]
        assert (process.returncode == Exit.RED) == any(Outcome(case["outcome"]).red for case in cases)
        return {case["id"].rpartition("/")[2]: case for case in cases}

    def record(self, name, case):
        """The first round of a case of the run `name`."""
        return read_record(self.recordings / name, case["samples"][0]["record"])

    def need_gpu(self):
        if not self.on_gpu:
            pytest.skip("a CPU is never locked, and has no telemetry or published peaks")

    def python(self, *arguments):
        """Runs Python on a leased device, as an engine would, and returns what it prints."""
        with lease(self.hardware, 1, Progress()) as devices:
            done = subprocess.run(
                [sys.executable, *map(str, arguments)],
                env=self.environment(devices),
                capture_output=True,
                text=True,
                timeout=300,
            )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def environment(self, devices):
        return os.environ | self.project.env | self.accelerator.grant(devices, self.hardware, False).env

    def note(self, **facts):
        self.seen |= facts
        (self.recordings / "report.json").write_text(json.dumps(self.seen, indent=1) + "\n")

    def note_verdict(self, name, case):
        changes = {one["metric"]: [one["outcome"], one["change"]] for one in case["verdicts"]}
        self.note(**{name: {"outcome": case["outcome"], "starts": case["starts"], **changes}})
