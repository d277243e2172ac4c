"""The one way to try a call to a service again."""

import itertools
from collections.abc import Callable, Mapping
from typing import TypeVar

Answer = TypeVar("Answer")


def retried(
    call: Callable[[], Answer],
    wait_s: Callable[[Exception, int], float | None],
    sleep: Callable[[float], None],
) -> Answer:
    """`wait_s` is given each failure and its number, from 1. Where it gives None, the failure is raised."""
    failures = itertools.count(1)
    while True:
        try:
            return call()
        except Exception as error:
            seconds = wait_s(error, next(failures))
            if seconds is None:
                raise
        sleep(seconds)


def asked_wait_s(headers: Mapping[str, str]) -> float | None:
    seconds = headers.get("retry-after", "")
    return float(seconds) if seconds.isdecimal() else None
