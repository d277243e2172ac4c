"""A trend the size of a word, as the path of an SVG."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from statistics import median

from tokendyno.analysis.steps import measured
from tokendyno.data.nights import Point

WIDTH, HEIGHT = 120, 28
_DOTS_APART = 2  # runs that fall closer than this are drawn as their median
_LEAST_RANGE = 0.3  # of the highest value, so that noise looks flat


def sparkline(points: Sequence[Point], metric: str, since: datetime, until: datetime) -> str:
    """Of the latest set-up alone. Empty without two runs."""
    usable = [point for point in measured(points, metric) if since <= point.at <= until]
    usable = [point for point in usable if point.setup == usable[-1].setup]
    if len(usable) < 2:
        return ""
    step = (until - since) / (WIDTH // _DOTS_APART)
    dots = {
        _DOTS_APART * column: median(point.metrics[metric] for point in runs)
        for column, runs in groupby(usable, lambda point: (point.at - since) // step)
    }
    low, high = min(dots.values()), max(dots.values())
    span = max(high - low, _LEAST_RANGE * high) or 1
    top = (high + low + span) / 2
    return "M" + " ".join(f"{x},{HEIGHT * (top - value) / span:.1f}" for x, value in dots.items())
