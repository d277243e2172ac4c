from statistics import geometric_mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.factories import baseline, case, sample, workload
from tests.support.planners import followed
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import judge
from tokendyno.analysis.gate.rules import MOST_GRANTED
from tokendyno.analysis.gate.trial import HOPELESS
from tokendyno.analysis.planner import Budget
from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Crash
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import CaseResult, Finding, Outcome

RATE = "output_tokens_per_s"
STEADY = (99, 101, 100, 98.5, 101.5)
CRASH = sample({}, crash=Crash(kind="illegal_memory_access", line="CUDA error"))
FAILURES = sample(failed=2, error="HTTP 500")


def throttled(rate):
    return sample({RATE: rate}, findings=[Finding(kind="throttled", message="too hot", disturbs=True)])


def history(values, metric=RATE):
    return baseline(*({metric: value} for value in values)) if values else None


def judged(
    restart,
    stored=STEADY,
    *,
    metric=RATE,
    budget=None,
    reference=False,
    pull_request=False,
    start_s=0,
    **policy,
):
    entry = ScreenedCase(
        case(policy=Policy(**{"metrics": [metric], "side_by_side": False, **policy})),
        restart.next(),
        history(stored, metric),
    )
    planner = judge([entry], budget or Budget(40, 60), reference=reference, pull_request=pull_request)
    return followed(planner, restart, seconds=start_s)["t/cpu/chat"]


@pytest.mark.parametrize("reference", [False, True])
def test_an_unchanged_case_costs_one_start(starts, reference):
    result = judged(starts([99]), reference=reference)
    assert (result.outcome, result.starts) == (Outcome.PASS, 1)
    assert result.verdicts[0].detectable > 0.02


def test_a_slowdown_is_confirmed_by_interleaved_starts_and_measured_without_the_first(starts):
    restart = starts([70, 80.2, 79.8], [100, 101])
    result = judged(restart, (99.5, 100, 100.5, 100, 100), reference=True)
    assert result.outcome is Outcome.REGRESSED
    assert [arm for arm, _ in restart.calls] == ["reference", "candidate", "candidate"]
    (verdict,) = result.verdicts
    assert verdict.interval[0] < verdict.change < verdict.interval[1] < -0.1
    assert verdict.change == pytest.approx(-0.2, abs=0.002)
    assert verdict.method == "2 against 1 reference start, interleaved"
    assert (result.metrics[RATE], result.caveats) == (79.8, ())


def test_one_slow_reference_start_does_not_hide_a_slowdown(starts):
    result = judged(starts([70, 71, 69], [78, *STEADY * 4]), STEADY * 4, reference=True)
    assert result.outcome is Outcome.REGRESSED


@pytest.mark.parametrize("slow_starts", [1, 2])
@pytest.mark.parametrize("reference", [False, True])
def test_a_slow_start_or_two_is_no_regression(starts, slow_starts, reference):
    assert not judged(starts([80] * slow_starts + [*STEADY] * 8, STEADY), reference=reference).outcome.red


@pytest.mark.parametrize(("reference", "most"), [(False, 3), (True, 5)])
def test_one_stray_first_start_costs_few_others(starts, reference, most):
    result = judged(starts([70, *STEADY * 8], STEADY), reference=reference)
    assert result.outcome is Outcome.PASS
    assert result.starts <= most


@pytest.mark.parametrize(
    ("rate", "outcome", "shown"), [(99.5, "pass", False), (96, "pass", True), (94.5, "regressed", False)]
)
def test_the_tolerance_is_the_line_and_a_proved_loss_inside_it_is_shown(starts, rate, outcome, shown):
    result = judged(starts([rate]), (100,) * 5, reference=True)
    assert (result.outcome, result.verdicts[0].is_small_loss) == (outcome, shown)


@pytest.mark.parametrize(("policy", "outcome"), [({}, "pass"), ({"tolerance": 0.05}, "regressed")])
def test_ttft_has_a_wider_tolerance_unless_one_is_written(starts, policy, outcome):
    ttft = "ttft_ms.p50"
    restart = starts([{ttft: 108}], [{ttft: 100}])
    assert judged(restart, metric=ttft, reference=True, **policy).outcome == outcome


