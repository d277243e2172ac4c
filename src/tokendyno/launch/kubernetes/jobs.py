"""A Job's life: it is made with all that it owns, and the cluster removes it once nobody looks after it.

The Job's deadline is always a minute away. Its keeper moves it on; if the keeper dies, the deadline ends the
Pods, and the finished Job is then deleted with all that it owns.
"""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tokendyno.common.errors import InputError
from tokendyno.launch.kubernetes import Object
from tokendyno.launch.kubernetes.pod_patch import dropped
from tokendyno.launch.runtimes import owner

if TYPE_CHECKING:
    from tokendyno.launch.kubernetes.api import Cluster

BEAT_EVERY_S = 5
_AHEAD_S = 60
_OWNER, _SEEN = "tokendyno/owner", "tokendyno/seen-at"


def create_job(cluster: "Cluster", manifests: Sequence[Object], first_beat: Object) -> Object:
    """The Job has its deadline from the first moment, so that nothing can be left at any point."""
    wanted, *owned = manifests
    job = cluster.create(wanted | {part: wanted[part] | first_beat[part] for part in first_beat})
    check_kept(wanted, job)
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    parent = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}
    for one in owned:
        cluster.create(one | {"metadata": one["metadata"] | {"ownerReferences": [parent]}})
    return job


def check_kept(wanted: Object, job: Object) -> None:
    if unknown := list(dropped(wanted["spec"]["template"], job["spec"]["template"])):
        raise InputError(f"a Pod of this cluster has no {', '.join(unknown)}", "correct `kubernetes.pod`")


class Heartbeat:
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._start_time: str | None = None
        self._started = time.monotonic()

    def patch(self, job: Object) -> Object:
        """The deadline counts from the Job's start, which a queue may put off or repeat."""
        start_time = job.get("status", {}).get("startTime")
        if not start_time or start_time != self._start_time:
            self._start_time, self._started = start_time, time.monotonic()
        deadline_s = math.ceil(time.monotonic() - self._started) + _AHEAD_S
        annotations = {_OWNER: self._mark, _SEEN: str(round(time.time()))}
        return {"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": deadline_s}}


def is_abandoned(job: Object) -> bool:
    """One that a queue holds back has no deadline yet. One that was made by hand has no owner, and stays."""
    annotations = job["metadata"].get("annotations", {})
    mark, seen = annotations.get(_OWNER, ""), annotations.get(_SEEN, "")
    silent = seen.isdecimal() and time.time() - int(seen) > 5 * _AHEAD_S  # wide, as two hosts' clocks differ
    return silent or owner.is_dead(mark)
