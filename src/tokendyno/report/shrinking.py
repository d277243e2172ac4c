"""A small case for a terminal, as a script, and as the text of an upstream report."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any

from tokendyno.common.formatting import counted
from tokendyno.data.shrinking import SCRIPT, Fault, Shrunk, Tried
from tokendyno.report.bundle import environment
from tokendyno.report.bundle_fields import shared_launch
from tokendyno.report.markdown import LONGEST_BLOCK, escape, fenced
from tokendyno.report.overview import words
from tokendyno.report.text import Row, block

_EXACT = 20  # requests. Of more, the last twentieth is not searched
_FROM_THE_ENGINE = re.compile(r"(?:HTTP \d+|error event): ")
_PRIVATE = "it has not shown with made-up text, so the script and the replay hold your own. Do not share them"


def shrunk_text(answer: Shrunk) -> str:
    paths = [
        ("script", f"python {shlex.quote(answer.script)} URL" if answer.script else ""),
        ("replay", answer.replay or ""),
        ("report", answer.report or ""),
    ]
    steps = [("next", step) for step in answer.next_steps]
    return block(words(answer.outcome), answer.case, [*_rows(answer), *paths, *steps])


def _rows(answer: Shrunk) -> Iterator[Row]:
    yield "fault", str(answer.fault)
    if answer.requests:
        about = "about " if answer.requests > _EXACT else ""
        at_once = f", with {about}{answer.streams:,} open at once" if answer.requests > 1 else ""
        yield "requests", f"{about}{answer.requests:,} of {answer.original_requests:,}{at_once}"
        yield "needs" if answer.outcome == "shrunk" else "has", ", ".join(answer.needs) or "no feature"
        yield "arguments", shlex.join(answer.args) or "none of the target's"
        yield "shows", f"in {answer.reproduced} of {counted(answer.tried, 'send')}" if answer.tried else ""
    else:
        yield "why", f"it did not show in {counted(answer.tried, 'send')} of the load or parts of it"
    yield "kernel", answer.kernel or ""
    yield "way round", "\n".join(answer.ways_round)
    yield "no help", "\n".join(answer.no_help)
    yield "private", _PRIVATE if answer.private else ""
    yield from (("caveat", caveat) for caveat in answer.caveats)
    yield "cost", f"{counted(answer.starts, 'start')}, {answer.minutes:.1f} min"


def upstream_report(answer: Shrunk, shown: Tried, script: str) -> str:
    """It holds none of a user's own text: no such script, and no log that may echo it."""
    title = f"### {escape(str(answer.fault)[:200])}"
    parts = [title, fenced(block(words(answer.outcome), answer.case, list(_rows(answer))))]
    if provenance := shown.provenance:
        parts += ["#### Environment", environment(provenance)]
        parts += ["#### Launch", fenced(shared_launch(provenance))] if provenance.launch else []
    if script and not answer.private:
        how = f"Run `python {SCRIPT} URL`, which needs only the standard library."
        whole = (
            fenced(script, "python")
            if len(script) <= LONGEST_BLOCK
            else f"It is too long to show here. `{SCRIPT}` lies beside this report."
        )
        parts += ["#### Reproduce", how, whole]
        parts += (
            ["#### End of the log", fenced("\n".join(shown.crash.log_tail))]
            if shown.crash and shown.alone
            else []
        )
    return "\n\n".join(parts) + "\n"


def script_for(
    fault: Fault,
    shown: Tried,
    lines: Sequence[Mapping[str, Any]],
    rounds: int,
    patience_s: float,
    *,
    salted: bool,
) -> str:
    requests = "".join(f"    { {key: line[key] for key in line if key != 'as_is'}!a},\n" for line in lines)
    values = {
        "FAULT": ascii(str(fault)),
        "KIND": ascii(_kind_of(fault, shown)),
        "WORDS": ascii(_telling_words(fault)),
        "ROUNDS": str(rounds),
        "PATIENCE_S": f"{patience_s:g}",
        "SALTED": str(salted),
        "REQUESTS": f"[\n{requests}]",
    }
    template = files("tokendyno").joinpath("templates", SCRIPT).read_text()
    return re.sub(
        rf"^({'|'.join(values)}) = \S+", lambda name: f"{name[1]} = {values[name[1]]}", template, flags=re.M
    )


def _kind_of(fault: Fault, shown: Tried) -> str:
    if fault.kind == "error" and not shown.failing:  # no request failed, but one broke its schema
        return "invalid_answers"
    return fault.name if fault.kind == "finding" else fault.kind


def _telling_words(fault: Fault) -> str:
    """The longest piece of the engine's own message that neither varies nor is escaped in JSON."""
    if fault.kind != "error" or not _FROM_THE_ENGINE.match(fault.message):
        return ""
    return max(re.split(r"[^A-Za-z ,.:_-]+|\bN\b", fault.name), key=len).strip()
