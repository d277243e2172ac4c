"""The machine that `make test-gpu` runs on."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.support.project import Project
from tokendyno.common.progress import Progress
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import lease
from tokendyno.launch.accelerators.matching import matching_devices

HERE = Path(__file__).parent
ROUNDS = ("round-1", "round-2", "round-3")  # one load three times, which shows the noise within a start
LOADS = {
    "nvidia": {"prompts": 32, "input_tokens": 128, "output_tokens": 64, "concurrency": 16},
    "cpu": {"prompts": 16, "input_tokens": 16, "output_tokens": 32, "concurrency": 8},
}
AS_SHIPPED = {"tolerance": "5%", "baseline_starts": 5, "answers": True, "linger_s": 3}
BURST = {"prompts": 1024, "input_tokens": 16, "output_tokens": 8, "stability": True}


class Host:
    """The device under test, a project that serves a random model on it, and what has been seen so far."""

    def __init__(self, accelerator, folder, recordings):
        self.hardware = Hardware(name="device", accelerator=accelerator)
        self.accelerator = ACCELERATORS[accelerator]
        self.devices = matching_devices(self.hardware)
        assert self.devices, f"this host has no {accelerator} device"
        self.on_gpu = accelerator != "cpu"
        self.model, self.recordings = folder / "model", recordings
        self.project = Project(folder / "project", None, None)
        self.project.env = {"HF_HUB_OFFLINE": "1", "TOKENDYNO_CACHE": str(folder / "cache")}
        self._seen = {}

    def write_matrix(self, workloads, **keys):
        load = LOADS[self.hardware.accelerator]
        target = {
            "engine": "transformers",
            "model": str(self.model),
            "args": ["--continuous-batching", "--cb-num-blocks", "256", "--cb-max-batch-tokens", "1024"],
            "env": {"USE_HUB_KERNELS": "NO"},  # there may be no network
            "hardware": "device",
            "max_rounds": 3 if self.on_gpu else 1,  # to keep these tests short
            "workloads": list(workloads),
        }
        self.project.write(
            {"random": target | keys},
            dict.fromkeys(ROUNDS, load) | {"burst": BURST},
            hardware={"device": {"accelerator": self.hardware.accelerator}},
            defaults=AS_SHIPPED if self.on_gpu else {"answers": True},
        )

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
        self._seen |= facts
        (self.recordings / "report.json").write_text(json.dumps(self._seen, indent=1) + "\n")
