"""Short seeded runs of benchmarks/gate.py. With so few trials, each bound leaves room for chance."""

import pytest

from benchmarks import gate
from benchmarks.gate_simulation import NO_LOSS, TTFT, Loss


@pytest.mark.parametrize("name", ["Quiet GPU", "Quiet GPU, two devices", "Quiet GPU, no reference"])
def test_an_unchanged_night_on_a_quiet_runner_costs_little_more_than_one_start(name):
    found = gate.figures(gate.single_nights, name, NO_LOSS, 20)
    assert found["minutes"] <= 1.3 * 7
    assert found["any red"] == 0
    assert found["any undecided"] <= 0.01


@pytest.mark.parametrize("name", ["Noisy host", "Noisy host, two devices", "Lucky starts"])
def test_unchanged_code_is_not_red_on_a_rough_runner_and_intervals_hold_the_truth(name):
    found = gate.figures(gate.single_nights, name, NO_LOSS, 3)
    assert found["any red"] == 0
    assert found["covered"] >= 0.85


@pytest.mark.parametrize(
    ("loss", "least", "most"), [(Loss(0.03), 0, 0.02), (Loss(0.06), 0.85, 1), (Loss(0.15, (TTFT,)), 0.9, 1)]
)
def test_the_tolerance_is_the_line(loss, least, most):
    assert least <= gate.figures(gate.single_nights, "Quiet GPU", loss, 8)["red"] <= most


def test_a_gross_loss_is_red_in_three_starts():
    assert gate.figures(gate.single_nights, "Quiet GPU", Loss(0.3), 5)["red within 18 minutes"] >= 0.9


def test_a_loss_that_no_one_night_can_prove_is_red_within_a_fortnight():
    found = gate.figures(gate.fortnight, "Noisy host", Loss(0.08), 3)
    assert (found["red by night 1"], found["red by night 14"]) == (0, 1)


@pytest.mark.parametrize(("slowdown", "red"), [(0.03, 0), (0.10, 1)])
def test_a_standing_loss_is_shown_and_then_costs_few_starts(slowdown, red):
    found = gate.figures(gate.fortnight, "Quiet GPU", Loss(slowdown), 5)
    assert (found["red by night 14"], found["returns to green"]) == (red, 0)
    assert found["shown"] >= 0.8
    assert found["later starts"] <= (1.3 if red else 2.5)


def test_a_creep_goes_red_although_green_nights_are_accepted():
    assert max(map(gate.creep, range(2))) <= 8
