"""Watches one engine from its launch until it is gone: whether it is ready, or has crashed, and of what."""

import re
import time
from collections import deque
from collections.abc import Sequence

import numpy as np

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.formatting import duration
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash, Evidence
from tokendyno.data.specs import Target
from tokendyno.data.stress import Stress
from tokendyno.data.timings import Timings, completed_in
from tokendyno.engines.logs.crashes import classify, crash_of
from tokendyno.engines.logs.lines import read_lines
from tokendyno.engines.logs.ranks import lines_of_rank, rank_at_fault
from tokendyno.engines.logs.signatures import HARDWARE_XIDS, NOTICE_XIDS
from tokendyno.launch.runtimes.base import Ending, Server
from tokendyno.measure.client import EngineClient, Refusal

_TAIL_LINES = 15
# A dying engine still logs our polling, and nanobind lists at exit whatever was not freed.
_NOISE = re.compile(
    r'\bGET +"?/(?:metrics|health|v1/models)\b'
    r"|^nanobind: (?:leaked|this is likely)|^ - (?:leaked \w+|\.\.\. skipped) "
)
_LAST_WORDS_S = 3  # an engine fails its streams first, and logs the cause and exits a moment later
_UNEXPLAINED = ("engine_death", "hang", "no_generation", "uncaught_exception")
_REFUSALS_BORNE = 3
_QUIET_AFTER_FATAL_S = 60  # a parent can wait for ever for a worker that died
_LONGEST_LOOK_S = 11  # both ready pages time out by then, so a longer look means that we were suspended
_URL_PATIENCE_S = 5


class Watch:
    """Each look takes in the log since the last, so no line goes unread, whenever it was written."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._read_to = 0

    def crash(self, symptom: Crash | None = None, *, ailing: bool = False, wait_s: float = 0) -> Crash | None:
        """`symptom` is how an engine that may still be running failed to generate.

        In the log of one that shows no other trouble and is not `ailing`, only a line beyond recovery counts.
        """
        unread = self._read_to
        ending = self._server.ending(_LAST_WORDS_S if symptom else wait_s)
        logged = self._logged(only_fatal=not (ailing or ending or symptom))
        if logged and logged.kind == "uncaught_exception" and not ending:  # so it was caught after all
            logged = None
        if (logged or symptom) and not ending and (ending := self._server.delayed_ending()):
            self._read_to = unread
            logged = self._logged(only_fatal=False)
        crash = _cause_of(ending, logged) if ending else logged or symptom
        if crash and len(self._server.nodes) > 1:
            return self._of_first_rank(ending, unread) or self.with_log_tail(crash)
        return self.with_log_tail(crash)

    def _of_first_rank(self, ending: Ending | None, unread: int) -> Crash | None:
        """The other ranks' errors only follow from it. None where no rank can be named."""
        log, nodes = self._server.log, self._server.nodes
        assert log
        logged = [classify(lines_of_rank(read_lines(log, unread), rank)) for rank in range(len(nodes))]
        rank = rank_at_fault(logged, ending.rank if ending else None)
        if rank is None:
            return None
        crash = _cause_of(ending, logged[rank]) if ending and ending.rank == rank else logged[rank]
        assert crash
        line = f"rank {rank}, on {nodes[rank]}, failed first: {crash.line}"
        return self.with_log_tail(crash.replace(line=line), rank)

    def fatal_line(self) -> Crash | None:
        """For when the engine's end is no fault: it was told to stop, or its benchmark is over."""
        return self.with_log_tail(self._logged(only_fatal=True))

    def with_device_faults(self, crash: Crash | None, evidence: Evidence) -> Crash | None:
        """What the driver reported may explain a crash. A broken device is one by itself."""
        xids = sorted({xid for sample in evidence.devices for xid in sample.xids})
        line = f"the driver reported Xid {xids}"
        if (HARDWARE_XIDS if crash else HARDWARE_XIDS - NOTICE_XIDS).intersection(xids):
            return self.with_log_tail(crash_of("hardware_fault", line))
        if xids and crash and crash.kind in _UNEXPLAINED:
            return self.with_log_tail(crash_of("device_fault", line))
        return crash

    def _logged(self, *, only_fatal: bool) -> Crash | None:
        log = self._server.log
        if not log:
            return None
        size = log.stat().st_size  # taken first: a line that comes meanwhile is read twice, not never
        crash = classify(read_lines(log, self._read_to), only_fatal=only_fatal)
        self._read_to = size
        if not crash and (lost := self._server.log_lost()):
            raise RunnerError(
                f"part of the engine's log is lost, so a crash may be too: {lost}", "free disk space"
            )
        return crash

    def with_log_tail(self, crash: Crash | None, rank: int | None = None) -> Crash | None:
        log = self._server.log
        if not (crash and log):
            return crash
        recent = read_lines(log, max(0, log.stat().st_size - (1 << 16)))
        recent = recent if rank is None else lines_of_rank(recent, rank)
        own_words = (line[:300] for line in recent if line.strip() and not _NOISE.search(line))
        return crash.replace(log_tail=list(deque(own_words, _TAIL_LINES)))


