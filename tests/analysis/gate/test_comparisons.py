import pytest

from tests.support.factories import case, sample
from tests.support.planners import followed
from tokendyno.analysis.gate.comparisons import judge_comparison
from tokendyno.analysis.gate.estimate import t_critical
from tokendyno.analysis.gate.finished_runs import compare_values
from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Crash
from tokendyno.data.specs import Comparison, Policy
from tokendyno.data.verdicts import CaseResult, Finding, Outcome

RATE, TPOT = "output_tokens_per_s", "tpot_ms.p50"
CRASH = sample({}, crash=Crash(kind="engine_death", line="gone"))
THROTTLED = sample({RATE: 1}, findings=[Finding(kind="throttled", message="too hot", disturbs=True)])


def compared(starts, ours, theirs, budget=40, pairs=False, **claim):
    policy = Policy(side_by_side=pairs, confirm_starts=budget)
    cases = [case(workload_name=name, policy=policy) for name in "ab"]
    sides = {one.id: starts(rates) for one, rates in zip(cases, (ours, theirs), strict=True)}
    results = [
        CaseResult(id=one.id, outcome="pass", case=one, samples=[sides[one.id].next()]) for one in cases
    ]
    comparison = Comparison(name="claim", case=cases[0].id, against=cases[1].id, **claim)

    def pair(_):
        return {cases[0].id: [sides[one.id].next().replace(side_by_side=True) for one in reversed(cases)]}

    return followed(judge_comparison(comparison, *results), lambda name, _: {name: sides[name].next()}, pair)


@pytest.mark.parametrize(
    ("ours", "theirs", "claim", "outcome", "most_starts"),
    [
        ([100], [100], {}, Outcome.PASS, 2),
        ([160], [100], {"times": 1.5}, Outcome.PASS, 2),
        ([120, 121], [100, 101], {"times": 1.5}, Outcome.FAILED, 9),
        ([16, 18, 15], [40, 36, 43], {}, Outcome.FAILED, 6),
        ([94, *[100, 101, 99] * 9], [100, 101], {}, Outcome.PASS, 12),
        ([{TPOT: 20}], [{TPOT: 10}], {"metric": TPOT}, Outcome.FAILED, 6),
        ([{TPOT: 10}], [{TPOT: 20}], {"metric": TPOT, "times": 2}, Outcome.PASS, 2),
        ([101], [100], {"tolerance": 0}, Outcome.PASS, 2),
        ([100], [100], {"metric": TPOT}, Outcome.INCONCLUSIVE, 2),
        ([CRASH], [100], {}, Outcome.INCONCLUSIVE, 2),
        ([50, CRASH], [100], {}, Outcome.CRASHED, 5),
        ([50, RunnerError("Docker died")], [100], {}, Outcome.ERROR, 5),
        ([THROTTLED], [100], {}, Outcome.INCONCLUSIVE, 9),
    ],
)
def test_claims(starts, ours, theirs, claim, outcome, most_starts):
    result = compared(starts, ours, theirs, **claim)
    assert result.outcome is outcome
    assert result.starts <= most_starts


def test_a_claim_gives_its_ratio_whichever_way_is_better(starts):
    result = compared(starts, [{TPOT: 10}], [{TPOT: 20}], metric=TPOT, times=1.5)
    assert (result.value, result.against_value, result.times) == (10, 20, 2)
    assert result.interval[0] < 2 < result.interval[1]


def test_out_of_budget_a_doubtful_claim_is_inconclusive_and_a_plainly_false_one_fails(starts):
    doubtful = compared(starts, [90, 97, 88], [103, 97], budget=1)
    assert doubtful.outcome is Outcome.INCONCLUSIVE
    assert "side_by_side: false" in doubtful.notes[-1]
    false = compared(starts, [50], [100], budget=1)
    assert (false.outcome, false.times) == (Outcome.FAILED, 0.5)


def test_pairs_settle_a_claim_that_the_runners_noise_would_hide(starts):
    ours, theirs = [88, 110, 70, 96], [100, 125, 80, 109]
    assert compared(starts, ours, theirs, budget=10).outcome is Outcome.INCONCLUSIVE
    assert compared(starts, ours, theirs, budget=10, pairs=True).outcome is Outcome.FAILED


@pytest.mark.parametrize(
    ("before", "after", "outcome", "method"),
    [
        ([100], [50], Outcome.INCONCLUSIVE, "at least 3 on each side"),
        ([100], [100], Outcome.INCONCLUSIVE, "at least 3 on each side"),
        ([100], [], Outcome.INCONCLUSIVE, "one side only"),
        ([100, 101, 99], [70, 71, 69], Outcome.REGRESSED, "3 against 3 runs"),
        ([100, 101, 99], [140, 141, 139], Outcome.IMPROVED, "3 against 3 runs"),
        ([100, 101, 99], [100, 99, 99], Outcome.PASS, "3 against 3 runs"),
        ([100, 110, 90], [90, 80, 99], Outcome.INCONCLUSIVE, "a verdict needs"),
        ([100, 110, 90], [90, 110, 100], Outcome.INCONCLUSIVE, "a verdict needs"),
    ],
)
def test_finished_runs(before, after, outcome, method):
    verdict = compare_values(RATE, before, after, 0.05)
    assert verdict.outcome is outcome
    assert method in verdict.method


@pytest.mark.parametrize(
    ("tail", "df", "tabled"),
    [(0.025, 1, 12.706), (0.025, 2, 4.303), (0.005, 3, 5.841), (0.001, 10, 4.144), (0.0005, 29, 3.659)],
)
def test_students_t_matches_the_table(tail, df, tabled):
    assert t_critical(tail, df) == pytest.approx(tabled, abs=0.001)


def test_a_case_that_waits_is_compared_one_after_the_other(starts):
    result = compared(starts, [50], [sample({RATE: 100}, idle_share=0.9)], pairs=True)
    assert (result.outcome, result.starts) == (Outcome.FAILED, 5)
    assert "not side by side: an engine waits for 90% of a load" in result.notes[0]
