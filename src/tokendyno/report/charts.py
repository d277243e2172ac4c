"""What a chart shows, apart from how it looks: assets/page.js turns these into Plotly figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite
from typing import Literal, NamedTuple

from tokendyno.data.catalog import METRICS

# Each has its own line or marker shape as well as its own colour.
Style = Literal["main", "trend", "second", "reference", "dots", "hollow", "bad", "waiting", "generating"]
Coordinates = Sequence[float | str | None]


class Trace(NamedTuple):
    name: str
    style: Style
    x: Coordinates
    y: Coordinates
    notes: Sequence[str] = ()  # shown on hover, one a point


@dataclass(frozen=True)
class Chart:
    title: str
    traces: Sequence[Trace]
    x_axis: Literal["date", "category", "linear", "percentile", "seconds"] = "linear"
    x_title: str = ""
    x_range: tuple[float, float] | None = None
    from_zero: bool = True
    band: tuple[float, float, float] | None = None  # low, middle, high
    marks: Sequence[tuple[float | str, str]] = ()  # vertical lines: x and label


class Figure(NamedTuple):
    """Charts that are read together: side by side, or stacked on one clock."""

    title: str
    caption: str
    charts: Sequence[Chart]
    stacked: bool = False


def rounded(values: Iterable[float | None], digits: int = 4) -> list[float | None]:
    """More digits would only make the page larger. What is absent leaves a gap."""
    return [float(f"{v:.{digits}g}") if v is not None and isfinite(v) else None for v in values]


def axis_title(metric: str) -> str:
    label, unit, _ = METRICS[metric]
    return f"{label}, {unit}" if unit else label
