"""Accepting, passing and regressing, through both front ends."""

import json
import subprocess

from tests.support.histories import History
from tests.support.nvml import StandInGpus
from tests.support.ports import free_port
from tests.support.project import wait_for
from tokendyno.common import web


def test_a_baseline_is_written_only_on_request_and_then_judges(simulated_project):
    project = simulated_project
    project.write({"a": project.scripted(workloads=["burst", "chat"])})
    output = project.pytest()
    assert "--dyno-case=a/cpu/chat --dyno-accept" in output
    assert "no baseline: output tokens/s" in output
    assert not (project.folder / "baselines").exists()
    assert project.outcomes == {"a/cpu/chat": "no_baseline", "a/cpu/burst": "pass"}
    project.pytest("--dyno-strict", expect=1)
    project.tokendyno("run", "--strict", expect=3)

    project.pytest("--dyno-accept")
    assert len(project.starts) == 5
    (stored,) = project.folder.glob("baselines/*/a/cpu/chat.json")
    baseline = stored.read_text()
    assert len(json.loads(baseline)["starts"]) == 5
    project.tokendyno("run", "--strict")
    assert set(project.outcomes.values()) == {"pass"}

    project.write({"a": project.scripted("--itl-ms", 200, workloads=["burst", "chat"])})
    by_pytest, verdicts = project.pytest(expect=1), project.outcomes
    by_command = project.tokendyno("run", expect=1)
    assert project.outcomes == verdicts == {"a/cpu/chat": "regressed", "a/cpu/burst": "pass"}
    assert project.cases["a/cpu/burst"]["starts"] == 1
    for output in (by_pytest, by_command):
        assert "REGRESSED  a/cpu/chat" in output
        assert "--itl-ms (none) -> 200" in output
        assert "tokendyno ab --case a/cpu/chat --without=--itl-ms" in output
        assert "bisect" not in output
    assert "FAILED perf_tests/test_latency.py::test_time_per_output_token" in by_pytest
    assert "FAILED perf_tests/test_latency.py::test_time_to_first_token" not in by_pytest
    assert stored.read_text() == baseline


def test_absent_hardware_is_skipped_unless_it_was_asked_for(simulated_project):
    project = simulated_project
    project.write({"a": project.scripted(hardware="h100")})
    assert "this runner has no H100 device" in project.pytest()
    assert project.outcomes == {"a/h100/chat": "skipped"}
    for output in (project.pytest("-m", "h100", expect=4), project.tokendyno("run", "-m", "h100", expect=4)):
        assert "h100 was asked for" in output
        assert "(cpu)" in output
    assert "did you mean 'h100'" in project.pytest("-m", "h10", expect=4)


def test_on_stand_in_gpus_devices_are_granted_and_a_throttled_start_is_never_accepted(dyno_project, tmp_path):
    project, gpus = dyno_project, StandInGpus(tmp_path, count=2)
    project.env |= gpus.env
    target = project.scripted(
        "--say", "got $CUDA_VISIBLE_DEVICES", hardware="h100", devices=[2, 4], baseline_starts=1
    )
    project.write({"a": target})
    gpus.set(1, reasons=0x40)
    assert "thermal" in project.tokendyno("run", "-m", "h100", "--accept")
    assert project.outcomes == {"a/h100x2/chat": "inconclusive", "a/h100x4/chat": "skipped"}
    assert not (project.folder / "baselines").exists()
    gpus.set(1, reasons=0x4)  # power capping is normal
    project.pytest("-m", "h100", "--dyno-accept")
    assert (project.folder / "baselines/nvidia-h100-80gb-hbm3/a/h100x2/chat.json").exists()
    assert "got 0,1" in project.logs


def test_a_build_is_judged_against_a_named_reference_with_no_baseline(simulated_project):
    project = simulated_project
    reference = {"command": project.scripted()["command"]}
    project.write({"a": project.scripted("--itl-ms", 200, reference=reference)})
    output = project.tokendyno("run", "--against", "reference", expect=1)
    assert project.outcomes == {"a/cpu/chat": "regressed"}
    assert {sample["arm"] for sample in project.cases["a/cpu/chat"]["samples"]} == {"candidate", "reference"}
    assert "--itl-ms" in output


def test_the_printed_bisect_finds_a_commit_of_the_users_own_work_tree(simulated_project, tmp_path):
    project, history = simulated_project, History(tmp_path / "engine")
    project.env["TOKENDYNO_CACHE"] = str(tmp_path / "cache")
    history.commit(flags="--itl-ms=20")
    project.write(
        {
            "a": project.scripted(
                "@{checkout}/flags", build={"repo": str(history.folder)}, metrics="tpot_ms.p50"
            )
        }
    )
    project.tokendyno("run", "--accept")
    culprit = history.commit(flags="--itl-ms=200")
    assert "side by side" in project.tokendyno("run", expect=1)
    project.tokendyno("run", "--commit", "mistyped", expect=2)
    assert project.outcomes == {"a/cpu/chat": "regressed"}
    assert culprit in project.tokendyno(*project.cases["a/cpu/chat"]["next_steps"][0].split()[1:])


def test_a_reference_that_cannot_be_had_is_an_error_and_costs_no_start(simulated_project):
    project = simulated_project
    project.env["DOCKER_HOST"] = f"unix://{project.folder.parent}/no.sock"
    project.write({"a": project.scripted(reference={"image": "old:1"})})
    project.tokendyno("run", "--against", "reference", expect=4)
    assert (project.outcomes, project.starts) == ({"a/cpu/chat": "error"}, [])


def test_floors_comparisons_and_required_facts_need_no_baseline(simulated_project):
    project = simulated_project
    project.write(
        {
            "quick": project.scripted(at_least={"output_tokens_per_s": 100_000}),
            "slow": project.scripted("--itl-ms", 200),
            "picky": project.scripted(require={"kernel": "Marlin"}),
        },
        comparisons={"slow-keeps-up": {"case": "slow/cpu/chat", "against": "quick/cpu/chat"}},
    )
    output = project.pytest(expect=1)
    assert set(project.outcomes.values()) == {"failed"}
    assert "misses the floor of 100,000" in output
    assert "requires kernel 'Marlin'" in output
    assert "FAILED perf_tests/test_declared.py::test_comparison[slow-keeps-up]" in output
    assert "FAILED perf_tests/test_declared.py::test_floors_and_ceilings[quick/cpu/chat]" in output


def test_an_existing_server_is_measured_and_left_running(dyno_project, scripted_command):
    project, port = dyno_project, free_port()
    url = f"http://127.0.0.1:{port}"
    target = project.scripted(url=f"{url}/v1", api_key_env="MY_KEY")
    del target["command"]
    project.write({"a": target})
    project.env["MY_KEY"] = "open-sesame-1234"
    command = [*scripted_command[:-1], str(port), "--api-key", "open-sesame-1234", "--reject", "ignore_eos"]
    with subprocess.Popen(command) as server:
        try:
            wait_for(lambda: web.get(f"{url}/health"))
            project.tokendyno("run")
            assert project.cases["a/cpu/chat"]["samples"][0]["completed"] == 4
            assert server.poll() is None
        finally:
            server.kill()
    assert "does not generate" in project.tokendyno("run", expect=4)
