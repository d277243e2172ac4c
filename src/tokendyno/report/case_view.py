"""Everything that the page shows of one case."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path

from tokendyno.analysis.roofline.efficiency import Efficiency, efficiency
from tokendyno.common.errors import InputError
from tokendyno.data.catalog import label
from tokendyno.data.records import Arm, Record
from tokendyno.data.store.results import inside, read_record
from tokendyno.data.verdicts import CaseResult
from tokendyno.engines.logs.lines import read_lines
from tokendyno.report import load_charts, verdict_charts
from tokendyno.report.charts import Figure
from tokendyno.report.courses import CaseCourse
from tokendyno.report.overview import deciding_metrics, why_set_aside
from tokendyno.report.text import Row, case_rows
from tokendyno.report.verdict_charts import FlameGraph, flame_graphs

_LINES_BEFORE, _LINES_AFTER = 12, 6
_LONGEST_LINE = 400

Excerpt = list[tuple[str, bool]]  # lines of a log, and whether each is the crash


@dataclass(frozen=True)
class CaseView:
    result: CaseResult
    rows: list[Row]
    streak: int  # runs in a row with this outcome
    course: CaseCourse
    figures: list[Figure]
    flames: list[FlameGraph]
    efficiency: Efficiency | None
    excerpt: Excerpt
    absent: list[str]  # what could not be shown

    @property
    def set_aside(self) -> list[Row]:
        starts = ((one, why_set_aside(one)) for one in self.result.samples)
        return [(one.arm, f"{one.start}: {why}") for one, why in starts if why]

    @property
    def stressed(self) -> set[str]:
        """The headings of the rows that decided the outcome."""
        return set(map(label, deciding_metrics(self.result)))


def view_of(course: CaseCourse, folder: Path, read_excerpt: Callable[[Path, str], Excerpt]) -> CaseView:
    """A missing or damaged record or log costs its own charts, never the page."""
    result, points = course.result, course.points
    figures = [verdict_charts.trend(course), verdict_charts.starts(result)]
    rows = case_rows(result)
    absent, excerpt, reached = [], [], None
    try:
        if record := _telling_record(result, "candidate", folder):
            reference = _telling_record(result, "reference", folder)
            reached = None if record.crash else efficiency(record)
            timeline = load_charts.timeline(record)
            figures += [load_charts.distributions(record, reference), load_charts.sweep(record)]
            figures.insert(0 if record.crash else len(figures), timeline)
    except InputError as error:
        absent.append(f"No charts of the requests: {error.problem.replace(f'{folder}/', '')}")
    try:
        if result.log and result.crash and "end of log" not in dict(rows):
            excerpt = read_excerpt(inside(folder, result.log), result.crash.line)
    except InputError as error:
        absent.append(f"No log: {error.problem.replace(f'{folder}/', '')}")
    return CaseView(
        result,
        rows=[(heading, text) for heading, text in rows if heading not in ("log", "reproduce")],
        streak=len(list(takewhile(lambda point: point.outcome is result.outcome, reversed(points)))),
        course=course,
        figures=[figure for figure in figures if figure.charts],
        flames=flame_graphs(result.profiles),
        efficiency=reached,
        excerpt=excerpt,
        absent=absent,
    )


def _telling_record(result: CaseResult, arm: Arm, folder: Path) -> Record | None:
    """The start that broke, or else the one in the middle."""
    samples = [sample for sample in result.samples if sample.arm == arm and sample.record]
    if arm == "reference":  # timed in turns, it would be drawn against a start that was not its partner
        samples = [sample for sample in samples if not sample.side_by_side]
    broken = [s for s in samples if s.crash] or [s for s in samples if s.broken]
    sound = [sample for sample in samples if sample.sound] or samples
    sound = [sample for sample in sound if not sample.side_by_side] or sound
    sound = sorted(sound, key=lambda sample: sample.values.get(result.headline[0]) or 0)
    chosen = broken if broken and arm == "candidate" else sound[len(sound) // 2 :]
    return read_record(folder, chosen[0].record) if chosen and chosen[0].record else None


def log_excerpt(log: Path, crash_line: str) -> Excerpt:
    """The lines around the crash, or else the last ones."""
    lines = read_lines(log)
    kept: deque[tuple[str, bool]] = deque(maxlen=_LINES_BEFORE + 1)
    wanted = crash_line.strip().partition("\n")[0][:100]
    for line in lines:
        found = bool(wanted) and wanted in line
        kept.append((line.rstrip()[:_LONGEST_LINE], found))
        if found:
            break
    return [*kept, *((line.rstrip()[:_LONGEST_LINE], False) for line in islice(lines, _LINES_AFTER))]
