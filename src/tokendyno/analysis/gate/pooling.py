"""Adds up what starts of both builds showed on several nights. A runner's level cancels within each."""

import math
from collections.abc import Sequence

from tokendyno.analysis.gate.estimate import Estimate, t_critical

_DF = 60  # nearly a normal distribution: what few starts left unknown is already in each interval's width


def from_interval(loss: float, one_end: float, other_end: float) -> Estimate:
    """From a 95% interval, which is all that a history keeps."""
    return Estimate(0, loss, abs(one_end - other_end) / 2 / t_critical(0.025, _DF), _DF)


def pooled(nights: Sequence[Estimate]) -> Estimate:
    """The surer a night, the more it weighs."""
    weights = [from_interval(night.loss, *night.interval).standard_error ** -2 for night in nights]
    loss = sum(weight * night.loss for weight, night in zip(weights, nights, strict=True)) / sum(weights)
    return Estimate(0, loss, 1 / math.sqrt(sum(weights)), _DF)


def clearest_run(nights: Sequence[Estimate], above: float) -> int:
    """How many of the latest nights most clearly show a loss `above` this. It may have begun on any."""

    def clearness(count: int) -> float:
        run = pooled(nights[-count:])
        return (run.loss - above) / run.standard_error

    return max(range(1, len(nights) + 1), key=clearness)
