"""Waits for an engine to generate, and gives up as soon as it cannot."""

import time

from tokendyno.common.errors import RunnerError
from tokendyno.common.formatting import duration
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash
from tokendyno.engines.logs.crashes import crash_of
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.client import EngineClient
from tokendyno.measure.watch import Watch, refused

_REFUSALS_BORNE = 3
_QUIET_AFTER_FATAL_S = 60  # a parent can wait for ever for a worker that died
_LONGEST_LOOK_S = 11  # both ready pages time out by then, so a longer look means that we were suspended
_URL_PATIENCE_S = 5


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
    overdue = crash_of("hang", f"no answer at {client.url} after {limit_s:g} s (`startup_timeout_s`)")
    return watch.crash(refused(refusal) if refusal else overdue)


def await_existing(client: EngineClient) -> None:
    """We did not start this server, so its absence says nothing about the code under test."""
    deadline = time.monotonic() + _URL_PATIENCE_S
    while not client.is_up() and time.monotonic() < deadline:
        time.sleep(0.25)
    if refusal := client.lasting_refusal(min(120, client.target.startup_timeout_s)):
        remedy = (
            "start the server, or check the target's `url`, `model`, `api_key_env`, `route` and `headers`"
        )
        raise RunnerError(f"{client.url} does not generate: {refusal.reason}", remedy)
