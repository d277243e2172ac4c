"""Follows the log of one Pod, through broken connections, until its container has ended."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress

from tokendyno.common.errors import RunnerError
from tokendyno.engines.logs.ranks import rank_prefix
from tokendyno.launch.kubernetes.api import Cluster

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\S+ ")


class PodLog(threading.Thread):
    def __init__(
        self, cluster: Cluster, pod: str, container: str, rank: int, write: Callable[[bytes], None]
    ) -> None:
        super().__init__(daemon=True)
        self._cluster, self._source, self._write = cluster, (pod, container), write
        self._prefix = rank_prefix(rank)
        self._last_stamp = ""
        self.ended = threading.Event()  # set from outside; the log is then read once more

    def run(self) -> None:
        while True:
            last_time = self.ended.is_set()
            with suppress(RunnerError):  # a cluster that stays away is reported by the Job's watch
                self._follow()
            if last_time:
                return
            self.ended.wait(1)

    def _follow(self) -> None:
        seen, is_new = self._last_stamp, not self._last_stamp
        for line in self._cluster.follow_log(*self._source):
            stamp = _STAMP.match(line)  # a progress bar's later states have none
            is_new = is_new or bool(stamp and stamp[0] > seen)
            if is_new:
                self._last_stamp = max(self._last_stamp, stamp[0] if stamp else "")
                self._write(f"{self._prefix}{line[stamp.end() if stamp else 0 :]}".encode())
