"""Real vLLM over both nodes, with a model that a Job has fetched from the Hub."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support import real
from tests.support.cluster import IMAGE, PYTHON, hardware
from tests.support.hub_tunnel import hub_tunnel
from tests.support.project import CHAT, wait_for

pytestmark = pytest.mark.real
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# The model's own 9 heads cannot be halved. Cut between layers instead, this vLLM fails at its first request.
EVEN_HEADS = {"num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2, "hidden_size": 512}


@pytest.fixture(scope="module")
def weights(cluster):
    """The shipped claim, bound to a folder that both nodes see."""
    folder = cluster.folder / "weights"
    folder.mkdir()
    volume = {
        "accessModes": ["ReadWriteMany"],
        "capacity": {"storage": "1Ti"},
        "hostPath": {"path": str(folder)},
    }
    cluster.create("PersistentVolume", "weights", volume)
    cluster.kubectl("create", "-f", cluster.shipped / "weights.yaml")
    yield folder
    cluster.kubectl("delete", "-f", cluster.shipped / "weights.yaml")


@pytest.fixture
def with_hub(project, cluster, weights):
    """Hardware whose fetching Job runs this host's Python, and reaches the Hub."""
    with hub_tunnel(cluster) as proxy:
        project.env |= proxy
        env = proxy | {"PATH": f"{Path(sys.executable).parent}:/usr/bin", "SSL_CERT_FILE": CERTIFICATES}
        env |= {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_DISABLE")}
        paths = dict(enumerate([*PYTHON, CERTIFICATES]))
        fetch = {
            "name": "fetch",
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "volumeMounts": [{"name": f"fetch-{at}", "mountPath": path} for at, path in paths.items()],
        }
        volumes = [{"name": f"fetch-{at}", "hostPath": {"path": path}} for at, path in paths.items()]
        yield hardware({"containers": [fetch], "volumes": volumes}, fetch_image=IMAGE)


def test_a_model_that_the_hub_lacks_is_told_before_any_engine_starts(project, cluster, scripted, with_hub):
    target = scripted(engine="vllm", command=None, model=real.MODEL, revision="no-such", hardware="h100")
    project.write({"a": target}, hardware=with_hub)
    cluster.kubectl("taint", "node", "node2", "nvidia.com/gpu:NoSchedule")  # as clouds do
    try:
        output = project.tokendyno("run", expect=4)
    finally:
        cluster.kubectl("taint", "node", "node2", "nvidia.com/gpu-")
    assert f"the Job that fetches {real.MODEL} exited with status 1: " in output
    assert "no-such" in output
    assert not project.logs


@pytest.mark.parametrize("killed", ["", "Worker"], ids=["its-container", "only-its-worker"])
def test_vllm_spans_both_nodes_and_its_second_rank_is_named(
    project, cluster, with_hub, weights, vllm_program, killed
):
    environment = vllm_program.parents[1]
    target = {
        "engine": "vllm",
        "image": IMAGE,
        "command": [str(vllm_program)],
        "mounts": sorted({*PYTHON, str(environment), str((environment / "bin/python").resolve().parents[1])}),
        "model": real.MODEL,
        "nodes": 2,
        "context_length": 256,
        "args": [*real.VLLM_ARGS, "--load-format=dummy", f"--hf-overrides={json.dumps(EVEN_HEADS)}"],
        "env": {
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": "1",
            "USER": "root",
        },
        "hardware": "cpu",
        "workloads": ["chat", "doomed"],
    }
    doomed = CHAT | {"prompts": 1000, "output_tokens": 128, "stability": True}
    project.write({"smol": target}, {"doomed": doomed}, hardware=with_hub)
    with project.begin("tokendyno", "run") as harness:
        try:
            wait_for(
                lambda: harness.poll() is not None or any(project.folder.glob("results/starts/*/chat.json")),
                800,
            )
            assert harness.poll() is None, harness.stdout.read()
            first, second = cluster.running()
            doomed = [one for one in cluster.processes_of(second) if killed in " ".join(one.cmdline())]
            assert doomed
            for process in doomed:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            output = harness.communicate(timeout=180)[0]
        finally:
            harness.kill()
    assert harness.returncode == 1, output
    assert {first["spec"]["nodeName"], second["spec"]["nodeName"]} == {"node1", "node2"}
    served = project.cases["smol/cpux2/chat"]
    assert served["samples"][0]["completed"] == CHAT["prompts"]
    assert served["provenance"]["host"] == "node1, node2"
    (snapshot,) = weights.glob("models--*/snapshots/*")
    assert served["provenance"]["model_revision"] == snapshot.name
    assert (snapshot / "model.safetensors").exists()
    crash = project.cases["smol/cpux2/doomed"]["crash"]
    assert crash["line"].startswith(f"rank 1, on {second['spec']['nodeName']}, failed first: ")
    assert "[node rank 1] " in project.logs
    assert "Application startup complete" in project.logs
