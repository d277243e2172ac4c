"""Which of a cluster's nodes a `hardware` entry means, and the devices that their labels describe."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tokendyno.data.evidence import Device
from tokendyno.data.specs import Hardware, Target
from tokendyno.launch.accelerators.base import bytes_of
from tokendyno.launch.accelerators.matching import of_one_model
from tokendyno.launch.kubernetes import Object, connect

HOSTNAME = "kubernetes.io/hostname"
_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "gaudi": "habana.ai/gaudi"}
_GKE_MODEL = "cloud.google.com/gke-accelerator"
_GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
_GKE_PARTITION = "cloud.google.com/gke-gpu-partition-size"
# The first that a node has names its device. The makers' feature discovery sets them, or else the cloud.
_NAMING_LABELS = {
    "nvidia": ("nvidia.com/gpu.product", _GKE_MODEL),
    "amd": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
}
_LAST_LABELS = ("node.kubernetes.io/instance-type", "kubernetes.io/arch")


class Node(NamedTuple):
    name: str
    hostname: str
    selector: dict[str, str]  # chooses the nodes with the same model of device
    conditions: tuple[Object, ...]  # leave out those that a cloud has divided in another way
    devices: tuple[Device, ...]


def resource_of(hardware: Hardware) -> str | None:
    """What a Pod asks for to get a device. None for a CPU."""
    assert hardware.kubernetes
    return hardware.kubernetes.resource or _RESOURCES.get(hardware.accelerator)


def all_nodes(hardware: Hardware) -> list[Node]:
    """Those with any device of the kind that the user's own `nodeSelector` leaves."""
    settings = hardware.kubernetes
    assert settings
    pod: Object = settings.pod
    found = connect(settings).find("Node", (pod.get("spec") or {}).get("nodeSelector"))
    return [node for node in (_node(one, hardware) for one in found) if node.devices]


def matching_nodes(hardware: Hardware) -> list[Node]:
    """All with one model of device, the largest first."""
    nodes = all_nodes(hardware)
    devices = of_one_model(hardware, [device for node in nodes for device in node.devices])
    matches = [node for node in nodes if devices and node.devices[0].name == devices[0].name]
    return sorted(matches, key=lambda node: -len(node.devices))


def conditions_for(hardware: Hardware, like: Node) -> list[Object]:
    """Keep a Pod off the nodes that have this node's selector, but share or slice their GPUs otherwise."""
    namesakes = [node for node in all_nodes(hardware) if node.selector == like.selector]
    unlike = [node.hostname for node in namesakes if node.devices[0].name != like.devices[0].name]
    avoided = [{"key": HOSTNAME, "operator": "NotIn", "values": unlike}] if unlike else []
    return [*like.conditions, *avoided]


def devices_on(nodes: Sequence[Node], target: Target) -> tuple[Device, ...]:
    """As many of an engine's devices as these nodes could give it."""
    share = target.devices // target.nodes
    return tuple(device for node in nodes[: target.nodes] for device in node.devices[:share])


def _node(node: Object, hardware: Hardware) -> Node:
    assert hardware.kubernetes
    name, labels, status = node["metadata"]["name"], node["metadata"].get("labels", {}), node["status"]
    resource, chosen = resource_of(hardware), hardware.kubernetes.device_label
    naming = [chosen] if chosen else [*_NAMING_LABELS.get(hardware.accelerator, ()), *_LAST_LABELS]
    selector = next(({label: labels[label]} for label in naming if label in labels), {})
    words = [re.sub(r"[-_]", " ", value) for value in selector.values()]
    if not selector or selector.keys() & _LAST_LABELS:  # these tell of the machine, not of the device
        words.append(resource or "CPU")
    count = int(status.get("allocatable", {}).get(resource, 0)) if resource else 1
    division = _division(labels, status, resource or "")
    if "SHARED" in division:  # a second share could be the same GPU again
        count = min(count, 1)
    words += [part for part in division if part.split()[0] not in " ".join(words).split()]
    on_nvidia = labels if resource == _RESOURCES["nvidia"] else {}
    memory = on_nvidia.get("nvidia.com/gpu.memory", "")
    device = Device(
        id=name,
        name=" ".join(words),
        memory_bytes=bytes_of(int(memory)) if memory.isdecimal() else None,
        driver=on_nvidia.get("nvidia.com/cuda.driver-version.full"),
    )
    conditions = _cloud_conditions(labels) if resource else ()
    return Node(name, labels.get(HOSTNAME, name), selector, conditions, (device,) * count)


def _division(labels: Object, status: Object, resource: str) -> list[str]:
    """The words that tell a slice or a share from the whole GPU, whichever label names the model."""
    if not resource.startswith("nvidia.com/"):
        return []
    product = labels.get(f"{resource.removesuffix('.shared')}.product", "")
    sliced = re.search(r"(?:/mig|-MIG)-(\d+g\.\d+gb)", f"{resource} {product}")
    size = sliced[1] if sliced else labels.get(_GKE_PARTITION)
    # Where shares have a resource of their own, the plain resource is still whole.
    renamed = int(status.get("allocatable", {}).get(f"{resource}.shared", 0)) > 0
    replicated = labels.get(f"{resource}.sharing-strategy", "none") != "none" and not renamed
    shared = (
        replicated or _GKE_SHARING in labels or resource.endswith(".shared") or product.endswith("-SHARED")
    )
    return ([f"MIG {size}"] if size else []) + (["SHARED"] if shared else [])


def _cloud_conditions(labels: Object) -> tuple[Object, ...]:
    """By label, so that they also hold for a node that an autoscaler has yet to add."""
    if _GKE_MODEL not in labels:
        return ()
    return tuple(
        {"key": key, "operator": "In", "values": [labels[key]]}
        if key in labels
        else {"key": key, "operator": "DoesNotExist"}
        for key in (_GKE_SHARING, _GKE_PARTITION)
    )
