"""The few calls that the harness makes to a cluster, on plain dictionaries. Each failure says what to do."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
import yaml
from lightkube import ApiError, Client, ConfigError
from lightkube.config import client_adapter
from lightkube.generic_resource import create_global_resource, create_namespaced_resource
from lightkube.resources.core_v1 import Event, Namespace, Node, Pod, Secret, Service
from lightkube.resources.networking_v1 import NetworkPolicy
from lightkube.types import CascadeType, PatchType

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.retry import Answer, asked_wait_s, retried
from tokendyno.data.specs import Kubernetes
from tokendyno.launch.kubernetes import ROLE_REMEDY, Object, kubeconfig

OUTAGE_S = 20  # borne of the API server or a node; well within a Job's deadline
_PAUSE_S = 1
_PASSING = (408, 409, 429, 500, 502, 503, 504)
_REFUSED = (401, 403)
_INVALID = (400, 422)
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
            config = kubeconfig.load(settings.context)
            self._client = Client(config, namespace=settings.namespace)
        except (ConfigError, OSError, KeyError, TypeError, ValueError, yaml.YAMLError) as error:
            # Never the parser's own words, which quote the file and so its keys.
            why = error if isinstance(error, ConfigError | OSError) else "it is damaged"
            raise RunnerError(f"cannot use the kubeconfig: {why}", "try `kubectl get nodes`") from None
        self.address, self.namespace = config.cluster.server, str(self._client.namespace)
        self._failing_since: float | None = None
        self._granted: set[str] = set()  # the calls that have worked

    def find(
        self, kind: str, labels: Mapping[str, str] | None = None, fields: Mapping[str, str] | None = None
    ) -> list[Object]:
        selectors: dict[str, Any] = {"labels": labels, "fields": fields}
        found = self._patiently(f"list {kind}s", lambda: list(self._client.list(_KINDS[kind], **selectors)))
        return [one.to_dict() for one in found]

    def create(self, manifest: Object) -> Object:
        kind, tries = manifest["kind"], 0

        def create() -> Object:
            nonlocal tries
            tries += 1
            try:
                return dict(self._client.create(_KINDS[kind].from_dict(manifest)).to_dict())
            except ApiError as error:
                if tries == 1 or error.status.reason != "AlreadyExists":
                    raise
            # Our names are unique, so an earlier try took effect and only its answer was lost.
            return self._stored(manifest)

        return self._patiently(f"create a {kind}", create, from_the_matrix=True)

    def _stored(self, manifest: Object) -> Object:
        """The Role can read only Jobs, and only a Job's answer is needed."""
        if manifest["kind"] != "Job":
            return manifest
        name = manifest["metadata"]["name"]
        for job in self._client.list(_KINDS["Job"], fields={"metadata.name": name}):
            return dict(job)
        raise RunnerError(f"the Job {name} was deleted as soon as it was made", "run again")

    def try_job(self, job: Object) -> tuple[Object, list[str]]:
        """A dry run: the Job as it would be stored, and the warnings, which the library's calls drop."""

        def post() -> httpx2.Response:
            path = f"apis/batch/v1/namespaces/{self.namespace}/jobs"
            with client_adapter.Client(self._client.config, client_adapter.ConnectionParams()) as http:
                response = http.post(path, params={"dryRun": "All"}, json=job)
            if not response.is_success:
                raise ApiError(response.request, response)
            return response

        response = self._patiently("create a Job", post, from_the_matrix=True)
        quoted = [header.split(" ", 2)[-1] for header in response.headers.get_list("warning")]  # 299 - "..."
        return response.json(), [text[1:-1].replace('\\"', '"') for text in quoted]

    def pod_security(self) -> str:
        """The level that the namespace's label enforces, or nothing if it has none or may not be read."""
        if not self.may("get", "", "namespaces"):
            return ""
        found = self._patiently("read the namespace", lambda: self._client.get(Namespace, self.namespace))
        labels = found.to_dict()["metadata"].get("labels", {})
        return str(labels.get("pod-security.kubernetes.io/enforce", ""))

    def patch_job(self, name: str, patch: Object) -> Object:
        def update() -> Object:
            return dict(self._client.patch(_KINDS["Job"], name, patch, patch_type=PatchType.MERGE))

        return self._patiently(f"update the Job {name}", update)

    def delete_job(self, name: str) -> None:
        """With all that it owns. By default, its Pods would be left running."""

        def delete() -> None:
            try:
                self._client.delete(_KINDS["Job"], name, cascade=CascadeType.BACKGROUND)
            except ApiError as error:
                if error.response.status_code != httpx2.codes.NOT_FOUND:
                    raise

        self._patiently(f"delete the Job {name}", delete)

    def follow_log(self, pod: str, container: str) -> Iterator[str]:
        """From its beginning. Each line starts with its time."""
        with self._faults(f"read the log of {pod}"):
            yield from self._client.log(pod, container=container, follow=True, timestamps=True)

    def ask_node(self, node: str, pod: str, container: str, *, once: bool = False) -> str:
        """For the log's last line, which only the node can give. The cluster is slower to call it lost."""

        def ask() -> str:
            return "".join(self._client.log(pod, container=container, tail_lines=1, timestamps=True))

        doing = f"reach the node {node}"
        with self._faults(doing):
            return ask() if once else self._patiently(doing, ask)

    def may(self, verb: str, group: str, resource: str) -> bool:
        resource, _, subresource = resource.partition("/")
        wanted = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        spec = {"resourceAttributes": wanted | {"namespace": "" if resource == "nodes" else self.namespace}}
        return bool(self.create({"kind": "SelfSubjectAccessReview", "spec": spec})["status"]["allowed"])

    def _patiently(self, doing: str, call: Callable[[], Answer], *, from_the_matrix: bool = False) -> Answer:
        """An API server that is busy or restarts must not cost a start. One outage is waited for once."""
        with self._faults(doing, from_the_matrix=from_the_matrix):
            answer = retried(call, lambda error, _: self._wait_s(doing, error), time.sleep)
        self._failing_since = None
        self._granted.add(doing)
        return answer

    def _wait_s(self, doing: str, error: Exception) -> float | None:
        if not self._may_pass(doing, error):
            return None
        self._failing_since = self._failing_since or time.monotonic()
        left_s = self._failing_since + OUTAGE_S - time.monotonic()
        asked_s = asked_wait_s(error.response.headers) if isinstance(error, ApiError) else None
        return min(max(asked_s or 0, _PAUSE_S), left_s) if left_s > 0 else None

    def _may_pass(self, doing: str, error: Exception) -> bool:
        """A server that has just restarted refuses everyone, until it has loaded its roles."""
        if not isinstance(error, ApiError):
            return isinstance(error, httpx2.HTTPError | ConfigError | OSError)
        code = error.response.status_code
        return code in _PASSING or (code in _REFUSED and doing in self._granted)

    @contextmanager
    def _faults(self, doing: str, *, from_the_matrix: bool = False) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            problem = f"cannot {doing}: {error.status.message or error.response.reason_phrase}"
            invalid = error.response.status_code in _INVALID
            if invalid and from_the_matrix:
                remedy = "correct `kubernetes.pod`; `tokendyno list` shows the Job"
                raise InputError(problem, remedy) from error
            refused = error.response.status_code == httpx2.codes.FORBIDDEN
            raise RunnerError(problem, ROLE_REMEDY if refused else "run `tokendyno doctor`") from error
        except (httpx2.HTTPError, ConfigError, OSError) as error:
            problem = f"cannot {doing}: no answer through the API server at {self.address} ({error})"
            raise RunnerError(problem, "try `kubectl get nodes`, and run again") from error
