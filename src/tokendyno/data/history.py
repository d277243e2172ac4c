"""Each case's results, night after night."""

from datetime import datetime
from typing import NamedTuple

from tokendyno.data.launch import Build
from tokendyno.data.verdicts import Outcome


class Point(NamedTuple):
    """One case on one night."""

    at: datetime
    outcome: Outcome
    metrics: dict[str, float]  # only what was measured
    build: Build
    seconds: float
    setup: str  # differs between points whose values cannot be compared; empty where nothing ran


History = dict[str, list[Point]]  # by case id, oldest first
