"""Short seeded runs of benchmarks/gate.py. With so few trials, each bound leaves room for chance."""

import random

import pytest

from benchmarks import gate


@pytest.mark.parametrize("name", ["Quiet GPU", "Noisy host", "Noisy host, side by side", "Lucky starts"])
def test_unchanged_code_is_seldom_red_and_intervals_hold_the_truth(name):
    found = gate.figures(name, 0, trials=300)
    assert found["regressed"] < 0.5
    assert found["covered"] > 90
    assert name != "Quiet GPU" or found["starts"] <= 1.1


@pytest.mark.parametrize(
    ("name", "slowdown", "least", "most_minutes"),
    [
        ("Quiet GPU", 0.05, 82, 35),
        ("Noisy host", 0.10, 40, 65),
        ("Noisy host, side by side", 0.10, 80, 65),
        ("Lucky starts", 0.30, 40, 75),
    ],
)
def test_slowdowns_are_flagged_in_time(name, slowdown, least, most_minutes):
    found = gate.figures(name, slowdown, trials=100)
    assert found["regressed"] >= least
    assert found["minutes"] <= most_minutes


def rngs(count=10):
    return map(random.Random, range(count))


def test_a_creep_goes_red_although_green_nights_are_accepted():
    assert max(map(gate.creep, rngs(4))) <= 8


def test_a_known_regression_costs_one_start_a_night_and_stays_red():
    for rng in rngs(3):
        starts, returns_to_green = gate.standing_loss(rng, 0.10)
        assert starts <= 1.2
        assert returns_to_green == 0


def test_the_history_makes_up_for_a_baseline_of_one_start():
    assert sum(map(gate.thin_baseline, rngs())) >= 6


def test_a_gain_that_nobody_accepted_cannot_be_lost_unseen():
    assert all(map(gate.lost_gain, rngs()))
