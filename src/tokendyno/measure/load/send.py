"""Sends a workload to a server. The way into this package, besides `open_tokenizer`."""

import resource
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import TypeVar

import uvloop
from tokenizers import Tokenizer

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.formatting import counted
from tokendyno.common.progress import Progress
from tokendyno.common.web import Headers
from tokendyno.data.launch import Dialect
from tokendyno.data.timings import Timings
from tokendyno.data.workload import Deadlines, Workload, longest
from tokendyno.measure.load.driver import Driver
from tokendyno.measure.load.endpoint import Endpoint, Request
from tokendyno.measure.load.schedule import Schedule, schedules
from tokendyno.measure.load.steps import steps_of
from tokendyno.measure.load.waking import waking_at_once
from tokendyno.measure.traffic.script import LARGEST_COUNT

_Result = TypeVar("_Result")
_SILENT = Progress()
_SPARE_FILES = 16


def run_workload(
    url: str,
    dialect: Dialect,
    workload: Workload,
    tokenizer: Tokenizer,
    *,
    headers: Headers | None = None,
    progress: Progress = _SILENT,
    label: str = "load",
    abort: Callable[[], bool] | None = None,
    among: Sequence[Request] = (),
    seed: str | None = None,
    cache_used: bool = False,
    on_trial: bool = False,
    recover: Callable[[], object] = lambda: None,
) -> tuple[Timings, ...]:
    """One Timings a sweep step, ending with the first step that had to be stopped.

    Whatever the server does wrong is in the result; only the client's own trouble is raised. Untimed
    requests to send `among` the workload's need a set number of `prompts`, and no sweep. The same `seed`
    gives the same prompts. `cache_used` is as for a `Replay`, and `on_trial` as for a `Driver`. `recover`
    waits for a server that a search has made to shed load.
    """
    for key in ("prompts", "input_tokens", "output_tokens", "shared_prefix_tokens", "turns"):
        if longest(getattr(workload, key)) > LARGEST_COUNT:
            raise InputError(f"`{key}` is above the limit of {LARGEST_COUNT:,}")
    endpoint = Endpoint(url, dialect, headers)
    steps = steps_of(workload)
    with room_for_connections(most_open(workload)):
        for number, schedule in enumerate(
            schedules(steps, endpoint, tokenizer, seed, cache_used=cache_used), 1
        ):
            report = partial(report_load, progress, steps.label(label), schedule)
            schedule.is_lost = steps.is_lost
            if among:
                schedule.requests = _mixed(schedule.requests, workload.prompts or 0, among)
                schedule.step = schedule.step.replace(concurrency=schedule.at_once or None)
            driver = Driver(endpoint, schedule, on_trial=on_trial and number == 1)
            timings = run_timed(driver.run(abort or (lambda: False), report))
            steps.add(schedule.completed(timings))
            if timings.info.stopped:
                break
            if steps.loads and steps.loads[-1].info.turned_away:
                recover()
    return tuple(steps.loads)


def run_timed(load: Coroutine[object, None, _Result]) -> _Result:
    with waking_at_once():
        return uvloop.run(load, debug=False)


def run_untimed(
    endpoint: Endpoint,
    requests: Sequence[Request],
    streams: int,
    deadlines: Deadlines,
    abort: Callable[[], bool],
    seconds: float = inf,
) -> Timings:
    """Each request's stream holds its outcome. The timings have no rows, and say only how the load ended.

    No request goes out after `seconds`.
    """
    shape = Workload(prompts=1, input_tokens=1, output_tokens=1, concurrency=streams, deadlines=deadlines)
    shape = shape.replace(duration_s=None if seconds == inf else seconds)
    driver = Driver(endpoint, Schedule(shape, iter(requests)))
    return uvloop.run(driver.run(abort, lambda *_: None), debug=False)


def _mixed(requests: Iterator[Request], count: int, extra: Sequence[Request]) -> Iterator[Request]:
    """Spreads `extra` over the second half of `count` requests, by when the engine is full."""
    half, placed = count // 2, 0
    for request in requests:
        yield request
        wanted = len(extra) * (request.index + 1 - half) // (count - half)
        while placed < wanted:
            extra[placed].due = request.due
            yield extra[placed]
            placed += 1


def report_load(
    progress: Progress, label: str, schedule: Schedule, finished: int, tokens: int, seconds: float
) -> None:
    count = schedule.count
    requests = f"{finished:,} of {count:,}" if count else f"{finished:,}"
    written = "" if schedule.step.pools else f", {counted(tokens, 'token')}"
    state = f"{requests} requests{written}, {tokens / seconds:,.0f}/s"
    share = min(schedule.share_done(finished, tokens, seconds), 1)
    progress.advance(label, state, share, schedule.least_s - seconds)


def most_open(workload: Workload) -> int:
    """At a rate or in a search it depends on the server, so running out is noticed only when it happens."""
    if streams := workload.most_streams:
        return min(streams, workload.prompts or streams)
    return 1 if workload.is_paced else workload.prompts or 1


@contextmanager
def room_for_connections(connections: int) -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = connections + len(list(Path("/proc/self/fd").iterdir())) + _SPARE_FILES
    if needed > hard:
        raise RunnerError(
            f"the client needs {needed} open files for {connections} connections, and its limit is {hard}",
            "raise the hard limit (`ulimit -Hn`), or lower the concurrency",
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield
    finally:  # the next engine inherits the limit, and must start as the last one did
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
