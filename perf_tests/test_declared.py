"""What matrix.yaml declares besides: floors and ceilings, comparisons, and further metrics to gate."""

import pytest

TESTED_ELSEWHERE = {"output_tokens_per_s", "ttft_ms.p50", "tpot_ms.p50"}


def further_metrics(case):
    return [metric for metric in case.policy.metrics if metric not in TESTED_ELSEWHERE]


@pytest.mark.dyno(when=lambda case: case.policy.at_least or case.policy.at_most)
def test_floors_and_ceilings(dyno_verdict):
    dyno_verdict.check_limits()


@pytest.mark.dyno(when=further_metrics)
def test_further_metrics(dyno_case, dyno_verdict):
    dyno_verdict.check(*further_metrics(dyno_case))


def test_comparison(dyno_comparison):
    dyno_comparison.check()
