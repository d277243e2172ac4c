"""Who may connect to an engine's Pod: this harness, in the terms of a NetworkPolicy."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tokendyno.launch.kubernetes import Object

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_SERVICES = "kube-ipvs0"  # the interface on which kube-proxy keeps every Service's address


def callers() -> list[Object]:
    """By address. Some networks, such as Cilium's, know a Pod only by its labels, so by those too."""
    peers: list[Object] = [{"ipBlock": {"cidr": block}} for block in sorted(set(_own_addresses()))]
    with suppress(OSError):  # not in a Pod
        namespace = {"matchLabels": {"kubernetes.io/metadata.name": _OWN_NAMESPACE.read_text().strip()}}
        runners = {"matchLabels": {"tokendyno/runner": "true"}}
        peers.append({"namespaceSelector": namespace, "podSelector": runners})
    return peers


def _own_addresses() -> Iterator[str]:
    """All of them: under Calico or Flannel, a node reaches Pods from its tunnel's address."""
    for interface, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6) and interface != _SERVICES:
                address = ipaddress.ip_address(entry.address)
                if not (address.is_loopback or address.is_link_local):
                    yield str(ipaddress.ip_network(address))
