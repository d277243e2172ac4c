"""Every start of a bisect as one mark, a row a revision, so that the eye can check the answer."""

from tokendyno.data.bisection import CRASH, Answer, Level
from tokendyno.data.catalog import format_value

_NARROWEST, _WIDEST = 12, 48


def chart(answer: Answer, width: int) -> str:
    """Oldest first. `o` is a start, a digit that many starts, `x` a crash."""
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
        elif answer.metric == CRASH:
            marks = "".join("x" if crashed else "o" for crashed in level.values)
            marks = marks if len(marks) <= room else f"{marks[: room - 3]}..."
            figure = f"{level.values.count(1)} of {len(level.values)}"
        else:
            marks = _scatter(level, low, high, room)
            figure = (
                "hung" if level.values and level.value is None else format_value(answer.metric, level.value)
            )
        cells = f"{level.position:>4}  {level.revision.label:<{label_width}}  |{marks:<{room}}| {figure:>10}"
        rows.append(f"{cells}  {_role(answer, level)}".rstrip())
    if answer.metric != CRASH and values:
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
