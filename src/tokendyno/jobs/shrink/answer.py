"""From where the search stands to its answer and its files."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.formatting import counted
from tokendyno.common.secrets import scrub
from tokendyno.data.redaction import hidden_arguments
from tokendyno.data.shrinking import REPLAY, REPORT, SCRIPT, SHRUNK, Fault, Shrunk, Tried
from tokendyno.data.store.files import write_bytes, write_model, write_text
from tokendyno.data.stress import gist_of
from tokendyno.jobs.run.next_steps import shown_path
from tokendyno.jobs.shrink.parts import SHARED_PREFIX, has_long_answer, shares_its_opening
from tokendyno.jobs.shrink.search import CORE_DUMP, LONG_ANSWER, OWN_TEXT, PAUSES, TIMING, Load, Search, Try
from tokendyno.jobs.shrink.tries import Sender, as_jsonl
from tokendyno.report.shrinking import script_for, upstream_report

_KERNEL = re.compile(r"#0 \S+ (\S.*)")  # as the crash's line ends under a core dump
_ALWAYS = 5  # sends that all showed the fault, so that a test need not loop
_ROUNDS = 20  # of a script at least: its timing is coarser than ours, and its machine another
_WITHHELD = "its message is left out, since it may quote your text"


class Files(NamedTuple):
    into: Path
    private: Path  # for those with the user's own text. Nothing uploads or packs it
    salted: bool  # whether the engine takes `cache_salt`
    patience_s: float


def write_answer(blank: Shrunk, search: Search, sender: Sender, files: Files, *, is_private: bool) -> Shrunk:
    """`is_private` says whether the load that failed had the user's own text."""
    tries = [tried for _, tried in search.history]
    answer = blank.replace(
        tried=len(tries),
        starts=sum(one.starts for one in tries),
        minutes=round(sum(one.seconds + one.starts * one.start_s for one in tries) / 60, 1),
        report=shown_path(files.into / REPORT),
    )
    for name in (REPLAY, SCRIPT):  # of an earlier answer
        (files.into / name).unlink(missing_ok=True)
    if search.best:
        answer = _with_the_small_case(answer, search, search.best, sender)
    is_clean = bool(search.best and search.shown.alone and not answer.private)
    if is_private:
        answer = answer.replace(fault=_without_quotes(answer.fault, search.shown if is_clean else Tried()))
    answer, script = answer.replace(caveats=list(_caveats(answer, search, is_private=is_private))), ""
    if search.best:
        lines = sender.lines_of(search.best)
        fault, rounds = (
            blank.fault if answer.private else answer.fault,
            max(_ROUNDS, search.sends_to_be_sure()),
        )
        script = script_for(
            fault, search.shown, list(lines.values()), rounds, files.patience_s, salted=files.salted
        )
        answer = _written(answer, files, as_jsonl(lines).decode(), script)
    write_text(files.into / REPORT, upstream_report(answer, search.shown, script))
    write_model(files.into / SHRUNK, answer)
    return answer


def _with_the_small_case(answer: Shrunk, search: Search, best: Load, sender: Sender) -> Shrunk:
    reproduced, tried = search.rate()
    switches = {name: one for name, one in search.changed.items() if name != CORE_DUMP and not one.trouble}
    avoiding = {name: one.sends for name, one in switches.items() if not one.shown and reproduced}
    dumped = search.changed.get(CORE_DUMP)
    kernel = _KERNEL.search(dumped.crash.line) if dumped and dumped.crash else None
    bodies = [line["body"] for line in sender.lines_of(best).values()]
    moot = {TIMING, PAUSES} if len(bodies) == 1 else set()
    moot |= set() if any(shares_its_opening(bodies)) else {SHARED_PREFIX}
    moot |= set() if any(map(has_long_answer, bodies)) else {LONG_ANSWER}  # cut to the least that is tried
    loop_s = math.ceil(search.shown.seconds / search.shown.sends * search.sends_to_be_sure())
    return answer.replace(
        requests=len(best.lines),
        streams=search.shown.streams,
        needs=[part for part in best.parts if part not in (OWN_TEXT, *moot)],
        args=hidden_arguments(sender.target_of(Try(best, without=search.without)).args),
        tried=tried,
        reproduced=reproduced,
        ways_round=[f"{name} (no fault in {counted(sends, 'send')})" for name, sends in avoiding.items()],
        no_help=[name for name, one in switches.items() if one.shown],
        kernel=kernel[1] if kernel else None,
        private=OWN_TEXT in best.parts,
        loop_s=None if reproduced == tried >= _ALWAYS else loop_s,
    )


def _without_quotes(fault: Fault, made_up: Tried) -> Fault:
    """In the words that it had with `made_up` text, if any."""
    message = made_up.message or _WITHHELD
    return fault.replace(name=gist_of(message) if fault.kind == "error" else fault.name, message=message)


def _caveats(answer: Shrunk, search: Search, *, is_private: bool) -> Iterator[str]:
    def said(trouble: str) -> str:
        return trouble.partition(":")[0] if is_private else trouble

    if answer.outcome == "out_of_budget":
        yield f"it stopped at the step: {search.stage}"
    if not search.best:
        troubles = dict.fromkeys(said(tried.trouble) for _, tried in search.history if tried.trouble)
        yield from (f"another fault came instead: {trouble}" for trouble in list(troubles)[:3])
        return
    if not search.load_is_least:
        yield "it may need fewer requests and features than these"
    elif answer.args and not search.options_tried:
        yield "it may need fewer of the arguments"
    if not search.shown.alone:
        yield "it has shown only on an engine that had had other loads before"
    for name, tried in search.changed.items():
        if tried.trouble:
            yield f"{name}: another fault came instead: {said(tried.trouble)}"
        elif name == CORE_DUMP and not answer.kernel:
            why = (
                "the log has no frame of a core dump" if tried.shown else "it did not show with core dumps on"
            )
            yield f"no kernel is named: {why}"


def _written(answer: Shrunk, files: Files, replay: str, script: str) -> Shrunk:
    folder, caveats = files.private if answer.private else files.into, answer.caveats
    if not answer.private and scrub(replay) != replay:
        caveats = (*caveats, "a secret in its requests is hidden, so put it back before you send them")
    for name, text in ((REPLAY, replay), (SCRIPT, script)):
        write_bytes(folder / name, (text if answer.private else scrub(text)).encode())
    workload = answer.workload(Path(REPLAY)).model_dump(mode="json", exclude_defaults=True)
    keys = json.dumps(workload)
    step = f"to keep it as a test, copy {REPLAY} beside the matrix and add this workload: {keys}"
    return answer.replace(
        replay=shown_path(folder / REPLAY),
        script=shown_path(folder / SCRIPT),
        caveats=caveats,
        next_steps=(*answer.next_steps, step),
    )
