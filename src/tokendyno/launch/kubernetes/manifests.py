"""One launch as Kubernetes objects: a Job with a Pod for each rank, and what the Job owns."""

import ipaddress
import re
import socket
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import yaml

from tokendyno.common.secret_places import HIDDEN, VARIABLE
from tokendyno.data.launch import Launch, Mount
from tokendyno.data.redaction import hidden_arguments, hidden_variable
from tokendyno.data.specs import Kubernetes
from tokendyno.launch.kubernetes import Object
from tokendyno.launch.kubernetes.nodes import HOSTNAME
from tokendyno.launch.kubernetes.pod_patch import ENGINE, patched

OURS = {"app.kubernetes.io/managed-by": "tokendyno"}
JOB_LABEL = "tokendyno/job"
RANK_ANNOTATION = "batch.kubernetes.io/job-completion-index"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
WEIGHTS = "/tokendyno/weights"  # where the claim is mounted

# Known only once a Pod exists. The kubelet fills them in, in arguments and variables.
POD_ADDRESS, RANK, LEADER = "$(TOKENDYNO_POD_ADDRESS)", "$(TOKENDYNO_RANK)", "$(TOKENDYNO_LEADER)"
_FILLED_IN = re.compile(f"({'|'.join(map(re.escape, (POD_ADDRESS, RANK, LEADER)))})")

# Or an autoscaler would evict the Pod, to save a node that looks idle.
_UNDISTURBED = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
_GRACE_S = 3
_KEPT_AFTER_END_S = 20  # for the keeper to read how it ended
_MEMORY_UNITS = {"b": "", "k": "Ki", "m": "Mi", "g": "Gi"}  # Docker's are binary

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_SERVICES = "kube-ipvs0"  # the interface on which kube-proxy keeps every Service's address


@dataclass(frozen=True)
class JobPlan:
    """All that a Job is made of."""

    name: str
    settings: Kubernetes
    launch: Launch  # its mounts are paths of the node, or the weights claim
    env: Mapping[str, str]  # the launch's, with each `${NAME}` filled in
    container: str = ENGINE
    ranks: int = 1
    # For each Pod, by resource; 0 tolerates its taint.
    devices: Mapping[str, int] = field(default_factory=dict)
    selector: Mapping[str, str] = field(default_factory=dict)
    hostnames: Sequence[str] = ()  # the only nodes that it may run on
    conditions: Sequence[Object] = ()  # on a node's labels, for what `selector` cannot say
    pull_always: bool = False
    callers: Sequence[Object] = ()  # who may connect, besides its own ranks


def job_name(stem: str, *, unique: bool = True) -> str:
    """Short enough for a rank's host name."""
    plain = re.sub(r"[^a-z0-9]+", "-", stem.lower())[:30].strip("-")
    return "-".join(filter(None, ("tokendyno", plain, uuid.uuid4().hex[:8] if unique else "")))


def manifests(plan: JobPlan) -> list[Object]:
    """The Job comes first, since it is to own the others."""
    secret: dict[str, str] = {}
    pod = _pod(plan, _container(plan, secret))
    spec = {
        "completionMode": "Indexed",
        "completions": plan.ranks,
        "parallelism": plan.ranks,
        "backoffLimit": 0,
        "ttlSecondsAfterFinished": _KEPT_AFTER_END_S,
        "template": pod,
    }
    own_pods = {JOB_LABEL: plan.name}
    policy = {
        "podSelector": {"matchLabels": own_pods},
        "policyTypes": ["Ingress"],
        "ingress": [{"from": [{"podSelector": {"matchLabels": own_pods}}, *plan.callers]}],
    }
    # A queue such as Kueue looks for its label on the Job.
    objects = [
        _object(plan, "batch/v1", "Job", {"spec": spec}, pod["metadata"]["labels"]),
        _object(plan, "networking.k8s.io/v1", "NetworkPolicy", {"spec": policy}),
    ]
    if plan.ranks > 1:  # gives each rank a name
        names = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": own_pods}
        objects.append(_object(plan, "v1", "Service", {"spec": names}))
    if secret:
        objects.append(_object(plan, "v1", "Secret", {"stringData": secret}))
    return objects


def as_text(objects: Sequence[Object]) -> str:
    """Of a plan whose variables were not filled in. A secret that the matrix spells out is hidden."""

    def shown(one: Object) -> Object:
        values = one.get("stringData", {})
        hidden = {name: value if VARIABLE.fullmatch(value) else HIDDEN for name, value in values.items()}
        return one | {"stringData": hidden} if hidden else one

    listing = {"apiVersion": "v1", "kind": "List", "items": list(map(shown, objects))}
    text = yaml.dump(listing, Dumper=_PlainDumper, sort_keys=False, default_flow_style=None, width=110)
    return text.rstrip()


