"""What a chart shows, apart from how it looks: assets/charts.js turns these into Plotly figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Literal, NamedTuple

from tokendyno.data.catalog import METRICS, SHARE

# Each has its own line or marker shape as well as its own colour.
Style = Literal[
    "main", "trend", "second", "reference", "dots", "hollow", "pair", "bad", "absent", "waiting", "generating"
]
Coordinates = Sequence[float | str | None]


class Trace(NamedTuple):
    name: str
    style: Style
    x: Coordinates
    y: Coordinates
    notes: Sequence[str] = ()  # shown on hover, one a point


class Mark(NamedTuple):
    """A vertical line."""

    x: float | str
    label: str
    kind: Literal["step", "setup", "crash"]


@dataclass(frozen=True)
class Chart:
    title: str
    unit: str  # of its values; "share" is shown in percent, and "request" numbers the rows of a timeline
    traces: Sequence[Trace]
    x_axis: Literal["date", "category", "linear", "percentile", "seconds"] = "linear"
    x_title: str = ""
    x_range: tuple[float, float] | None = None
    from_zero: bool = True
    band: tuple[float, float, float] | None = None  # low, middle, high
    band_from: str | None = None  # a date; by default it spans the chart
    marks: Sequence[Mark] = ()

    @property
    def caption(self) -> str:
        return self.title if self.unit in ("", SHARE, "request") else f"{self.title}, {self.unit}"


class Figure(NamedTuple):
    """Charts that are read together: side by side, or stacked on one clock."""

    title: str
    caption: str
    charts: Sequence[Chart]
    stacked: bool = False
    linked: bool = False  # they zoom together


def rounded(values: Iterable[float | None], digits: int = 4) -> list[float | None]:
    """More digits would only make the page larger. What is absent leaves a gap."""
    return [float(f"{v:.{digits}g}") if v is not None and isfinite(v) else None for v in values]


def title_of(metric: str) -> tuple[str, str]:
    """A chart's title and unit."""
    return METRICS[metric].label, METRICS[metric].unit
