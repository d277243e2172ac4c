"""The handle on the Pods of a Kubernetes Job."""

import socket
import time
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.common.errors import RunnerError
from tokendyno.common.formatting import duration
from tokendyno.common.progress import Progress
from tokendyno.launch.kubernetes import connect
from tokendyno.launch.kubernetes.manifests import JobPlan, manifests
from tokendyno.launch.runtimes import owner
from tokendyno.launch.runtimes.base import Ending
from tokendyno.launch.runtimes.kept_server import KeptServer

_STATUS_LAG_S = 12  # from a container's end, through its node and the API server, to its log's last line
_ROUTE_LIMIT_S = 20  # a new Pod's routes and policy take a moment
_CLOSED_PORT = 9  # the engine's own may be silent just because its queue is full


class RunningPod(NamedTuple):
    pod: str
    node: str
    address: str
    image: str  # by digest
    started_at: str | None


class JobServer(KeptServer):
    on_this_host = False

    def __init__(self, plan: JobPlan, log: Path) -> None:
        super().__init__("", log)
        self._plan = plan
        self.pods: list[RunningPod] = []  # by rank

    def _order(self) -> dict[str, Any]:
        plan = self._plan
        job = {"settings": plan.settings.model_dump(), "container": plan.container, "mark": owner.own_mark()}
        return {"job": job | {"manifests": manifests(plan)}}

    def _remove(self) -> None:
        connect(self._plan.settings).delete_job(self._plan.name)

    def await_running(self, progress: Progress) -> None:
        """The start-up clock runs from the container's own start, not while it waits for a node or a pull."""
        began = time.monotonic()
        while not self._await("running", 0.5):
            why = self._events.get("waiting", "creating the Job")
            progress.advance(why, duration(time.monotonic() - began))
        self.pods = [RunningPod(**pod) for pod in self._events["running"]]
        first = self.pods[0]
        host = f"[{first.address}]" if ":" in first.address else first.address
        self.url = f"http://{host}:{self._plan.launch.port}"
        self.nodes = tuple(one.node for one in self.pods)
        self.host = ", ".join(sorted(self.nodes))
        # By the node's clock and in whole seconds, so it is believed only within the lag that it corrects.
        starts = [datetime.fromisoformat(one.started_at).timestamp() for one in self.pods if one.started_at]
        age_s = time.time() - max(starts, default=time.time())
        self.launched_at = time.monotonic() - min(max(age_s, 0), _STATUS_LAG_S)

    def check_route(self) -> None:
        """Without a route to the Pod, a healthy engine would pass for one that hangs."""
        deadline, first = time.monotonic() + _ROUTE_LIMIT_S, self.pods[0]
        while not (_is_reachable(first.address) or self.ending(wait_s=0.5)):
            if time.monotonic() > deadline:
                problem = f"this runner cannot reach the Pod {first.pod} at {first.address} on {first.node}"
                remedy = "run tokendyno where Pod addresses are reachable, such as in the cluster"
                raise RunnerError(problem, remedy)

    def delayed_ending(self) -> Ending | None:
        if ending := self.ending(_STATUS_LAG_S):
            return ending
        for pod in self.pods:
            connect(self._plan.settings).ask_node(pod.node, pod.pod, self._plan.container)
        self.check_route()
        return self.ending()


def _is_reachable(address: str) -> bool:
    if not address:
        return False
    try:
        socket.create_connection((address, _CLOSED_PORT), timeout=2).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)  # which only the Pod itself answers
    return True
