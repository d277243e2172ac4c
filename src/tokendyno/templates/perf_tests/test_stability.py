"""Workloads with `stability: true`, such as 1024 prompts at once. They need no baseline."""

import pytest


@pytest.mark.dyno(stability=True)
def test_survives(dyno_verdict):
    """Every request completes, no fatal line is logged, and the engine still generates afterwards."""
    dyno_verdict.check()
