"""What is sent to a cluster, and what is refused before. tests/cluster has a real one."""

import re
from dataclasses import replace

import pytest
import yaml

from tests.support.real import ROOT
from tokendyno.cli import main
from tokendyno.common.errors import InputError
from tokendyno.data.launch import Build
from tokendyno.data.store.results import read_summary
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.launch.kubernetes.manifests import manifests
from tokendyno.launch.kubernetes.pod_patch import dropped, patched
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Deployment

MANUAL = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)


@pytest.fixture
def target_with(tmp_path):
    def target_with(kubernetes=None, **keys):
        target = {"engine": "vllm", "image": "vllm/vllm-openai:v0.32.0", "model": "org/m", "hardware": "h100"}
        matrix = {
            "hardware": {
                "h100": {"accelerator": "nvidia", "kubernetes": kubernetes or {}},
                "here": {"accelerator": "nvidia"},
            },
            "workloads": {
                "chat": {"prompts": 1, "lengths": "8/8"},
                "static": {"prompts": 1, "lengths": "8/8", "offline": True},
            },
            "targets": {"Llama_3.1": target | {"workloads": "chat"} | keys},
        }
        (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        return open_matrix(tmp_path / "matrix.yaml").cases[0].target

    return target_with


def job_of(target):
    return yaml.safe_load(runtime_of(target).shown(target))["items"][0]


def engine_of(target):
    return job_of(target)["spec"]["template"]["spec"]["containers"][0]


def test_each_pod_asks_for_its_share_of_the_devices(target_with):
    target = target_with(nodes=2, devices=16, limits={"cpus": 8, "memory": "64g"})
    engine = engine_of(target)
    assert (job_of(target)["metadata"]["name"], job_of(target)["spec"]["completions"]) == (
        "tokendyno-llama-3-1",
        2,
    )
    assert engine["resources"]["limits"] == {"nvidia.com/gpu": "8", "cpu": "8", "memory": "64Gi"}
    assert "--tensor-parallel-size 16" in " ".join(engine["args"])
    assert target_with(nodes=2).id == "Llama_3.1/h100x2"


def test_the_manuals_additions_reach_the_pod(target_with):
    target = target_with(**yaml.safe_load(MANUAL[2]))
    job = job_of(target)
    spec = job["spec"]["template"]["spec"]
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "nightly"
    assert [one["key"] for one in spec["tolerations"]] == ["nvidia.com/gpu", "perf"]
    assert engine_of(target)["resources"]["limits"] == {"nvidia.com/gpu": "1", "rdma/ib": 1}


def test_the_manuals_claim_brings_a_model_with_no_path_of_the_node(target_with):
    spec = job_of(target_with(**yaml.safe_load(MANUAL[1]), model="/models/m"))["spec"]["template"]["spec"]
    assert [volume["name"] for volume in spec["volumes"]] == ["shared-memory", "models"]


def test_a_sidecar_stays_out_of_the_fetching_pod_and_null_removes():
    containers = [{"name": "engine", "tty": True}, {"name": "fetch", "stdin": True}, {"name": "sidecar"}]
    patch = {"spec": {"containers": containers, "shareProcessNamespace": None}}
    for name, kept in (("engine", [containers[0], containers[2]]), ("fetch", [containers[1]])):
        ours = {"spec": {"containers": [{"name": name}], "shareProcessNamespace": True}}
        assert patched(ours, patch) == {"spec": {"containers": kept}}


def test_what_the_additions_do_not_name_stays_as_it_is(target_with):
    with_sidecar = target_with({"pod": {"spec": {"containers": [{"name": "sidecar"}]}}})
    assert engine_of(with_sidecar) == engine_of(target_with())


def test_the_users_own_affinity_cannot_free_a_start_from_its_node(target_with):
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    target = target_with(
        {"pod": {"spec": {"affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}}}}}
    )
    plan = replace(runtime_of(target).plan(Deployment(target, Build(), Weights("m"))), hostnames=["gpu7"])
    for _ in range(2):  # the target's own settings must not grow
        affinity = manifests(plan)[0]["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
        found = [
            [one["values"] for one in term["matchExpressions"]]
            for term in affinity[required]["nodeSelectorTerms"]
        ]
        assert found == [[["a"], ["gpu7"]], [["b"], ["gpu7"]]]


def test_a_local_model_is_mounted_unless_a_volume_holds_it(target_with, tmp_path):
    def mounts(**kubernetes):
        engine = engine_of(target_with(kubernetes, model=str(tmp_path)))
        return [mount["name"] for mount in engine["volumeMounts"][1:]]

    own = {"name": "engine", "volumeMounts": [{"name": "models", "mountPath": str(tmp_path.parent)}]}
    assert mounts() == ["mount-0"]
    assert mounts(pod={"spec": {"containers": [own]}}) == ["models"]


def test_only_keys_that_said_something_count_as_dropped():
    sent = {"spec": {"hostNetwork": False, "containers": [{"name": "a", "imagee": "i"}]}}
    assert list(dropped(sent, {"spec": {"containers": [{"name": "a"}]}})) == ["spec.containers.imagee"]


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ({"image": None}, "needs an `image`"),
        ({"build": {"repo": "r", "dockerfile": "Dockerfile"}}, "cannot pull an image that is built here"),
        ({"args": "--host 127.0.0.1"}, "the Pod's address"),
        ({"nodes": 2, "hardware": "here"}, "`nodes` needs"),
        ({"nodes": 2, "devices": 3}, "cannot be shared out"),
        ({"nodes": 2, "devices": 16, "args": "-tp 8"}, "would use 8 devices"),
        ({"nodes": 2, "engine": "tgi"}, "cannot span"),
        ({"nodes": 2, "args": "--node-rank 0"}, "its own ranks"),
        ({"nodes": 2, "image": "vllm/vllm-openai:v0.10.0"}, "only from 0.11.1"),
        ({"nodes": 2, "workloads": "static"}, "on one node only"),
        ({"kubernetes": {"pod": {"spec": {"containers": [{"name": "engine", "image": "x"}]}}}}, "under test"),
        ({"kubernetes": {"pod": {"tolerations": []}}}, "unknown part of a Pod"),
        ({"kubernetes": {"pod": {"spec": {"containers": {"name": "engine"}}}}}, "must be a list"),
        ({"kubernetes": {"pod": {"spec": {"nodeSelector": "gpu"}}}}, "must be a mapping"),
        (
            {
                "kubernetes": {
                    "pod": {
                        "spec": {
                            "containers": [
                                {
                                    "name": "engine",
                                    "env": [{"name": "HF_TOKEN", "value": "hf_planted0123456789"}],
                                }
                            ]
                        }
                    }
                }
            },
            "for all to read",
        ),
    ],
)
def test_what_cannot_work_is_refused(target_with, keys, told):
    with pytest.raises(InputError, match=told) as refusal:
        target_with(**keys)
    assert "planted" not in str(refusal.value)


def test_a_machine_with_no_cluster_skips_it_unless_asked(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    assert main(["init", "--kubernetes=nowhere"]) == 0
    main(["run"])
    assert {case.outcome for case in read_summary(tmp_path / "results").cases} == {"skipped"}
    capsys.readouterr()
    assert main(["run", "-m", "h100"]) == 4
    assert "no kubeconfig" in capsys.readouterr().out
    assert main(["clean", "--dry-run"]) == 0
    assert main(["init", "--kubernetes=Not One"]) == 2
