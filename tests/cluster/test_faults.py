"""Whose fault it is when a Pod does not start, or ends. Most engines here are the scripted server."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.cluster import GATEWAY, IMAGE, NAMESPACE, REPOSITORY, hardware
from tests.support.project import CHAT, wait_for

pytestmark = [pytest.mark.real, pytest.mark.waiting, pytest.mark.xdist_group("faults")]
ENDLESS = CHAT | {"output_tokens": 100_000}
# The file would be the longest group by far, so these tests are a group of their own.
BEFORE_THE_START = pytest.mark.xdist_group("before_the_start")


def the_case(project):
    (case,) = project.cases.values()
    return case


@BEFORE_THE_START
@pytest.mark.parametrize(
    ("keys", "settings", "told"),
    [
        (
            {"limits": {"memory": "9000g"}},
            {},
            "unschedulable: 0/2 nodes are available: 2 Insufficient memory",
        ),
        ({"image": f"{REPOSITORY}:absent"}, {}, "not found"),
        ({"image": f"{GATEWAY}:5001/engine:down"}, {}, "connection refused"),
        ({"mounts": ["/no/such/folder"]}, {}, "hostPath type check failed: /no/such/folder"),
        ({"command": ["/no/such/program", "{port}"]}, {}, "cannot run its program"),
        ({"engine": "vllm", "command": None, "model": "org/m"}, {}, '"tokendyno-weights" not found'),
        ({}, {"pod": {"serviceAccountName": "absent"}}, 'serviceaccount "absent" not found'),
        ({}, {"pod": {"schedulingGates": [{"name": "queue"}]}, "wait_minutes": 0.05}, "scheduling gates"),
    ],
    ids=["too large", "no image", "no registry", "no mount", "no program", "no claim", "refused", "no turn"],
)
def test_a_pod_that_cannot_start_is_the_runners_fault(project, scripted, keys, settings, told):
    project.write({"a": scripted(**keys)}, hardware=hardware(**settings))
    project.tokendyno("run", expect=4)
    assert the_case(project)["outcome"] == "error"
    assert told in the_case(project)["reason"]


@BEFORE_THE_START
def test_a_passing_taint_and_a_failed_first_pull_are_waited_out(project, cluster, scripted):
    def has_event(reason):
        (pod,) = wait_for(lambda: cluster.ours("pods"))
        return cluster.get(
            "events", f"--field-selector=involvedObject.uid={pod['metadata']['uid']},reason={reason}"
        )

    cluster.registry.publish("second-try")
    project.write({"a": scripted(hardware="h100", image=f"{REPOSITORY}:second-try")}, hardware=hardware())
    rule = "type filter hook input priority 0; tcp dport 5000 reject with tcp reset;"
    with ExitStack() as outage, ExitStack() as cordon:
        subprocess.run([*cluster.inside, "nft", f"table ip outage {{ chain in {{ {rule} }}; }}"], check=True)
        outage.callback(subprocess.run, [*cluster.inside, "nft", "delete table ip outage"], check=True)
        cluster.kubectl(
            "cordon", "node2"
        )  # a taint for disk pressure would be lifted at once, as there is none
        cordon.callback(cluster.kubectl, "uncordon", "node2")
        with project.begin("tokendyno", "run") as harness:
            wait_for(lambda: has_event("FailedScheduling"))
            time.sleep(18)  # longer than an unschedulable Pod is waited for
            cordon.close()
            assert harness.poll() is None, harness.stdout.read()
            wait_for(lambda: has_event("Failed"))
            outage.close()
            output = harness.communicate(timeout=120)[0]
    assert harness.returncode == 0, output
    assert "node2 has the taint node.kubernetes.io/unschedulable" in output


@contextmanager
def under_load(project, cluster, scripted, workload=ENDLESS, expect=4):
    """Yields the Pod, on the second node."""
    target = scripted("--say-under-load=serving", hardware="h100", metrics=[])
    project.write({"a": target}, {"chat": workload}, hardware=hardware())
    with project.begin("tokendyno", "run") as harness:
        try:
            wait_for(lambda: project.logs.count("serving") > 5)  # past the warm-up
            yield cluster.running()[0]["metadata"]["name"]
            output = harness.communicate(timeout=180)[0]
        finally:
            harness.kill()
    assert harness.returncode == expect, output


def test_eviction(project, cluster, scripted):
    with under_load(project, cluster, scripted) as pod:
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        cluster.kubectl(
            "create", f"--raw=/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction", "-f", "-", text=eviction
        )
    assert "EvictionByEvictionAPI" in the_case(project)["reason"]


def test_preemption(project, cluster, scripted):
    cluster.kubectl("create", "priorityclass", "urgent", "--value=1000")
    container = {
        "name": "urgent",
        "image": IMAGE,
        "command": ["none"],
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    urgent = {"priorityClassName": "urgent", "nodeSelector": {"kubernetes.io/hostname": "node2"}}
    with under_load(project, cluster, scripted):
        cluster.create("Pod", "urgent", urgent | {"containers": [container]})
    assert "PreemptionByScheduler" in the_case(project)["reason"]


def test_deletion(project, cluster, scripted):
    with under_load(project, cluster, scripted) as pod:
        cluster.kubectl("delete", "pod", pod)
    assert "was deleted" in the_case(project)["reason"]


@pytest.mark.parametrize("progress_s", [2, 120], ids=["seen as a hang first", "seen by the keeper first"])
def test_a_lost_node(project, cluster, scripted, progress_s):
    link = [*cluster.inside, "ip", "link", "set", "node2"]
    try:
        with under_load(project, cluster, scripted, ENDLESS | {"deadlines": {"progress_s": progress_s}}):
            subprocess.run([*link, "down"], check=True)
    finally:
        subprocess.run([*link, "up"], check=True)
        wait_for(lambda: not any(node["spec"].get("taints") for node in cluster.get("nodes")), seconds=120)
    assert the_case(project)["outcome"] == "error"
    assert "cannot reach" in the_case(project)["reason"]
    assert "node2" in the_case(project)["reason"]


def test_a_lost_api_server(project, cluster, scripted):
    (server,) = cluster.processes("kube-apiserver")
    try:
        with under_load(project, cluster, scripted):
            server.suspend()
    finally:
        server.resume()
    assert f"API server at https://{GATEWAY}:6443" in the_case(project)["reason"]


def test_a_broken_connection_to_the_api_server_costs_neither_the_start_nor_a_line(project, cluster, scripted):
    rule = "type filter hook output priority 0; tcp dport 6443 reject with tcp reset;"
    refuse = f"table ip outage {{ chain out {{ {rule} }}; }}"
    waves = CHAT | {"prompts": 40, "output_tokens": 100}
    with under_load(project, cluster, scripted, waves, expect=0):
        subprocess.run([*cluster.inside, "nft", refuse], check=True)
        time.sleep(5)
        subprocess.run([*cluster.inside, "nft", "delete table ip outage"], check=True)
    assert project.logs.count("listening") == 1
    assert (
        project.logs.count("serving") == 1 + CHAT["concurrency"] + waves["prompts"]
    )  # a probe and the warm-up


def test_a_crash_is_the_engines_with_its_log(project, scripted):
    project.write({"a": scripted("--crash-after=6")}, hardware=hardware())
    project.tokendyno("run", expect=1)
    crash = the_case(project)["crash"]
    assert crash["kind"] == "illegal_memory_access"
    assert "listening" in crash["log_tail"]


def test_an_exit_at_start_up_is_the_engines(project, scripted):
    project.write({"a": scripted("--say=last words", "--exit-at-startup")}, hardware=hardware())
    project.tokendyno("run", expect=1)
    crash = the_case(project)["crash"]
    assert (crash["line"], crash["log_tail"]) == ("the engine exited with status 3", ["last words"])


def test_a_hang_on_a_healthy_node_is_the_engines(project, scripted):
    workload = CHAT | {"deadlines": {"progress_s": 3}}
    project.write({"a": scripted("--hang-after=6")}, {"chat": workload}, hardware=hardware())
    project.tokendyno("run", expect=1)
    assert the_case(project)["crash"]["kind"] == "hang"


def test_real_llamacpp_over_its_memory_limit_is_the_engines(project, mounted_llamacpp, gguf_model):
    keys = {
        "image": IMAGE,
        "model": str(gguf_model("Q8_0")),
        "args": ["--no-mmap"],
        "limits": {"memory": "60m"},
    }
    project.write({"a": mounted_llamacpp | keys}, hardware=hardware())
    project.tokendyno("run", expect=1)
    assert the_case(project)["crash"]["kind"] == "host_out_of_memory"


def test_a_runner_with_no_route_to_pods_does_not_call_it_a_hang(project, cluster, scripted):
    project.write({"a": scripted(hardware="h100")}, hardware=hardware())
    route = [*cluster.inside, "ip", "route"]
    subprocess.run([*route, "del", "10.244.2.0/24"], check=True)
    try:
        assert "where Pod addresses are reachable" in project.tokendyno("run", expect=4)
    finally:
        subprocess.run([*route, "add", "10.244.2.0/24", "via", "10.200.0.12"], check=True)
