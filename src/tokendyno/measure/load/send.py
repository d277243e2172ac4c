"""Sends a workload to a server. The way into this package, besides `open_tokenizer`."""

import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import uvloop
from tokenizers import Tokenizer

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Dialect
from tokendyno.data.specs import Deadlines, Workload, longest, mean_length
from tokendyno.data.timings import Timings
from tokendyno.measure.load.arrivals import due_times
from tokendyno.measure.load.driver import Driver
from tokendyno.measure.load.endpoint import Endpoint, Request
from tokendyno.measure.load.prompts import Prompts

_SILENT = Progress()
_SPARE_FILES = 16
_LARGEST_COUNT = 10_000_000


def run_workload(
    url: str,
    dialect: Dialect,
    workload: Workload,
    tokenizer: Tokenizer,
    *,
    api_key: str | None = None,
    progress: Progress = _SILENT,
    label: str = "load",
    abort: Callable[[], bool] | None = None,
    among: Sequence[Request] = (),
    seed: str | None = None,
) -> tuple[Timings, ...]:
    """One Timings a sweep step, ending with the first step that had to be stopped.

    Whatever the server does wrong is in the result; only the client's own trouble is raised. Untimed
    requests to send `among` the workload's need a set number of `prompts`, and no sweep. The same `seed`
    gives the same prompts.
    """
    for key in ("prompts", "input_tokens", "output_tokens", "shared_prefix_tokens"):
        if longest(getattr(workload, key)) > _LARGEST_COUNT:
            raise InputError(f"`{key}` is above the limit of {_LARGEST_COUNT:,}")
    endpoint = Endpoint(url, dialect, api_key)
    steps = steps_of(workload)
    loads = []
    with room_for_connections(max(map(most_open, steps))):
        prompts = Prompts(workload, tokenizer, dialect.api, seed)
        for number, step in enumerate(steps, 1):
            name = f"{label}, step {number} of {len(steps)}" if workload.sweep else label
            report = partial(report_load, progress, name, step)
            requests = endpoint.requests(due_times(step), prompts, step.sampling)
            if among:
                requests = _mixed(requests, step.prompts or 0, among)
                step = step.replace(concurrency=step.concurrency or (None if step.rate else step.prompts))
            driver = Driver(endpoint, requests, step)
            loads.append(uvloop.run(driver.run(abort or (lambda: False), report), debug=False))
            if loads[-1].info.stopped:
                break
    return tuple(loads)


def run_untimed(
    endpoint: Endpoint,
    requests: Sequence[Request],
    streams: int,
    deadlines: Deadlines,
    abort: Callable[[], bool],
) -> Timings:
    """Each request's stream holds its outcome. The timings have no rows, and say only how the load ended."""
    shape = Workload(prompts=1, input_tokens=1, output_tokens=1, concurrency=streams, deadlines=deadlines)
    driver = Driver(endpoint, iter(requests), shape)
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
    progress: Progress, label: str, step: Workload, finished: int, tokens: int, seconds: float
) -> None:
    """Goes by tokens: a burst can stream for a minute before its first request finishes."""
    requests = f"{finished:,} of {step.prompts:,}" if step.prompts else f"{finished:,}"
    share = seconds / step.duration_s if step.duration_s else 0
    if step.prompts:
        asked = step.prompts * mean_length(step.output_tokens)
        share = max(share, finished / step.prompts, tokens / asked if asked else 0)
    state = f"{requests} requests, {tokens:,} tokens, {tokens / seconds:,.0f}/s"
    progress.advance(label, state, min(share, 1))


def steps_of(workload: Workload) -> list[Workload]:
    if workload.sweep is None:
        return [workload]
    axis = "concurrency" if workload.sweep.concurrency else "rate"
    return [workload.replace(**{axis: load, "sweep": None}) for load in getattr(workload.sweep, axis)]


def most_open(step: Workload) -> int:
    """At a rate alone it depends on the server, so running out is noticed only when it happens."""
    if step.concurrency:
        return min(step.concurrency, step.prompts or step.concurrency)
    return 1 if step.rate else step.prompts or 1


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
