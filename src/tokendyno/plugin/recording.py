"""Passes measured values on to JUnit properties and to pytest-benchmark."""

from collections.abc import Sequence
from itertools import chain

import pytest

from tokendyno.data.catalog import METRICS
from tokendyno.data.verdicts import CaseResult, Outcome

_KEEPS_RESULTS = ("benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare")


def record_values(
    request: pytest.FixtureRequest, result: CaseResult, outcome: Outcome, metrics: Sequence[str]
) -> None:
    values = {
        name: result.metrics[name]
        for name in metrics or result.metrics
        if result.metrics.get(name) is not None
    }
    request.node.user_properties += [("case", result.id), ("outcome", outcome.value), *values.items()]
    # Unasked, pytest-benchmark would only print a second table, in which every value is a time.
    if len(metrics) == 1 and any(request.config.getoption(option, None) for option in _KEEPS_RESULTS):
        _replay(request, result, metrics[0])


def _seconds(metric: str, value: float) -> float | None:
    """pytest-benchmark knows only durations, so a rate becomes seconds per token or request."""
    if metric.endswith("_per_s"):
        return 1 / value
    return {"ms": value / 1e3, "s": value}.get(METRICS[metric].unit)


def _replay(request: pytest.FixtureRequest, result: CaseResult, metric: str) -> None:
    """One round a start, timed by a clock that replays what was measured."""
    whole = (one for one in result.samples if one.arm == "candidate" and one.counts_alone and not one.broken)
    values = (one.values.get(metric) for one in whole)
    rounds = [seconds for value in values if value and (seconds := _seconds(metric, value))]
    if not rounds or request.node.get_closest_marker("benchmark") or "benchmark" in request.fixturenames:
        return
    readings = chain.from_iterable((0.0, seconds) for seconds in rounds)
    request.applymarker(pytest.mark.benchmark(group=metric, timer=lambda: next(readings)))
    benchmark = request.getfixturevalue("benchmark")
    benchmark.extra_info.update(case=result.id, metric=metric, value=result.metrics.get(metric))
    benchmark.pedantic(lambda: None, rounds=len(rounds))
