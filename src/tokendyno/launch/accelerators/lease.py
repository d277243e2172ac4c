"""Takes free devices for one start, under a lock each, and hands them back empty."""

import fcntl
import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Device
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.matching import describe_found, matching_devices

_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

Group = tuple[Device, ...]

BUSY_REMEDY = (
    "stop what uses it (`tokendyno clean` removes what dead runs left), "
    "or hide it with the vendor's visible-devices variable"
)
LOCK_WAIT_S = 3600.0  # for another tokendyno, which will finish
DRAIN_S = 60.0  # for memory to come back; a process that holds it longer is not about to leave
_POLL_S = 0.25
_held_here: set[Group] = set()


def lock_path(accelerator: str, device: Device) -> Path:
    # Not TMPDIR, which differs between users and between CI jobs.
    folder = Path(os.environ.get("TOKENDYNO_LOCKS") or "/tmp")
    return folder / f"tokendyno-{accelerator}-{device.id.replace('/', '-')}.lock"


def _create(path: Path) -> None:
    """Readable by all from its first moment, whatever the umask."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}")
    draft.touch(exist_ok=False)
    try:
        draft.chmod(0o444)
        with suppress(FileExistsError):
            path.hardlink_to(draft)
    finally:
        draft.unlink()


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """One lock a device, shared by every user of a host and freed by the kernel when its holder dies.

    `filelock` will not do: it opens for writing and with O_CREAT, which Linux refuses for another user's file
    in /tmp (fs.protected_regular). A descriptor that is open for reading can hold a lock just as well.
    Yields whether the lock is now ours. The file stays: removing it would let two holders in.
    """
    try:
        if not os.path.lexists(path):
            _create(path)
        descriptor = os.open(path, _READ)
    except OSError as error:
        raise RunnerError(
            f"cannot open the device lock {path}: {error.strerror}",
            "remove that file, or set TOKENDYNO_LOCKS to a folder that every runner on this host can write",
        ) from error
    try:
        ours = False
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            ours = True
        yield ours
    finally:
        os.close(descriptor)


def groups(devices: Group, count: int) -> list[Group]:
    """Aligned runs of neighbours. Any other choice may cross a slower link, and so change the result."""
    return [devices[first : first + count] for first in range(0, len(devices) - count + 1, count)]


def describe_busy(busy: dict[str, str]) -> str:
    return "; ".join(f"device {device} is busy: {why}" for device, why in busy.items())


@contextmanager
def lease(hardware: Hardware, count: int, progress: Progress) -> Iterator[Group]:
    accelerator = ACCELERATORS[hardware.accelerator]
    devices = matching_devices(hardware)
    if devices and not accelerator.exclusive:
        yield devices
        return
    if len(devices) < count:
        need = f"hardware '{hardware.name}' needs {count} x {hardware.device or hardware.accelerator}"
        raise RunnerError(f"{need}, and this runner has {describe_found()}", "run `tokendyno doctor`")
    with ExitStack() as locks:
        group = _acquire(hardware, groups(devices, count), locks, progress)
        _held_here.add(group)
        locks.callback(_held_here.discard, group)
        try:
            yield group
        except Exception:  # not an interrupt: a cancelled job has only seconds left
            _drain(hardware, group, progress)
            raise
        _drain(hardware, group, progress)


def _acquire(hardware: Hardware, choices: Sequence[Group], locks: ExitStack, progress: Progress) -> Group:
    choices = [group for group in choices if not any(set(group) & set(held) for held in _held_here)]
    if not choices:
        problem = f"this process already runs an engine on the '{hardware.name}' devices"
        raise RunnerError(problem, "stop that engine first")
    began = locked_at = time.monotonic()
    said = ""
    while True:
        busy: dict[str, str] = {}
        locked = False
        for group in choices:
            # All of a group or none of it, so that two harnesses never wait for each other.
            with ExitStack() as attempt:
                paths = (lock_path(hardware.accelerator, device) for device in group)
                if not all(attempt.enter_context(try_lock(path)) for path in paths):
                    locked, locked_at = True, time.monotonic()
                elif occupied := ACCELERATORS[hardware.accelerator].busy(group):
                    busy |= occupied
                else:
                    locks.push(attempt.pop_all())
                    return group
        if _held_here:  # two harnesses that each hold one group would wait for each other
            raise RunnerError(describe_busy(busy) or "another tokendyno run holds the spare devices")
        if time.monotonic() - locked_at > DRAIN_S and not locked:
            raise RunnerError(describe_busy(busy), BUSY_REMEDY)
        if time.monotonic() - began > LOCK_WAIT_S:
            raise RunnerError(
                f"another tokendyno has held the '{hardware.name}' devices for {LOCK_WAIT_S / 60:g} minutes",
                "run the two jobs in turn, or give each its own devices; `lslocks` names the holder",
            )
        reason = "another tokendyno run holds them" if locked else "they are busy"
        if reason != said:
            progress.note(f"waiting for the '{hardware.name}' devices: {reason}")
            said = reason
        time.sleep(_POLL_S * random.uniform(0.5, 1.5))  # out of step with a rival


def _drain(hardware: Hardware, group: Group, progress: Progress) -> None:
    """Only warns: what was measured stands, and the next lease will refuse the device."""
    deadline = time.monotonic() + DRAIN_S
    while busy := ACCELERATORS[hardware.accelerator].busy(group):
        if time.monotonic() > deadline:
            progress.note(f"{DRAIN_S:g} s after the engine stopped, {describe_busy(busy)}")
            return
        time.sleep(_POLL_S)
