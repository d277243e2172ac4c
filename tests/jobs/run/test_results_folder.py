"""No run erases another's verdicts, and the exit status tells the truth."""

import json
import socket
import threading
import time
from contextlib import suppress

import pytest

from tests.support import factories as make
from tests.support.project import wait_for
from tokendyno.analysis.diagnosis.changes import slower_tail
from tokendyno.analysis.gate.accept import accepted
from tokendyno.cli import list_command, main
from tokendyno.common import web
from tokendyno.common.errors import InputError
from tokendyno.data.specs import Policy
from tokendyno.data.store.files import read_model
from tokendyno.data.verdicts import Baseline, CaseResult

pytestmark = pytest.mark.slow


def test_a_second_run_leaves_the_first_ones_verdicts_in_sight(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted("--crash-after", 6), "b": project.scripted()})
    project.tokendyno("run", "--case", "a", expect=1)
    project.tokendyno("run", "--case", "b")
    assert list(project.outcomes) == ["b/cpu/chat"]
    first, _ = sorted(project.folder.glob("results/runs/*.json"))
    report = project.tokendyno("report", "results")
    assert "a/cpu/chat: crashed on 20" in report
    assert f"see runs/{first.name}" in report
    assert "<mark>RuntimeError: CUDA error" in project.tokendyno("report", first, "--html", "/dev/stdout")

    (project.folder / "perf_tests/matrix.yaml").write_text("targets: [")
    project.tokendyno("run", expect=2)
    began = project.summary["started_at"][:16].replace("T", " ")
    assert f"Run of {began} UTC" in project.tokendyno("report", "results")


def test_runs_at_once_share_the_summary(dyno_project):
    project = dyno_project
    gate = project.folder / "gate"
    waiting = project.scripted()
    waiting["command"] = [
        "sh",
        "-c",
        f'until [ -e "{gate}" ]; do sleep 0.1; done; exec "$@"',
        "sh",
        *waiting["command"],
    ]
    project.write({"a": waiting, "b": project.scripted("--crash-after", 2)})
    with project.begin("tokendyno", "run", "--case", "a") as first:
        wait_for(lambda: any(project.folder.glob("results/starts/*")))
        project.tokendyno("run", "--case", "b", expect=1)
        gate.touch()
        assert first.wait(60) == 0
    assert project.outcomes == {"a/cpu/chat": "no_baseline", "b/cpu/chat": "crashed"}
    assert project.summary["finished"]


def test_a_strict_run_that_skipped_everything_is_not_green(simulated_project):
    simulated_project.write({"a": simulated_project.scripted(hardware="h100")})
    simulated_project.tokendyno("run")
    simulated_project.tokendyno("run", "--strict", expect=3)
    simulated_project.pytest("--dyno-strict", expect=1)


def test_a_bug_of_ours_is_not_a_regression(monkeypatch, capsys):
    monkeypatch.setattr(list_command, "main", lambda _: 1 / 0)
    assert main(["list"]) == 4
    assert "tokendyno itself failed" in capsys.readouterr().err


def test_a_start_without_a_gated_metric_is_no_baseline():
    sample = make.sample({"output_tokens_per_s": None, "startup_s": 3})
    result = CaseResult(
        id="c", outcome="inconclusive", case=make.case(), provenance=make.provenance(), samples=[sample]
    )
    with pytest.raises(InputError, match="none of the gated metrics"):
        accepted(None, result, None, replace=True)


@pytest.mark.parametrize(
    ("metric", "value"), [("output_tokens_per_s", 0), ("output_tokens_per_s", -5), ("ttft_ms.p50", -1)]
)
def test_an_impossible_baseline_is_refused(tmp_path, metric, value):
    content = make.baseline({metric: 1}).model_dump(mode="json")
    content["starts"][0]["values"][metric] = value
    (tmp_path / "b.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=f"{metric} cannot be {value}"):
        read_model(tmp_path / "b.json", Baseline, "baseline")


def test_a_stored_start_up_time_from_a_clock_step_is_left_out():
    assert make.baseline({"startup_s": -3597}, {"startup_s": 3}).values_of("startup_s") == [3]


def test_a_step_of_the_wall_clock_does_not_reach_the_start_up_time(dyno_project, monkeypatch):
    dyno_project.write({"a": dyno_project.scripted()})
    monkeypatch.chdir(dyno_project.folder)
    real_time = time.time
    monkeypatch.setattr(time, "time", lambda: real_time() - 3600 * bool(dyno_project.starts))
    assert main(["run"]) == 0
    assert 0 < dyno_project.cases["a/cpu/chat"]["metrics"]["startup_s"] < 600


@pytest.mark.parametrize(
    "head", [b"HTTP/1.1 200 OK\r\nX-Drip: ", b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"]
)
def test_a_reply_that_drips_is_cut_off(head):
    def drip():
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(head)
            while True:
                connection.sendall(b"x")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, daemon=True).start()
        assert web.get(f"http://127.0.0.1:{listener.getsockname()[1]}/health", timeout_s=0.3) is None


@pytest.mark.parametrize(
    ("p99", "gated", "told"), [(1000, False, True), (250, False, False), (1000, True, False)]
)
def test_a_tail_that_has_grown_several_times_is_told(p99, gated, told):
    policy = Policy(metrics=["ttft_ms.p99"]) if gated else Policy()
    finding = slower_tail([{"ttft_ms.p99": 90}, {"ttft_ms.p99": 110}], {"ttft_ms.p99": p99}, policy)
    assert bool(finding) == told
    assert not told or "TTFT p99 100 ms -> 1,000 ms" in finding.message


def test_a_passing_case_shows_its_slower_tail(dyno_project):
    project, load = dyno_project, {"prompts": 16, "input_tokens": 8, "output_tokens": 2, "concurrency": 4}
    keys = {"answers": False, "metrics": ["ttft_ms.p50"], "baseline_starts": 1, "tolerance": "300%"}
    project.write({"a": project.faulty("--ttft-ms", 30, **keys)}, {"chat": load})
    project.tokendyno("run", "--accept")
    project.write({"a": project.faulty("--ttft-ms", 30, "--slow-every", 12, **keys)}, {"chat": load})
    assert "the slowest requests got much slower" in project.pytest()
