"""The usual jobs, with the engine in a Pod."""

import base64
import json
import re

import pytest
import yaml

from tests.support.cluster import GATEWAY, REPOSITORY, hardware
from tests.support.project import CHAT, UNHURRIED, wait_for
from tests.support.real_runs import BURST

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("main_job")]


def test_llamacpp_is_accepted_passed_caught_and_bisected(project, cluster, mounted_llamacpp):
    def release(tag, ubatch):
        cluster.registry.publish("nightly", env=[f"LLAMA_ARG_UBATCH={ubatch}"])
        cluster.registry.publish(tag, env=[f"LLAMA_ARG_UBATCH={ubatch}"])

    prefill = {"prompts": 2, "input_tokens": 200, "output_tokens": 1, "concurrency": 1}
    target = mounted_llamacpp | {"track": {"image": f"{REPOSITORY}:nightly"}, "metrics": "ttft_ms.p50"}
    target |= {"max_rounds": 2}
    project.write({"smol": target}, {"chat": prefill}, hardware=hardware())
    release("r1", 512)
    project.pytest("-m", "cpu", "--dyno-accept")
    accepted = project.cases["smol/cpu/chat"]["provenance"]["build"]["digest"]
    assert accepted.startswith(f"{REPOSITORY}@sha256:")

    release("r2", 512)
    project.pytest("-m", "cpu")
    assert project.outcomes == {"smol/cpu/chat": "pass"}

    release("r3", 1)
    release("r4", 1)
    project.pytest("-m", "cpu", expect=1)
    case = project.cases["smol/cpu/chat"]
    assert case["outcome"] == "regressed"
    records = [
        json.loads((project.folder / "results" / one["record"]).read_text()) for one in case["samples"]
    ]
    ran = [(record["start"]["arm"], record["start"]["provenance"]) for record in records]
    assert {one["build"]["digest"] for arm, one in ran if arm == "reference"} == {accepted}
    assert len({one["build"]["digest"] for _, one in ran}) == 2
    assert {one["host"] for _, one in ran} in ({"node1"}, {"node2"})

    # One of them was never published, and is skipped.
    project.tokendyno("bisect", "--from=results", "--revisions=r1,lost,r2,r3,r4", "--json=answer.json")
    assert json.loads((project.folder / "answer.json").read_text())["culprit"] == "r3"


def test_llamacpp_takes_1024_prompts_and_runs_its_offline_benchmark(project, mounted_llamacpp):
    target = mounted_llamacpp | {"image": f"{REPOSITORY}:empty", "workloads": ["burst", "static"]}
    project.write({"smol": target}, {"burst": BURST, "static": CHAT | {"offline": True}}, hardware=hardware())
    project.pytest("-m", "cpu")
    (sample,) = project.cases["smol/cpu/burst"]["samples"]
    assert (project.outcomes["smol/cpu/burst"], sample["completed"], sample["failed"]) == ("pass", 1024, 0)
    assert project.cases["smol/cpu/static"]["metrics"]["output_tokens_per_s"] > 0


@pytest.mark.waiting
def test_a_tracked_tag_is_pulled_anew_beside_a_target_that_only_names_it(project, cluster, scripted):
    image = f"{REPOSITORY}:moving"
    targets = {"named": scripted(image=image), "tracked": scripted(image=None, track={"image": image})}
    project.write(targets, hardware=hardware({"nodeSelector": {"kubernetes.io/hostname": "node1"}}))
    digests = []
    for night in "12":
        cluster.registry.publish("moving", env=[f"NIGHT={night}"])
        project.tokendyno("run")
        digests.append(project.cases["tracked/cpu/chat"]["provenance"]["build"]["digest"])
    assert digests[0] != digests[1]


@pytest.mark.waiting
def test_the_node_is_chosen_by_its_device_and_waiting_for_it_is_not_start_up(project, cluster, scripted):
    holder = {"name": "holder", "image": "localhost/busybox:1", "command": ["sleep", "40"]}
    holder["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    cluster.create("Pod", "holder", {"nodeName": "node2", "containers": [holder], "restartPolicy": "Never"})
    project.write({"a": scripted(hardware="h100", startup_timeout_s=20)}, hardware=hardware())
    assert "waits for a node" in project.tokendyno("run")
    case = project.cases["a/h100/chat"]
    assert (case["provenance"]["host"], case["provenance"]["device"]) == ("node2", "NVIDIA H100 80GB HBM3")
    assert case["metrics"]["startup_s"] < 20


@pytest.mark.waiting
def test_a_shared_gpu_is_avoided_though_it_has_the_same_label_and_is_free(project, cluster, scripted):
    sharing = "cloud.google.com/gke-gpu-sharing-strategy"
    preference = {"matchExpressions": [{"key": sharing, "operator": "Exists"}]}
    preferred = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]
    }
    project.write(
        {"a": scripted(hardware="h100")}, hardware=hardware({"affinity": {"nodeAffinity": preferred}})
    )
    try:
        cluster.kubectl("label", "node", "node1", f"{sharing}=time-sharing")
        cluster.give_gpus("node1", 8, "NVIDIA-H100-80GB-HBM3")
        project.tokendyno("run")
    finally:
        cluster.kubectl("label", "node", "node1", f"{sharing}-")
        cluster.give_gpus("node1", 1, "NVIDIA-L4")
    provenance = project.cases["a/h100/chat"]["provenance"]
    assert (provenance["host"], provenance["device"]) == ("node2", "NVIDIA H100 80GB HBM3")


