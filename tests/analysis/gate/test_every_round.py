"""What only some rounds or starts show is not averaged away, and what chance shows once is not red."""

import random
from itertools import count

import pytest

from benchmarks.gate_simulation import COST
from tests.analysis.test_work import work_of
from tests.support.factories import baseline, case, sample
from tests.support.planners import followed
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import collect, judge, judge_as_it_stands
from tokendyno.analysis.gate.output import output_in
from tokendyno.analysis.gate.rounds import as_samples
from tokendyno.analysis.gate.rules import ALPHA
from tokendyno.analysis.gate.trial import Pair
from tokendyno.analysis.planner import Budget
from tokendyno.data.evidence import Crash
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import Finding, Outcome

RATE = "output_tokens_per_s"
CASE = case(policy=Policy(metrics=[RATE]))
ECC = Finding(kind="device_errors", message="device 0 had 1 uncorrected ECC errors")
HOT = Finding(kind="throttled_device", message="too hot", disturbs=True)
NO_USAGE = Finding(kind="estimated_tokens", message="no usage")
FULL, HALF = work_of([100] * 8), work_of([50] * 8)
VARIED = work_of([100, 100, 90, 40] * 20)  # a model that stops when it likes
USUAL, SHORT = work_of([100, 100, 90, 40] * 4), work_of([70, 60, 50, 20] * 4)


def start_of(*rounds):
    (start,) = as_samples([rounds], [RATE], COST)
    return start


def stored(work=None):
    return baseline(*({RATE: rate} for rate in (99.5, 100, 100.5, 100, 100)), work=work)


def judged(restart, old, alpha=ALPHA):
    screened = ScreenedCase(CASE, restart.next(), old, expected=output_in(old, None))
    return followed(judge([screened], Budget(40, 60), reference=True, alpha=alpha), restart)[CASE.id]


def test_a_finding_of_a_later_round_is_kept_once_and_at_its_rank():
    later = sample(findings=[ECC, NO_USAGE])
    start = start_of(sample(findings=[NO_USAGE]), later, later)
    assert [finding.message for finding in start.findings] == [f"in round 2, {ECC.message}", "no usage"]


def test_a_round_whose_times_are_left_out_keeps_its_findings_and_its_work():
    slow_client = Finding(kind="client_limited", message="these figures measure the client", disturbs=True)
    left_out = sample({RATE: 10}, findings=[slow_client, HOT, ECC], work=HALF)
    start = start_of(sample(work=FULL), left_out, sample(work=FULL))
    assert [finding.kind for finding in start.findings] == ["throttled_device", "device_errors"]
    assert (start.values[RATE], start.disturbed, start.round_work) == (100, False, (FULL, HALF, FULL))


def test_a_crash_keeps_what_the_rounds_before_it_showed():
    start = start_of(sample(findings=[ECC]), sample({}, crash=Crash(kind="engine_death", line="gone")))
    assert (start.crash.kind, start.findings[0].kind) == ("engine_death", "device_errors")


def test_a_finding_of_a_later_start_is_in_the_verdict(starts):
    result = judged(starts([70, sample({RATE: 70}, findings=[ECC])]), stored())
    assert [finding.message for finding in result.findings] == [f"in another start, {ECC.message}"]


@pytest.mark.parametrize("works", [(FULL, HALF, HALF), (FULL, FULL, HALF)])
def test_answers_that_shrink_after_the_first_round_are_not_accepted(starts, works):
    restart = starts([start_of(*(sample(work=work) for work in works))])
    result = followed(collect([ScreenedCase(CASE, restart.next(), None)], 5), restart)[CASE.id]
    assert (result.outcome, result.starts) == (Outcome.FAILED, 1)
    assert "against its own first round" in result.reason
    assert not result.output_changed, "no new baseline would mend it"


def test_one_short_round_among_many_is_not_averaged_away(starts):
    rounds = [sample(work=HALF), *[sample(work=FULL)] * 11]
    result = judged(starts([start_of(*rounds)]), stored(FULL))
    assert result.outcome is Outcome.FAILED
    assert result.reason == "answers fell from 100 to 50 tokens in one round, against the baseline"


