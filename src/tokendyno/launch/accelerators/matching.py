"""Which of this machine's devices a `hardware` entry means."""

import re
from collections import Counter
from collections.abc import Sequence

from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Device
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators import ACCELERATORS


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))


def name_matches(wanted: str, name: str) -> bool:
    """By whole words in any order, since L4 is inside L40S and H200 inside GH200."""
    return _words(wanted) <= _words(name)


def matching_devices(hardware: Hardware) -> tuple[Device, ...]:
    return of_one_model(hardware, ACCELERATORS[hardware.accelerator].detect())


def of_one_model(hardware: Hardware, found: Sequence[Device]) -> tuple[Device, ...]:
    """So that starts are comparable. Where several models match, the one with most devices."""
    matches = [device for device in found if name_matches(hardware.device or "", device.name)]
    # A share or a slice carries its GPU's name too, and they would outnumber the whole GPUs beside them.
    for part in ("shared", "mig"):
        matches = [device for device in matches if part not in _words(device.name)] or matches
    counts = Counter(device.name for device in matches)
    model = max(counts, key=lambda name: counts[name], default=None)
    return tuple(device for device in matches if device.name == model)


def device_name(hardware: Hardware, devices: Sequence[Device]) -> str:
    """What baselines are filed under."""
    return devices[0].name if devices else hardware.device or hardware.name


def describe(devices: Sequence[Device]) -> str:
    counts = Counter(device.name for device in devices)
    return ", ".join(f"{count} x {name}" for name, count in counts.items())


def describe_found() -> str:
    """Everything that is here, to follow "this runner has"."""
    parts = []
    for name, accelerator in ACCELERATORS.items():
        try:
            if devices := accelerator.detect():
                parts.append(f"{describe(devices)} ({name})")
        except RunnerError as error:
            parts.append(f"no {name} device ({error.problem})")
    return ", ".join(parts)
