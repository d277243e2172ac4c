"""Prefill and decode are judged apart: a change can speed up one and slow down the other."""

import pytest


def gates(metric):
    return lambda case: metric in case.policy.metrics and not case.workload.offline


@pytest.mark.dyno(when=gates("ttft_ms.p50"))
def test_time_to_first_token(dyno_verdict):
    dyno_verdict.check("ttft_ms.p50")


@pytest.mark.dyno(when=gates("tpot_ms.p50"))
def test_time_per_output_token(dyno_verdict):
    dyno_verdict.check("tpot_ms.p50")
