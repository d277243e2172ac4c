"""One round on several live engines at once: in turns on a CPU, or each on devices of its own."""

from collections.abc import Sequence
from contextlib import ExitStack

import psutil

from tokendyno.common import web
from tokendyno.common.errors import RunnerError
from tokendyno.common.formatting import counted, gigabytes
from tokendyno.common.progress import Progress
from tokendyno.data.records import Record
from tokendyno.data.specs import Case, Target
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import groups
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.freezers import Freezer, Gone
from tokendyno.measure.load.together import run_together
from tokendyno.measure.monitor.usage import Snapshot, family_of, snapshot
from tokendyno.measure.start import Start

_SILENCE_S = 0.2  # a server that is really frozen leaves a question unanswered for this long
_DYING_S = 3  # until the end of a container is known
_ANSWERS = 10  # that show it is not; on a busy core, the first few may slip out before the signal lands


def takes_turns(target: Target) -> bool:
    return not ACCELERATORS[target.hardware.accelerator].exclusive


def obstacle(case: Case, targets: Sequence[Target], memory_mb: float | None) -> str:
    """Why these cannot be measured side by side, if so. Ask while none is alive.

    `memory_mb` is what one engine was seen to take.
    """
    first = targets[0]
    for target in targets:
        if why := runtime_of(target).alone_because:
            return why
    if any((target.hardware, target.devices) != (first.hardware, first.devices) for target in targets):
        return "the engines need different devices, which they could not swap"
    if case.workload.offline:
        return "an offline benchmark keeps its own time"
    if case.workload.searches:
        return "a search for capacity sends each engine loads of its own"
    if "startup_s" in case.policy.metrics:
        return "start-up is gated, and engines that start together slow each other"
    needed, free = len(targets) * 1e6 * (memory_mb or 0), psutil.virtual_memory().available
    if needed > free:
        return f"{len(targets)} engines need {gigabytes(needed)} of memory, and {gigabytes(free)} is free"
    return _on_a_cpu(case, targets) if takes_turns(first) else _on_devices(first, len(targets))


def _on_a_cpu(case: Case, targets: Sequence[Target]) -> str:
    workload = case.workload
    if workload.rate or workload.duration_s or (workload.sweep and workload.sweep.rate):
        return "a `rate` or `duration_s` goes on while an engine is frozen"
    if workload.replay or workload.think_s:
        return "the clock of a `replay` or of `think_s` goes on while an engine is frozen"
    if case.policy.engine_metrics:
        return "the numbers on an engine's own page go by a clock that runs on while it is frozen"
    if any(target.limits.cpus for target in targets):
        return "an engine would save up its `limits.cpus` while it is frozen"
    return ""


def _on_devices(target: Target, engines: int) -> str:
    found = runtime_of(target).devices(target)
    if len(groups(found, target.devices)) >= engines:
        return ""
    needed = counted(engines * target.devices, "device")
    return f"{engines} engines need {needed}, and this runner has {len(found)}"


def _freezer(start: Start, held: ExitStack) -> Freezer:
    try:
        return held.enter_context(start.server.freezer())
    except RunnerError:
        if start.server.ending(_DYING_S):  # a crash, which its next load will record
            return Gone()
        raise


def check_freezes(start: Start) -> None:
    """A command may hand the work to something that is out of our reach, such as a daemon."""
    target, client = start.info.provenance.target, start.client
    url = client.url + ENGINES[target.engine].ready_paths[0]
    with ExitStack() as held:
        _freezer(start, held).freeze()
        answers = all(web.get(url, client.headers, _SILENCE_S) for _ in range(_ANSWERS))
    if answers:
        raise RunnerError("the engine still answers while the processes that it started are frozen")
    if not _usage(start).processes and not start.server.ending(_DYING_S):
        raise RunnerError("the engine's processes are hidden, so its waiting cannot be told from its work")


def _usage(start: Start) -> Snapshot:
    return snapshot(family_of(start.server.pid) if start.server.pid else (), threads=False)


def send_together(
    starts: Sequence[Start], blanks: Sequence[Record], seed: str, progress: Progress
) -> list[Record]:
    """Fills each start's blank record, as `Start.prepare` or `Record.next_round` made it."""
    case = blanks[0].case
    receivers = [start.client.receiver(case.workload) for start in starts]
    for start in starts:
        start.begin_load(case)
    frozen = starts if takes_turns(case.target) else ()
    before = [_usage(start) for start in frozen]
    with ExitStack() as held:
        freezers = [_freezer(start, held) for start in frozen]
        loads = run_together(receivers, freezers, case.workload, seed, progress, blanks[0].label)
    if frozen:
        used_s = [_usage(start).seconds_since(then) for start, then in zip(starts, before, strict=True)]
        blanks = [blank.replace(cpu_s=seconds) for blank, seconds in zip(blanks, used_s, strict=True)]
    sent = [start.end_load(blank, own) for start, blank, own in zip(starts, blanks, loads, strict=True)]
    return [start.checked(record) for start, record in zip(starts, sent, strict=True)]
