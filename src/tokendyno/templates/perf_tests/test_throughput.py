"""Each test runs once per case of matrix.yaml. All cases of a target share one engine start."""


def test_output_tokens_per_s(dyno_verdict):
    dyno_verdict.check("output_tokens_per_s")