def test_no_further_start_is_left_out(starts):
    result = judged(starts([50, 100], [100]), reference=True, budget=Budget(7, 60))
    own = [sample.values[RATE] for sample in result.samples if sample.arm == "candidate"]
    assert result.verdicts[0].change == pytest.approx(geometric_mean(own[1:]) / 100 - 1)
    assert result.outcome is Outcome.INCONCLUSIVE


def test_a_small_estimate_does_not_pass_while_its_interval_holds_the_tolerance(starts):
    result = judged(starts([93, 104, 97], [103, 96]), reference=True, budget=Budget(5, 60))
    (verdict,) = result.verdicts
    assert verdict.interval[0] < -0.05 < verdict.change
    assert result.outcome is Outcome.INCONCLUSIVE
    assert "remove `side_by_side: false`" in result.next_steps[0]


def test_a_rough_night_is_not_measured_by_the_calm_of_the_baseline(starts):
    result = judged(starts([86, 93, 84], [104, 97]), STEADY * 4, reference=True, budget=Budget(4, 60))
    assert result.outcome is Outcome.INCONCLUSIVE


def test_an_engine_known_to_come_up_slow_at_times_is_not_blamed_for_it(starts):
    result = judged(starts([26, 26, 26, *[33] * 30], [33, 33, 26]), (33, 33, 26, 33) * 5, reference=True)
    assert result.outcome is Outcome.PASS


@pytest.mark.parametrize("slowed", [(50, 55, 46), (33, 30, 36)])
def test_a_noisy_cpu_shows_a_twofold_slowdown_in_three_starts(starts, slowed):
    result = judged(starts(slowed), (88, 100, 112, 95, 107))
    assert (result.outcome, result.starts) == (Outcome.REGRESSED, 3)
    assert "weaker" in result.caveats[0]


def test_a_gross_loss_on_a_very_noisy_runner_costs_few_pairs(starts):
    restart = starts([7.7, 8.2, 7.4, 9.5], [13.9, 15.6, 16.2])
    result = judged(restart, (20.3, 12.8, 15.3, 13.1, 14.2), reference=True)
    assert result.outcome is Outcome.REGRESSED
    assert result.starts <= 6


def test_starts_stop_when_more_would_not_help(starts):
    result = judged(starts([90, 84, 97]), (88, 100, 112, 95, 107))
    assert (result.outcome, result.reason) == (Outcome.INCONCLUSIVE, HOPELESS)
    assert result.starts <= 10
    assert "reference" in result.next_steps[0]


@pytest.mark.parametrize("stored", [(100,), (100, 100)])
def test_a_short_baseline_gives_no_false_certainty(starts, stored):
    doubtful = judged(starts([92, 94]), stored, budget=Budget(3, 60))
    assert doubtful.outcome is Outcome.INCONCLUSIVE
    assert any("noise is assumed" in caveat for caveat in doubtful.caveats)
    assert judged(starts([50]), stored, budget=Budget(3, 60)).outcome is Outcome.REGRESSED


def test_a_baseline_without_spread_still_has_an_interval(starts):
    result = judged(starts([96]), (100,) * 20)
    low, high = result.verdicts[0].interval
    assert low < -0.05 < -0.03 < high
    assert (result.outcome, result.starts) == (Outcome.PASS, 4)


@pytest.mark.parametrize("reference", [False, True])
def test_a_loss_inside_the_tolerance_passes(starts, reference):
    assert judged(starts([88, 89]), reference=reference, tolerances={RATE: 0.2}).outcome is Outcome.PASS


def test_timer_noise_on_a_tiny_latency_is_no_regression(starts):
    ttft = "ttft_ms.p50"
    assert judged(starts([{ttft: 2.4}]), (2.0,) * 5, metric=ttft).outcome is Outcome.PASS
    assert judged(starts([{ttft: 6.0}]), (2.0,) * 5, metric=ttft).outcome is Outcome.REGRESSED


@pytest.mark.parametrize(
    ("now", "old_build", "outcome", "cost"),
    [
        (90_000, None, Outcome.REGRESSED, 1),
        (96_000, None, Outcome.PASS, 1),
        (120_000, None, Outcome.IMPROVED, 1),
        (90_000, 100_000, Outcome.REGRESSED, 2),
        (90_000, 90_000, Outcome.ENVIRONMENT_SHIFTED, 2),
    ],
)
def test_a_counted_value_needs_no_repeats(starts, now, old_build, outcome, cost):
    kv = "kv_capacity_tokens"
    result = judged(starts([{kv: now}], [{kv: old_build}]), (100_000,), metric=kv, reference=bool(old_build))
    assert (result.outcome, result.starts) == (outcome, cost)


