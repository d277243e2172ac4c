"""An engine as the Pods of a Kubernetes Job, inside its keeper.

Besides the keeper's own events it reports `waiting`, with the cluster's reason, and then `running`.
"""

import queue
import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tokendyno.common.errors import RunnerError
from tokendyno.data.specs import Kubernetes
from tokendyno.engines.logs.ranks import rank_prefix
from tokendyno.engines.logs.signatures import KUBELET_ERROR
from tokendyno.launch.kubernetes import Object, connect, heartbeat
from tokendyno.launch.kubernetes import pod_states as states
from tokendyno.launch.kubernetes.api import OUTAGE_S, Cluster
from tokendyno.launch.kubernetes.jobs import create_job
from tokendyno.launch.kubernetes.manifests import JOB_LABEL

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\S+ ")
_END_S = 4
_POLL_S = 0.5
_OTHER_RANKS_S = 4  # another node may take this much longer to report an earlier end
_GONE_S = 45


class PodLog:
    """Follows one Pod's log in a thread, through broken and stalled connections, until its container ends."""

    def __init__(
        self, cluster: Cluster, pod: str, container: str, rank: int, write: Callable[[bytes], None]
    ) -> None:
        self._cluster, self._source, self._write = cluster, (pod, container), write
        self._prefix = rank_prefix(rank)
        self._last_stamp = self._due_stamp = ""
        self._ended = threading.Event()
        self._begin()

    def check_against(self, last_line: str) -> None:
        """What the node had at the check before must be here by now. Proxies drop idle streams silently."""
        if self._last_stamp < self._due_stamp:
            self._begin()
        stamp = _STAMP.match(last_line)
        self._due_stamp = stamp[0] if stamp else ""

    def finish(self) -> None:
        """Once the container has ended."""
        self._ended.set()
        self._reader.join(_END_S)
        if self._reader.is_alive():
            self._begin()
            self._reader.join(_END_S)

    def _begin(self) -> None:
        """An earlier reader cannot be interrupted, but writes no more."""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        while self._reader is threading.current_thread():
            last_time = self._ended.is_set()
            with suppress(RunnerError):  # a cluster that stays away is reported by the Job's watch
                self._follow()
            if last_time:
                return
            self._ended.wait(1)

    def _follow(self) -> None:
        seen, is_new = self._last_stamp, not self._last_stamp
        for line in self._cluster.follow_log(*self._source):
            if self._reader is not threading.current_thread():
                return
            if re.match(KUBELET_ERROR, line):  # the stream ends here, and is opened again
                return
            stamp = _STAMP.match(line)  # a progress bar's later states have none
            is_new = is_new or bool(stamp and stamp[0] > seen)
            if is_new:
                self._last_stamp = max(self._last_stamp, stamp[0] if stamp else "")
                self._write(f"{self._prefix}{line[stamp.end() if stamp else 0 :]}".encode())


