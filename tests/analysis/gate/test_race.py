import random

import pytest

from tests.support.factories import case, sample
from tokendyno.analysis.gate.memory import Memory
from tokendyno.analysis.gate.metric import MetricJudge
from tokendyno.analysis.gate.noise import readings_of
from tokendyno.analysis.gate.race import Race
from tokendyno.data.evidence import Crash
from tokendyno.data.specs import Policy

RATE, TTFT = "output_tokens_per_s", "ttft_ms.p50"


def raced(rates, noise=0.01, seed=0, ttft=None, **policy):
    """Each pass also has a level of its own, as on a runner that drifts."""
    rng, race = random.Random(seed), Race(case(policy=Policy(**policy)), RATE, list(rates)[1:])
    while (race.need() or race.wanted_alone()) and race.passes < 20:
        level = rng.lognormvariate(0, 0.2)
        values = {name: level * rates[name] * rng.lognormvariate(0, noise) for name in race.running}
        race.add(
            {name: sample({RATE: rate, TTFT: (ttft or {}).get(name, 10)}) for name, rate in values.items()}
        )
    return race


def test_the_best_wins_and_a_clear_loser_is_dropped_early():
    race = raced({"current": 100, "a": 106, "b": 112, "c": 40})
    assert race.winner()[0] == "b"
    ranked = {name: race.ranked(name) for name in ("current", "a", "b", "c")}
    assert [one.rank for one in ranked.values()] == [3, 2, 1, 4]
    assert ranked["c"].starts == 2 < ranked["b"].starts
    assert ranked["b"].interval[0] < 0.12 < ranked["b"].interval[1]
    assert ranked["c"].value == pytest.approx(ranked["current"].value * (1 + ranked["c"].change))
    assert (ranked["b"].outcome, ranked["c"].outcome) == ("improved", "regressed")


@pytest.mark.parametrize("noise", [0.01, 0.03, 0.1])
def test_identical_variants_seldom_have_a_winner(noise):
    rates = dict.fromkeys(("current", "a", "b", "c"), 100)
    assert sum(raced(rates, noise, seed).winner()[0] is not None for seed in range(40)) <= 1


def raced_by(metric, **passes):
    race = Race(case(), metric, list(passes)[1:])
    for values in zip(*passes.values(), strict=True):
        race.add({name: sample({metric: value}) for name, value in zip(passes, values, strict=True)})
    return [race.ranked(name) for name in passes]


@pytest.mark.parametrize("metric", ["highest_good_load", "goodput_per_s"])
@pytest.mark.parametrize("current", [(0, 0, 0), (0, 2, 0)])
def test_there_is_no_ratio_to_0(metric, current):
    before, after = raced_by(metric, current=current, a=(16, 16, 16))
    assert (before.value, after.value, after.change, after.interval, after.rank) == (0, 16, None, None, 1)


def test_a_highest_good_load_is_one_of_the_steps():
    before, after = raced_by("highest_good_load", current=(2, 4), a=(8, 4))
    assert (before.value, before.metrics["highest_good_load"], after.value, after.change) == (2, 2, 4, 1)
    assert after.interval[0] <= 1 <= after.interval[1]


@pytest.mark.parametrize(
    ("stored", "shown"), [((2, 4, 2, 4, 2), (2, 3)), ((0, 4, 4, 4, 4), (4, 1)), ((0, 0, 0, 4, 4), (0, None))]
)
def test_the_gate_shows_steps_as_a_race_does(stored, shown):
    metric = "highest_good_load"
    level, tonight = (readings_of([sample({metric: one}) for one in side], metric) for side in (stored, [8]))
    verdict = MetricJudge(metric, 0.05, Memory(level=level)).against_stored(tonight).verdict(0.05)
    assert (verdict.baseline, verdict.change, verdict.value) == (*shown, 8)


def test_variants_that_carry_the_same_load_tie_after_three_passes():
    race = Race(case(), "highest_good_load", ["a", "b"])
    for weakest in (1, 2, 1):
        loads = {"current": weakest, "a": 16, "b": 16}
        race.add({name: sample({"highest_good_load": loads[name]}) for name in race.running})
    assert (race.running, bool(race.need())) == (["a", "b"], False)
    assert "the same within 5% for a, b" in race.winner().reason


def test_a_tie_is_told_from_too_much_noise():
    rates = {"current": 100, "a": 100}
    assert "the same within 5%" in raced(rates).winner()[1]
    assert "cannot tell" in raced(rates, noise=0.3).winner()[1]


def test_the_fastest_does_not_win_if_it_misses_a_limit():
    race = raced({"current": 100, "a": 120, "b": 200}, ttft={"b": 90}, at_most={TTFT: 50})
    assert race.winner()[0] == "a"
    assert (race.ranked("b").outcome, race.ranked("b").rank) == ("failed", None)


def test_when_the_leader_crashes_late_those_dropped_for_it_come_back():
    race = raced({"current": 100, "a": 200})
    assert race.running == ["a"]
    race.add({"a": sample({}, crash=Crash(kind="engine_death", line="gone"))})
    assert (race.running, race.ranked("a").outcome) == (["current"], "crashed")
    assert race.need()


@pytest.mark.parametrize("waits", ["current", "a"])
def test_variants_that_wait_are_raced_one_after_the_other(waits):
    race = Race(case(), RATE, ["a"])
    samples = {name: sample(idle_share=0.9 if name == waits else 0) for name in race.running}
    race.add({"current": samples["current"]}, timed=False)
    race.go_side_by_side("")
    if waits == "a":
        race.add(samples)
    assert (race.side_by_side, race.passes) == (False, 0)
    assert "waits for 90% of a load" in race.caveats[-1]
