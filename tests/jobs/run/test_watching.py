"""An engine is watched from its launch until it is gone, and nothing that was seen is lost."""

import json
import random
import signal
import time
from itertools import chain

import psutil
import pytest

from tests.jobs.run.test_clean_up import ENDLESS, engine_and_child, under_load
from tests.support.project import CHAT, UNHURRIED, is_running, wait_for
from tokendyno.data.specs import Policy

pytestmark = pytest.mark.slow
FAULT = "RuntimeError: CUDA error: an illegal memory access was encountered"
KILLS_IT = """
import json, urllib.request

def test_mine(dyno_engine):
    body = json.dumps({"prompt": "poison", "max_tokens": 2}).encode()
    try:
        urllib.request.urlopen(f"{dyno_engine.url}/v1/completions", body)
    except OSError:
        pass
"""


def crashes(project):
    return {
        name.partition("/")[0]: case["crash"] and case["crash"]["kind"]
        for name, case in project.cases.items()
    }


def only_test(project, text):
    for test in project.folder.glob("perf_tests/test_*.py"):
        test.unlink()
    (project.folder / "perf_tests/test_mine.py").write_text(text)


def test_a_fault_counts_whenever_it_is_logged(dyno_project):
    project = dyno_project
    targets = {
        "start-up": project.faulty("--say", FAULT),
        "idle": project.faulty("--line-when-idle", 2, linger_s=Policy().linger_s),
        "stopping": project.faulty("--line-at-stop"),
        "hardware": project.faulty("--line-at", 3, "--crash-line", "uncorrectable ECC error encountered"),
        "disk-then-crash": project.faulty("--say", "cache: No space left on device", "--crash-after", 2),
    }
    project.write(targets)
    output = project.tokendyno("run", "--accept", expect=1)
    assert project.outcomes.pop("hardware/cpu/chat") == "error"
    assert crashes(project) == dict.fromkeys(targets, "illegal_memory_access") | {"hardware": None}
    assert "hardware_fault" in output
    assert not (project.folder / "baselines").exists()
    late = project.cases["idle/cpu/chat"]
    assert FAULT in (project.folder / "results" / late["log"]).read_text()
    assert json.loads((project.folder / "results" / late["samples"][0]["record"]).read_text())["crash"]


def test_an_engine_that_dies_in_a_users_test_is_red(dyno_project):
    project = dyno_project
    project.write({"a": project.faulty("--die-on", "poison")})
    only_test(project, KILLS_IT)
    project.pytest(expect=1)
    assert project.outcomes == {"a/cpu/dyno_engine": "crashed"}
    assert FAULT in project.tokendyno("report", "results")


def test_a_crash_is_red_though_no_test_asks_for_a_verdict(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted("--crash-after", 6), "b": project.scripted()})
    only_test(project, "def test_mine(dyno_measurement):\n    assert dyno_measurement.start\n")
    output = project.pytest(expect=1)
    assert "2 passed" in output
    assert "CRASHED  a/cpu/chat" in output
    assert (project.outcomes, project.summary["finished"]) == ({"a/cpu/chat": "crashed"}, True)


def test_a_users_failing_test_is_in_the_summary_and_every_report(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted(), "b": project.scripted("--fail-every", 2)})
    mine = "def test_mine(dyno_measurement):\n    assert dyno_measurement.failed, 'too <good>'\n"
    (project.folder / "perf_tests/test_mine.py").write_text(mine)
    project.pytest(expect=1)
    tests = {test["id"]: test["message"] for test in project.summary["failed_tests"]}
    assert "too <good>" in tests.pop("perf_tests/test_mine.py::test_mine[a/cpu/chat]")
    assert not [name for name in tests if "test_mine" not in name], "a verdict is not told twice"
    for form, shown in (
        ([], "<good>"),
        (["--annotations"], "<good>"),
        (["--html", "/dev/stdout"], "&lt;good"),
    ):
        assert f"too {shown}" in project.tokendyno("report", "results", *form)


def in_a_long_load(engine):
    """The warm-up's connections do not last this long."""

    def clients():
        return {one.raddr for one in psutil.Process(engine).net_connections() if one.status == "ESTABLISHED"}

    before = clients()
    time.sleep(0.7)
    return len(before & clients()) >= 4


def test_a_suspended_harness_disturbs_the_start_and_is_no_hang(dyno_project):
    project = dyno_project
    load = CHAT | {"output_tokens": 300, "deadlines": {"progress_s": 1.5, "total_s": 3600}}
    project.write({"a": project.scripted("--stubborn-child", "--itl-ms", 10)}, {"chat": load})
    with project.begin("tokendyno", "run") as harness:
        engine, _ = engine_and_child(project)
        wait_for(lambda: in_a_long_load(engine))
        harness.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        harness.send_signal(signal.SIGCONT)
        output = harness.communicate(timeout=60)[0]
    assert harness.returncode == 0, output
    sample = project.cases["a/cpu/chat"]["samples"][0]
    assert sample["failed"] == 0
    assert "client_suspended" in [finding["kind"] for finding in sample["findings"]]


