"""From where the search stands to its answer and its files."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from tokendyno.common.formatting import counted
from tokendyno.data.redaction import hidden_arguments
from tokendyno.data.shrinking import REPLAY, REPORT, SCRIPT, SHRUNK, Shrunk
from tokendyno.data.specs import Case
from tokendyno.data.store.files import write_model, write_text
from tokendyno.jobs.run.next_steps import shown_path
from tokendyno.jobs.shrink.parts import SHARED_PREFIX, shares_its_opening
from tokendyno.jobs.shrink.search import CORE_DUMP, OWN_TEXT, PAUSES, TIMING, Load, Search, Try
from tokendyno.jobs.shrink.tries import Sender, as_jsonl
from tokendyno.report.shrinking import script_for, upstream_report

_KERNEL = re.compile(r"#0 \S+ (\S.*)")  # as the crash's line ends under a core dump


def write_answer(
    answer: Shrunk, case: Case, search: Search, sender: Sender, *, salted: bool, into: Path, private: Path
) -> Shrunk:
    """Files with the user's own text go to the `private` folder, which nothing uploads or packs."""
    tries = [tried for _, tried in search.history]
    answer = answer.replace(
        starts=sum(one.starts for one in tries),
        minutes=round(sum(one.seconds + one.starts * one.start_s for one in tries) / 60, 1),
        report=shown_path(into / REPORT),
    )
    script = ""
    for name in (REPLAY, SCRIPT):  # of an earlier answer
        (into / name).unlink(missing_ok=True)
    if search.best:
        answer = _with_the_small_case(answer, search, search.best, sender)
        lines, folder = sender.lines_of(search.best), private if answer.private else into
        rounds, patience_s = 2 * search.sends_to_be_sure(), case.workload.deadlines.progress_s
        script = script_for(answer.fault, list(lines.values()), rounds, patience_s, salted=salted)
        write_text(folder / REPLAY, as_jsonl(lines).decode())
        write_text(folder / SCRIPT, script)
        answer = answer.replace(replay=shown_path(folder / REPLAY), script=shown_path(folder / SCRIPT))
    else:
        answer = answer.replace(tried=sum(one.sends for one in tries))
    answer = answer.replace(caveats=list(_caveats(answer, search)), next_steps=list(_next_steps(answer)))
    write_text(into / REPORT, upstream_report(answer, search.shown, script))
    write_model(into / SHRUNK, answer)
    return answer


def _with_the_small_case(answer: Shrunk, search: Search, best: Load, sender: Sender) -> Shrunk:
    reproduced, tried = search.rate()
    switches = {name: one for name, one in search.changed.items() if name != CORE_DUMP and not one.trouble}
    dumped = search.changed.get(CORE_DUMP)
    kernel = _KERNEL.search(dumped.crash.line) if dumped and dumped.crash else None
    bodies = [line["body"] for line in sender.lines_of(best).values()]
    of_several = {TIMING, PAUSES} if len(bodies) == 1 else set()  # which then say nothing
    of_several |= set() if any(shares_its_opening(bodies)) else {SHARED_PREFIX}
    send_s = search.shown.seconds / search.shown.sends
    return answer.replace(
        requests=len(best.lines),
        streams=search.shown.streams,
        needs=[part for part in best.parts if part not in (OWN_TEXT, *of_several)],
        args=hidden_arguments(sender.target_of(Try(best, without=search.without)).args),
        tried=tried,
        reproduced=reproduced,
        ways_round=[
            f"{name} (no fault in {counted(one.sends, 'send')})"
            for name, one in switches.items()
            if not one.shown
        ],
        no_help=[name for name, one in switches.items() if one.shown],
        kernel=kernel[1] if kernel else None,
        private=OWN_TEXT in best.parts,
        loop_s=math.ceil(send_s * search.sends_to_be_sure()) if reproduced < tried else None,
    )


def _caveats(answer: Shrunk, search: Search) -> Iterator[str]:
    if answer.outcome == "out_of_budget":
        yield f"the time ran out at the step: {search.stage}"
    if not search.best:
        troubles = dict.fromkeys(tried.trouble for _, tried in search.history if tried.trouble)
        yield from (f"another fault came instead: {trouble}" for trouble in list(troubles)[:3])
        return
    if not answer.reproduced:
        yield "it has shown only on an engine that had had other loads before"
    if answer.args and not search.options_tried:
        yield "it may need fewer of the arguments"
    for name, tried in search.changed.items():
        if tried.trouble:
            yield f"{name} brings another fault: {tried.trouble}"
        elif name == CORE_DUMP and not answer.kernel:
            yield "no kernel is named: " + (
                "the core dump has no frame" if tried.shown else "with core dumps on, it did not show"
            )


def _next_steps(answer: Shrunk) -> Iterator[str]:
    if answer.outcome == "out_of_budget":
        yield "the same command goes on from here"
    if answer.outcome == "does_not_reproduce":
        yield "it may need the loads that came before in its start, or be rarer: the same command tries again"
    if answer.replay:
        workload = answer.workload(Path(answer.replay)).model_dump(mode="json", exclude_defaults=True)
        written = json.dumps(workload | {"replay": REPLAY})
        yield f"to keep it as a test, copy the replay beside the matrix, and add the workload {written}"
