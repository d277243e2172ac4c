import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.factories import CPU, H100
from tests.support.nvml import GIB, uuid_of
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.launch.accelerators import lease as leasing
from tokendyno.launch.accelerators.lease import lease, try_lock

HOLDER = """
import sys
from tokendyno.launch.accelerators.lease import lease
from tokendyno.common.progress import Progress
from tokendyno.data.specs import Hardware
with lease(Hardware(name="h100", accelerator="nvidia"), 1, Progress()) as devices:
    print(devices[0].id, flush=True)
    sys.stdin.read()
"""


class Notes(Progress):
    def __init__(self, then=lambda: None):
        self.texts, self._then = [], then

    def note(self, text):
        self.texts.append(text)
        self._then()


@contextmanager
def another_harness():
    """Holds GPU 0. It finds the stand-in library as it would find the real one."""
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline().decode().strip() == uuid_of(0)
        yield other


def take(count=1, progress=None):
    with lease(H100, count, progress or Progress()) as devices:
        return [device.id for device in devices]


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(leasing, "DRAIN_S", 0.05)
    monkeypatch.setattr(leasing, "_POLL_S", 0.01)


def test_two_harnesses_share_a_host(gpus, monkeypatch):
    gpus(4)
    with another_harness() as other:
        assert take(1) == [uuid_of(1)]
        assert take(2) == [uuid_of(2), uuid_of(3)]  # not 1 and 2, which may lack a link
        with monkeypatch.context() as patch:
            patch.setattr(leasing, "LOCK_WAIT_S", 0.2)
            with pytest.raises(RunnerError, match="another tokendyno has held"):
                take(4)
        notes = Notes(then=other.kill)
        assert len(take(4, notes)) == 4
        assert notes.texts == ["waiting for the 'h100' devices: another tokendyno run holds them"]


def test_a_busy_device_is_passed_over_waited_for_or_refused(gpus):
    stand_in = gpus(2)
    stand_in.set(0, job_pid=4242, job_bytes=70 * GIB)
    assert take(1) == [uuid_of(1)]
    with pytest.raises(RunnerError, match=f"{uuid_of(0)} is busy: process 4242 holds 70.0 GiB"):
        take(2)
    assert len(take(2, Notes(then=lambda: stand_in.set(0, job_pid=None)))) == 2


def test_a_device_that_does_not_drain_is_reported_and_unlocked(gpus):
    stand_in, notes = gpus(), Notes()
    with lease(H100, 1, notes):
        stand_in.set(0, used_bytes=70 * GIB)
    assert notes.texts == [f"0.05 s after the engine stopped, device {uuid_of(0)} is busy: 70.0 GiB in use"]
    stand_in.set(0, used_bytes=0)
    assert take() == [uuid_of(0)]


def test_an_interrupt_does_not_wait_for_the_drain(gpus):
    stand_in, notes = gpus(), Notes()

    def interrupted():
        with lease(H100, 1, notes):
            stand_in.set(0, used_bytes=70 * GIB)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert notes.texts == []


def test_too_few_devices(gpus):
    gpus(2)
    with pytest.raises(RunnerError, match="needs 8 x H100, and this runner has 2 x NVIDIA H100"):
        take(8)


def test_a_process_never_waits_for_itself(gpus):
    gpus()
    with lease(H100, 1, Progress()), pytest.raises(RunnerError, match="already runs an engine"):
        take()


def test_the_cpu_is_never_locked():
    with lease(CPU, 1, Progress()) as one, lease(CPU, 2, Progress()) as other:
        assert one == other


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a second user")
def test_two_users_share_a_lock_whatever_the_umask():
    def as_nobody(path):
        os.seteuid(65534)
        try:
            with try_lock(path) as ours:
                return ours
        finally:
            os.seteuid(0)

    umask = os.umask(0o077)
    try:
        with tempfile.TemporaryDirectory() as folder:  # tmp_path is closed to other users
            path = Path(folder) / "device.lock"
            path.parent.chmod(0o1777)
            with try_lock(path) as ours:
                assert ours
                assert not as_nobody(path)
            assert as_nobody(path)
    finally:
        os.umask(umask)


def test_a_lock_that_cannot_be_opened_says_what_to_do(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunnerError, match="TOKENDYNO_LOCKS"), try_lock(tmp_path / "file" / "device.lock"):
        pass
