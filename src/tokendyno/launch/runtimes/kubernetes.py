"""An engine as one Pod, or as one on each of several nodes, of a Kubernetes cluster."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Device
from tokendyno.data.launch import Build, Launch, Mount, Site
from tokendyno.data.redaction import hidden_arguments
from tokendyno.data.specs import Kubernetes, Target
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators.matching import describe
from tokendyno.launch.builds.recipes import with_checkout
from tokendyno.launch.kubernetes import NoCluster, connect, heartbeat
from tokendyno.launch.kubernetes.manifests import (
    LEADER,
    OURS,
    POD_ADDRESS,
    RANK,
    WEIGHTS,
    JobPlan,
    as_text,
    callers,
    job_name,
    manifests,
)
from tokendyno.launch.kubernetes.nodes import (
    Node,
    all_nodes,
    conditions_for,
    devices_on,
    matching_nodes,
    resource_of,
)
from tokendyno.launch.kubernetes.pod_patch import mounted_paths
from tokendyno.launch.models.weights import Weights, unfetched
from tokendyno.launch.runtimes.base import Deployment, Leftover, Runtime, Server
from tokendyno.launch.runtimes.job_server import JobServer
from tokendyno.launch.runtimes.launches import (
    SHOWN_PORT,
    assignments,
    environment,
    launch_of,
    model_folder,
    random_port,
    with_shown_port,
    writes_weights,
)
from tokendyno.launch.runtimes.pod_weights import fetch_into_claim


class KubernetesRuntime(Runtime):
    """Unlike the others, it remembers for the length of the run what the cluster chose at a first start."""

    container = True
    alone_because = "Pods cannot be frozen, and the cluster chooses their devices"

    def __init__(self) -> None:
        self._nodes: dict[str, list[Node]] = {}  # by target id; those that are compared share one list
        self._digests: dict[tuple[str, bool], str] = {}  # by image name, and whether it is tracked

    def takes(self, target: Target, build: Build) -> bool:
        return bool(target.hardware.kubernetes)

    def devices(self, target: Target) -> tuple[Device, ...]:
        try:
            return devices_on(self._nodes.get(target.id) or matching_nodes(target.hardware), target)
        except NoCluster:
            return ()

    def describe_found(self, target: Target) -> str:
        try:
            devices = [device for node in all_nodes(target.hardware) for device in node.devices]
        except NoCluster as error:
            return f"no cluster: {error.problem}; {error.remedy}"
        return f"a cluster with {describe(devices) or f'no {resource_of(target.hardware)}'}"

    def keep_together(self, one: Target, other: Target) -> None:
        if (one.hardware, one.nodes) == (other.hardware, other.nodes):
            shared, given_up = (self._nodes.setdefault(target.id, []) for target in (one, other))
            self._nodes |= {name: shared for name, nodes in self._nodes.items() if nodes is given_up}

    @contextmanager
    def start(
        self, deployment: Deployment, log: Path, progress: Progress, offline: Workload | None = None
    ) -> Iterator[Server]:
        target, build = deployment.target, deployment.build
        if ignored := ignored_settings(target):
            progress.warn(ignored)
        kept_to, candidates = self._nodes.setdefault(target.id, []), matching_nodes(target.hardware)
        if len(candidates) < target.nodes:
            problem = f"{target.id} needs {target.nodes} nodes, and {len(candidates)} of the cluster's match"
            raise RunnerError(problem, "run `tokendyno doctor`")
        _check_present(kept_to, target)
        name = build.digest or build.image or target.image or ""
        tracked = bool(target.track and target.track.image == name)
        pinned = self._digests.get((name, tracked))
        plan = self.plan(deployment, offline, job_name(target.name), random_port())
        plan = replace(
            plan,
            launch=plan.launch.replace(image=pinned or name),
            env=environment(plan.launch),
            selector=(kept_to or candidates)[0].selector,
            hostnames=[node.hostname for node in kept_to],
            conditions=() if kept_to else conditions_for(target.hardware, candidates[0]),
            pull_always=tracked and not pinned,
            callers=callers(),
        )
        with JobServer(plan, log) as server:
            server.await_running(progress)
            progress.note(f"  on {server.host}, as the Job {plan.name}")
            chosen = {pod.node for pod in server.pods}
            kept_to[:] = kept_to or [node for node in all_nodes(target.hardware) if node.name in chosen]
            server.devices = devices_on(kept_to, target)
            server.digest = build.digest or pinned or _digest_of(name, server)
            if server.digest:  # a tag may move between two starts, so later ones name what this one ran
                self._digests[name, tracked] = server.digest
            server.command_line = with_shown_port(_pasteable(plan.launch), plan.launch.port)
            if not offline:
                server.check_route()
            yield server

    def plan(
        self, deployment: Deployment, offline: Workload | None = None, name: str = "", port: int = SHOWN_PORT
    ) -> JobPlan:
        """As far as it can be known without the cluster. Its variables are not filled in."""
        target, build, weights = deployment
        settings, resource = target.hardware.kubernetes, resource_of(target.hardware)
        assert settings
        launch, _ = launch_of(deployment, self.site(deployment, port), offline)
        claim = Mount(host=settings.weights_claim, inside=WEIGHTS, writable=writes_weights(launch, weights))
        mounts = [claim] if weights.from_hub else _model_folder(weights, target)
        mounts += [Mount.written_as(with_checkout(mount, target, build)) for mount in target.mounts]
        return JobPlan(
            name or job_name(target.name, unique=False),
            settings,
            launch.replace(image=build.digest or build.image or target.image, mounts=mounts),
            launch.env,
            ranks=target.nodes,
            devices={resource: target.devices // target.nodes} if resource else {},
        )

    def shown(self, target: Target, offline: Workload | None = None) -> str:
        text = as_text(manifests(self.plan(Deployment(target, Build(), unfetched(target)), offline)))
        return f"# A run adds a nodeSelector for the device, its own address, and a deadline.\n{text}"

    def weights(self, target: Target, progress: Progress) -> Weights:
        if Path(target.model).is_absolute() or not ENGINES[target.engine].weight_patterns(target):
            return super().weights(target, progress)
        return fetch_into_claim(target, progress)

    def site(self, deployment: Deployment, port: int = 0) -> Site:
        in_a_pod = {"host": POD_ADDRESS, "interface": "eth0", "rank": RANK, "leader": LEADER}
        return super().site(deployment, port).replace(hub_cache=WEIGHTS, **in_a_pod)

    def check(self, target: Target) -> None:
        environment(self.plan(Deployment(target, Build(), Weights(target.model))).launch)


def ignored_settings(target: Target) -> str:
    keys = {"docker_args": target.docker_args, "limits.cpuset": target.limits.cpuset}
    given = " and ".join(f"`{key}`" for key, value in keys.items() if value)
    return given and f"a Pod cannot take the {given} of {target.id}; see `kubernetes.pod`"


def abandoned_jobs(settings: Kubernetes) -> list[Leftover]:
    cluster = connect(settings)
    names = [job["metadata"]["name"] for job in cluster.find("Job", OURS) if heartbeat.is_abandoned(job)]
    return [
        Leftover(f"the Job {cluster.namespace}/{name}", partial(cluster.delete_job, name)) for name in names
    ]


def _check_present(nodes: Sequence[Node], target: Target) -> None:
    """Between two starts a node holds no Pod of ours, so an autoscaler may remove it."""
    assert target.hardware.kubernetes
    for node in nodes:
        if not connect(target.hardware.kubernetes).find("Node", fields={"metadata.name": node.name}):
            problem = f"the node {node.name}, on which {target.id} is measured, has left the cluster"
            remedy = "run again, and have the autoscaler keep an empty node for some minutes"
            raise RunnerError(problem, remedy)


def _digest_of(name: str, server: JobServer) -> str | None:
    digests = {pod.image for pod in server.pods} - {""}
    if len({digest.rpartition(":")[2] for digest in digests}) > 1:
        problem = f"{name} is not the same image on {server.host}"
        raise RunnerError(problem, "name it by its digest, or `track` it")
    return min(digests, default=None)


def _model_folder(weights: Weights, target: Target) -> list[Mount]:
    """A local model that this runner sees is taken to be on the nodes too, unless a volume brings it."""
    assert target.hardware.kubernetes
    model, volumes = Path(weights.model), mounted_paths(target.hardware.kubernetes.pod)
    volumes += [Mount.written_as(mount).inside for mount in target.mounts]
    return model_folder(weights) if model.exists() and not any(map(model.is_relative_to, volumes)) else []


def _pasteable(launch: Launch) -> str:
    """The container's own command. The whole Pod would bring the cluster's details into a bundle."""
    words = hidden_arguments([*(launch.entrypoint or ("ENTRYPOINT",)), *launch.argv])
    return " ".join([*assignments(launch), shlex.join(words), f"# in a Pod of {launch.image}"])
