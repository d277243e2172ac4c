"""A case's profiles in a few lines, for its verdict or a bisect's answer."""

from collections.abc import Iterator, Sequence

from tokendyno.analysis.profiles.noise import SMALLEST_SHARE, is_notable
from tokendyno.common.formatting import number, percent
from tokendyno.data.profiles import (
    Phase,
    PhaseComparison,
    ProfileComparison,
    ProfileRow,
    SourceProfile,
    Times,
)
from tokendyno.data.traces import Kind

_ROWS_SHOWN = 4  # of a phase
_LONGEST_NAME = 160
_TELLING_IDLE = 0.1  # growth of a device's idle time, as a share of its phase


def profile_rows(profiles: Sequence[SourceProfile]) -> Iterator[tuple[str, str]]:
    """Headings and texts."""
    for profile in most_telling_first(profiles):
        lines = [line for phase in _phases(profile) for line in _phase_lines(profile, phase)]
        if not (profile.alone or _marked(profile)):
            lines.insert(0, no_finding_text(profile.comparison))
        yield f"{profile.source} profile", "\n".join([*lines, *profile.comparison.caveats])
    if profiles:
        yield "traces", "\n".join(trace for profile in profiles for trace in profile.traces)


def most_telling_first(profiles: Sequence[SourceProfile]) -> list[SourceProfile]:
    return sorted(profiles, key=lambda profile: not _marked(profile))


def rows_by_growth(comparison: ProfileComparison) -> list[ProfileRow]:
    return sorted((*comparison.rows, *comparison.other_rows), key=lambda row: -row.growth_ms)


def judged_phases(comparison: ProfileComparison) -> list[PhaseComparison]:
    return [phase for phase in comparison.phases if phase.phase is not Phase.OUTSIDE]


def _marked(profile: SourceProfile) -> list[ProfileRow]:
    return [row for row in rows_by_growth(profile.comparison) if row.stands_out]


def _phases(profile: SourceProfile) -> list[PhaseComparison]:
    """The one with the largest finding first."""
    order = [row.phase for row in _marked(profile)] + list(Phase)
    return sorted(judged_phases(profile.comparison), key=lambda phase: order.index(phase.phase))


def _phase_lines(profile: SourceProfile, phase: PhaseComparison) -> Iterator[str]:
    def ms(times: Times | ProfileRow) -> str:
        after = number(times.after_ms / phase.units)
        return after if profile.alone else f"{number(times.before_ms / phase.units)} -> {after}"

    heading = f"{phase.phase}: {ms(phase.elapsed)} ms" + (f" a {phase.unit}" if phase.unit else "")
    for name, times in (("device idle", phase.idle), ("collectives", phase.collectives)):
        if times and times.after_ms > SMALLEST_SHARE * phase.elapsed.after_ms:
            heading += f", {name} {ms(times)}"
    rows = [row for row in rows_by_growth(profile.comparison) if row.phase is phase.phase]
    if profile.alone:
        yield heading
        # Where the device idles, the host's rows say why, so both kinds compete.
        for row in sorted(rows, key=lambda row: -row.after_ms)[:_ROWS_SHOWN]:
            yield f"  {one_line(row.name)}   {ms(row)} ({percent(row.after_ms / phase.elapsed.after_ms)})"
        return

    marked = [row for row in rows if row.stands_out]
    yield f"{heading}; {explained_text(phase)}" if marked else heading
    for row in marked[:_ROWS_SHOWN]:
        calls = calls_text(row, phase)
        remark = f", calls {calls}" if "->" in calls else "" if row.before_calls else f", {calls}"
        yield f"* {one_line(row.name)}   {ms(row)}{remark}"
        if row.full_name:
            yield f"  mostly {one_line(row.full_name)}"
    if any(not row.before_calls for row in marked):
        gone = [row for row in rows if not row.after_calls]
        yield from (f"  {one_line(row.name)}   {ms(row)}, vanished" for row in gone[-1:])


def no_finding_text(comparison: ProfileComparison) -> str:
    """What is left to say when no row is marked."""
    slower = [one for one in judged_phases(comparison) if is_notable(one.elapsed.growth_ms, one.elapsed)]
    if not slower:
        return "nothing stands out from the noise, and this load was no slower"
    if any(one.idle and one.idle.growth_ms > _TELLING_IDLE * one.elapsed.before_ms for one in slower):
        return "no row stands out, but the device waited longer for the host: look at the engine's Python"
    return "nothing stands out from the noise"


def explained_text(phase: PhaseComparison) -> str:
    """How much of the slowdown the rows that stand out account for."""
    growth_ms = phase.elapsed.growth_ms
    if not is_notable(growth_ms, phase.elapsed):
        return "it was no slower in all, so other rows made up for those marked *"
    text = f"the rows marked * explain {_part(phase.explained_ms / growth_ms)} of the growth"
    if phase.idle and is_notable(phase.idle.growth_ms, phase.elapsed):
        text = text.replace("the rows", "the device's rows")
        text += f", and its idle time {_part(phase.idle.growth_ms / growth_ms)}"
    return text


def _part(share: float) -> str:
    """Where other rows shrank, a share is above the whole."""
    return "all" if share >= 1 else percent(share)


def calls_text(row: ProfileRow, phase: PhaseComparison) -> str:
    if not row.before_calls:
        return "appeared"
    if not row.after_calls:
        return "vanished"
    if row.kind is Kind.SAMPLED:
        return "-"
    # Always by the step: a token's share of a call says nothing.
    before = row.before_calls / (phase.before_steps or 1)
    after = row.after_calls / (phase.before_steps or 1)
    return number(before) if number(before) == number(after) else f"{number(before)} -> {number(after)}"


def one_line(name: str) -> str:
    text = " ".join(name.split())
    return text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}..."
