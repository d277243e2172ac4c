"""A bisect's answer, for a terminal and for an issue."""

import math
from collections.abc import Iterator

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.common.formatting import counted, first_few
from tokendyno.data.bisection import CRASH, EVENTS, Answer, Level, Revision, symptom_label
from tokendyno.data.catalog import format_change, format_value
from tokendyno.report.markdown import escape, fenced
from tokendyno.report.overview import words
from tokendyno.report.profile_rows import profile_rows
from tokendyno.report.text import block


def bisection_text(answer: Answer, width: int) -> str:
    text = block(words(answer.outcome), answer.case, [*_rows(answer), ("records", answer.folder)])
    return "\n\n".join(filter(None, (text, chart(answer, width))))


def bisection_markdown(answer: Answer) -> str:
    if answer.culprit:
        # A SHA is left bare, so that GitHub links it.
        culprit = answer.suspects[0]
        subject = f" ({escape(culprit.subject)})" if culprit.subject else ""
        headline = f"**Culprit: {escape(culprit.name)}**{subject}"
    else:
        headline = f"**No culprit is named:** {escape(words(answer.outcome))}"
    title = f"### Bisect of {escape(answer.case)}"
    return f"{title}\n\n{headline}\n\n{fenced(bisection_text(answer.replace(folder=''), 100))}\n"


def _rows(answer: Answer) -> Iterator[tuple[str, str]]:
    yield "why", answer.reason
    if answer.culprit:
        culprit = answer.suspects[0]
        yield "culprit", "\n".join(filter(None, (culprit.name, culprit.subject, culprit.author)))
    else:
        yield "candidates", "\n".join(first_few([_named(suspect) for suspect in answer.suspects]))
    yield from (("merged by", _named(merge)) for merge in reversed(answer.merges))
    if answer.confidence and answer.candidates:
        yield "confidence", f"{math.floor(min(answer.confidence, 0.999) * 1000) / 10:g}%"
    name = symptom_label(answer.metric)
    if answer.before and answer.after:
        yield name, _change(answer, answer.before, answer.after, ("before", "after"))
    yield "the ends" if answer.before else name, _change(answer, answer.good, answer.bad, ("good", "bad"))
    yield "explains", _explains(answer)
    if answer.crash and answer.metric == CRASH:
        yield "crash", answer.crash.headline
    yield "answers", answer.wrong_answers or ""
    yield from profile_rows(answer.profiles)
    yield "differs" if answer.before else "the ends differ in", "\n".join(first_few(answer.differences))
    skips = [(one.revision.label, one.skipped.splitlines()[0]) for one in answer.levels if one.skipped]
    yield "skipped", "\n".join(first_few([f"{revision}  {why}" for revision, why in skips]))
    yield from (("caveat", caveat) for caveat in answer.caveats)
    search = f"{counted(answer.builds, 'build')} and {counted(answer.starts, 'start')}"
    ends = f"{counted(answer.end_starts, 'start')} of the ends"
    yield "cost", f"{search}, plus {ends}; {answer.minutes:.1f} min"
    yield from (("next", step) for step in answer.next_steps)


def _named(revision: Revision) -> str:
    return f"{revision.label}  {revision.subject} ({revision.author})" if revision.subject else revision.label


def _change(answer: Answer, old: Level, new: Level, names: tuple[str, str]) -> str:
    lines = [f"{name:<7}{_level(answer.metric, one)}" for name, one in zip(names, (old, new), strict=True)]
    if answer.metric not in EVENTS and old.value and new.value is not None:
        change = scale_of(answer.metric).change_between(old.value, new.value)
        lines[1] += f"   {format_change(answer.metric, change)}"
    return "\n".join(lines)


def _level(metric: str, level: Level) -> str:
    starts = counted(len(level.values), "start")
    if level.value is None:
        return f"hung in {starts}" if level.values else "not measured"
    if metric in EVENTS and level.interval:
        return "{} of {}  (95%: {:.0%} to {:.0%})".format(level.values.count(1), starts, *level.interval)
    ends = [format_value(metric, end) for end in level.interval or ()]
    interval = f"95%: {ends[0]} to {ends[1]}, " if ends else ""
    return f"{format_value(metric, level.value)}  ({interval}{starts})"


def _explains(answer: Answer) -> str:
    if answer.explains is None:
        return ""
    share = "all" if answer.explains >= 0.95 else f"about {answer.explains:.0%}"
    labels = {one.revision.name: one.revision.label for one in (answer.good, answer.bad, *answer.levels)}
    ranges = " and ".join("..".join(labels.get(name, name[:10]) for name in ends) for ends in answer.rest)
    noise = "" if share == "all" else "; the rest is within the noise"
    rest = f"; look for more in {ranges}" if ranges else noise
    return f"{share} of the gap between the ends{rest}"


_NARROWEST, _WIDEST = 12, 48


def chart(answer: Answer, width: int) -> str:
    """Oldest first. `o` is a start, a digit that many starts, `x` a crash or wrong answers."""
    if not answer.levels:
        return ""
    values = [value for level in answer.levels for value in level.values if value is not None]
    low, high = min(values, default=0), max(values, default=0)
    label_width = max(len(level.revision.label) for level in answer.levels)
    room = max(_NARROWEST, min(_WIDEST, width - label_width - 34))
    rows = []
    for level in answer.levels:
        if level.skipped and not level.values:
            marks, figure = "skipped", ""
        elif answer.metric in EVENTS:
            marks = "".join("x" if crashed else "o" for crashed in level.values)
            marks = marks if len(marks) <= room else f"{marks[: room - 3]}..."
            figure = f"{level.values.count(1)} of {len(level.values)}"
        else:
            marks = _scatter(level, low, high, room)
            hung = level.values and level.value is None
            figure = "hung" if hung else format_value(answer.metric, level.value)
        cells = f"{level.position:>4}  {level.revision.label:<{label_width}}  |{marks:<{room}}| {figure:>10}"
        rows.append(f"{cells}  {_role(answer, level)}".rstrip())
    if answer.metric not in EVENTS and values:
        left, right = format_value(answer.metric, low), format_value(answer.metric, high)
        rows.append(f"{'':{label_width + 9}}{left} {right:>{max(room - len(left) - 1, 0)}}")
    return "\n".join(rows)


def _scatter(level: Level, low: float, high: float, room: int) -> str:
    counts = [0] * room
    for value in level.values:
        if value is not None:
            counts[round((value - low) / (high - low) * (room - 1)) if high > low else 0] += 1
    return "".join(" o23456789"[min(count, 9)] for count in counts)


def _role(answer: Answer, level: Level) -> str:
    name = level.revision.name
    if name == answer.culprit:
        return "<- culprit"
    ends = {answer.good.revision.name: "good", answer.bad.revision.name: "bad"}
    return ends.get(name, "candidate" if name in answer.candidates else "")
