"""Numbers, counts and times as every message words them."""

from collections.abc import Sequence
from datetime import UTC, datetime


def number(value: float | None) -> str:
    """Three significant digits, or all of a whole number. What was not measured is a dash."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 else f"{100 * share:.1g}%" if share >= 1e-4 else "0%"


def gigabytes(size: float) -> str:
    return f"{number(size / 1e9)} GB"


def duration(seconds: float) -> str:
    if seconds >= 100 * 3600:
        return f"{seconds / 86400:,.0f} days"
    if seconds >= 10 * 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"


def utc_minute(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def first_few(items: Sequence[object], where: str = "", *, most: int = 12) -> list[str]:
    """A line for each, and one that counts the rest and says `where` they are."""
    more = [f"and {len(items) - most} more{where}"] if len(items) > most else []
    return [*map(str, items[:most]), *more]