@pytest.mark.parametrize(("second", "outcome"), [(USUAL, Outcome.PASS), (SHORT, Outcome.FAILED)])
def test_less_work_that_may_be_chance_is_settled_by_one_more_start(starts, second, outcome):
    restart = starts([sample(work=SHORT), sample(work=second)])
    assert judged(restart, stored(VARIED)).outcome is outcome
    assert [arm for arm, _ in restart.calls] == ["candidate"]


def test_a_baseline_of_one_start_waits_for_that_start_too(starts):
    restart, old = starts([sample(work=SHORT)]), stored(VARIED)
    screened = ScreenedCase(CASE, restart.next(), old, expected=output_in(old, None))
    result = followed(collect([screened], 1), restart)[CASE.id]
    assert (result.outcome, result.starts) == (Outcome.FAILED, 2)


def test_less_work_that_was_never_settled_is_not_green():
    old = stored(VARIED)
    screened = ScreenedCase(CASE, sample(work=SHORT), old, expected=output_in(old, None))
    result = judge_as_it_stands(screened, [], "it was interrupted", pull_request=False, alpha=ALPHA)
    assert result.outcome is Outcome.INCONCLUSIVE
    assert "answers fell from 82.5 to 50 tokens" in result.reason


def test_a_larger_matrix_needs_more_proof_of_less_work(starts):
    small, large = (judged(starts([sample(work=SHORT)]), stored(VARIED), alpha) for alpha in (ALPHA, 1e-9))
    assert small.outcome is large.outcome is Outcome.FAILED
    assert small.starts < large.starts


def test_a_doubt_about_the_work_gets_no_endless_starts(starts):
    result = judged(starts([sample(work=SHORT)]), stored(VARIED), alpha=0)
    assert (result.outcome, result.starts) == (Outcome.INCONCLUSIVE, 6)


class Engine:
    """Makes the rounds that the gate asks for. Each build's first round takes so many times as long."""

    def __init__(self, seed, **first):
        self._rng, self._first, self._names = random.Random(seed), first, count()

    def start(self, arms, wanted):
        engines = {arm: (f"s{next(self._names)}", []) for arm in arms}
        while True:
            for arm, (name, rounds) in engines.items():
                rate = self._rng.gauss(100, 1) / (1 if rounds else self._first[arm])
                rounds.append(sample({RATE: rate}, start=name, arm=arm, side_by_side=len(arms) > 1))
            samples = as_samples([rounds for _, rounds in engines.values()], [RATE], COST)
            if len(rounds) >= wanted(samples):
                return samples

    def baseline(self, rounds):
        made = [self.start(["reference"], lambda _: rounds)[0] for _ in range(5)]
        old = baseline(*(one.values for one in made))
        starts = [start.replace(rounds=one.rounds) for start, one in zip(old.starts, made, strict=True)]
        return old.replace(starts=starts)

    def night(self, stored_rounds=3, side_by_side=False, **how):
        one = case(policy=Policy(metrics=[RATE], side_by_side=side_by_side))
        (screen,) = self.start(["candidate"], lambda _: 8)
        screened = ScreenedCase(one, screen, self.baseline(stored_rounds))
        return followed(
            judge([screened], Budget(40, 60), **{"reference": True} | how),
            lambda arm, orders: {one.id: self.start([arm], orders[0].rounds)[0]},
            lambda orders: {one.id: self.start(Pair._fields, orders[0].rounds)},
        )[one.id]


WAYS = [{}, {"reference": False}, {"pull_request": True}, {"side_by_side": True}, {"stored_rounds": 1}]


@pytest.mark.parametrize("how", WAYS, ids=str)
@pytest.mark.parametrize("before", [1, 1.3])
def test_a_first_round_that_got_slower_is_red_at_its_own_size(how, before):
    for seed in range(5):
        result = Engine(seed, reference=before, candidate=1.15 * before).night(**how)
        assert result.outcome is Outcome.REGRESSED
        assert result.verdicts[0].change == pytest.approx(1 / 1.15 - 1, abs=0.03)


@pytest.mark.parametrize("how", WAYS, ids=str)
def test_a_first_round_that_was_always_slow_is_not_red(how):
    for seed in range(5):
        assert not Engine(seed, reference=1.15, candidate=1.15).night(**how).outcome.red
