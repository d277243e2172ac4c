"""What the gate makes of starts that were alive side by side."""

from itertools import cycle

import pytest

from tests.support.factories import baseline, case, sample
from tests.support.planners import followed
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import judge
from tokendyno.analysis.planner import Budget
from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Crash
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import Outcome, Sample

RATE = "output_tokens_per_s"
NOISY_BASELINE = baseline(*({RATE: rate} for rate in (88, 100, 112, 95, 107)))
LEVELS = (100, 70, 120, 85)  # of the runner, from pair to pair


def judged(restart, pairs, obstacle="", **policy):
    entries = cycle(pairs)

    def pair(orders):
        entry = next(entries)
        if isinstance(entry, Exception):
            raise entry
        both = (one if isinstance(one, Sample) else sample({RATE: one}) for one in entry)
        return {orders[0].case.id: [one.replace(side_by_side=True) for one in both]}

    one = case(policy=Policy(metrics=[RATE], **policy))
    screened = ScreenedCase(one, restart.next(), NOISY_BASELINE, obstacle=obstacle)
    return followed(judge([screened], Budget(40, 60), reference=True), restart, pair)[one.id]


@pytest.mark.parametrize(("share", "outcome"), [(1, "pass"), (0.9, "regressed"), (1.1, "improved")])
def test_only_the_difference_within_a_pair_counts(starts, share, outcome):
    restart = starts([100])
    result = judged(restart, [(level, share * level) for level in LEVELS])
    (verdict,) = result.verdicts
    assert (result.outcome, verdict.confirmed, restart.calls) == (outcome, True, [])
    assert (verdict.value, verdict.change) == pytest.approx((100, share - 1))
    assert result.metrics[RATE] == 100


@pytest.mark.parametrize(
    ("entry", "why"),
    [
        (RunnerError("the image has no `sh`"), "the image has no `sh`"),
        ((100, sample({}, crash=Crash(kind="host_out_of_memory", line="Killed"))), "with 2 engines alive"),
        ((sample(failed=1), 100), "the reference failed beside the candidate"),
    ],
)
def test_what_goes_wrong_only_in_company_is_no_verdict(starts, entry, why):
    result = judged(starts([50], [100]), [entry])
    assert result.outcome is Outcome.REGRESSED
    assert "interleaved" in result.verdicts[0].method
    assert any(f"one after the other, not side by side: {why}" in caveat for caveat in result.caveats)


def test_an_obstacle_is_named(starts):
    result = judged(
        starts([50], [100]), [AssertionError()], obstacle="there is one device", side_by_side=True
    )
    assert "measured one after the other, not side by side: there is one device" in result.caveats


def test_by_default_it_is_named_only_where_pairs_would_have_helped(starts):
    plain, noisy = starts([50], [100]), starts([80, 105, 75], [110, 85])
    assert not judged(plain, [AssertionError()], obstacle="there is one device").caveats
    assert (
        "there is one device" in judged(noisy, [AssertionError()], obstacle="there is one device").caveats[0]
    )


def test_a_candidate_that_crashes_in_a_pair_is_red(starts):
    crashed = sample({}, crash=Crash(kind="illegal_memory_access", line="CUDA error"))
    assert judged(starts([100]), [(100, crashed)]).outcome is Outcome.CRASHED


def test_a_loss_from_waiting_cannot_hide_in_the_others_turns(starts):
    pairs = [
        (sample({RATE: level}, busy_cores=1), sample({RATE: 0.99 * level}, busy_cores=0.8))
        for level in LEVELS
    ]
    result = judged(starts([60], [100]), pairs)
    assert result.outcome is Outcome.REGRESSED
    assert any("one engine idles 20% more" in caveat for caveat in result.caveats)


@pytest.mark.parametrize("busy", [(4, 3.7), (3.7, 4)])
def test_a_change_that_turns_may_have_doubled_is_measured_again_alone(starts, busy):
    old, new = (sample({RATE: 25 * cores}, busy_cores=cores) for cores in busy)
    result = judged(starts([96.6, 96.7], [100, 100.1]), [(old, new)])
    assert not result.outcome.red
    assert result.verdicts[0].change == pytest.approx(-0.034, abs=0.002)


def test_an_engine_that_waits_when_alone_is_never_paired(starts):
    result = judged(starts([sample({RATE: 50}, idle_share=0.9)]), [AssertionError()], side_by_side=True)
    assert (result.outcome, result.verdicts[0].change) == (Outcome.REGRESSED, -0.5)
    assert any("not side by side: an engine waits for 90% of a load" in one for one in result.caveats)


def test_one_pair_shows_that_the_reference_waits(starts):
    result = judged(starts([50]), [(sample({RATE: 200}, idle_share=0.5), 50), AssertionError()])
    assert (result.outcome, result.verdicts[0].change) == (Outcome.REGRESSED, -0.5)


def test_a_loss_that_more_work_explains_stays_in_pairs(starts):
    old = sample({RATE: 100, "requests_per_s": 10}, busy_cores=0.9, idle_share=0.1)
    new = sample({RATE: 50, "requests_per_s": 5}, busy_cores=0.95, idle_share=0.05)
    assert "side by side" in judged(starts([50]), [(old, new)]).verdicts[0].method


HUNG = sample({}, crash=Crash(kind="hang", line="no token came", requests=8))


def test_a_candidate_that_hung_in_company_cannot_end_green(starts):
    result = judged(starts([100]), [(100, HUNG)])
    assert result.outcome is Outcome.INCONCLUSIVE
    assert "beside the reference the engine crashed (hang)" in result.reason


def test_the_references_hang_does_not_excuse_the_candidates_crash(starts):
    crashed = sample({}, crash=Crash(kind="illegal_memory_access", line="CUDA error"))
    assert judged(starts([100]), [(HUNG, crashed)]).outcome is Outcome.CRASHED


def test_a_broken_device_under_the_reference_is_the_runners_fault(starts):
    broken = sample({}, crash=Crash(kind="hardware_fault", line="Xid 79", runner_fault=True))
    assert judged(starts([100]), [(broken, 100)]).outcome is Outcome.ERROR


def test_a_lucky_first_start_does_not_pass_once_pairs_break_off(starts):
    result = judged(starts([115, *[60, 61] * 20], [100, 101]), [(100, 60), RunnerError("no memory")])
    assert result.outcome is Outcome.REGRESSED


def test_a_limit_that_needs_starts_does_not_lift_the_budget_of_pairs(starts):
    result = judged(starts([100]), [(100, 70), (100, 130)], at_least={RATE: 300})
    assert (result.outcome, result.starts) == (Outcome.FAILED, 3)
