from tests.support.factories import NOON
from tokendyno.data.evidence import Crash
from tokendyno.data.measurement_key import Difference
from tokendyno.data.specs import Comparison
from tokendyno.data.verdicts import (
    CaseResult,
    ComparisonResult,
    LimitVerdict,
    MetricVerdict,
    Outcome,
    Summary,
)
from tokendyno.report.overview import worth_describing
from tokendyno.report.text import describe, describe_comparison, table

RATE = "output_tokens_per_s"
REGRESSED = CaseResult(
    id="llama/h100/chat",
    outcome=Outcome.REGRESSED,
    starts=11,
    verdicts=[
        MetricVerdict(
            metric=RATE,
            outcome=Outcome.REGRESSED,
            baseline=5210,
            value=4630,
            change=-0.1113,
            interval=(-0.129, -0.094),
            tolerance=0.05,
            method="5 interleaved pairs",
        ),
        MetricVerdict(
            metric="ttft_ms.p50", outcome=Outcome.PASS, baseline=50, value=50.5, change=0.01, tolerance=0.05
        ),
    ],
    differences=[Difference(what="image", before="v1", after="v2"), Difference(what="argument", after="-x")],
    next_steps=["tokendyno bisect --from results"],
)
CLAIM = ComparisonResult(
    comparison=Comparison(name="scales", case="x4", against="x2", times=1.5),
    outcome=Outcome.FAILED,
    value=1200,
    against_value=1000,
    times=1.2,
    interval=(1.15, 1.25),
    starts=8,
)


def test_a_regression_gives_the_evidence_the_difference_and_the_next_step():
    assert describe(REGRESSED).splitlines() == [
        "REGRESSED  llama/h100/chat",
        "  output tokens/s   5,210 -> 4,630   -11.1%"
        "  (95%: -12.9 to -9.4, 5 interleaved pairs, tolerance 5%)",
        "  TTFT p50          unchanged  (50.5 ms, +1.0%)",
        "  differs           image v1 -> v2; argument (none) -> -x",
        "  next              tokendyno bisect --from results",
    ]


def test_a_proved_loss_inside_the_tolerance_is_told_though_the_case_passes():
    small = REGRESSED.verdicts[0].replace(outcome=Outcome.PASS, value=5054, change=-0.03, proved=True)
    result = REGRESSED.replace(outcome=Outcome.PASS, verdicts=[small], findings=())
    assert worth_describing(result)
    assert "5,210 -> 5,054   -3.0%, a real loss within the tolerance" in describe(result)


def test_a_crash_under_load_says_when_and_one_at_start_up_shows_the_log():
    def described(**fields):
        crash = Crash(kind="device_assert", line="boom", remedy="try this", log_tail=["one", "two"], **fields)
        return describe(CaseResult(id="c", outcome=Outcome.CRASHED, crash=crash, log="engine.log"))

    under_load = described(finished=3, requests=1024, after_s=2)
    for part in ("device_assert: boom", "3 of 1,024 requests", "engine.log", "try this"):
        assert part in under_load
    assert "end of log" not in under_load
    assert "  end of log        one\n                    two" in described()


def test_limits_and_claims_show_both_figures():
    missed = LimitVerdict(metric=RATE, kind="at_least", limit=3100, outcome=Outcome.FAILED, value=2000)
    failed = CaseResult(id="c", outcome=Outcome.FAILED, limits=[missed])
    assert "2,000 misses the floor of 3,100" in describe(failed)
    assert "x4 is at least 1.5 times as good as x2" in describe_comparison(CLAIM)
    assert "1,200 against 1,000   1.20 times as good  (95%: 1.15 to 1.25" in describe_comparison(CLAIM)


def test_the_table_puts_the_worst_first_and_gives_up_metrics_before_ids():
    cases = [CaseResult(id="fine", outcome=Outcome.PASS), REGRESSED]
    summary = Summary(started_at=NOON, cases=cases, comparisons=[CLAIM])
    wide, narrow = table(summary, 120).splitlines(), table(summary, 40).splitlines()
    assert wide[1].split()[:5] == ["REGRESSED", "llama/h100/chat", "11", "4,630", "(-11.1%)"]
    assert wide[-1] == "1 regressed, 1 failed, 1 passed"
    assert narrow[1].split() == ["REGRESSED", "llama/h100/chat", "11"]
    assert max(map(len, narrow)) <= 40


def test_the_table_gives_each_reason_for_skipping_once():
    cases = [CaseResult(id=name, outcome=Outcome.SKIPPED, reason="no H100 here") for name in "ab"]
    assert table(Summary(started_at=NOON, cases=cases), 80).count("2 skipped: no H100 here") == 1
