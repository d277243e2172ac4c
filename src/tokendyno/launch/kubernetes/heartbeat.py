"""Makes the cluster remove a Job by itself once nobody looks after it, as when a runner's Pod is killed.

The Job's deadline is always a minute away. Its keeper moves it on; if the keeper dies, the deadline ends the
Pods, and the finished Job is then deleted with all that it owns.
"""

import math
import time

from tokendyno.launch.kubernetes import Object
from tokendyno.launch.runtimes import owner

EVERY_S = 5
_AHEAD_S = 60
_OWNER, _SEEN = "tokendyno/owner", "tokendyno/seen-at"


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
