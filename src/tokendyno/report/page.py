"""The HTML page: one file that needs no network. Its text is plain HTML; only the charts need a script."""

import base64
import gzip
import hashlib
import json
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tokendyno import __version__
from tokendyno.common.secrets import scrub
from tokendyno.data import catalog
from tokendyno.report import courses, overview, sparkline
from tokendyno.report.case_view import CaseView, log_excerpt, view_of
from tokendyno.report.charts import Chart, Coordinates
from tokendyno.report.commands import with_commands
from tokendyno.report.runs import Runs
from tokendyno.report.text import comparison_rows

Grid = tuple[list[str], dict[str, dict[str, CaseView]]]  # workloads; cases by target and workload
_MOST_CELLS_A_CASE = 4


def page(runs: Runs) -> str:
    summary = runs.summary
    excerpts = cache(log_excerpt)  # the cases of a target share its log
    views = [view_of(course, runs.folders[course.result.id], excerpts) for course in runs.courses]
    script = _asset("charts.js") + _asset("page.js")
    provenances = [result.provenance for result in summary.cases if result.provenance]
    environment = Environment(
        loader=PackageLoader("tokendyno.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_scrubbed,
    )
    environment.filters["arrows"] = lambda text: scrub(text).replace(" -> ", " → ")
    environment.filters["with_commands"] = lambda text: with_commands(scrub(text))
    times = {point.at for course in runs.courses for point in course.points}
    environment.globals.update(
        overview=overview,
        catalog=catalog,
        courses=courses,
        sparkline=sparkline,
        comparison_rows=comparison_rows,
        period=runs.period,
        first_run=min(times, default=runs.period.until),
        has_history=any(course.points[1:] for course in runs.courses),
    )
    return environment.get_template("page.html").render(
        summary=summary,
        earlier=runs.earlier,
        started=summary.started_at.astimezone(UTC),
        views=sorted(enumerate(views), key=lambda numbered: numbered[1].result.outcome.rank),
        grids=_grids(views),
        trends=courses.trends(runs.courses, runs.period),
        devices=sorted({provenance.device for provenance in provenances}),
        builds=sorted({provenance.build.label for provenance in provenances} - {"local"}),
        version=__version__,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        chart_data=_packed(_chart_data(views)),
        library=_library() if any(view.figures for view in views) else "",
    )


def _scrubbed(value: object) -> object:
    """Before escaping, which would disguise a secret."""
    return scrub(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _grids(views: Sequence[CaseView]) -> list[Grid]:
    """One table of targets by workloads. Where that would be mostly empty, one for each set of workloads."""
    rows: dict[str, dict[str, CaseView]] = defaultdict(dict)
    for view in views:
        target, _, workload = view.result.id.rpartition("/")
        rows[target][workload] = view
    workloads = list(dict.fromkeys(workload for row in rows.values() for workload in row))
    if len(workloads) * len(rows) <= _MOST_CELLS_A_CASE * len(views):
        return [(workloads, rows)] if rows else []
    alike: dict[tuple[str, ...], dict[str, dict[str, CaseView]]] = defaultdict(dict)
    for target, row in rows.items():
        alike[tuple(row)][target] = row
    return [(list(names), group) for names, group in alike.items()]


def _chart_data(views: Sequence[CaseView]) -> str:
    """Traces name their arrays by position, as most (dates, builds, percentiles) recur in many charts."""
    arrays: dict[tuple[object, ...], int] = {}

    def position(array: Coordinates) -> int:
        return arrays.setdefault(tuple(array), len(arrays))

    def packed(chart: Chart) -> dict[str, object]:
        traces = [[t.name, t.style, *map(position, (t.x, t.y, t.notes))] for t in chart.traces if t.x]
        return vars(chart) | {"traces": traces}

    cases = [[packed(chart) for figure in view.figures for chart in figure.charts] for view in views]
    # Value by value: in the JSON's text, a number could pose as a secret.
    scrubbed = [list(map(_scrubbed, array)) for array in arrays]
    return json.dumps({"arrays": scrubbed, "cases": cases}, separators=(",", ":"), allow_nan=False)


@cache
def _library() -> Markup:
    from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

    return _packed(get_plotlyjs())


def _packed(text: str) -> Markup:
    """A third of the size, and nothing for the browser to parse until a case is opened."""
    return Markup(base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode())


def _asset(name: str) -> str:
    return files("tokendyno.report").joinpath("assets", name).read_text("utf-8")