def test_a_value_that_falls_to_zero_is_a_regression(starts):
    result = judged(starts([{"goodput_per_s": 0}]), metric="goodput_per_s")
    assert (result.outcome, result.verdicts[0].value, result.verdicts[0].change) == (Outcome.REGRESSED, 0, -1)


@pytest.mark.parametrize(("reference", "cost"), [(False, 3), (True, 3)])
def test_an_improvement_costs_few_starts(starts, reference, cost):
    result = judged(starts([130, 131]), reference=reference)
    assert (result.outcome, result.starts) == (Outcome.IMPROVED, cost)


def test_an_unconfirmed_improvement_is_a_pass(starts):
    assert judged(starts([130]), budget=Budget(0, 60)).outcome is Outcome.PASS
    assert judged(starts([130], [130]), reference=True).outcome is Outcome.PASS


def test_a_slow_runner_is_not_blamed_on_the_code(starts):
    result = judged(starts([50, 49.5, 50.5], [50.3, 49.7]), reference=True)
    assert result.outcome is Outcome.ENVIRONMENT_SHIFTED
    assert result.starts <= 7
    assert result.reason.endswith("look at the runner, not the code")


def test_a_slow_runner_does_not_clear_code_that_may_be_slower_too(starts):
    result = judged(starts([40, 52, 44, 50], [55, 46, 52, 49]), reference=True)
    assert result.outcome is Outcome.INCONCLUSIVE
    assert "the runner is slower than when the baseline was made, for both builds alike" in result.caveats


def test_a_slow_runner_is_not_named_while_another_metric_is_open(starts):
    def values(rate, tpot):
        return {RATE: rate, "tpot_ms.p50": tpot}

    restart = starts([values(50, tpot) for tpot in (20, 30, 22)], [values(50, tpot) for tpot in (27, 19)])
    one = case(policy=Policy(metrics=list(values(0, 0)), side_by_side=False))
    screened = ScreenedCase(one, restart.next(), baseline(*(values(rate, 10) for rate in STEADY)))
    result = followed(judge([screened], Budget(8, 60), reference=True), restart)[one.id]
    assert [verdict.outcome for verdict in result.verdicts] == ["environment_shifted", "inconclusive"]
    assert result.outcome is Outcome.INCONCLUSIVE


def test_a_slow_runner_does_not_hide_slow_code(starts):
    assert judged(starts([30, 31], [60, 61]), reference=True).outcome is Outcome.REGRESSED


DOUBTFUL = ([90, 96, 88, 97], [103, 97, 99])


@pytest.mark.parametrize("budget", [0, 3])
def test_running_out_of_starts_is_inconclusive(starts, budget):
    result = judged(starts(*DOUBTFUL), reference=True, budget=Budget(budget, 60))
    assert (result.outcome, result.starts) == (Outcome.INCONCLUSIVE, 5)
    assert "confirm_starts" in result.reason


def test_a_start_that_would_overrun_the_minutes_is_not_begun(starts):
    restart = starts(*DOUBTFUL)
    result = judged(restart, reference=True, budget=Budget(40, 45), start_s=600)
    assert (result.outcome, len(restart.calls)) == (Outcome.INCONCLUSIVE, 4)
    assert "confirm_minutes" in result.reason


@pytest.mark.parametrize("rates", [[70], [1.6, 2.4, 1.1]])
@pytest.mark.parametrize("reference", [False, True])
def test_a_plain_loss_is_red_whatever_the_budget(starts, rates, reference):
    result = judged(starts(rates), reference=reference, budget=Budget(0, 1), start_s=3600)
    assert result.outcome is Outcome.REGRESSED


def test_one_start_serves_all_cases_in_doubt_largest_suspicion_first(starts):
    entries = [
        ScreenedCase(
            case(workload_name=name, policy=Policy(metrics=[RATE])), sample({RATE: rate}), history(STEADY)
        )
        for name, rate in {"fine": 100, "slow": 72, "slower": 68}.items()
    ]
    restart = starts([70])
    results = followed(judge(entries, Budget(40, 60), reference=False), restart)
    assert restart.calls[0] == ("candidate", ["t/cpu/slower", "t/cpu/slow"])
    assert len(restart.calls) == 2
    assert [result.outcome for result in results.values()] == ["pass", "regressed", "regressed"]


