"""What earlier nights change about tonight's verdict."""

from datetime import timedelta

import pytest

from tests.support.factories import NOON, baseline, case
from tests.support.planners import followed
from tokendyno.analysis.gate import memory
from tokendyno.analysis.gate.case_state import state_after
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import judge
from tokendyno.analysis.planner import Budget
from tokendyno.data.nights import PastNight, Settled
from tokendyno.data.specs import Policy

RATE = "output_tokens_per_s"
BASELINE = baseline(*({RATE: rate} for rate in (99.5, 100.5, 100, 99.7, 100.3)))
# Too noisy for one night to prove anything. The first of each is the screen.
ROUGH, ROUGH_AND_SLOWER = (95, 104, 96, 103, 97), (87, 96, 88, 95, 89)


def night(outcome, change, width=0.01, build="b", anchor=BASELINE.anchor, **more):
    fields = {"settings": "s", "nights": 1, "proved": change + width < 0} | more
    interval = change - width, change + width
    settled = Settled(
        anchor=anchor, tolerance=0.05, outcome=outcome, change=change, interval=interval, **fields
    )
    return PastNight(at=NOON, outcome=outcome, setup="", build=build, settled={RATE: settled})


def judgement(restart, *past, tolerance=0.05, budget=40, reference=True, **tested):
    one = case(policy=Policy(metrics=[RATE], tolerance=tolerance, side_by_side=False))
    tonight = memory.Tested(**{"build": "b", "settings": "s"} | tested)
    screened = ScreenedCase(one, restart.next(), BASELINE, past=past, tested=tonight)
    return followed(judge([screened], Budget(budget, 60), reference=reference), restart)[one.id]


def judged(restart, *past, **more):
    """The outcome, and whether it took further starts."""
    result = judgement(restart, *past, **more)
    return result.outcome, result.starts > 1


@pytest.mark.parametrize("build", ["b", "newer"])
def test_a_known_regression_is_red_on_one_start(starts, build):
    assert judged(starts([90]), night("regressed", -0.1), build=build) == ("regressed", False)


@pytest.mark.parametrize("rate", [100, 96.2])
def test_a_recovery_to_within_the_tolerance_is_confirmed_and_passes(starts, rate):
    assert judged(starts([rate]), night("regressed", -0.06)) == ("pass", True)


def test_other_settings_are_set_against_the_reference_again(starts):
    slow_runner = starts([90], [90])
    assert judged(slow_runner, night("regressed", -0.1), settings="mended") == ("environment_shifted", True)


def test_a_wider_tolerance_or_a_new_baseline_ends_a_known_regression(starts):
    assert judged(starts([94]), night("regressed", -0.06), tolerance=0.1)[0] == "pass"
    assert judged(starts([100]), night("regressed", -0.1, anchor="older")) == ("pass", False)


def test_a_confirmed_small_loss_passes_on_one_start_but_a_confirmed_nothing_excuses_no_loss(starts):
    again = judgement(starts([97]), night("pass", -0.03))
    assert (again.starts, again.verdicts[0].is_small_loss) == (1, True)
    assert judged(starts([95.6]), night("pass", 0, width=0.049))[1]
    assert judged(starts([93]), night("pass", -0.045))[0] == "regressed"


def test_a_gain_that_nobody_accepted_is_told_again_on_one_start_but_holds_nothing(starts):
    gained = night("improved", 0.15)
    assert judged(starts([115]), gained) == ("improved", False)
    assert judged(starts([103]), gained) == ("pass", False)


def test_a_screen_that_has_misled_saves_no_start(starts):
    assert judgement(starts([70])).starts == 3
    assert judgement(starts([70]), night("pass", 0)).starts == 4


UNPROVED = [night("inconclusive", -0.08, width=0.07)] * 6


def test_undecided_nights_add_up_to_a_regression(starts):
    assert judged(starts(ROUGH_AND_SLOWER, ROUGH), budget=4)[0] == "inconclusive"
    result = judgement(starts(ROUGH_AND_SLOWER, ROUGH), *UNPROVED, budget=4, build="newer")
    (verdict,) = result.verdicts
    assert (result.outcome, verdict.nights) == ("regressed", 7)
    assert verdict.change == pytest.approx(-0.08, abs=0.005)
    assert verdict.method.endswith("and 6 earlier nights")


@pytest.mark.parametrize("before", [[night("inconclusive", 0, width=0.07)] * 20, [night("pass", -0.03)]])
def test_good_nights_before_the_loss_do_not_water_it_down(starts, before):
    past = before + UNPROVED
    assert judged(starts(ROUGH_AND_SLOWER, ROUGH), *past, budget=4, build="newer")[0] == "regressed"


@pytest.mark.parametrize(
    "past",
    [
        [night("inconclusive", -0.08, width=0.07, nights=0)] * 6,  # against stored starts
        [night("inconclusive", -0.08, width=0.07, settings="other")] * 6,
        [night("inconclusive", -0.08, width=0.07, anchor="older")] * 6,
        [*UNPROVED, night("regressed", -0.08, width=0.02, nights=7, build="older")],
    ],
)
def test_only_evidence_of_the_same_open_question_adds_up(starts, past):
    assert judged(starts((97, *ROUGH_AND_SLOWER), ROUGH), *past, budget=4)[0] == "inconclusive"


def test_earlier_nights_do_not_convict_a_build_that_shows_no_loss_tonight(starts):
    assert not judged(starts(ROUGH[::-1], ROUGH), *UNPROVED * 3, budget=4, build="mended")[0].red


def test_a_good_first_start_does_not_dismiss_what_earlier_nights_point_to(starts):
    assert judged(starts([100]), *UNPROVED[:2]) == ("pass", True)


@pytest.mark.parametrize(("build", "outcome"), [("b", "pass"), ("newer", "inconclusive")])
def test_only_nights_of_the_same_build_add_up_to_a_pass(starts, build, outcome):
    past = [night("inconclusive", 0, width=0.07)] * 6
    assert judged(starts((90, *ROUGH), ROUGH), *past, budget=4, build=build)[0] == outcome


@pytest.mark.parametrize("rate", [70, 85])
def test_good_nights_of_the_same_build_do_not_clear_a_loss_tonight(starts, rate):
    past = [night("pass", 0)] * 2
    assert judged(starts((rate, rate + 2, rate - 2), (100, 102, 98)), *past)[0] == "regressed"


def test_without_a_reference_a_standing_change_beyond_the_tolerance_is_a_cause():
    past = [
        night("inconclusive", -0.12, 0.15, nights=0).replace(at=NOON + timedelta(day)) for day in range(3)
    ]
    assert state_after(past).stays_undecided


@pytest.mark.parametrize(
    ("change", "width", "due"),
    [(0, 0.1, False), (-0.08, 0.1, False), (-0.08, 0.06, True), (0, 0.01, True)],
    ids=["noise", "noise or a loss", "a loss", "not the noise"],
)
def test_undecided_nights_call_for_an_issue_only_with_a_cause(change, width, due):
    past = [night("inconclusive", change, width).replace(at=NOON + timedelta(day)) for day in range(9)]
    assert state_after(past).stays_undecided is due
