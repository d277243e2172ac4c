"""Which nodes an engine goes to, who may reach it there, and that nothing moves it."""

import socket
from importlib.resources import files
from types import SimpleNamespace

import psutil
import pytest
import yaml

from tokendyno.data.launch import Launch
from tokendyno.data.specs import Hardware, Kubernetes
from tokendyno.launch.kubernetes import nodes
from tokendyno.launch.kubernetes.manifests import JobPlan, callers, manifests

GPU, GKE = "nvidia.com/gpu", "cloud.google.com/gke-"
WHOLE = {f"{GPU}.product": "NVIDIA-H100", f"{GPU}.sharing-strategy": "none", "pool": "H100"}
ON_GKE = {f"{GKE}accelerator": "nvidia-h100"}
SHARED = {f"{GPU}.product": "NVIDIA-H100-SHARED", "pool": "H100"}


@pytest.fixture
def hardware_with(monkeypatch):
    def hardware_with(found, device="H100", **settings):
        """`found` has each node's labels, and how many devices it offers."""
        resource = settings.get("resource", GPU)
        listed = [
            {"metadata": {"name": name, "labels": labels}, "status": {"allocatable": {resource: str(count)}}}
            for name, (labels, count) in found.items()
        ]
        monkeypatch.setattr(nodes, "connect", lambda _: SimpleNamespace(find=lambda *_: listed))
        return Hardware(name="h", accelerator="nvidia", device=device, kubernetes=Kubernetes(**settings))

    return hardware_with


def admits(hardware, name, labels):
    """As the scheduler would, of a first start."""
    like, labels = nodes.matching_nodes(hardware)[0], labels | {nodes.HOSTNAME: name}

    def holds(key, operator, values=()):
        value = labels.get(key)
        return {"In": value in values, "NotIn": value not in values, "DoesNotExist": not value}[operator]

    conditions = nodes.conditions_for(hardware, like)
    return like.selector.items() <= labels.items() and all(holds(**one) for one in conditions)


@pytest.mark.parametrize(
    ("whole", "divided", "label", "name"),
    [
        (WHOLE, SHARED, None, "NVIDIA H100 SHARED"),
        (WHOLE, WHOLE | {f"{GPU}.sharing-strategy": "mps"}, None, "NVIDIA H100 SHARED"),
        (WHOLE, SHARED, "pool", "H100 SHARED"),
        (WHOLE, WHOLE | {f"{GPU}.product": "NVIDIA-H100-MIG-1g.10gb"}, "pool", "H100 MIG 1g.10gb"),
        (WHOLE, WHOLE | {f"{GPU}.product": "NVIDIA-H100-MIG-1g.10gb"}, None, "NVIDIA H100 MIG 1g.10gb"),
        (ON_GKE, ON_GKE | {f"{GKE}gpu-sharing-strategy": "time-sharing"}, None, "nvidia h100 SHARED"),
        (ON_GKE, ON_GKE | {f"{GKE}gpu-partition-size": "1g.10gb"}, None, "nvidia h100 MIG 1g.10gb"),
    ],
)
def test_a_divided_gpu_is_the_last_resort_and_has_its_own_name(hardware_with, whole, divided, label, name):
    both = {"whole": (whole, 1), "divided": (divided, 8), "also": (divided, 8)}
    hardware = hardware_with(both, device_label=label)
    assert [node.name for node in nodes.matching_nodes(hardware)] == ["whole"]
    assert [admits(hardware, node, labels) for node, (labels, _) in both.items()] == [True, False, False]

    hardware = hardware_with(both, device=name, device_label=label)
    assert [admits(hardware, node, labels) for node, (labels, _) in both.items()] == [False, True, True]

    (node,) = nodes.matching_nodes(hardware_with({"divided": (divided, 8)}, device_label=label))
    assert node.devices[0].name == name
    assert len(node.devices) == (1 if "SHARED" in name else 8)


def test_a_shared_node_that_an_autoscaler_adds_later_is_avoided_too(hardware_with):
    hardware = hardware_with({"whole": (ON_GKE, 1)})
    assert admits(hardware, "new", ON_GKE)
    assert not admits(hardware, "new", ON_GKE | {f"{GKE}gpu-sharing-strategy": "mps"})


@pytest.mark.parametrize(
    ("resource", "name"),
    [(f"{GPU}.shared", "NVIDIA H100 SHARED"), ("nvidia.com/mig-1g.10gb", "NVIDIA H100 MIG 1g.10gb")],
)
def test_a_resource_that_is_part_of_a_gpu_is_not_filed_as_the_whole(hardware_with, resource, name):
    (node,) = nodes.matching_nodes(hardware_with({"node": (WHOLE, 7)}, resource=resource))
    assert node.devices[0].name == name


def test_the_policy_admits_a_nodes_tunnel_addresses(monkeypatch):
    interfaces = {
        "lo": ["127.0.0.1", "::1"],
        "eth0": ["192.0.2.7", "fe80::1%eth0"],
        "tunl0": ["10.244.3.0"],
        "vxlan-v6.calico": ["fd00::3"],
        "kube-ipvs0": ["10.96.0.1"],
    }

    def entry(address):
        return SimpleNamespace(family=socket.AF_INET6 if ":" in address else socket.AF_INET, address=address)

    found = {name: list(map(entry, addresses)) for name, addresses in interfaces.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: found)
    blocks = [peer["ipBlock"]["cidr"] for peer in callers() if "ipBlock" in peer]
    assert blocks == ["10.244.3.0/32", "192.0.2.7/32", "fd00::3/128"]


def runners_pod():
    return yaml.safe_load((files("tokendyno") / "templates/kubernetes/runners.yaml").read_text())["template"]


def test_autoscalers_are_told_to_leave_the_engine_and_the_runner_alone():
    job = manifests(JobPlan("job", Kubernetes(), Launch(image="engine", argv=()), {}))[0]
    for pod in (job["spec"]["template"], runners_pod()):
        assert pod["metadata"]["annotations"] == {
            "karpenter.sh/do-not-disrupt": "true",
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        }


def test_each_runner_pulls_the_newest_version_since_github_stops_serving_old_ones():
    (runner,) = runners_pod()["spec"]["containers"]
    assert (runner["image"].rpartition(":")[2], runner["imagePullPolicy"]) == ("latest", "Always")
