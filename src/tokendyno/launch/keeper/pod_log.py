"""Follows the log of one Pod, through broken and stalled connections, until its container has ended."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress

from tokendyno.common.errors import RunnerError
from tokendyno.engines.logs.ranks import rank_prefix
from tokendyno.engines.logs.signatures import KUBELET_ERROR
from tokendyno.launch.kubernetes.api import Cluster

_STAMP = re.compile(r"\d{4}-\d\d-\d\dT\S+ ")
_END_S = 4


class PodLog:
    """It reads in a thread of its own, from the moment that it is made."""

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
