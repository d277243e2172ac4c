"""Each test runs once per case of matrix.yaml. All cases of a target share one engine start."""

import pytest


# A case that gates nothing is still measured here, so that a crash or a wrong answer fails a test.
@pytest.mark.dyno(when=lambda case: "output_tokens_per_s" in case.policy.metrics or not case.policy.metrics)
def test_output_tokens_per_s(dyno_verdict):
    dyno_verdict.check("output_tokens_per_s")
