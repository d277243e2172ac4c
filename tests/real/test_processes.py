"""The shipped perf tests on real engines: transformers and vLLM as processes."""

import psutil
import pytest

from tests.support import real
from tests.support.real_runs import BURST, CHAT, WORKLOADS, assert_measured, signal_under_load

pytestmark = pytest.mark.real
# Most processors only emulate the model's own bfloat16, which makes a load much longer.
FLOAT32 = ["--dtype", "float32"]
VLLM_ARGS = ["--enforce-eager", *FLOAT32]


def vllm_target(program):
    return {
        "engine": "vllm",
        "command": [str(program)],
        "model": real.MODEL,
        "dummy_weights": True,
        "answers": True,
        "context_length": 256,
        "args": [*VLLM_ARGS, *real.VLLM_TWO_LAYERS],
        "env": real.VLLM_ENV,
        "hardware": "cpu",
    }


def test_transformers_as_a_process(dyno_project):
    real.hub_files("*.json", "*.safetensors")
    batching = ["--continuous-batching", "--cb-num-blocks", "256", "--cb-max-batch-tokens", "512"]
    args = [*FLOAT32, *batching]
    target = {"engine": "transformers", "model": real.MODEL, "args": args, "hardware": "cpu"}
    dyno_project.write({"smol": target | {"workloads": ["chat", "burst"], "answers": True}}, WORKLOADS)
    assert "1 passed, 3 skipped" in dyno_project.pytest("-m", "cpu")
    provenance = assert_measured(dyno_project, "smol/cpu")
    assert len(provenance["model_revision"]) == 40
    assert "torch" in provenance["facts"]["packages"]
    assert "at 1,024 streams against alone" in dyno_project.cases["smol/cpu/burst"]["answers_checked"]


def test_vllm_as_a_process_and_then_with_its_worker_killed(dyno_project, vllm_program):
    """One start serves both: the last workload is the one that is shot."""
    project = dyno_project
    doomed = BURST | {"output_tokens": 128}
    project.write(
        {"smol": vllm_target(vllm_program) | {"workloads": ["chat", "burst", "doomed"]}},
        WORKLOADS | {"doomed": doomed},
    )
    with project.begin("pytest", "perf_tests", "-m", "cpu") as harness:
        signal_under_load(project, harness, "Worker", "burst", psutil.Process.kill)
        output = harness.communicate(timeout=300)[0]
    assert "1 failed, 1 passed, 3 skipped" in output, output
    facts = assert_measured(project, "smol/cpu")["facts"]
    assert facts["version"].startswith("0.32")
    assert facts["kv_capacity_tokens"] > 0
    assert (
        "the answers were not checked: the weights are dummies" in project.cases["smol/cpu/chat"]["caveats"]
    )
    crash = project.cases["smol/cpu/doomed"]["crash"]
    assert project.outcomes["smol/cpu/doomed"] == "crashed"
    assert (crash["kind"], crash["requests"]) == ("engine_death", 1024)
    assert crash["finished"] < 1024


def test_vllm_with_its_worker_stopped_is_a_hang(dyno_project, vllm_program):
    project = dyno_project
    doomed = BURST | {"output_tokens": 128, "deadlines": {"progress_s": 20}}
    project.write(
        {"smol": vllm_target(vllm_program) | {"workloads": ["chat", "doomed"]}},
        {"chat": CHAT, "doomed": doomed},
    )
    with project.begin("tokendyno", "run") as harness:
        engine = signal_under_load(project, harness, "Worker", "chat", psutil.Process.suspend)
        output = harness.communicate(timeout=120)[0]
    assert harness.returncode == 1, output
    assert project.cases["smol/cpu/doomed"]["crash"]["kind"] == "hang"
    assert not any(process.is_running() for process in engine)
