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
# The first that a node has names its device. The makers' feature discovery sets them, or else the cloud.
_NAMING_LABELS = {
    "nvidia": ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"),
    "amd": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
}
_LAST_LABELS = ("node.kubernetes.io/instance-type", "kubernetes.io/arch")


class Node(NamedTuple):
    name: str
    hostname: str
    address: str
    selector: dict[str, str]  # chooses the nodes with the same device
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
    on_nvidia = labels if resource == _RESOURCES["nvidia"] else {}
    memory = on_nvidia.get("nvidia.com/gpu.memory", "")
    device = Device(
        id=name,
        name=" ".join(words),
        memory_bytes=bytes_of(int(memory)) if memory.isdecimal() else None,
        driver=on_nvidia.get("nvidia.com/cuda.driver-version.full"),
    )
    addresses = [one["address"] for one in status.get("addresses", ()) if one["type"] == "InternalIP"]
    return Node(name, labels.get(HOSTNAME, name), next(iter(addresses), ""), selector, (device,) * count)
