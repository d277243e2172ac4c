"""Sends the same workload, with the same prompts, to several servers at once."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tokenizers import Tokenizer

from tokendyno.common.progress import Progress
from tokendyno.data.timings import Timings
from tokendyno.data.workload import Workload
from tokendyno.launch.runtimes.freezers import Freezer
from tokendyno.measure.load.driver import Driver, Report
from tokendyno.measure.load.endpoint import Endpoint
from tokendyno.measure.load.schedule import schedules
from tokendyno.measure.load.send import most_open, report_load, room_for_connections, run_timed
from tokendyno.measure.load.steps import Steps
from tokendyno.measure.load.taking_turns import Turns, slowdown


class Receiver(NamedTuple):
    """A server, and how to talk to it."""

    endpoint: Endpoint
    tokenizer: Tokenizer
    abort: Callable[[], bool]
    cache_used: bool


def run_together(
    receivers: Sequence[Receiver],
    freezers: Sequence[Freezer],
    workload: Workload,
    seed: str,
    progress: Progress,
    label: str,
) -> list[tuple[Timings, ...]]:
    """Each server's loads, as `run_workload` gives them. With `freezers`, the servers run in turns."""
    workload = _stretched(workload, slowdown(len(freezers) or 1))
    used = any(one.cache_used for one in receivers)  # so that all get the same text
    steps = Steps(workload)
    each = [schedules(steps, one.endpoint, one.tokenizer, seed, cache_used=used) for one in receivers]
    by_step = []
    with room_for_connections(len(receivers) * most_open(workload)):
        for step in zip(*each, strict=True):
            drivers = [Driver(one.endpoint, schedule) for one, schedule in zip(receivers, step, strict=True)]
            report = partial(report_load, progress, label, step[0])
            loads = run_timed(_run(drivers, receivers, freezers, report))
            by_step.append([schedule.completed(load) for schedule, load in zip(step, loads, strict=True)])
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