@pytest.mark.parametrize(("broken", "outcome"), [(CRASH, Outcome.CRASHED), (FAILURES, Outcome.FAILED)])
def test_a_broken_start_is_red_with_no_baseline_and_in_confirmation(starts, broken, outcome):
    first, later = judged(starts([broken]), ()), judged(starts([70, broken]))
    assert (first.outcome, first.starts, first.crash) == (outcome, 1, broken.crash)
    assert (later.outcome, later.starts, later.crash) == (outcome, 2, broken.crash)


def test_a_fault_of_the_runner_is_an_error(starts):
    full = sample({}, crash=Crash(kind="disk_full", line="No space left", runner_fault=True))
    assert judged(starts([full])).outcome is Outcome.ERROR
    result = judged(starts([70, RunnerError("Docker died", "restart it")]))
    assert (result.outcome, result.reason, result.metrics) == ("error", "Docker died; restart it", {RATE: 70})


@pytest.mark.parametrize("broken", [CRASH, FAILURES, RunnerError("no such image")])
def test_a_broken_reference_leaves_the_stored_samples(starts, broken):
    restart = starts([70], [broken])
    result = judged(restart, reference=True)
    assert (result.outcome, result.crash) == (Outcome.REGRESSED, None)
    assert [arm for arm, _ in restart.calls].count("reference") == 1
    assert "reference build could not be used" in result.caveats[0]


def test_a_reference_that_was_slow_and_then_broke_does_not_convict(starts):
    assert judged(starts([70], [70, *[CRASH] * 9]), reference=True).outcome is Outcome.INCONCLUSIVE


def test_stability_is_judged_on_survival_alone(starts):
    burst = case(workload=workload(stability=True))
    for screen, outcome in [(throttled(1), "pass"), (CRASH, "crashed"), (FAILURES, "failed")]:
        results = followed(
            judge([ScreenedCase(burst, screen, history(STEADY))], Budget(40, 60), reference=True), starts()
        )
        assert (results[burst.id].outcome, results[burst.id].starts) == (outcome, 1)


def test_no_baseline_shows_the_value_and_no_metrics_need_none(starts):
    result = judged(starts([42]), ())
    assert (result.outcome, result.starts, result.verdicts[0].value) == (Outcome.NO_BASELINE, 1, 42)
    assert judged(starts(), (), metrics=[]).outcome is Outcome.PASS


def test_missing_metrics(starts):
    tpot = "tpot_ms.p50"
    gone = judged(starts([{RATE: None}]))
    assert (gone.outcome, gone.starts) == (Outcome.INCONCLUSIVE, 1)
    assert judged(starts([{RATE: 100, tpot: None}]), metrics=[RATE, tpot]).outcome is Outcome.PASS
    assert judged(starts([{RATE: 100, tpot: 9}]), metrics=[RATE, tpot]).outcome is Outcome.NO_BASELINE
    assert judged(starts(), metrics=[tpot]).outcome is Outcome.INCONCLUSIVE
    assert judged(starts(), at_most={tpot: 9}).outcome is Outcome.INCONCLUSIVE


def test_a_disturbed_start_can_pass_but_not_regress(starts):
    passed = judged(starts([throttled(100)]))
    assert (passed.outcome, passed.starts) == (Outcome.PASS, 1)
    redone = judged(starts([throttled(50), 100]), reference=True)
    assert (redone.outcome, redone.starts, redone.metrics[RATE]) == (Outcome.PASS, 2, 100)
    stuck = judged(starts([throttled(50)]), at_least={RATE: 90})
    assert (stuck.outcome, stuck.starts) == (Outcome.INCONCLUSIVE, 3)
    assert "too hot" in stuck.reason


@pytest.mark.parametrize(
    ("rates", "cost", "sound"), [([100], 1, 1), ([throttled(50), 100], 2, 1), ([throttled(50)], 3, 0)]
)
def test_a_case_without_a_baseline_gets_a_start_that_could_become_one(starts, rates, cost, sound):
    result = judged(starts(rates), (), budget=Budget(0, 60))
    assert (result.outcome, result.starts) == (Outcome.NO_BASELINE, cost)
    assert [one.values[RATE] for one in result.samples if not one.disturbed] == [100] * sound


