"""Reads a recording's timestamps as seconds, and stops where their unit is in doubt."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.data.workload import TimeUnit
from tokendyno.measure.traffic.file_rows import as_number, shown

_SECONDS_IN: dict[TimeUnit, float] = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNIX_TIME = (1e9, 1e10)  # in seconds, from the year 2001 on. As milliseconds since a start, 12 days or more


class Unit(NamedTuple):
    """In which a format counts from the recording's start.

    People also write seconds where milliseconds are due. So the unit holds only if the lines are, on average,
    at least so many of it apart.
    """

    name: TimeUnit
    least_gap: float = 0
    least_fractional_gap: float = 0  # a fraction is a sign of seconds


SECONDS, MILLISECONDS = Unit("s"), Unit("ms")
USUALLY_MILLISECONDS = Unit("ms", least_gap=5, least_fractional_gap=60)
WHOLE_MILLISECONDS = USUALLY_MILLISECONDS._replace(least_gap=0)


class Clock:
    """A file's timestamps are all Unix times or dates, or all count from some start."""

    def __init__(self, stated: TimeUnit | None) -> None:
        self._stated = stated
        self._is_absolute: bool | None = None
        self._lines, self._lowest, self._highest = 0, math.inf, -math.inf
        self._least_gap, self._doubted = 0.0, ""

    def seconds(self, place: str, value: Any, unit: Unit) -> float | None:
        if value is None:
            return None
        number = as_number(value)
        absolute = _date(place, value).timestamp() if number is None else self._unix_time(number)
        if self._is_absolute not in (None, absolute is not None):
            problem = f"{place}: the timestamp {shown(value)} is of another kind than the first"
            raise InputError(problem, "write all as Unix times, or all from the recording's start")
        self._is_absolute = absolute is not None
        if number is None or absolute is not None:
            return absolute
        if not self._stated:
            self._watch(place, number, unit)
        return number * _SECONDS_IN[self._stated or unit.name]

    def check_unit(self) -> None:
        """Of the lines so far."""
        span = self._highest - self._lowest
        if 0 < span < self._least_gap * (self._lines - 1):
            raise InputError(
                f"{self._doubted} may be in seconds or in milliseconds: "
                f"{self._lines:,} lines take either {span:g} s or {span / 1e3:g} s",
                "say which: `replay_time_unit: s` or `ms` in the workload, or --replay-time-unit for bench",
            )

    def _unix_time(self, number: float) -> float | None:
        units = [_SECONDS_IN[self._stated]] if self._stated else _SECONDS_IN.values()
        readings = (number * unit for unit in units)
        return next((one for one in readings if _UNIX_TIME[0] <= one < _UNIX_TIME[1]), None)

    def _watch(self, place: str, number: float, unit: Unit) -> None:
        self._lines += 1
        self._lowest, self._highest = min(self._lowest, number), max(self._highest, number)
        least_gap = unit.least_gap if number.is_integer() else unit.least_fractional_gap
        if number and least_gap > self._least_gap:
            self._least_gap, self._doubted = least_gap, f"{place}: the timestamp {number:.15g}"


def _date(place: str, value: Any) -> datetime:
    try:
        time = datetime.fromisoformat(str(value).strip())
    except ValueError:
        remedy = "write a number, or a time like 2030-01-02 03:04:05.678"
        raise InputError(f"{place}: {shown(value)} is no timestamp", remedy) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)  # so that no clock change falls inside
