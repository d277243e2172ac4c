"""The few calls that the harness makes to a cluster, on plain dictionaries. Each failure says what to do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import httpx2
import yaml
from lightkube import ApiError, Client, ConfigError, KubeConfig
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.resources.core_v1 import Event, Node, Pod, Secret, Service
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.types import CascadeType, PatchType

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.data.specs import Kubernetes
from tokendyno.launch.kubernetes import ROLE_REMEDY, NoCluster, Object

_KINDS: dict[str, Any] = {
    # Untyped: a typed Job would silently drop whatever the user adds that this client does not know yet.
    "Job": create_namespaced_resource("batch", "v1", "Job", "jobs"),
    "SelfSubjectAccessReview": create_global_resource(
        "authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews"
    ),
    **{kind.__name__: kind for kind in (Event, NetworkPolicy, Node, Pod, Secret, Service)},
}


class Cluster:
    def __init__(self, settings: Kubernetes) -> None:
        try:
            config = _kubeconfig().get(settings.context)
            assert config
            self._client = Client(config, namespace=settings.namespace)
        except (ConfigError, OSError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            # Never the parser's own words, which quote the file and so its keys.
            why = error if isinstance(error, ConfigError | OSError) else "it is damaged"
            raise RunnerError(f"cannot use the kubeconfig: {why}", "try `kubectl get nodes`") from None
        self.address, self.namespace = config.cluster.server, str(self._client.namespace)

    def find(
        self, kind: str, labels: Mapping[str, str] | None = None, fields: Mapping[str, str] | None = None
    ) -> list[Object]:
        selectors: dict[str, Any] = {"labels": labels, "fields": fields}
        with self._faults(f"list {kind}s"):
            return [found.to_dict() for found in self._client.list(_KINDS[kind], **selectors)]

    def create(self, manifest: Object, *, dry_run: bool = False) -> Object:
        kind = manifest["kind"]
        with self._faults(f"create a {kind}", from_the_matrix=True):
            return dict(self._client.create(_KINDS[kind].from_dict(manifest), dry_run=dry_run).to_dict())

    def patch_job(self, name: str, patch: Object) -> Object:
        with self._faults(f"update the Job {name}"):
            return dict(self._client.patch(_KINDS["Job"], name, patch, patch_type=PatchType.MERGE))

    def delete_job(self, name: str) -> None:
        """With all that it owns. By default, its Pods would be left running."""
        with self._faults(f"delete the Job {name}"):
            try:
                self._client.delete(_KINDS["Job"], name, cascade=CascadeType.BACKGROUND)
            except ApiError as error:
                if error.status.code != httpx2.codes.NOT_FOUND:
                    raise

    def follow_log(self, pod: str, container: str) -> Iterator[str]:
        """From its beginning. Each line starts with its time."""
        with self._faults(f"read the log of {pod}"):
            yield from self._client.log(pod, container=container, follow=True, timestamps=True)

    def ask_node(self, node: str, pod: str, container: str) -> str:
        """For the log's last line, which only the node can give. The cluster is slower to call it lost."""
        with self._faults(f"reach the node {node}"):
            return "".join(self._client.log(pod, container=container, tail_lines=1, timestamps=True))

    def may(self, verb: str, group: str, resource: str) -> bool:
        resource, _, subresource = resource.partition("/")
        wanted = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": wanted | {"namespace": "" if resource == "nodes" else self.namespace}}
        return bool(self.create({"kind": "SelfSubjectAccessReview", "spec": spec})["status"]["allowed"])

    @contextmanager
    def _faults(self, doing: str, *, from_the_matrix: bool = False) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            problem = f"cannot {doing}: {error.status.message}"
            invalid = error.status.code in (httpx2.codes.BAD_REQUEST, httpx2.codes.UNPROCESSABLE_ENTITY)
            if invalid and from_the_matrix:
                remedy = "correct `kubernetes.pod`; `tokendyno list` shows the Job"
                raise InputError(problem, remedy) from error
            refused = error.status.code == httpx2.codes.FORBIDDEN
            raise RunnerError(problem, ROLE_REMEDY if refused else "run `tokendyno doctor`") from error
        except (httpx2.HTTPError, ConfigError, OSError) as error:
            problem = f"cannot {doing}: no answer through the API server at {self.address} ({error})"
            raise RunnerError(problem, "try `kubectl get nodes`, and run again") from error


def _kubeconfig() -> KubeConfig:
    """As kubectl has it, KUBECONFIG comes before a Pod's service account."""
    if named := os.environ.get("KUBECONFIG"):
        return KubeConfig.from_file(named)
    with suppress(ConfigError):
        return KubeConfig.from_env()
    raise NoCluster("there is no kubeconfig or service account", "set KUBECONFIG")
