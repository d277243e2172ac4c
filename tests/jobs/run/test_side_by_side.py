"""Rounds, pairs and the memory of earlier runs, through the real commands."""

import json
import signal

import psutil
import pytest

from tests.support.nvml import StandInGpus
from tests.support.project import CHAT, is_running, wait_for
from tokendyno.analysis.sample import assess
from tokendyno.data.store.results import read_record

pytestmark = pytest.mark.slow
# Work, not waiting: a timer runs on while its process is frozen.
WORK = ["--ttft-ms", "0", "--itl-ms", "0"]
FAST, SLOW = ["--burn-ms", "5"], ["--burn-ms", "25"]


def paired(project, args, **keys):
    own = {"args": args, "reference": {"args": FAST}, "side_by_side": True, "metrics": "output_tokens_per_s"}
    return project.scripted(*WORK, **own | keys)


def records(project):
    return [
        json.loads(path.read_text()) for path in sorted(project.folder.glob("results/starts/*/chat.json"))
    ]


@pytest.mark.parametrize(("args", "outcome", "status"), [(FAST, "pass", 0), (SLOW, "regressed", 1)])
def test_a_pull_request_is_judged_in_pairs(dyno_project, args, outcome, status):
    dyno_project.write({"t": paired(dyno_project, args)})
    dyno_project.tokendyno("run", "--against=reference", expect=status)
    result = dyno_project.cases["t/cpu/chat"]
    assert result["outcome"] == outcome
    assert any(sample["side_by_side"] for sample in result["samples"])
    assert len(records(dyno_project)) == result["starts"]


def test_a_declared_comparison_is_judged_in_pairs(simulated_project):
    project, keys = simulated_project, {"side_by_side": True, "metrics": []}
    targets = {"a": project.scripted("--itl-ms=100", **keys), "b": project.scripted(**keys)}
    project.write(targets, comparisons={"a-keeps-up": {"case": "a/cpu/chat", "against": "b/cpu/chat"}})
    output = project.tokendyno("run", expect=1)
    (comparison,) = project.summary["comparisons"]
    assert comparison["outcome"] == "failed"
    assert "side by side" in output


def test_where_it_cannot_be_done_it_says_why_and_goes_one_after_the_other(simulated_project):
    target = paired(simulated_project, ["--ttft-ms", "600"], reference={"args": ["--ttft-ms", "200"]})
    simulated_project.write({"t": target}, {"chat": CHAT | {"rate": 1000}})
    output = simulated_project.tokendyno("run", "--against=reference", expect=1)
    assert "not side by side: a `rate` or `duration_s` goes on" in output
    assert len(simulated_project.starts) >= 5


def test_a_loss_from_waiting_keeps_its_size(dyno_project):
    target = paired(dyno_project, ["--ttft-ms", "900"], reference={"args": ["--ttft-ms", "300"]})
    dyno_project.write({"t": target})
    output = dyno_project.tokendyno("run", "--against=reference", expect=1)
    assert "not side by side: an engine waits for" in output
    assert dyno_project.cases["t/cpu/chat"]["verdicts"][0]["change"] == pytest.approx(-2 / 3, abs=0.05)
    assert len(dyno_project.starts) >= 5


def test_a_users_test_gets_the_first_round(dyno_project):
    project = dyno_project
    project.write({"t": project.scripted("--startup-s", "2", baseline_starts=1)})
    mine = "def test_mine(dyno_measurement):\n    print('saw', dyno_measurement.values['ttft_ms.p50'])\n"
    (project.folder / "perf_tests/test_mine.py").write_text(mine)
    output = project.pytest("--dyno-accept", "-s", "-k", "test_mine")
    first, *later = sorted(
        project.folder.glob("results/starts/*/**/chat.json"), key=lambda path: len(path.parts)
    )
    results = project.folder / "results"
    assert later
    assert (
        f"saw {assess(read_record(results, str(first.relative_to(results)))).values['ttft_ms.p50']}" in output
    )


@pytest.mark.parametrize("count", [1, 2])
def test_spare_devices_are_swapped_between_pairs(dyno_project, tmp_path, count):
    dyno_project.env |= StandInGpus(tmp_path, count=count).env
    say = ["--say", "device $CUDA_VISIBLE_DEVICES"]
    target = paired(
        dyno_project, ["--ttft-ms", "500"], reference={"args": ["--ttft-ms", "50"]}, hardware="h100"
    )
    dyno_project.write({"t": target | {"command": [*target["command"], *say]}})
    output = dyno_project.tokendyno("run", "--against=reference", expect=1)
    devices = {"candidate": [], "reference": []}
    for start in (record["start"] for record in records(dyno_project) if record["start"].get("side_by_side")):
        devices[start["arm"]].append((dyno_project.folder / "results" / start["log"]).read_text().split()[1])
    if count == 1:
        assert "2 engines need 2 devices, and this runner has 1" in output
    else:
        assert len(set(devices["candidate"])) == 2
        assert all(ours != theirs for ours, theirs in zip(*devices.values(), strict=True))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_nothing_stays_frozen_or_alive_after_a_signal(dyno_project, number):
    target = paired(
        dyno_project, [*FAST, "--stubborn-child"], reference={"args": [*SLOW, "--stubborn-child"]}
    )
    dyno_project.write({"t": target}, {"chat": CHAT | {"output_tokens": 50}})
    with dyno_project.begin("tokendyno", "run", "--against=reference") as harness:

        def family():
            return psutil.Process(harness.pid).children(recursive=True)

        def in_turns():
            try:  # a busy machine may disturb the screen, which then takes a further start
                return dyno_project.logs.count("listening") >= 3 and any(
                    one.status() == psutil.STATUS_STOPPED for one in family()
                )
            except psutil.NoSuchProcess:
                return False

        wait_for(in_turns)
        everything = [process.pid for process in family()]
        harness.send_signal(number)
        wait_for(lambda: not any(map(is_running, everything)), seconds=15)
        harness.communicate(timeout=30)
    assert harness.returncode != 0


def test_a_known_regression_costs_one_start_and_points_to_ab(simulated_project):
    project = simulated_project
    project.write({"t": project.scripted(args=["--ttft-ms", "40"])})
    project.tokendyno("run", "--accept")
    project.write({"t": project.scripted(args=["--ttft-ms", "500"])})
    output = project.tokendyno("run", "--history=nights", expect=1)
    assert len(project.starts) >= 3
    assert "tokendyno ab --case t/cpu/chat '--args=--ttft-ms 40'" in output
    assert "bisect" not in output
    assert "confirmed on" in project.tokendyno("run", "--history=nights", expect=1)
    assert len(project.starts) == 1


@pytest.mark.parametrize(
    ("line", "outcome", "status"),
    [
        ("RuntimeError: CUDA error: an illegal memory access was encountered", "crashed", 1),
        ("OSError: [Errno 28] No space left on device", "error", 4),
    ],
)
def test_a_fault_in_a_later_round_is_not_lost(dyno_project, line, outcome, status):
    slow_start = ["--startup-s", "2"]  # which makes further rounds worth their time
    target = dyno_project.scripted(
        *slow_start, "--crash-after", "12", "--crash-line", line, baseline_starts=1
    )
    dyno_project.write({"t": target})
    dyno_project.tokendyno("run", "--accept", expect=status)
    assert dyno_project.outcomes == {"t/cpu/chat": outcome}
    assert not records(dyno_project)[0].get("crash")
    assert not (dyno_project.folder / "baselines").exists()
