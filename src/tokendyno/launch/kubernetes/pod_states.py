"""Reads what the cluster says of a Job's Pods: why one has not started, and who ended it."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from tokendyno.common.errors import BuildError, RunnerError
from tokendyno.common.signals import status_of_container
from tokendyno.launch.kubernetes import Object
from tokendyno.launch.kubernetes.manifests import RANK_ANNOTATION, REQUIRED
from tokendyno.launch.kubernetes.nodes import HOSTNAME

_RETRIES_S = 30  # the cluster has tried again by then
_SLOW_VOLUME_S = 300
_RECOVERY_S = 600  # a kubelet keeps a pressure's taint for five minutes after the pressure ends
# Taints that the cluster sets and lifts by itself: pressure, a restart, a cordon, an autoscaler's doubt.
_PASSING_TAINT = re.compile(r"node\.(\w+\.)?(kubernetes|cilium)\.io/|karpenter\.sh/|ToBeDeletedBy")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff")
_NEVER_PULLED = ("InvalidImageName", "ErrImageNeverPull")
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|name unknown", re.IGNORECASE)
# The scheduler's way of saying that no node would take the Pod even if it were empty.
_HOPELESS = re.compile(
    r"0/(\d+) nodes are available: \1 Preemption is not helpful|persistentvolumeclaim \S+ not found"
)
_SET_UP_FAILED = ("FailedMount", "FailedCreatePodSandBox")
_MISSING = re.compile(r"not found|type check failed")
_RUN_AGAIN = "run again; a `priorityClassName` in `kubernetes.pod` guards against preemption"


class Wait(NamedTuple):
    """Why an engine has not started yet."""

    what: str  # stays the same while the cluster's words change
    reason: str = ""
    remedy: str = "raise `kubernetes.wait_minutes`, or run when the cluster has room"
    patience_s: float = math.inf  # how long it is worth waiting, besides `wait_minutes`
    error: type[RunnerError] = RunnerError

    def __str__(self) -> str:
        return f"{self.what}: {self.reason}" if self.reason else self.what


def rank_of(pod: Object) -> int:
    return int(pod["metadata"]["annotations"][RANK_ANNOTATION])


def status_of(pod: Object, container: str) -> Object:
    statuses = pod["status"].get("containerStatuses", ())
    return next((one for one in statuses if one["name"] == container), {"state": {}})


def has_started(pod: Object, container: str) -> bool:
    return bool({"running", "terminated"} & status_of(pod, container)["state"].keys())


def ended_soon(pod: Object, container: str) -> bool:
    """Too soon to have given up on another rank, for which engines wait several minutes."""
    ended = status_of(pod, container)["state"].get("terminated")
    if not (ended and ended.get("startedAt")):
        return False
    began, over = (datetime.fromisoformat(ended[key]) for key in ("startedAt", "finishedAt"))
    return over - began < timedelta(minutes=2)


def is_deleted(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def wait_of_job(events: Sequence[Object]) -> Wait:
    """Of one that lacks a Pod."""
    reason = _latest(events, ("FailedCreate",)).get("message", "")
    if not reason or "exceeded quota" in reason:
        return Wait("the Job waits for its turn", reason)
    remedy = "add what the namespace asks for to `kubernetes.pod`"
    if "violates PodSecurity" in reason:
        remedy = pod_security_remedy(reason)
    return Wait("the cluster refuses the Pod", reason, remedy, _RETRIES_S / 3)


def pod_security_remedy(violation: str) -> str:
    if "hostPath" in violation:
        return (
            "replace `mounts` and a local `model`, which are the node's paths, by claims in `kubernetes.pod`"
        )
    return "correct `kubernetes.pod`, or the namespace's label pod-security.kubernetes.io/enforce"


def wait_of_pod(pod: Object, container: str, events: Sequence[Object]) -> Wait:
    """Of one that has a node."""
    node = pod["spec"]["nodeName"]
    waiting = status_of(pod, container)["state"].get("waiting", {})
    kind, reason = waiting.get("reason", ""), waiting.get("message", "")
    # The status keeps its last error through a further try, which for a large image takes minutes.
    event = _latest(events, (*_SET_UP_FAILED, "Failed", "Pulling", "Pulled"))
    if event.get("reason") == "Pulling":
        return Wait(f"{node} pulls the image")
    if kind in _PULL_FAILED and _is_pulled(container, events):
        return Wait(f"{node} sets up the Pod")
    if kind in (*_PULL_FAILED, *_NEVER_PULLED):
        remedy = "check the name and tag; a private image needs `imagePullSecrets` in `kubernetes.pod`"
        if kind in _NEVER_PULLED or _NO_SUCH_IMAGE.search(reason):
            return Wait("the image cannot be pulled", reason, remedy, 0, BuildError)
        return Wait("the image cannot be pulled", reason, remedy, _RETRIES_S)
    if kind.endswith("Error") or event.get("reason") in _SET_UP_FAILED:
        reason = reason or event.get("message", "")
        remedy = "correct `kubernetes.pod`, or the target's `mounts`, which are paths of the node"
        patience_s = _RETRIES_S if _MISSING.search(reason) else _SLOW_VOLUME_S
        return Wait("the node cannot set up the Pod", reason, remedy, patience_s)
    return Wait(f"{node} sets up the Pod")


def _is_pulled(container: str, events: Sequence[Object]) -> bool:
    part = f"spec.containers{{{container}}}"
    return any(
        one.get("reason") == "Pulled" and one["involvedObject"].get("fieldPath") == part for one in events
    )


def wait_for_node(pod: Object, find_nodes: Callable[[], Sequence[Object]]) -> Wait:
    """`find_nodes` gives those that its `nodeSelector` leaves."""
    reason = _condition(pod, "PodScheduled").get("message", "")
    if not _HOPELESS.search(reason) or "unbound" in reason:  # a volume may be in the making
        return Wait("the Pod waits for a node", reason)
    # The scheduler's words do not say which node has a taint, and it may be one that the Pod could not use.
    if taints := ", ".join(_passing_taints(pod, find_nodes())):
        remedy = "see `kubectl describe node`, and run again when it is well"
        return Wait("the Pod waits for its node to recover", f"{taints}; {reason}", remedy, _RECOVERY_S)
    remedy = "correct `kubernetes.pod`, `kubernetes.weights_claim` or the target's `limits`"
    return Wait("the Pod is unschedulable", reason, remedy, _RETRIES_S / 2)


def _passing_taints(pod: Object, nodes: Sequence[Object]) -> Iterator[str]:
    kept_to = set(_named_hosts(pod))
    for node in nodes:
        if not kept_to or node["metadata"].get("labels", {}).get(HOSTNAME) in kept_to:
            for taint in node.get("spec", {}).get("taints", ()):
                if _PASSING_TAINT.match(taint["key"]):
                    yield f"{node['metadata']['name']} has the taint {taint['key']}"


def _named_hosts(pod: Object) -> Iterator[str]:
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    for term in required.get("nodeSelectorTerms", ()):
        for condition in term.get("matchExpressions", ()):
            if (condition["key"], condition["operator"]) == (HOSTNAME, "In"):
                yield from condition["values"]


def check_undisturbed(pod: Object, container: str) -> None:
    """Raises if it is the cluster that ended the Pod, or that could not run its program."""
    status, where = pod["status"], f"the Pod {pod['metadata']['name']}"
    disruption = _condition(pod, "DisruptionTarget")
    if disruption.get("status") == "True":
        raise RunnerError(f"{where} was taken away: {_words(disruption)}", _RUN_AGAIN)
    if is_deleted(pod):  # perhaps by its Job, because another rank has failed
        return
    ended = status_of(pod, container)["state"].get("terminated", {})
    if status.get("phase") == "Failed" and (status.get("reason") or not ended):
        reason = _words(status) or "in an init container"
        raise RunnerError(f"{where} failed on its node: {reason}", _RUN_AGAIN)
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        raise RunnerError(f"{where} cannot run its program: {_words(ended)}", "check the target's `command`")
    if ended.get("reason") in ("Unknown", "ContainerStatusUnknown"):  # as after a reboot
        raise RunnerError(f"{where} was lost by its node: {_words(ended)}", _RUN_AGAIN)


def deleted(name: str, job: Object) -> RunnerError:
    """A Job that ran out of time, or that its queue suspended, deletes its own Pods."""
    conditions = (one for one in job.get("status", {}).get("conditions", ()) if one["status"] == "True")
    return RunnerError("; ".join([f"the Pod {name} was deleted", *map(_words, conditions)]), _RUN_AGAIN)


def first_ending(pods: Sequence[Object], container: str) -> Object:
    """Times are in whole seconds. Within one, a rank that was killed comes before one that gave up."""

    def order(pod: Object) -> tuple[str, bool]:
        ended = status_of(pod, container)["state"]["terminated"]
        return ended["finishedAt"], status_of_container(ended["exitCode"]) >= 0

    first = min((pod for pod in pods if "terminated" in status_of(pod, container)["state"]), key=order)
    ended = status_of(first, container)["state"]["terminated"]
    return {
        "status": status_of_container(ended["exitCode"]),
        "out_of_memory": ended.get("reason") == "OOMKilled",  # even at status 0, if only a child was killed
        "rank": rank_of(first),
    }


def _condition(pod: Object, kind: str) -> Object:
    return next((one for one in pod["status"].get("conditions", ()) if one["type"] == kind), {})


def _latest(events: Sequence[Object], reasons: Sequence[str]) -> Object:
    """Of two in the same second, the warning."""
    chosen = [one for one in events if one.get("reason") in reasons]
    return max(chosen, key=lambda one: (one.get("lastTimestamp") or "", one["type"] == "Warning"), default={})


def _words(told: Object) -> str:
    return ": ".join(told[key] for key in ("reason", "message") if told.get(key))
