"""`make test-gpu` runs the numbered files, its parts, against the clock. Each part also runs by itself.

Without the Makefile's variables, the same path runs on the CPU with the fewest starts and no time limit.
"""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.gpu.host import HERE, PART_S, Host

_PARTS_OF_TIME = 4  # the whole run may take as long as this many parts
_deadlines = {}  # by file
_hosts = []


def _out_of_time(*_):
    limits = f"{PART_S:g} s a part, {_PARTS_OF_TIME * PART_S:g} s in all"
    pytest.fail(f"out of time ({limits}); next: run this part alone with PARTS=, or raise PART_S=")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A part that hangs must leave time for the others."""
    if not PART_S:
        return
    own = time.monotonic() + PART_S
    whole = min(_deadlines.values(), default=own) + (_PARTS_OF_TIME - 1) * PART_S
    left = _deadlines.setdefault(item.path, min(own, whole)) - time.monotonic()
    if left <= 0:
        _out_of_time()
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.setitimer(signal.ITIMER_REAL, left)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    if PART_S:
        signal.setitimer(signal.ITIMER_REAL, 0)


def pytest_terminal_summary(terminalreporter):
    """The end of the output may be all that comes back from a rented host."""
    for host in _hosts if PART_S else ():
        terminalreporter.section(str(host.recordings / "report.json"))
        for name, fact in host.seen.items():
            terminalreporter.line(f"{name}: {json.dumps(fact)}")


@pytest.fixture
def seconds_left(request):
    """Gives the time that this part still has, for tests that measure for as long as they may."""
    return lambda: _deadlines[request.path] - time.monotonic() if PART_S else 0


@pytest.fixture(autouse=True, scope="session")
def _own_device_locks():
    """These devices are real, so they take the host's real locks."""


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    # A new folder each time, so that an earlier run's recordings never pass for this one's.
    recordings = Path(os.environ.get("TOKENDYNO_TEST_RECORDINGS") or folder / "recordings").absolute()
    recordings.mkdir(parents=True)
    host = Host(os.environ.get("TOKENDYNO_TEST_ACCELERATOR", "cpu"), folder, recordings)
    _hosts.append(host)
    host.python(HERE / "random_model.py", host.model, host.accelerator.torch_device)
    yield host
    shutil.rmtree(host.model)  # pytest keeps its last temporary folders


@pytest.fixture(scope="session")
def accepted(host):
    """The case whose baseline the gate's parts use. More starts would not leave them time for their own."""
    host.write_matrix({"chat": host.load}, baseline_starts=2)
    case = host.run("accept", "--accept")["chat"]
    shutil.copytree(host.project.folder / "baselines", host.recordings / "baselines")
    return case
