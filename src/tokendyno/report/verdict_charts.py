"""Charts that explain a verdict: a value for each start or night, and the flame graphs of its profiles."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.steps import counts
from tokendyno.common.formatting import number
from tokendyno.data.catalog import is_share
from tokendyno.data.launch import Build
from tokendyno.data.nights import Point
from tokendyno.data.profiles import FlameBox, PhaseComparison, SourceProfile
from tokendyno.data.verdicts import CaseResult, Outcome, Sample
from tokendyno.report.charts import Chart, Figure, Mark, Style, Trace, rounded, title_of
from tokendyno.report.courses import CaseCourse
from tokendyno.report.overview import gated_metrics, value_and_change, why_set_aside, words
from tokendyno.report.profile_rows import most_telling_first, one_line

_BAND = "The band is the baseline's median, give or take the tolerance."
_PAIRS = "A line joins two that ran side by side. They give only a change, shown at the verdict's level."
_MOST_LABELS = 3


def trend(case: CaseCourse) -> Figure:
    points = case.points
    setups = [milestone.at for milestone in case.milestones if not milestone.steps]
    charts = []
    for metric, course in case.courses.items():
        traces = list(_nights(points, metric, setups))
        if sum(value is not None for trace in traces[:-2] for value in trace.y) < 2:
            continue
        marks = [Mark(_time(at), "new set-up", "setup") for at in setups]
        marks += [
            Mark(_time(step.at), step.size if age < _MOST_LABELS else "", "step")
            for age, step in enumerate(reversed(course.steps))
        ]
        band, since = _band(case.result, metric), _time(setups[-1]) if setups else None
        title = title_of(metric)
        charts.append(Chart(*title, traces, "date", from_zero=False, band=band, band_from=since, marks=marks))
    keys = {
        _BAND: any(chart.band for chart in charts),
        "Dashed lines are steps.": any(course.steps for course in case.courses.values()),
        "Values on either side of a new set-up cannot be compared.": bool(setups),
        "Crosses are red runs.": any(chart.traces[-2].x for chart in charts),
        "Triangles are runs that gave no value that counts.": any(chart.traces[-1].x for chart in charts),
    }
    caption = " ".join(text for text, applies in keys.items() if applies)
    return Figure(f"Trend over {len(points)} runs", caption, charts, linked=True)


def _nights(points: Sequence[Point], metric: str, setups: Sequence[datetime]) -> Iterator[Trace]:
    """A line for each set-up, then the red runs, then those without a value."""
    values = rounded(point.metrics.get(metric) if counts(point) else None for point in points)
    times, builds = [_time(point.at) for point in points], [_label(point.build) for point in points]
    edges = [night for night, point in enumerate(points) if point.at in setups]
    for begin, end in pairwise([0, *edges, len(points)]):
        yield Trace("", "trend", times[begin:end], values[begin:end], builds[begin:end])
    red = [night for night, point in enumerate(points) if point.outcome.red and values[night] is not None]
    lost = [night for night, value in enumerate(values) if value is None and _was_tried(points[night])]
    marked: dict[Style, list[int]] = {"bad": red, "absent": lost}
    for style, nights in marked.items():
        notes = [f"{words(points[night].outcome)}: {builds[night]}" for night in nights]
        yield Trace("", style, [times[one] for one in nights], [values[one] or 0 for one in nights], notes)


def _was_tried(point: Point) -> bool:
    return point.outcome.red or not point.sound


def starts(result: CaseResult) -> Figure:
    """The values behind the verdict."""
    charts = []
    for metric in gated_metrics(result):
        traces = []
        if result.baseline and (accepted := result.baseline.values_of(metric)):
            traces.append(Trace("", "hollow", ["baseline"] * len(accepted), rounded(accepted)))
        measured = [one for one in result.samples if one.values.get(metric) is not None]
        alone = [one for one in measured if one.sound and not one.side_by_side]
        if values := [one.values[metric] for one in alone if one.arm == "reference"]:
            traces.append(Trace("", "hollow", ["reference, now"] * len(values), rounded(values)))
        if own := [one.values[metric] for one in alone if one.arm == "candidate"]:
            traces.append(Trace("", "dots", ["this build"] * len(own), rounded(own)))
        pairs = list(_pairs(result, metric))
        traces += pairs
        if aside := list(filter(why_set_aside, measured)):
            shown, notes = rounded(one.values[metric] for one in aside), list(map(why_set_aside, aside))
            traces.append(Trace("", "bad", ["set aside"] * len(aside), shown, notes))
        if sum(len(trace.y) for trace in traces) > 1 and (own or pairs):
            limits = _band(result, metric)
            charts.append(Chart(*title_of(metric), traces, "category", from_zero=False, band=limits))
    keys = ["Each mark is one start of the engine."]
    keys += [_PAIRS] if any(trace.style == "pair" for chart in charts for trace in chart.traces) else []
    keys += [_BAND] if any(chart.band for chart in charts) else []
    return Figure("Starts", " ".join(keys), charts)


def _pairs(result: CaseResult, metric: str) -> Iterator[Trace]:
    """Engines that take turns are timed on another clock, so the gate moves them to a lone start's level."""
    beside = [sample for sample in result.samples if sample.side_by_side]
    arms = ([one for one in beside if one.arm == arm] for arm in ("reference", "candidate"))
    pairs = [(_value(old, metric), _value(new, metric)) for old, new in zip(*arms, strict=False)]
    whole = [(old, new) for old, new in pairs if old is not None and new is not None]
    level, scale = value_and_change(result, metric)[0], scale_of(metric)
    if not whole or level is None:
        return
    shift = scale.loss(level) - fmean(scale.loss(new) for _, new in whole)
    for pair in whole:
        moved = rounded(scale.value(scale.loss(value) + shift) if level else value for value in pair)
        notes = [f"measured in turns as {number(value)}" for value in pair]
        yield Trace("", "pair", ["reference\nin a pair", "this build\nin a pair"], moved, notes)


def _value(sample: Sample, metric: str) -> float | None:
    return sample.values.get(metric) if sample.sound else None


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
