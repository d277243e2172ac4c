"""What earlier nights change about tonight's verdict."""

import pytest

from tests.support.factories import NOON, baseline, case
from tests.support.planners import followed
from tokendyno.analysis.gate import memory
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import judge
from tokendyno.analysis.planner import Budget
from tokendyno.data.nights import PastNight, Settled
from tokendyno.data.specs import Policy

RATE = "output_tokens_per_s"
BASELINE = baseline(*({RATE: rate} for rate in (99.5, 100.5, 100, 99.7, 100.3)))


def night(outcome, change, width=0.01, build="b", anchor=BASELINE.anchor):
    interval = change - width, change + width
    settled = Settled(
        anchor=anchor, settings="s", tolerance=0.05, outcome=outcome, change=change, interval=interval
    )
    return PastNight(at=NOON, outcome=outcome, setup="", build=build, settled={RATE: settled})


def judged(restart, *past, tolerance=0.05, **tested):
    one = case(policy=Policy(metrics=[RATE], tolerance=tolerance))
    tonight = memory.Tested(**{"build": "b", "settings": "s"} | tested)
    screened = ScreenedCase(one, restart.next(), BASELINE, past=past, tested=tonight)
    result = followed(judge([screened], Budget(40, 60), reference=True), restart)[one.id]
    return result.outcome, result.starts > 1


@pytest.mark.parametrize("build", ["b", "newer"])
def test_a_known_regression_is_red_on_one_start(starts, build):
    assert judged(starts([90]), night("regressed", -0.1), build=build) == ("regressed", False)


def test_a_recovery_is_confirmed(starts):
    assert judged(starts([100]), night("regressed", -0.1)) == ("pass", True)


def test_other_settings_are_set_against_the_reference_again(starts):
    slow_runner = starts([90], [90])
    assert judged(slow_runner, night("regressed", -0.1), settings="mended") == ("environment_shifted", True)


def test_a_wider_tolerance_or_a_new_baseline_ends_a_known_regression(starts):
    assert judged(starts([94]), night("regressed", -0.06), tolerance=0.1)[0] == "pass"
    assert judged(starts([100]), night("regressed", -0.1, anchor="older")) == ("pass", False)


def test_a_confirmed_small_loss_passes_on_one_start_but_a_confirmed_nothing_excuses_no_loss(starts):
    assert judged(starts([97]), night("pass", -0.03)) == ("pass", False)
    assert judged(starts([95.6]), night("pass", 0, width=0.049))[1]


def test_a_gain_is_held_once_however_often_its_night_ran(starts):
    gained = [night("improved", 0.15)] * 2
    assert judged(starts([115]), *gained) == ("pass", False)
    assert judged(starts([103]), *gained)[0] == "regressed"


def test_a_named_reference_is_not_credited_with_a_gain_that_it_may_have(starts):
    assert judged(starts([115], [115]), night("improved", 0.15), named_reference=True)[0] == "pass"
