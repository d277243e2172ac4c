"""Who may connect to an engine's Pod: this harness, in the terms of a NetworkPolicy."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path

from tokendyno.launch.kubernetes import Object

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def callers_for(node_address: str) -> list[Object]:
    """By address. Some networks, such as Cilium's, know a Pod only by its labels, so by those too."""
    callers: list[Object] = []
    with suppress(OSError, ValueError):  # with no route, the start will say so
        family = socket.AF_INET6 if ipaddress.ip_address(node_address).version == 6 else socket.AF_INET
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((node_address, 9))  # sends nothing, but chooses the source address
            callers.append({"ipBlock": {"cidr": str(ipaddress.ip_network(probe.getsockname()[0]))}})
    with suppress(OSError):  # not in a Pod
        namespace = {"matchLabels": {"kubernetes.io/metadata.name": _OWN_NAMESPACE.read_text().strip()}}
        runners = {"matchLabels": {"tokendyno/runner": "true"}}
        callers.append({"namespaceSelector": namespace, "podSelector": runners})
    return callers
