"""Charts that explain a verdict: a value for each start or night, and the flame graphs of its profiles."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from statistics import median
from typing import NamedTuple

from tokendyno.analysis.steps import Step
from tokendyno.common.formatting import number
from tokendyno.data.catalog import is_share
from tokendyno.data.launch import Build
from tokendyno.data.nights import Point
from tokendyno.data.profiles import FlameBox, PhaseComparison, SourceProfile
from tokendyno.data.verdicts import CaseResult, Outcome
from tokendyno.report.charts import Chart, Figure, Style, Trace, axis_title, rounded
from tokendyno.report.overview import gated_metrics, why_set_aside, words
from tokendyno.report.profile_rows import most_telling_first, one_line

_BAND = "The band is the baseline's median, give or take the tolerance."
_MOST_LABELS = 4


def trend(result: CaseResult, points: Sequence[Point], steps: Mapping[str, Sequence[Step]]) -> Figure:
    times = [_time(point.at) for point in points]
    builds = [_label(point.build) for point in points]
    failed = [night for night, point in enumerate(points) if point.outcome.red]
    charts = []
    for metric in gated_metrics(result):
        values = rounded(None if p.outcome is Outcome.CRASHED else p.metrics.get(metric) for p in points)
        if sum(value is not None for value in values) < 2:
            continue
        red = [night for night in failed if values[night] is not None]
        notes = [f"{words(points[night].outcome)}: {builds[night]}" for night in red]
        traces = [
            Trace("", "trend", times, values, builds),
            Trace("", "bad", [times[night] for night in red], [values[night] for night in red], notes),
        ]
        marks = [
            (_time(step.first_after.at), step.size if age < _MOST_LABELS else "")
            for age, step in enumerate(reversed(steps[metric]))
        ]
        band = _band(result, metric)
        charts.append(Chart(axis_title(metric), traces, "date", from_zero=False, band=band, marks=marks))
    notes = [_BAND] if any(chart.band for chart in charts) else []
    notes += ["Vertical lines are steps."] if any(chart.marks for chart in charts) else []
    notes += ["Crosses are runs that failed."] if any(chart.traces[1].x for chart in charts) else []
    return Figure(f"Trend over {len(points)} runs", " ".join(notes), charts)


def starts(result: CaseResult) -> Figure:
    """The values behind the verdict."""
    charts = []
    for metric in gated_metrics(result):
        traces = []
        if result.baseline and (accepted := result.baseline.values_of(metric)):
            traces.append(Trace("", "hollow", ["baseline"] * len(accepted), rounded(accepted)))
        measured = [one for one in result.samples if one.values.get(metric) is not None]
        for arm, name in (("reference", "reference, now"), ("candidate", "this build")):
            if usable := [one for one in measured if one.arm == arm and one.sound]:
                names = [f"{name}\nside by side" if one.side_by_side else name for one in usable]
                style: Style = "dots" if arm == "candidate" else "hollow"
                traces.append(Trace("", style, names, rounded(one.values[metric] for one in usable)))
        has_own = bool(traces) and traces[-1].style == "dots"
        if aside := list(filter(why_set_aside, measured)):
            values, notes = rounded(one.values[metric] for one in aside), list(map(why_set_aside, aside))
            traces.append(Trace("", "bad", ["set aside"] * len(aside), values, notes))
        if sum(len(trace.y) for trace in traces) > 1 and has_own:
            limits = _band(result, metric)
            charts.append(Chart(axis_title(metric), traces, "category", from_zero=False, band=limits))
    band = f" {_BAND}" if any(chart.band for chart in charts) else ""
    return Figure("Starts", f"Each mark is one start of the engine.{band}", charts)


def _band(result: CaseResult, metric: str) -> tuple[float, float, float] | None:
    if not (result.case and result.baseline) or result.outcome is Outcome.INCOMPARABLE:
        return None
    values = result.baseline.values_of(metric)
    if not values:
        return None
    middle, tolerance = median(values), result.case.policy.tolerance_of(metric)
    room = tolerance if is_share(metric) else middle * tolerance
    return middle - room, middle, middle + room


# Every case has the same nights, and every case of a target the same builds.
@cache
def _time(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S}"


@cache
def _label(build: Build) -> str:
    return build.label


class Box(NamedTuple):
    name: str
    label: str
    figures: str
    depth: int
    left: float  # percent, like the next
    width: float
    growth: float  # from -1 for a path that all but vanished to 1 for a new one


class FlameGraph(NamedTuple):
    title: str
    caption: str
    depth: int
    boxes: list[Box]


def flame_graphs(profiles: Sequence[SourceProfile]) -> list[FlameGraph]:
    return [
        _graph(profile, phase)
        for profile in most_telling_first(profiles)
        for phase in profile.comparison.phases
        if phase.flame
    ]


def _graph(profile: SourceProfile, phase: PhaseComparison) -> FlameGraph:
    whole_ms = max(box.left_ms + box.after_ms for box in phase.flame)

    def drawn(box: FlameBox) -> Box:
        figures = f"{number(box.after_ms / phase.units)} ms" + (f" a {phase.unit}" if phase.unit else "")
        if not profile.alone:
            figures = f"{number(box.before_ms / phase.units)} → {figures}"
        return Box(
            name=one_line(box.name),
            label=one_line(box.name.rpartition(": ")[2]),  # the file or library would crowd the function out
            figures=figures,
            depth=box.depth,
            left=100 * box.left_ms / whole_ms,
            width=100 * box.after_ms / whole_ms,
            growth=box.growth_ms / max(box.before_ms, box.after_ms),
        )

    caption = "Width is time in this build; callees are below their callers."
    if not profile.alone:
        caption += " Red grew, blue shrank."
    depth = 1 + max(box.depth for box in phase.flame)
    title = f"{phase.phase.capitalize()}, by {profile.source}"
    return FlameGraph(title, caption, depth, [drawn(box) for box in phase.flame])
