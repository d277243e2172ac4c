"""The device without an engine: detection, the lease, peaks and a profile."""

import gzip
import json
import math
import subprocess
import sys

import pytest

from tests.gpu.host import HERE
from tests.support.project import wait_for
from tokendyno.analysis.roofline.peaks import peaks_of
from tokendyno.common.progress import Progress
from tokendyno.jobs.doctor import peak_probe
from tokendyno.launch.accelerators.lease import lease, lock_path, try_lock

pytestmark = pytest.mark.real

PLANTED_REPEATS = 16  # as in slowdown.py, which cannot be imported without torch
HOLD_MEMORY = """
import torch
held = torch.ones(1 << 29, device="cuda")
print(torch.cuda.device_count(), torch.cuda.get_device_properties(0).uuid, flush=True)
input()
"""


def test_detection_agrees_with_nvidia_smi(host):
    host.need_gpu()
    query = ["nvidia-smi", "--query-gpu=uuid,name,memory.total,driver_version", "--format=csv,noheader"]
    listed = subprocess.check_output(query, text=True).splitlines()
    (host.recordings / "nvidia-smi.txt").write_bytes(subprocess.check_output(["nvidia-smi", "-q"]))
    for device in host.devices:
        assert f"{device.id}, {device.name}, {device.memory_bytes >> 20} MiB, {device.driver}" in listed


def test_a_lease_locks_its_device_and_grants_no_other(host):
    host.need_gpu()
    with lease(host.hardware, 1, Progress()) as devices:
        (device,) = devices
        with try_lock(lock_path("nvidia", device)) as taken_twice:
            assert not taken_twice
        idle = host.accelerator.sample(devices)[0]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, "-c", HOLD_MEMORY]
        with subprocess.Popen(command, env=host.environment(devices), **pipes) as holder:
            seen_by_cuda = holder.stdout.readline().split()
            busy = host.accelerator.busy(devices)
            holder.communicate("\n")
        host.note(idle=idle.model_dump(), busy=busy)
        assert seen_by_cuda == ["1", device.id.removeprefix("GPU-")]
        assert device.id in busy
        wait_for(lambda: not host.accelerator.busy(devices))
    with try_lock(lock_path("nvidia", device)) as free_again:
        assert free_again


def test_measured_peaks_stay_under_the_published_ones(host):
    host.need_gpu()
    output = host.python("-P", peak_probe.__file__, host.accelerator.torch_device, 2)
    rates = json.loads(output.splitlines()[-1])
    measured = {"bandwidth_gb_s": rates["bytes_per_s"] / 1e9, "tflops": rates["flops_per_s"] / 1e12}
    published = peaks_of(host.devices[0].name)
    host.note(peaks={"measured": measured, "published": published and published.model_dump()})
    for name, value in measured.items():
        assert 0 < value <= (getattr(published, name) if published else math.inf)


def test_a_profile_shows_the_planted_work(host):
    host.python(HERE / "slowdown.py", "profile", host.model, host.accelerator.torch_device, host.recordings)
    traces = [host.recordings / f"trace-{side}.json.gz" for side in ("before", "after")]
    host.project.tokendyno("profile", *traces, "--json", host.recordings / "profile.json")
    rows = json.loads((host.recordings / "profile.json").read_text())["rows"]
    assert {row["kind"] == "kernel" for row in rows} == {host.on_gpu}
    # On a GPU, the activation shares its row with other kernels of the same template.
    category, calls = "kernel" if host.on_gpu else "cpu_op", {}
    for side, trace in zip(("before", "after"), traces, strict=True):
        with gzip.open(trace) as file:
            events = json.load(file)["traceEvents"]
        calls[side] = sum(one.get("cat") == category and "silu" in one["name"] for one in events)
    host.note(profiled_activations=calls, grew_most=rows[0]["name"])
    assert calls["after"] == PLANTED_REPEATS * calls["before"] > 0
    assert max(row["after_calls"] - row["before_calls"] for row in rows) >= calls["after"] - calls["before"]