@pytest.mark.waiting
def test_compared_targets_keep_to_one_node_with_an_image_that_no_registry_has(project, scripted):
    keys = {"image": "localhost/busybox:1", "baseline_starts": 2, "max_rounds": 1}
    claim = {"case": "a/cpu/chat", "against": "b/cpu/chat", "tolerance": "50%"}
    targets = {"a": scripted(*UNHURRIED, **keys), "b": scripted(*UNHURRIED, "--itl-ms=900", **keys)}
    project.write(targets, hardware=hardware(), comparisons={"a-is-faster": claim})
    output = project.tokendyno("run", "--accept")
    assert set(project.outcomes.values()) == {"accepted"}
    nodes = re.findall(r"  on (node\d), as the Job", output)
    assert len(nodes) >= 4
    assert len(set(nodes)) == 1


@pytest.mark.waiting
def test_secrets_stay_in_a_secret_and_the_policy_admits_only_the_harness(project, cluster, scripted):
    project.env["KEY"] = key = "planted-key-0123456789"
    say = ["--say", "$MODE $KEY $(MODE) $$", "--api-key", key]
    target = scripted(*say, api_key_env="KEY", env={"MODE": "plain", "HF_TOKEN": "hf_planted0123456789"})
    pod = {"containers": [{"name": "engine", "env": [{"name": "MODE", "value": "patched"}]}]}
    entries = hardware(pod)
    entries["cpu"]["kubernetes"]["pod"]["metadata"] = {"labels": {"kueue.x-k8s.io/queue-name": "nightly"}}
    project.write({"a": target}, {"chat": CHAT | {"output_tokens": 200}}, hardware=entries)
    with project.begin("tokendyno", "run") as harness:
        wait_for(cluster.running)
        found = {one["kind"]: one for one in cluster.ours()}
        output = harness.communicate(timeout=120)[0]
    assert harness.returncode == 0, output
    assert key in {base64.b64decode(value).decode() for value in found.pop("Secret")["data"].values()}
    kept = "".join(path.read_text() for path in project.folder.glob("results/**/*.json"))
    assert "planted" not in json.dumps(found) + output + kept + project.logs + project.tokendyno("list")
    assert "patched [secret] $(MODE) $$" in project.logs
    assert found["Job"]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "nightly"
    policy, labels = found["NetworkPolicy"]["spec"], found["Pod"]["metadata"]["labels"]
    assert policy["podSelector"]["matchLabels"].items() <= labels.items()
    peers = [{"podSelector": policy["podSelector"]}, {"ipBlock": {"cidr": f"{GATEWAY}/32"}}]
    assert policy["ingress"] == [{"from": peers}]


@pytest.mark.waiting
def test_the_cluster_takes_what_list_prints(project, cluster, scripted):
    target = {"engine": "vllm", "image": "vllm/vllm-openai:v0.32.0", "model": "org/m", "nodes": 2}
    project.write({"a": target | {"hardware": "h100", "workloads": "chat"}}, hardware=hardware())
    listed = project.tokendyno("list")
    assert listed == project.tokendyno("list")
    manifests = listed.partition("\n")[2].partition("\n  - a/h100x2/chat")[0]
    kinds = [one["kind"] for one in yaml.safe_load(manifests)["items"]]
    assert kinds == ["Job", "NetworkPolicy", "Service", "Secret"]
    cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", text=manifests)


@pytest.mark.waiting
def test_doctor_knows_the_cluster(project, cluster, scripted):
    project.write({"a": scripted(hardware="h100")}, hardware=hardware())
    assert "1 x NVIDIA H100 80GB HBM3 on 1 node" in project.tokendyno("doctor")

    project.write({"a": scripted(hardware="h100")}, hardware=hardware({"tolerashuns": [{"key": "k"}]}))
    assert "has no spec.tolerashuns" in project.tokendyno("doctor", expect=4)
    assert "has no spec.tolerashuns" in project.tokendyno("run", expect=2)

    entries = hardware()
    entries["h100"]["device"] = "B200"
    project.write({"a": scripted(hardware="h100")}, hardware=entries)
    assert "1 x NVIDIA L4" in project.tokendyno("doctor", expect=4)
    assert "1 x NVIDIA L4" in project.tokendyno("run", "-m", "h100", expect=4)

    project.env["KUBECONFIG"] = str(cluster.kubeconfig_of("default", "perf"))
    assert "may not create jobs" in project.tokendyno("doctor", expect=4)
    assert "role.yaml" in project.tokendyno("run", expect=4)


@pytest.mark.waiting
def test_two_shards_run_at_once_on_two_nodes(project, cluster, scripted):
    cluster.give_gpus("node1", 1, "NVIDIA-H100-80GB-HBM3")
    entries = hardware()
    entries["h100"]["runners"] = 2
    targets = {name: scripted(hardware="h100", metrics=[]) for name in "ab"}
    project.write(targets, {"chat": CHAT | {"output_tokens": 1000}}, hardware=entries)
    try:
        project.tokendyno("nightly", "plan")
        shards = json.loads((project.folder / "plan.json").read_text())["shards"]
        assert [(shard["name"], shard["extras"]) for shard in shards] == [
            (f"h100-{n}", "kubernetes") for n in "12"
        ]
        options = [("--plan=plan.json", f"--shard=h100-{n}", f"--results=shards/h100-{n}") for n in "12"]
        with (
            project.begin("tokendyno", "run", *options[0]) as one,
            project.begin("tokendyno", "run", *options[1]) as two,
        ):
            wait_for(lambda: {pod["spec"]["nodeName"] for pod in cluster.running()} == {"node1", "node2"})
            assert [one.wait(120), two.wait(120)] == [0, 0]
    finally:
        cluster.give_gpus("node1", 1, "NVIDIA-L4")
    project.tokendyno("nightly", "merge", "shards", "--results=results")
    assert project.outcomes == {"a/h100/chat": "pass", "b/h100/chat": "pass"}
