"""A comparison of two profiles as plain text."""

from collections.abc import Iterator, Sequence

from tokendyno.analysis.profiles.noise import is_notable
from tokendyno.common.formatting import number, percent
from tokendyno.data.profiles import PhaseComparison, ProfileComparison, ProfileRow, Times
from tokendyno.report.profile_rows import (
    calls_text,
    explained_text,
    judged_phases,
    no_finding_text,
    one_line,
    rows_by_growth,
)
from tokendyno.report.text import Row, block

_ROWS_SHOWN = 5  # of those that grew; half as many of those that shrank
_SHARED_SLOWDOWN = 0.1  # worth a line, as it points away from any one row


def describe_profiles(comparison: ProfileComparison) -> str:
    rows = rows_by_growth(comparison)
    parts = [
        _phase(one, [row for row in rows if row.phase is one.phase]) for one in judged_phases(comparison)
    ]
    caveats = [("caveat", caveat) for caveat in comparison.caveats]
    first = next((row for row in rows if row.stands_out), None)
    if first:
        verdict = block("stands out", f"{one_line(first.name)} ({first.kind}, {first.phase})", caveats)
    else:
        advice = "if a slowdown is confirmed, profile more steps under its load, or the engine's front end"
        verdict = block("no finding", no_finding_text(comparison), [*caveats, ("next", advice)])
    return "\n\n".join([*parts, verdict])


def _phase(phase: PhaseComparison, rows: list[ProfileRow]) -> str:
    heading = f"milliseconds a {phase.unit}" if phase.unit else "milliseconds in all"
    if phase.before_steps:
        heading += f"; steps: {phase.before_steps} before, {phase.after_steps} after"
    lines = list(_summary(phase, any(row.stands_out for row in rows)))
    on_host = [row for row in rows if not row.kind.on_device]
    if phase.idle is None:
        lines.append(("self time", _table(phase, on_host)))
    else:
        lines.append(("on the device", _table(phase, [row for row in rows if row.kind.on_device])))
        if is_notable(phase.idle.growth_ms, phase.elapsed):
            lines.append(("on the host", _table(phase, on_host)))
    return block(phase.phase, heading, lines)


def _summary(phase: PhaseComparison, any_stands_out: bool) -> Iterator[Row]:
    def change(times: Times) -> str:
        return f"{number(times.before_ms / phase.units)} -> {number(times.after_ms / phase.units)}"

    elapsed = phase.elapsed
    share = f"   {elapsed.growth_ms / elapsed.before_ms:+.1%}" if elapsed.before_ms else ""
    yield "time", change(elapsed) + share
    parts = {"device idle": phase.idle, "collectives": phase.collectives, "copies": phase.copies}
    for name, times in parts.items():
        if times and (times.before_ms or times.after_ms):
            yield name, change(times)
    if phase.common_change and phase.common_change > _SHARED_SLOWDOWN:
        causes = "another machine, a lower clock or a busy neighbour would do that"
        yield "all rows", f"the median row is {percent(phase.common_change)} slower; {causes}"
    if any_stands_out:
        yield "cause", explained_text(phase)


def _table(phase: PhaseComparison, rows: list[ProfileRow]) -> str:
    """The rows that grew most, any other that stands out, and those that shrank enough to matter."""
    grown = [row for row in rows if row.growth_ms > 0]
    shown = [row for place, row in enumerate(grown) if place < _ROWS_SHOWN or row.stands_out]
    shrunk = [row for row in rows if is_notable(-row.growth_ms, phase.elapsed)]
    shown += shrunk[-(_ROWS_SHOWN // 2) :]
    if not shown:
        return "no row grew"
    lines = [_line(("before", "after", "change", "calls"), " ", "name")]
    for row in shown:
        before, after = row.before_ms / phase.units, row.after_ms / phase.units
        growth = f"{'+' if row.growth_ms > 0 else ''}{number(after - before)}"
        cells = (number(before), number(after), growth, calls_text(row, phase))
        lines.append(_line(cells, "*" if row.stands_out else " ", one_line(row.name)))
        if row.stands_out and row.full_name:
            lines.append(_line(("",) * len(cells), " ", f"mostly {one_line(row.full_name)}"))
    return "\n".join(lines)


def _line(cells: Sequence[str], mark: str, name: str) -> str:
    *times, calls = cells
    return f"{' '.join(cell.rjust(9) for cell in times)} {calls:>12}  {mark} {name}"
