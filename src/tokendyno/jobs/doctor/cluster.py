"""Whether a cluster answers, grants what a run needs, has the devices, and takes the targets' Jobs."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from importlib.resources import files

import yaml

from tokendyno.common.errors import DynoError
from tokendyno.common.formatting import counted
from tokendyno.data.launch import Build
from tokendyno.data.specs import Hardware, Target
from tokendyno.jobs.doctor.check import Check, failed, named
from tokendyno.launch.accelerators.matching import describe
from tokendyno.launch.kubernetes import ROLE_REMEDY, NoCluster, connect
from tokendyno.launch.kubernetes.jobs import check_kept
from tokendyno.launch.kubernetes.manifests import job_name, manifests
from tokendyno.launch.kubernetes.nodes import Node, devices_on, matching_nodes
from tokendyno.launch.kubernetes.pod_states import pod_security_remedy
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes.base import Deployment
from tokendyno.launch.runtimes.kubernetes import KubernetesRuntime, abandoned_jobs, ignored_settings

_TOPIC = "cluster"


def checks(targets: Sequence[Target], asked: Collection[str]) -> Iterator[Check]:
    by_hardware: dict[Hardware, list[Target]] = defaultdict(list)
    for target in targets:
        if target.in_cluster:
            by_hardware[target.hardware].append(target)
    for hardware, own in by_hardware.items():
        # As on one host, absent hardware matters only if it was named, or is all that there is.
        needed = hardware.name in asked or len(own) == len(targets)
        try:
            yield from _checks(hardware, own, needed)
        except DynoError as error:
            yield failed(_TOPIC, error, stops=needed or not isinstance(error, NoCluster))


def _checks(hardware: Hardware, targets: Sequence[Target], needed: bool) -> Iterator[Check]:
    assert hardware.kubernetes
    cluster, runtime = connect(hardware.kubernetes), KubernetesRuntime()
    denied = [f"{verb} {kind}" for verb, group, kind in _needs() if not cluster.may(verb, group, kind)]
    if denied:
        text = f"in {cluster.namespace}, it may not {', '.join(denied)}"
        yield Check("problem", _TOPIC, text, ROLE_REMEDY)
        return
    nodes = matching_nodes(hardware)
    if not nodes:
        text = f"no node matches '{hardware.name}' in {runtime.describe_found(targets[0])}"
        fix = "check `device`, or name the label that tells it in `kubernetes.device_label`"
        yield Check("problem" if needed else "warning", _TOPIC, text, fix)
        return
    devices = describe([device for node in nodes for device in node.devices])
    place = f"{cluster.address}, namespace {cluster.namespace}"
    yield Check("ok", _TOPIC, f"{place}: {devices} on {counted(len(nodes), 'node')}")
    if large := [target for target in targets if not _fits(target, nodes)]:
        yield Check("warning", _TOPIC, f"the nodes are too few or too small for {named(large)}")
    if "SHARED" in nodes[0].devices[0].name.split():
        text = f"'{hardware.name}' has only shared GPUs, whose speed depends on the other Pods that use them"
        yield Check("warning", _TOPIC, text, "keep a node whose GPUs are whole")
    level = cluster.pod_security()
    if level not in ("baseline", "restricted"):
        text = (
            f"{cluster.namespace} is not known to enforce Pod Security, so a matrix can read its nodes' files"
        )
        yield Check("warning", _TOPIC, text, ROLE_REMEDY)
    for target in targets:
        plan = runtime.plan(Deployment(target, Build(), Weights(target.model)), name=job_name(target.name))
        if plan.launch.image:  # else only a build will name it
            job = manifests(plan)[0]
            stored, warnings = cluster.try_job(job)
            check_kept(job, stored)
            yield from (_warned(target, warning, level) for warning in warnings)
        if ignored := ignored_settings(target):
            yield Check("warning", _TOPIC, ignored)
    if left := abandoned_jobs(hardware.kubernetes):
        text = f"dead runs left {', '.join(one.description for one in left)}"
        yield Check("warning", "leftovers", text, "run `tokendyno clean`")


def _warned(target: Target, warning: str, enforced: str) -> Check:
    """Pod Security takes any Job, with a warning, and then refuses its Pods."""
    if f'PodSecurity "{enforced}:' in warning:
        return Check("problem", _TOPIC, f"the Pod of {target.id} {warning}", pod_security_remedy(warning))
    return Check("warning", _TOPIC, f"of {target.id}, the cluster says: {warning}")


def _fits(target: Target, nodes: Sequence[Node]) -> bool:
    needed = target.nodes if target.hardware.accelerator == "cpu" else target.devices
    return len(devices_on(nodes, target)) >= needed


def _needs() -> Iterator[tuple[str, str, str]]:
    """Each verb, API group and resource of the shipped Role that a run cannot do without."""
    for document in yaml.safe_load_all((files("tokendyno") / "templates/kubernetes/role.yaml").read_text()):
        for rule in document.get("rules", ()):
            (group,) = rule["apiGroups"]
            resources = [resource for resource in rule["resources"] if resource != "namespaces"]
            yield from ((verb, group, resource) for resource in resources for verb in rule["verbs"])
