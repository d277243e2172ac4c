"""Which devices there are, whether they are fit for use, and which targets they can serve."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack

from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Device
from tokendyno.data.specs import Hardware, Target
from tokendyno.jobs.doctor.check import Check, failed, named, size_text
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import BUSY_REMEDY, describe_busy, groups, lock_path, try_lock
from tokendyno.launch.accelerators.matching import describe, matching_devices

Need = tuple[Hardware, int]


class Inventory:
    def __init__(self, targets: Sequence[Target], asked: Collection[str]) -> None:
        self.targets = targets
        self._asked = asked
        self.found: dict[str, tuple[Device, ...]] = {}
        self._faults: dict[str, RunnerError] = {}
        for name, accelerator in ACCELERATORS.items():
            try:
                self.found[name] = accelerator.detect()
            except RunnerError as error:
                self._faults[name] = error
        self._needs: dict[Need, list[Target]] = defaultdict(list)
        ours = [target for target in targets if target.on_this_host]
        for target in ours:
            self._needs[target.hardware, target.devices].append(target)
        self._choices = {need: self._groups(*need) for need in self._needs}
        self.launched = [one for one in ours if self._choices[one.hardware, one.devices]]
        self.runnable = [*self.launched, *(one for one in targets if not one.on_this_host)]

    def _groups(self, hardware: Hardware, count: int) -> list[tuple[Device, ...]]:
        if hardware.accelerator in self._faults:
            return []
        size = count if ACCELERATORS[hardware.accelerator].exclusive else 1
        return groups(matching_devices(hardware), size)

    def checks(self) -> Iterator[Check]:
        needed = {hardware.accelerator for hardware, _ in self._needs}
        for name, fault in self._faults.items():
            yield failed(name, fault, stops=name in needed)
        for name, devices in self.found.items():
            if devices:
                yield Check("ok", name, _described(devices))
                yield from _health(name, devices)
                try:
                    yield from self._occupancy(name, devices)
                except RunnerError as error:
                    yield failed(name, error, stops=name in needed)
        yield from self._absent()

    def _occupancy(self, name: str, devices: Sequence[Device]) -> Iterator[Check]:
        if not ACCELERATORS[name].exclusive:
            return
        with ExitStack() as locks:  # so that no run can start on a device between the two questions
            free = [one for one in devices if locks.enter_context(try_lock(lock_path(name, one)))]
            busy = ACCELERATORS[name].busy(free) if free else {}
        if len(free) < len(devices):
            text = f"another tokendyno run holds {len(devices) - len(free)} of the {len(devices)} devices"
            yield Check("warning", name, text, "none is needed: a run takes other devices, or waits its turn")
        stopped = []
        for need, choices in self._choices.items():
            all_busy = all(any(device.id in busy for device in group) for group in choices)
            if need[0].accelerator == name and choices and all_busy:
                stopped += self._needs[need]
        if stopped:
            yield Check("problem", name, f"{describe_busy(busy)}; this stops {named(stopped)}", BUSY_REMEDY)
        elif busy:
            yield Check("warning", name, describe_busy(busy), BUSY_REMEDY)

    def _absent(self) -> Iterator[Check]:
        """One matrix serves many runners, so missing hardware matters only if it was named, or is all."""
        fix = "choose other hardware with -m, or check the driver and the visible-devices variables"
        skipped: Counter[str] = Counter()
        missing: set[str] = set()
        for (hardware, count), targets in self._needs.items():
            if self._choices[hardware, count] or hardware.accelerator in self._faults:
                continue
            kind = hardware.device or hardware.accelerator
            if hardware.name in self._asked and not matching_devices(hardware):
                missing.add(f"'{hardware.name}' was asked for, and this runner has no {kind} device")
            else:
                skipped[f"{count} x {kind}"] += len(targets)
        yield from (Check("problem", "hardware", text, fix) for text in sorted(missing))
        if skipped:
            share = f"{skipped.total()} of {len(self.targets)}"
            text = f"{share} targets would be skipped, for want of {', '.join(skipped)}"
            yield Check("ok", "hardware", text) if self.runnable else Check("problem", "hardware", text, fix)


def _described(devices: Sequence[Device]) -> str:
    first = devices[0]
    alike = all(device.name == first.name for device in devices)
    memory = size_text(first.memory_bytes) if alike and first.memory_bytes else None
    return ", ".join(filter(None, [describe(devices), memory, first.driver and f"driver {first.driver}"]))


def _health(name: str, devices: Sequence[Device]) -> Iterator[Check]:
    for sample in ACCELERATORS[name].sample(devices):
        if sample.throttled_by:
            text = f"device {sample.device} is slowed down: {', '.join(sample.throttled_by)}"
            yield Check("warning", name, text, "check its cooling and power supply")
        if sample.ecc_errors:
            text = f"device {sample.device} has had {sample.ecc_errors} uncorrected memory errors"
            yield Check("warning", name, text, "reboot the runner; if they come back, replace the device")
