import random

import pytest

from benchmarks.gate_simulation import COST
from tests.support.factories import baseline, case, sample, workload
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.estimate import interleaved
from tokendyno.analysis.gate.judge import rounds_of_the_screen
from tokendyno.analysis.gate.noise import KnownNoise, Reading
from tokendyno.analysis.gate.rounds import as_samples, best_rounds, most_rounds
from tokendyno.data.evidence import Crash
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import Cost, Finding

RATE = "output_tokens_per_s"
HOT = [Finding(kind="throttled", message="too hot", disturbs=True)]


def readings(luck, round_noise, starts=8, rounds=4):
    rng = random.Random(0)
    levels = [rng.gauss(0, luck) for _ in range(starts)]
    return [Reading(tuple(rng.gauss(level, round_noise) for _ in range(rounds))) for level in levels]


def test_rounds_are_bought_only_where_the_noise_is_in_them_and_a_start_is_dear():
    in_rounds, in_starts = [readings(0.001, 0.04)], [readings(0.04, 0.001)]
    assert best_rounds(in_rounds, 0.05, COST, 30, sides=1) >= 5
    assert best_rounds(in_starts, 0.05, COST, 30, sides=1) == 1
    assert best_rounds(in_rounds, 0.05, Cost(start_s=1, round_s=30), 30, sides=1) == 1


def test_rounds_say_nothing_of_a_starts_luck():
    def width(rounds):
        before, after = ([Reading((level,) * rounds) for level in side] for side in ((0, 0.1), (0.2, 0.3)))
        return interleaved(before, after, KnownNoise()).half_width()

    assert width(30) == pytest.approx(width(1))


def test_rounds_leave_room_for_the_starts_of_a_verdict():
    assert most_rounds(case(), COST) == 10
    assert most_rounds(case(), Cost(start_s=900, round_s=30)) == 3
    assert most_rounds(case(policy=Policy(max_rounds=2)), COST) == 2
    assert most_rounds(case(workload=workload(stability=True)), COST) == 1


def test_a_round_that_broke_breaks_its_start():
    crashed = sample({}, crash=Crash(kind="engine_death", line="gone"))
    (start,) = as_samples([[sample(), sample(), crashed]], [RATE], COST)
    assert start.crash


def test_a_disturbed_round_is_left_out_of_both_engines_unless_most_were():
    def rounds(*rates):
        return [sample({RATE: abs(rate)}, findings=HOT if rate < 0 else []) for rate in rates]

    one, other = as_samples([rounds(100, -10, 100), rounds(50, 70, 50)], [RATE], COST)
    assert (one.values[RATE], other.values[RATE], one.disturbed) == (100, 50, False)
    (mostly,) = as_samples([rounds(100, -10, -10)], [RATE], COST)
    assert mostly.disturbed


@pytest.mark.parametrize(
    ("rates", "rounds"), [([100], 1), ([97, 101, 100], 2), ([70, 70], 1)], ids=["fine", "in doubt", "plain"]
)
def test_a_first_start_goes_on_only_while_rounds_could_clear_a_doubt(rates, rounds):
    stored = baseline(*({RATE: rate} for rate in (99, 101, 100, 98.5, 101.5)))
    screened = ScreenedCase(case(policy=Policy(metrics=[RATE])), sample(), stored)
    wanted, made = rounds_of_the_screen(screened, reference=True, pull_request=False), []
    for rate in rates:
        made.append(sample({RATE: rate}))
        if len(made) >= wanted(as_samples([made], [RATE], COST)):
            break
    assert len(made) == rounds