def test_an_interrupt_keeps_the_cases_of_the_target_in_hand(dyno_project):
    project = dyno_project
    target = project.scripted("--stubborn-child", "--crash-after", 12, workloads=["chat", "again", "endless"])
    project.write({"a": target}, {"again": CHAT, "endless": ENDLESS})
    with project.begin("tokendyno", "run") as harness:
        wait_for(lambda: len(project.starts) == 2 and under_load(project.starts[1]))
        harness.terminate()
        output = harness.communicate(timeout=30)[0]
    assert project.outcomes == {"a/cpu/chat": "no_baseline", "a/cpu/again": "crashed"}
    assert FAULT in output
    assert (harness.returncode, project.summary["finished"]) == (130, False)


def test_an_engine_whose_keeper_is_killed_is_gone_before_the_next(dyno_project):
    project = dyno_project
    first = project.scripted("--stubborn-child", workloads=["endless"])
    project.write({"first": first, "second": project.scripted(*UNHURRIED)}, {"endless": ENDLESS})
    with project.begin("tokendyno", "run") as harness:
        ours = engine_and_child(project)
        wait_for(lambda: under_load(ours[0]))
        psutil.Process(ours[0]).parent().kill()
        harness.communicate(timeout=60)
    assert not any(map(is_running, ours))
    assert len(project.starts) == 2  # which also holds that they did not overlap
    assert project.outcomes == {"first/cpu/endless": "error", "second/cpu/chat": "no_baseline"}


def test_a_crash_in_a_comparisons_own_start_is_its_cases(dyno_project):
    project = dyno_project
    flags = project.folder / "flags"
    then = f'"$@" & sleep 1; echo --crash-after=1 > "{flags}"; wait $!'
    slow = project.scripted(f"@{flags}", metrics=[])
    slow["command"] = ["sh", "-c", then, "sh", *slow["command"]]
    claim = {"case": "slow/cpu/chat", "against": "fast/cpu/chat", "times": 3}
    project.write({"slow": slow, "fast": project.scripted(metrics=[])}, comparisons={"claim": claim})
    flags.write_text("--itl-ms=60\n--startup-s=1.2")
    assert FAULT in project.tokendyno("run", expect=1)
    assert project.outcomes == {"slow/cpu/chat": "crashed", "fast/cpu/chat": "pass"}
    assert FAULT in (project.folder / "results" / project.cases["slow/cpu/chat"]["log"]).read_text()


def test_a_flooded_log_stays_small_and_still_shows_its_crash(dyno_project):
    project = dyno_project
    project.write({"a": project.faulty("--flood-mb", 80, "--line-at", 3, answers=False)})
    project.tokendyno("run", expect=1)
    assert crashes(project) == {"a": "illegal_memory_access"}
    (log,) = project.folder.glob("results/starts/*/engine.log")
    assert log.stat().st_size < 66 << 20
    log.unlink()  # pytest keeps its last temporary folders


def test_a_log_that_cannot_be_written_is_the_runners_error(dyno_project):
    project = dyno_project
    target = project.faulty("--startup-s", 0.5, "--line-at", 3, answers=False)
    fill_the_disk = 'prlimit --pid $PPID --fsize=0 && exec "$@"'  # for the keeper, which writes the log
    target["command"] = ["sh", "-c", fill_the_disk, "sh", *target["command"]]
    project.write({"a": target})
    assert "part of the engine's log is lost" in project.tokendyno("run", expect=4)
    assert project.outcomes == {"a/cpu/chat": "error"}


FAULTS = [
    ["--say", FAULT],
    ["--line-at", 2],
    ["--line-at", 12],
    ["--line-at", 40],
    ["--line-at-stop"],
    ["--crash-after", 0],
    ["--crash-after", 20],
    ["--crash-after", 60],
    ["--fail-first", 4],
    ["--empty-share", 1],
    ["--usage", "triple"],
    ["--text", "bangs"],
    ["--completions-status", 500],
    ["--wrong-above", 12, "--itl-ms", 10],
]
HARMLESS = [
    ["--logprobs"],
    ["--rounding", 0.04],
    ["--hold", 25],
    ["--speculate", 3],
    ["--echo", f"Segmentation fault {FAULT}"],
    ["--say", "WARNING could not write a cache: No space left on device"],
    ["--reject", "stream_options"],
    ["--stop-after", 6],
    ["--no-copying"],
]


def test_any_mix_is_red_if_and_only_if_it_holds_a_fault(dyno_project):
    project, draw = dyno_project, random.Random(13)
    mixes = [(draw.sample(FAULTS, draw.choice((0, 1, 1, 2))), draw.sample(HARMLESS, 3)) for _ in range(12)]
    targets = {}
    for number, (faults, harmless) in enumerate(mixes):
        # Without usage there is no count to be wrong.
        harmless = [
            one
            for one in harmless
            if "stream_options" not in one or not any("--usage" in fault for fault in faults)
        ]
        targets[f"t{number}"] = project.faulty(*chain(*faults, *harmless), workloads=["chat", "burst"])
    project.write(
        targets, {"burst": {"prompts": 48, "input_tokens": 8, "output_tokens": 8, "stability": True}}
    )
    project.tokendyno("run", expect=1)
    red = {
        name.partition("/")[0]
        for name, outcome in project.outcomes.items()
        if outcome in ("crashed", "failed")
    }
    assert red == {f"t{number}" for number, (faults, _) in enumerate(mixes) if faults}
    assert len(red) < len(mixes)
    assert "error" not in project.outcomes.values()