class _PlainDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _object(plan: JobPlan, version: str, kind: str, content: Object, labels: Object = OURS) -> Object:
    place = {"namespace": plan.settings.namespace} if plan.settings.namespace else {}
    metadata = {"name": plan.name, **place, "labels": labels}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _pod(plan: JobPlan, container: Object) -> Object:
    volumes = [{"name": "shared-memory", "emptyDir": {"medium": "Memory"}}]  # 64 MB otherwise
    volumes += [_volume(plan, number, mount) for number, mount in enumerate(plan.launch.mounts)]
    container["volumeMounts"] = [{"name": "shared-memory", "mountPath": "/dev/shm"}] + [
        {"name": volume["name"], "mountPath": mount.inside, "readOnly": not mount.writable}
        for volume, mount in zip(volumes[1:], plan.launch.mounts, strict=True)
    ]
    spec: Object = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": _GRACE_S,
        "automountServiceAccountToken": False,  # the engine may be a stranger's build
        "enableServiceLinks": False,  # a Service called `vllm` would set VLLM_PORT
        "shareProcessNamespace": True,  # as process 1, an engine would ignore the signals that abort it
        "nodeSelector": dict(plan.selector),
        "tolerations": [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in plan.devices],
        "containers": [container],
        "volumes": volumes,
    }
    own_pods = {JOB_LABEL: plan.name}
    if plan.ranks > 1:
        apart = [{"labelSelector": {"matchLabels": own_pods}, "topologyKey": HOSTNAME}]
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: apart}}
        spec["subdomain"] = plan.name
    spec = {key: value for key, value in spec.items() if value not in ({}, [])}
    metadata = {"labels": OURS | own_pods, "annotations": dict(_UNDISTURBED)}
    pod = patched({"metadata": metadata, "spec": spec}, plan.settings.model_dump()["pod"])
    if plan.hostnames:
        _require(pod["spec"], {"key": HOSTNAME, "operator": "In", "values": list(plan.hostnames)})
    for condition in plan.conditions:
        _require(pod["spec"], condition)
    return pod


def _require(spec: Object, condition: Object) -> None:
    """Any one term is enough for the scheduler, so each of the user's own gets the condition."""
    affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault(REQUIRED, {})
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault("matchExpressions", []).append(condition)


def _volume(plan: JobPlan, number: int, mount: Mount) -> Object:
    if mount.host == plan.settings.weights_claim:
        return {"name": "weights", "persistentVolumeClaim": {"claimName": mount.host}}
    # With no type, a node that lacks the path would make an empty folder of it.
    kind = "File" if Path(mount.host).is_file() else "Directory"
    return {"name": f"mount-{number}", "hostPath": {"path": mount.host, "type": kind}}


def _container(plan: JobPlan, secret: dict[str, str]) -> Object:
    """Adds to `secret` whatever must not stand in the Pod."""
    launch = plan.launch
    env = [{"name": POD_ADDRESS[2:-1], "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}]
    if plan.ranks > 1:
        rank = {"fieldRef": {"fieldPath": f"metadata.annotations['{RANK_ANNOTATION}']"}}
        env += [
            {"name": RANK[2:-1], "valueFrom": rank},
            {"name": LEADER[2:-1], "value": f"{plan.name}-0.{plan.name}"},
        ]
    for name, value in plan.env.items():
        written = launch.env[name]
        if VARIABLE.search(written) or hidden_variable(name, written) != written:
            secret[name] = value
        else:
            env.append({"name": name, "value": _literal(value)})
    words = [*(launch.entrypoint or ()), *launch.argv]
    words = [
        _literal(word) if word == hidden else _through(secret, word)
        for word, hidden in zip(words, hidden_arguments(words), strict=True)
    ]
    env += [{"name": key, "valueFrom": {"secretKeyRef": {"name": plan.name, "key": key}}} for key in secret]
    length = len(launch.entrypoint or ())
    container = {
        "name": plan.container,
        "image": launch.image,
        "imagePullPolicy": "Always" if plan.pull_always else "IfNotPresent",
        "command": words[:length],
        "args": words[length:],
        "env": env,
        "resources": _resources(plan),
    }
    return {key: value for key, value in container.items() if value}


def _literal(text: str) -> str:
    """The kubelet reads `$(NAME)` and `$$` in it."""
    pieces = _FILLED_IN.split(text)  # text and our own references in turn
    return "".join(piece if at % 2 else piece.replace("$", "$$") for at, piece in enumerate(pieces))


def _through(secret: dict[str, str], word: str) -> str:
    """An argument that holds a secret becomes a reference to a variable."""
    pieces = _FILLED_IN.split(word)
    for at in range(0, len(pieces), 2):
        name = f"TOKENDYNO_ARGUMENT_{len(secret)}"
        secret[name], pieces[at] = pieces[at], f"$({name})"
    return "".join(pieces)


def _resources(plan: JobPlan) -> Object:
    """Requests default to the limits."""
    cpus, memory = plan.launch.limits.cpus, plan.launch.limits.memory
    limits = {name: str(count) for name, count in plan.devices.items() if count}
    if cpus:
        limits["cpu"] = f"{cpus:g}"
    if memory:
        limits["memory"] = re.sub(r"\D$", lambda unit: _MEMORY_UNITS[unit[0].lower()], memory)
    return {"limits": limits} if limits else {}


def callers() -> list[Object]:
    """Who may connect to an engine's Pod: this harness, by its addresses.

    Some networks, such as Cilium's, know a Pod only by its labels, so by those too.
    """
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
