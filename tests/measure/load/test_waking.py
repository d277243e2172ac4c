import os
import platform
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.measure.load.wire_server import Exchange, serve
from tokendyno.measure.load.waking import waking_at_once

KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
SCHEDULING = Path("/proc/thread-self/sched")

pytestmark = pytest.mark.skipif(
    KERNEL < (6, 12) or not SCHEDULING.exists(), reason="this kernel takes or shows no time slice"
)


def slice_ns():
    return int(re.search(r"se\.slice\s*:\s*(\d+)", SCHEDULING.read_text())[1])


def test_a_load_has_short_slices_and_the_next_engine_the_usual_ones(load):
    usual, seen = slice_ns(), []

    def abort():
        seen.append(slice_ns())
        return True

    with serve(Exchange.begin) as server:  # which never answers
        load(server.url, abort=abort)
    assert set(seen) == {100_000}
    assert slice_ns() == usual > 100_000


def test_the_priority_and_the_policy_that_the_user_set_are_kept():
    def scheduling():
        return os.getpriority(os.PRIO_PROCESS, 0), os.sched_getscheduler(0)

    def in_a_humble_thread():
        os.setpriority(os.PRIO_PROCESS, 0, 19)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        with waking_at_once():
            during = scheduling()
        return during, scheduling()

    with ThreadPoolExecutor(1) as thread:
        assert set(thread.submit(in_a_humble_thread).result()) == {(19, os.SCHED_BATCH)}