class Job:
    def __init__(self, order: dict[str, Any], tell: Callable[..., None]) -> None:
        self._settings, self._tell = Kubernetes(**order["settings"]), tell
        self._manifests, self._container = order["manifests"], order["container"]
        self._job: Object = self._manifests[0]
        self._name, self._ranks = self._job["metadata"]["name"], self._job["spec"]["completions"]
        self._heartbeat, self._beat_at = heartbeat.Heartbeat(order["mark"]), time.monotonic()
        self._names: dict[int, str] = {}  # of each rank's Pod
        self._logs: dict[int, PodLog] = {}
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._removing = threading.Event()
        self._nodes_seen_at, self._unreachable = time.monotonic(), False

    def start(self) -> None:
        self._cluster = connect(self._settings)
        self._job = create_job(self._cluster, self._manifests, self._heartbeat.patch(self._job))

    def output(self) -> Iterator[bytes]:
        return iter(self._lines.get, None)

    def wait(self) -> dict[str, Any]:
        pods = self._await_start()
        self._tell(running=[self._described(pod) for pod in pods])
        while not any(map(self._has_ended, pods)):
            pods = self._look()
        deadline = time.monotonic() + _OTHER_RANKS_S
        while not all(map(self._has_ended, pods)) and time.monotonic() < deadline:
            pods = self._look(earlier=pods)
        ending = states.first_ending(pods, self._container)
        self._finish_logs([states.rank_of(pod) for pod in pods if self._has_ended(pod)])
        return ending

    def remove(self, grace_s: int) -> None:
        """By name, since a `create` that timed out may still have taken effect."""
        self._removing.set()
        try:
            connect(self._settings).delete_job(self._name)
            # The next start must not begin beside this one. A lost node never confirms the end.
            deadline = time.monotonic() + (0 if self._unreachable else _GONE_S)
            while time.monotonic() < deadline and not all(map(self._has_ended, self._find_pods())):
                time.sleep(_POLL_S / 2)
            self._finish_logs([] if self._unreachable else list(self._logs))
        finally:
            self._lines.put(None)

    def _await_start(self) -> list[Object]:
        began = looked_at = time.monotonic()
        spent_s = defaultdict[str, float](float)  # in each wait; a slow second pull is not a long failure
        wait = states.Wait("")
        while True:
            pods = self._look()
            pending = [pod for pod in pods if not states.has_started(pod, self._container)]
            placed = len(pods) == self._ranks and all(pod["spec"].get("nodeName") for pod in pods)
            if placed and (not pending or any(states.ended_soon(pod, self._container) for pod in pods)):
                return pods
            now = time.monotonic()
            spent_s[wait.what] += now - looked_at
            wait, looked_at = self._wait_of(pending), now
            self._tell(waiting=str(wait))
            out_of_time = now - began > 60 * self._settings.wait_minutes
            hopeless = spent_s[wait.what] >= wait.patience_s
            gave_up = any(map(self._has_ended, pods))  # on a rank that never came, which is no crash
            if out_of_time or hopeless or gave_up:
                raise wait.error(f"after {now - began:.0f} s, {wait}", wait.remedy)

    def _wait_of(self, pending: Sequence[Object]) -> states.Wait:
        """The most hopeless of its Pods'."""
        if not pending:
            return states.wait_of_job(self._events(self._job))
        return min(map(self._wait_of_pod, pending), key=lambda wait: wait.patience_s)

    def _wait_of_pod(self, pod: Object) -> states.Wait:
        if pod["spec"].get("nodeName"):
            return states.wait_of_pod(pod, self._container, self._events(pod))
        return states.wait_for_node(pod, lambda: self._cluster.find("Node", pod["spec"].get("nodeSelector")))

    def _look(self, earlier: Sequence[Object] = ()) -> list[Object]:
        """The Pods by rank, a moment later. `earlier` stand in for those that the failed Job has removed."""
        if self._removing.wait(_POLL_S):
            threading.Event().wait()  # what happens to the Pods from here on is our own doing
        found = {pod["metadata"]["name"]: pod for pod in (*earlier, *self._find_pods())}
        for name, pod in found.items():
            self._names.setdefault(states.rank_of(pod), name)
        pods = [found[name] for _, name in sorted(self._names.items()) if name in found]
        for pod in pods:
            self._follow(pod)
            states.check_undisturbed(pod, self._container)
        present = [pod for pod in pods if not states.is_deleted(pod)]
        if earlier or any(map(self._has_ended, present)):
            return pods
        if gone := set(self._names.values()) - {pod["metadata"]["name"] for pod in present}:
            with suppress(RunnerError):
                self._beat()  # for what the Job has to say
            raise states.deleted(min(gone), self._job)
        if time.monotonic() - self._beat_at > heartbeat.EVERY_S:
            self._beat()
            self._check_nodes(pods)
        return pods

    def _beat(self) -> None:
        self._job = self._cluster.patch_job(self._name, self._heartbeat.patch(self._job))
        self._beat_at = time.monotonic()

    def _check_nodes(self, pods: Sequence[Object]) -> None:
        try:
            for pod in pods:
                if states.has_started(pod, self._container):
                    node, name = pod["spec"]["nodeName"], pod["metadata"]["name"]
                    last_line = self._cluster.ask_node(node, name, self._container, once=True)
                    self._logs[states.rank_of(pod)].check_against(last_line)
        except RunnerError:
            if time.monotonic() - self._nodes_seen_at > OUTAGE_S:
                self._unreachable = True
                raise
        else:
            self._nodes_seen_at = time.monotonic()

    def _follow(self, pod: Object) -> None:
        rank = states.rank_of(pod)
        if rank not in self._logs and states.has_started(pod, self._container):
            name = pod["metadata"]["name"]
            self._logs[rank] = PodLog(self._cluster, name, self._container, rank, self._lines.put)

    def _finish_logs(self, ranks: Sequence[int]) -> None:
        for rank in ranks:
            self._logs[rank].finish()
        while not self._lines.empty():
            time.sleep(0.01)

    def _described(self, pod: Object) -> Object:
        status = states.status_of(pod, self._container)
        times = [state.get("startedAt") for state in status["state"].values()]
        return {
            "pod": pod["metadata"]["name"],
            "node": pod["spec"]["nodeName"],
            "address": pod["status"].get("podIP", ""),
            "image": status.get("imageID", "").rpartition("://")[2],
            "started_at": next(filter(None, times), None),
        }

    def _has_ended(self, pod: Object) -> bool:
        return "terminated" in states.status_of(pod, self._container)["state"]

    def _find_pods(self) -> list[Object]:
        return self._cluster.find("Pod", {JOB_LABEL: self._name})

    def _events(self, subject: Object) -> list[Object]:
        about = {"involvedObject.uid": subject["metadata"]["uid"]}
        return self._cluster.find("Event", fields=about)
