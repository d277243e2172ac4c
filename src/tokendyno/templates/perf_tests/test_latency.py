"""Prefill and decode are judged apart: a change can speed up one and slow down the other."""

import pytest

pytestmark = pytest.mark.dyno(when=lambda case: not case.workload.offline)


def test_time_to_first_token(dyno_verdict):
    dyno_verdict.check("ttft_ms.p50")


def test_time_per_output_token(dyno_verdict):
    dyno_verdict.check("tpot_ms.p50")