@pytest.mark.parametrize(
    ("rates", "limits", "outcome", "cost"),
    [
        ([100], {"at_least": {RATE: 100}}, Outcome.PASS, 1),
        ([50, 55, 46], {"at_least": {RATE: 100}}, Outcome.FAILED, 3),
        ([80, 115, 114], {"at_least": {RATE: 100}}, Outcome.PASS, 3),
        ([80, 105, 104], {"at_least": {RATE: 100}}, Outcome.INCONCLUSIVE, 12),
        ([98, 101], {"at_least": {RATE: 100}}, Outcome.INCONCLUSIVE, 12),
        ([200], {"at_most": {RATE: 100}}, Outcome.FAILED, 3),
        ([50], {"at_most": {RATE: 100}}, Outcome.PASS, 1),
    ],
)
def test_limits_need_no_history(starts, rates, limits, outcome, cost):
    restart = starts(rates)
    result = judged(restart, (), metrics=[], reference=True, **limits)
    assert (result.outcome, result.limits[0].outcome, result.starts) == (outcome, outcome, cost)
    assert all(arm == "candidate" for arm, _ in restart.calls)


@pytest.mark.parametrize(
    ("head", "base", "outcome"),
    [
        ([50, 51], [50, 51], Outcome.PASS),
        ([35, 36], [50, 51], Outcome.REGRESSED),
        ([70, 71], [50, 51], Outcome.IMPROVED),
        ([50], [CRASH], Outcome.INCONCLUSIVE),
    ],
)
def test_a_pull_request_is_judged_against_its_base_alone(starts, head, base, outcome):
    result = judged(starts(head, base), reference=True, pull_request=True)
    assert result.outcome is outcome
    assert result.starts <= 7


rates = st.sampled_from([0, 1e-9, 50, 99, 100, 101, 200, 1e12])
entries = st.lists(
    st.one_of(rates, rates.map(throttled), st.sampled_from([CRASH, FAILURES, {RATE: None}])), min_size=1
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    entries, entries, st.lists(rates.filter(bool)), st.booleans(), st.booleans(), st.integers(0, 12), rates
)
def test_any_starts_end_in_a_storable_verdict_within_budget(
    starts, candidate, old, stored, reference, pull_request, budget, floor
):
    restart = starts(candidate, old)
    options = {"reference": reference, "pull_request": pull_request, "at_least": {RATE: floor}}
    result = judged(restart, stored, budget=Budget(budget, 60), **options)
    assert len(restart.calls) <= max(budget, MOST_GRANTED) + 3  # and those that could not be used
    stored = CaseResult(id="c", **result._asdict())
    assert CaseResult.model_validate_json(stored.model_dump_json()) == stored
    for verdict in result.verdicts:
        if verdict.change is not None and verdict.outcome in (Outcome.PASS, Outcome.REGRESSED):
            assert (verdict.change < -0.05) == (verdict.outcome is Outcome.REGRESSED)
    assert result.reason or result.outcome is not Outcome.INCONCLUSIVE
    if any(one.broken and one.arm == "candidate" for one in result.samples):
        assert result.outcome.red


def starved(value, share, metric=RATE):
    return sample({metric: value}, starved_share=share)


@pytest.mark.parametrize(
    ("rate", "share", "outcome"),
    [(50, 0.45, "inconclusive"), (5, 1, "inconclusive"), (50, 0.2, "regressed"), (90, 0.04, "regressed")],
)
def test_a_loss_that_other_programs_could_have_caused_is_not_red(starts, rate, share, outcome):
    result = judged(starts([starved(rate, share)]), STEADY * 4)
    assert result.outcome == outcome
    assert ("other programs" in result.reason) == (outcome == "inconclusive")
    assert result.starts == 3


def test_other_programs_excuse_nothing_beside_a_reference_or_in_what_is_not_timed(starts):
    assert judged(starts([starved(50, 0.6)], [100]), reference=True).outcome is Outcome.REGRESSED
    memory = "peak_memory_mb"
    assert judged(starts([starved(150, 0.6, memory)]), metric=memory).outcome is Outcome.REGRESSED


@pytest.mark.parametrize(("share", "outcome"), [(0.5, "inconclusive"), (0.1, "failed")])
def test_a_floor_that_other_programs_could_have_broken_is_not_red(starts, share, outcome):
    result = judged(starts([starved(50, share)]), (50,) * 5, at_least={RATE: 90})
    assert result.outcome == outcome
    assert any("other work" in step for step in result.next_steps) == (outcome == "inconclusive")
