"""Sends the same workload, with the same prompts, to several servers at once."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import uvloop
from tokenizers import Tokenizer

from tokendyno.common.progress import Progress
from tokendyno.data.launch import Dialect
from tokendyno.data.specs import Workload
from tokendyno.data.timings import Timings
from tokendyno.launch.runtimes.freezers import Freezer
from tokendyno.measure.load.arrivals import due_times
from tokendyno.measure.load.driver import Driver, Report
from tokendyno.measure.load.endpoint import Endpoint
from tokendyno.measure.load.prompts import Prompts
from tokendyno.measure.load.send import most_open, report_load, room_for_connections, steps_of
from tokendyno.measure.load.turns import Turns, slowdown


class Receiver(NamedTuple):
    """A server, and how to talk to it."""

    url: str
    dialect: Dialect
    tokenizer: Tokenizer
    api_key: str | None
    abort: Callable[[], bool]


def run_together(
    receivers: Sequence[Receiver],
    freezers: Sequence[Freezer],
    workload: Workload,
    seed: str,
    progress: Progress,
    label: str,
) -> list[tuple[Timings, ...]]:
    """Each server's loads, as `run_workload` gives them. With `freezers`, the servers run in turns."""
    steps = steps_of(_stretched(workload, slowdown(len(freezers) or 1)))
    endpoints = [Endpoint(one.url, one.dialect, one.api_key) for one in receivers]
    prompts = [Prompts(workload, one.tokenizer, one.dialect.api, seed) for one in receivers]
    by_step = []
    with room_for_connections(len(receivers) * max(map(most_open, steps))):
        for step in steps:
            drivers = [
                Driver(endpoint, endpoint.requests(due_times(step), own, step.sampling), step)
                for endpoint, own in zip(endpoints, prompts, strict=True)
            ]
            report = partial(report_load, progress, label, step)
            by_step.append(uvloop.run(_run(drivers, receivers, freezers, report), debug=False))
            if any(load.info.stopped for load in by_step[-1]):
                break
    return list(zip(*by_step, strict=True))


def _stretched(workload: Workload, times: int) -> Workload:
    """An engine that has only a share of the time needs longer deadlines."""
    deadlines = workload.deadlines
    longer = deadlines.replace(
        first_token_s=deadlines.first_token_s and deadlines.first_token_s * times,
        progress_s=deadlines.progress_s * times,
        total_s=deadlines.total_s * times,
    )
    return workload.replace(deadlines=longer)


async def _run(
    drivers: Sequence[Driver], receivers: Sequence[Receiver], freezers: Sequence[Freezer], report: Report
) -> list[Timings]:
    reports: list[Report] = [report, *[lambda *_: None] * (len(drivers) - 1)]
    runs = zip(drivers, receivers, reports, strict=True)
    loads = asyncio.gather(*(driver.run(receiver.abort, own) for driver, receiver, own in runs))
    if not freezers:
        return await loads
    turns = Turns(freezers)
    taking = asyncio.ensure_future(turns.take(lambda engine: drivers[engine].settled))
    taking.add_done_callback(lambda _: loads.cancel())  # no load may wait for an engine that stays frozen
    try:
        timings = await loads
    finally:
        taking.cancel()
        with suppress(asyncio.CancelledError):
            await taking
    return [turns.on_own_clock(at, timings[at], driver.zero) for at, driver in enumerate(drivers)]
