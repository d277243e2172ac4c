"""Measures the peaks of a CPU, or of a device that no table lists, so that its runs have a ceiling."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from tokendyno.analysis.roofline.peaks import peaks_of
from tokendyno.common.errors import DynoError, RunnerError
from tokendyno.data.evidence import Device
from tokendyno.data.specs import Hardware, Peaks, Target
from tokendyno.data.store.peaks import MeasuredPeaks, read_peaks, write_peaks
from tokendyno.jobs.doctor import peak_probe
from tokendyno.jobs.doctor.check import Check
from tokendyno.jobs.doctor.devices import Inventory
from tokendyno.jobs.doctor.programs import missing_libraries, python_of
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import lock_path, try_lock
from tokendyno.launch.accelerators.matching import matching_devices
from tokendyno.launch.runtimes import runtime_of

# A ceiling must hold for better kernels than torch's, which reach about 80% of a datasheet's figure.
HEADROOM = 1.25
_BUSY_PERCENT = 25
_TIMEOUT_S = 180
_OR_GIVE = "or give `peaks` for this hardware in the matrix"


def checks(inventory: Inventory) -> Iterator[Check]:
    for name, (hardware, devices) in _wanted(inventory).items():
        if peaks := peaks_of(name):
            yield Check("ok", "peaks", f"{name}: {_described(peaks)} (published)")
            continue
        try:
            peaks = _measure(hardware, devices, _python_with_torch(inventory.launched))
            yield Check("ok", "peaks", f"{name}: at most {_described(peaks)} (measured)")
        except RunnerError as error:
            if peaks := read_peaks(name):
                yield Check("ok", "peaks", f"{name}: at most {_described(peaks)} (measured earlier)")
            else:
                problem = f"runs on {name} will have no ceiling: {error.problem}"
                yield Check("warning", "peaks", problem, error.remedy)


def _wanted(inventory: Inventory) -> dict[str, tuple[Hardware, Sequence[Device]]]:
    """By device name: those of the targets, unless the matrix gives their peaks; with no targets, all."""
    kinds = {target.hardware for target in inventory.launched}
    if not inventory.targets:
        found = inventory.found.items()
        kinds = {
            Hardware(name=name, accelerator=name, device=one.name) for name, some in found for one in some
        }
    return {
        devices[0].name: (hardware, devices)
        for hardware in sorted(kinds, key=lambda hardware: hardware.name)
        if not (hardware.peaks and hardware.peaks.tflops and hardware.peaks.bandwidth_gb_s)
        if (devices := matching_devices(hardware))
    }


def _described(peaks: Peaks) -> str:
    return f"{peaks.bandwidth_gb_s:g} GB/s and {peaks.tflops:g} TFLOPS"


def _python_with_torch(targets: Sequence[Target]) -> Path:
    """An engine's own comes first: it is the one that was built for the device."""
    programs = []
    for target in targets:
        with suppress(DynoError):
            programs.append(runtime_of(target).check(target))
    pythons = [python_of(program) for program in dict.fromkeys(programs) if program]
    for python in [*pythons, Path(sys.executable)]:
        if python and not missing_libraries(python, ("torch",)):
            return python
    raise RunnerError("measuring its peaks needs torch", f"pip install torch, {_OR_GIVE}")


def processors_are_busy() -> bool:
    def busy() -> bool:
        percents = psutil.cpu_percent(0.25, percpu=True)
        ours = [percent for cpu, percent in enumerate(percents) if cpu in os.sched_getaffinity(0)]
        return statistics.mean(ours or percents) > _BUSY_PERCENT

    return all(busy() for _ in range(4))


def _free_device(hardware: Hardware, devices: Sequence[Device], locks: ExitStack) -> Device:
    """A device that is doing anything else would give a ceiling that real runs break."""
    accelerator = ACCELERATORS[hardware.accelerator]
    if not accelerator.exclusive and not processors_are_busy():
        return devices[0]
    for device in devices if accelerator.exclusive else ():
        with ExitStack() as attempt:
            ours = attempt.enter_context(try_lock(lock_path(hardware.accelerator, device)))
            if ours and not accelerator.busy([device]):
                locks.push(attempt.pop_all())
                return device
    raise RunnerError("it is too busy to measure", f"run `tokendyno doctor` on the idle runner, {_OR_GIVE}")


def _probe(python: Path, hardware: Hardware, device: Device) -> dict[str, float]:
    accelerator = ACCELERATORS[hardware.accelerator]
    threads = min(len(os.sched_getaffinity(0)), psutil.cpu_count(logical=False) or sys.maxsize)
    command = [str(python), peak_probe.__file__, accelerator.torch_device, str(threads)]
    # The probe's neighbours must not pose as libraries.
    env = {**os.environ, **accelerator.grant([device], hardware, False).env, "PYTHONSAFEPATH": "1"}
    remedy = f"install a torch that is built for the device, {_OR_GIVE}"
    try:
        done = subprocess.run(command, env=env, capture_output=True, errors="replace", timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunnerError(f"the measurement failed: {error}", remedy) from error
    for line in done.stdout.splitlines():  # vendors' libraries print banners
        if line.startswith('{"bytes_per_s"'):
            return dict(json.loads(line))
    said = done.stderr.strip().splitlines()[-1:] or [f"status {done.returncode}"]
    raise RunnerError(f"the measurement failed: {said[0]}", remedy)


def _measure(hardware: Hardware, devices: Sequence[Device], python: Path) -> Peaks:
    with ExitStack() as locks:
        device = _free_device(hardware, devices, locks)
        rates = _probe(python, hardware, device)
    # What a device did once it can do again, so the figures only ever rise.
    before = read_peaks(device.name) or Peaks()
    tflops = max(float(f"{HEADROOM * rates['flops_per_s'] / 1e12:.3g}"), before.tflops or 0)
    peaks = Peaks(
        bandwidth_gb_s=max(float(f"{HEADROOM * rates['bytes_per_s'] / 1e9:.3g}"), before.bandwidth_gb_s or 0),
        tflops=tflops,
        fp8_tflops=2 * tflops if ACCELERATORS[hardware.accelerator].exclusive else None,  # none does more
    )
    write_peaks(MeasuredPeaks(device=device.name, at=datetime.now(UTC), peaks=peaks))
    return peaks