def _cause_of(ending: Ending, logged: Crash | None) -> Crash:
    if ending.out_of_memory:
        return crash_of("host_out_of_memory", f"the kernel killed the container's process, and it {ending}")
    return logged or crash_of("engine_death", f"the engine {ending}")


def _does_not(target: Target) -> str:
    pooling = target.demand.pooling
    return f"does not answer on its {pooling} API" if pooling else "does not generate"


def _check_kind(client: EngineClient, refusal: Refusal | None) -> None:
    """A sound server of another kind than its workloads has not crashed."""
    if refusal and refusal.error.of_the_form and (api := client.other_api(_URL_PATIENCE_S)):
        problem = f"{client.target.id} {_does_not(client.target)} ({refusal.reason}), but its {api} API works"
        raise InputError(problem, f"give it workloads with `api: {api}`, or check its `model` and `args`")


def refused(refusal: Refusal, target: Target) -> Crash:
    line = f"the engine {_does_not(target)}: {refusal.reason}"
    if refusal.silent:
        return crash_of("hang", line)
    if refusal.error.kind == "connect":
        return crash_of("engine_death", line)
    return Crash(kind="no_generation", line=line, remedy="read the log, and check `model` and `engine`")


def placed_in(crash: Crash, loads: Sequence[Timings]) -> Crash:
    """Adds how far the load had come."""
    if not loads:
        return crash
    last = loads[-1]
    moments = np.concatenate([last.chunk_times, last.sent[~np.isnan(last.sent)], [0.0]])
    finished, requests = completed_in(loads), sum(load.ok.size for load in loads)
    return crash.replace(finished=finished, requests=requests, after_s=float(moments.max()))


def placed_under(crash: Crash, stress: Stress) -> Crash:
    """A hang is placed where it began."""
    after_s = max((one.sent_s for one in stress.open_at_the_end), default=stress.seconds)
    requests = stress.served + max(stress.failed, len(stress.open_at_the_end))
    return crash.replace(finished=stress.served, requests=requests, after_s=after_s)


def await_launched(client: EngineClient, server: Server, watch: Watch, progress: Progress) -> Crash | None:
    """None once the engine has generated with no fatal line in its log, or else why not."""
    limit_s = client.target.startup_timeout_s
    refusals, refusal = 0, None
    waited = quiet_since = 0.0
    examined = seen = 0
    while waited < limit_s and refusals < _REFUSALS_BORNE:
        progress.advance("starting", duration(waited))
        began = time.monotonic()
        if server.ending(wait_s=min(0.5, 0.02 + waited / 100)):
            return watch.crash()
        is_up = client.is_up()
        waited += min(time.monotonic() - began, _LONGEST_LOOK_S)
        if is_up:
            began = time.monotonic()
            refusal = client.refusal(limit_s - waited)
            if not refusal:
                return watch.crash()
            refusals += not refusal.passing
            server.ending(wait_s=0.5)
            waited += time.monotonic() - began
        size = server.log.stat().st_size if server.log else 0
        if size != seen:
            seen, quiet_since = size, waited
        elif size > examined and waited - quiet_since > _QUIET_AFTER_FATAL_S:
            examined = size
            if crash := Watch(server).fatal_line():  # a look of its own: the lines may yet explain a death
                return crash
    _check_kind(client, refusal)
    overdue = crash_of("hang", f"no answer at {client.url} after {limit_s:g} s (`startup_timeout_s`)")
    return watch.crash(refused(refusal, client.target) if refusal else overdue)


def await_existing(client: EngineClient) -> None:
    """We did not start this server, so its absence says nothing about the code under test."""
    deadline = time.monotonic() + _URL_PATIENCE_S
    while not client.is_up() and time.monotonic() < deadline:
        time.sleep(0.25)
    if refusal := client.lasting_refusal(min(120, client.target.startup_timeout_s)):
        _check_kind(client, refusal)
        remedy = (
            "start the server, or check the target's `url`, `model`, `api_key_env`, `route` and `headers`"
        )
        raise RunnerError(f"{client.url} {_does_not(client.target)}: {refusal.reason}", remedy)
