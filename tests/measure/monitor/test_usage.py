"""The arithmetic, mostly on scripted snapshots."""

import os
import sys
import time
from contextlib import ExitStack
from subprocess import PIPE, Popen, run

import psutil
import pytest

from tokendyno.measure.monitor import usage
from tokendyno.measure.monitor.usage import Idle, Snapshot, UsageWatch

PID = 2**22 + 1  # above any real one
WORKER, SPINNER, LATE = (PID, 1), (PID, 2), (PID, 3)


@pytest.fixture
def watch(monkeypatch):
    def run(*readings):
        """One a second: each thread's seconds so far, or None once the engine is dead."""
        watcher = UsageWatch(PID, Idle(0.9, {WORKER: 0.0, SPINNER: 0.9}))
        for second, threads in enumerate(readings):
            seen = Snapshot(second, {PID: sum(threads.values())}, threads, 100) if threads else Snapshot()
            monkeypatch.setattr(usage, "snapshot", lambda family, threads, seen=seen: seen)
            watcher.read(second == 0, second == len(readings) - 1)
        return watcher

    return run


def test_the_wait_for_the_first_request_does_not_dilute_a_saturated_thread(watch):
    watcher = watch(*({WORKER: 50 + max(0, second - 2), SPINNER: 0.9 * second} for second in range(6)))
    assert [(thread.cores, thread.idle_cores) for thread in watcher.threads] == [(1, 0), (0.9, 0.9)]
    assert [sample.cores for sample in watcher.samples()] == [None, 0.9, 0.9, 1.9, 1.9, 1.9]


def test_a_late_blip_does_not_make_a_light_thread_look_saturated(watch):
    watcher = watch(
        *({WORKER: 0.08 * second, SPINNER: 0.9 * second} for second in range(19)),
        {WORKER: 1.9, SPINNER: 17.1},
    )
    assert [thread.cores for thread in watcher.threads] == [0.9, 0.1]


def test_a_thread_that_is_born_during_the_load_has_no_idle_use(watch):
    watcher = watch({WORKER: 0}, {WORKER: 0.5}, {WORKER: 1, LATE: 0.5})
    assert [(thread.cores, thread.idle_cores) for thread in watcher.threads] == [(0.5, 0), (0.25, None)]


def test_the_samples_outlive_a_crash(watch):
    watcher = watch({WORKER: 0}, {WORKER: 0.5}, None)
    assert [(sample.cores, sample.memory_bytes) for sample in watcher.samples()] == [(None, 100), (0.5, 100)]


@pytest.mark.parametrize(
    ("used_s", "others_s", "starved_s"),
    [(10, 20, 4), (10, 1, 1), (4.5, 20, 0)],
    ids=["a busy neighbour", "its own threads", "a thread that mostly sleeps"],
)
def test_only_the_waits_of_a_busy_thread_for_other_programs_are_starvation(
    monkeypatch, used_s, others_s, starved_s
):
    seen = [Snapshot(0, {PID: 0}), Snapshot(10, {PID: used_s - 4}, {WORKER: used_s}, queued={WORKER: 4})]
    others = iter([100, 100 + others_s])
    monkeypatch.setattr(usage, "snapshot", lambda family, threads: seen.pop(0))
    monkeypatch.setattr(usage, "seconds_of_others", lambda ours: next(others))
    watcher = UsageWatch(PID, Idle())
    watcher.read(True, False)
    watcher.read(False, True)
    assert watcher.starved_s == starved_s


def test_a_process_that_shares_its_core_with_another_is_starved():
    spin = (
        "import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nprint(flush=True)\nwhile 1: pass"
    )
    with ExitStack() as stack:
        for _ in range(2):
            spinner = stack.enter_context(Popen([sys.executable, "-c", spin], stdout=PIPE))
            stack.callback(spinner.kill)
            spinner.stdout.readline()
        watcher = UsageWatch(spinner.pid, Idle())
        watcher.read(True, False)
        time.sleep(1)
        watcher.read(False, True)
    assert watcher.starved_s > 0.25


def test_a_child_that_has_ended_is_not_another_program(monkeypatch):
    host = psutil.cpu_times()
    monkeypatch.setattr(psutil, "cpu_times", lambda: host)
    before = usage.seconds_of_others([os.getpid()])
    run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
    assert before - usage.seconds_of_others([os.getpid()]) > 0.25
