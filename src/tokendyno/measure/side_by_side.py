"""One round on several live engines at once: in turns on a CPU, or each on devices of its own."""

from collections.abc import Sequence
from contextlib import ExitStack

from tokendyno.common import web
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.records import Record
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.runtimes.freezers import Freezer, Gone
from tokendyno.measure.load.together import run_together
from tokendyno.measure.monitor.usage import Snapshot, family_of, snapshot
from tokendyno.measure.start import Start

_SILENCE_S = 0.2  # a server that is really frozen leaves a question unanswered for this long
_DYING_S = 3  # until the end of a container is known
_ANSWERS = 10  # that show it is not; on a busy core, the first few may slip out before the signal lands


def takes_turns(target: Target) -> bool:
    return not ACCELERATORS[target.hardware.accelerator].exclusive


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
        start.begin_load()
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
