"""However the harness ends, nothing of its own is left, and nothing of another's is touched."""

import re
import signal

import psutil
import pytest

from tests.support.project import CHAT, Project, is_running, wait_for

pytestmark = pytest.mark.slow
ENDLESS = CHAT | {"output_tokens": 100_000}


def engine_and_child(project):
    child = wait_for(lambda: re.search(r"child (\d+)", project.logs))
    return [project.starts[-1], int(child[1])]


def under_load(pid):
    return len([one for one in psutil.Process(pid).net_connections() if one.status == "ESTABLISHED"]) >= 4


@pytest.mark.parametrize(
    ("front_end", "number", "phase"),
    [
        ("pytest", signal.SIGINT, "start-up"),
        ("pytest", signal.SIGTERM, "load"),
        ("tokendyno", signal.SIGINT, "load"),
        ("tokendyno", signal.SIGTERM, "start-up"),
        ("tokendyno", signal.SIGKILL, "start-up"),
        ("tokendyno", signal.SIGKILL, "load"),
    ],
)
def test_a_signal_leaves_nothing_behind_and_finished_results_intact(dyno_project, front_end, number, phase):
    project = dyno_project
    slow_start = ["--startup-s", 600] if phase == "start-up" else []
    second = project.scripted("--stubborn-child", *slow_start, workloads=["endless"], metrics=[])
    project.write({"first": project.scripted(metrics=[]), "second": second}, {"endless": ENDLESS})
    with project.begin(front_end, "run" if front_end == "tokendyno" else "perf_tests") as harness:
        ours = engine_and_child(project)
        wait_for(lambda: phase == "start-up" or under_load(ours[0]))
        everything = [process.pid for process in psutil.Process(harness.pid).children(recursive=True)]
        harness.send_signal(number)
        wait_for(lambda: not any(map(is_running, [*ours, *everything])), seconds=10)
        harness.communicate(timeout=30)
    assert harness.returncode != 0
    assert project.outcomes == {"first/cpu/chat": "pass"}
    assert not project.summary["finished"]


@pytest.mark.usefixtures("alone_in_cleaning")
def test_clean_removes_what_a_dead_harness_left_and_spares_a_live_one(
    tmp_path, scripted_command, tokenizer_path
):
    dead, live = (Project(tmp_path / name, scripted_command, tokenizer_path) for name in ("dead", "live"))
    for project in (dead, live):
        project.write({"a": project.scripted("--stubborn-child", "--startup-s", 600)})
    with dead.begin("tokendyno", "run") as doomed, live.begin("tokendyno", "run") as survivor:
        try:
            orphans, others = engine_and_child(dead), engine_and_child(live)
            doomed.send_signal(signal.SIGSTOP)  # or it would notice that its keeper is gone
            psutil.Process(orphans[0]).parent().kill()
            doomed.kill()
            doomed.wait()
            assert f"would remove process {orphans[0]}" in live.tokendyno("clean", "--dry-run")
            assert all(map(is_running, orphans))
            live.tokendyno("clean")
            wait_for(lambda: not any(map(is_running, orphans)), seconds=10)
            assert all(map(is_running, others))
        finally:
            doomed.kill()
            survivor.terminate()
