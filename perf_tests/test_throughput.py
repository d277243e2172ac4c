"""Each test runs once per case of matrix.yaml. All cases of a target share one engine start."""

import pytest


def is_tested_here(case):
    """Also a case that no other test takes, so that its crash or wrong answer is seen."""
    return "output_tokens_per_s" in case.policy.metrics or case.workload.offline or not case.policy.metrics


@pytest.mark.dyno(when=is_tested_here)
def test_output_tokens_per_s(dyno_verdict):
    dyno_verdict.check("output_tokens_per_s")
