"""The pure search, on made-up probes. benchmarks/bisect_search.py measures its accuracy."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from tests.support.factories import NOON
from tokendyno.analysis.planner import follow
from tokendyno.data.bisection import CRASH, Probe, Revision
from tokendyno.data.evidence import Crash
from tokendyno.jobs.bisect.search import Search

TPOT, SPEED, KV = "tpot_ms.p50", "output_tokens_per_s", "kv_capacity_tokens"
DEAD = {"crash": Crash(kind="illegal_memory_access", line="x")}
STILLBORN = {"crash": Crash(kind="engine_death", line="SyntaxError"), "served": False}


def search(behave, last=32, symptoms=(CRASH, TPOT, SPEED, KV), budget=200):
    """`behave(position, number of probes so far)` gives a TPOT, or a probe's fields."""
    asked = []

    def measure(wanted):
        revision = wanted.revision.name
        if len(asked) == budget:
            return None
        made = behave(int(revision), len(asked))
        asked.append(int(revision))
        fields = made if isinstance(made, dict) else {"values": {TPOT: made}}
        return Probe(**{"revision": revision, "at": NOON, "start_s": 60, "build_s": 180, **fields})

    line = [Revision(name=str(position)) for position in range(last + 1)]
    return follow(Search(line, symptoms).plan(), measure), asked


def named(result):
    return result.candidates[0] if result.ending == "found" else result.ending


@pytest.mark.parametrize("culprit", [1, 2, 13, 31, 32])
@pytest.mark.parametrize(("bad", "symptom", "most"), [(20, TPOT, 8), (DEAD, CRASH, 10)])
def test_a_clear_change_costs_little_more_than_plain_bisection(culprit, bad, symptom, most):
    result, asked = search(lambda at, _: bad if at >= culprit else 10)
    inner = [at for at in asked if 0 < at < 32]
    assert (named(result), result.seen.symptom) == (culprit, symptom)
    assert len(inner) <= most
    assert len(set(inner)) <= 6
    assert len(asked) - len(inner) <= 10
    assert min(asked.count(culprit), asked.count(culprit - 1)) >= 2


@pytest.mark.parametrize("bad", [20, DEAD])
def test_neighbouring_ends_need_no_search(bad):
    assert named(search(lambda at, _: bad if at else 10, last=1)[0]) == 1


def test_small_slowdowns_and_flaky_crashes_are_found_under_noise():
    outcomes = Counter()
    for seed in range(10):
        rng = random.Random(seed)
        slow = search(lambda at, _, rng=rng: (10.5 if at >= 11 else 10) * rng.lognormvariate(0, 0.02))[0]
        flaky = search(
            lambda at, _, rng=rng: DEAD if at >= 11 and rng.random() < 0.4 else rng.gauss(10, 0.2)
        )[0]
        outcomes.update((one.seen.symptom, named(one)) for one in (slow, flaky))
    assert min(outcomes[TPOT, 11], outcomes[CRASH, 11]) >= 9


@pytest.mark.parametrize(
    "behave",
    [
        lambda at, _: 10,
        lambda at, _: 5 if at else 10,
        lambda at, _: 10.05 if at else 10,
        lambda at, _: DEAD,
        lambda at, _: STILLBORN,
        lambda at, _: 10 if at else DEAD,
    ],
    ids=["same", "faster", "trivial", "both crash", "neither starts", "good crashes"],
)
def test_ends_that_do_not_differ_stop_it_before_any_build(behave):
    result, asked = search(behave)
    assert (result.ending, list(result.candidates), set(asked)) == ("does_not_reproduce", [], {0, 32})
    assert len(asked) <= 16


def test_the_metric_that_differs_most_is_followed_whichever_way_is_worse():
    def behave(at, _):
        return {"values": {TPOT: 11 if at >= 5 else 10, SPEED: 90, KV: 112 if at >= 20 else 1464}}

    result = search(behave)[0]
    assert (result.seen.symptom, named(result)) == (KV, 20)


def test_a_metric_may_fall_to_zero():
    result = search(
        lambda at, _: {"values": {"goodput_per_s": 0 if at >= 9 else 4}}, symptoms=["goodput_per_s"]
    )[0]
    assert named(result) == 9


def test_a_hang_is_bad_but_another_crash_says_nothing_about_speed():
    def behave(at, _):
        return (
            10 if at < 9 else {"crash": Crash(kind="hang", line="")} if at < 14 else DEAD if at < 20 else 20
        )

    result = search(behave)[0]
    assert named(result) == 9
    assert result.seen.skipped
    assert all(14 <= at < 20 for at in result.seen.skipped)


def test_a_revision_that_never_starts_is_not_blamed_for_a_crash_under_load():
    assert named(search(lambda at, _: STILLBORN if 10 <= at < 18 else DEAD if at >= 25 else 10)[0]) == 25


def test_a_failed_start_up_is_the_symptom_when_the_bad_end_has_it():
    assert named(search(lambda at, _: STILLBORN if at >= 7 else 10)[0]) == 7


def test_skips_around_the_culprit_give_the_candidates():
    result, asked = search(lambda at, _: {"skipped": "no"} if at in (12, 13) else 20 if at >= 13 else 10)
    assert (result.ending, list(result.candidates)) == ("hidden_by_skips", [12, 13, 14])
    assert asked.count(12) == asked.count(13) == 1


def test_a_range_of_nothing_but_skips_ends():
    result = search(lambda at, _: {0: 10, 8: 20}.get(at, {"skipped": "no"}), last=8)[0]
    assert (result.ending, list(result.candidates)) == ("hidden_by_skips", list(range(1, 9)))


@pytest.mark.parametrize("budget", [0, 1, 4, 6])
def test_a_spent_budget_gives_candidates_that_hold_the_culprit_once_the_ends_differ(budget):
    result = search(lambda at, _: 20 if at >= 13 else 10, budget=budget)[0]
    assert result.ending == "out_of_budget"
    assert 13 in result.candidates if budget >= 4 else not result.candidates


def test_a_disturbed_start_says_nothing_of_speed():
    def behave(at, count):
        if 0 < at < 27 and count % 2:
            return {"values": {TPOT: 20}, "disturbed_by": "throttled_device"}
        return 20 if at >= 27 else 10

    result = search(behave)[0]
    assert named(result) == 27
    assert len({reading.badness for reading in result.seen.readings if reading.position < 27}) == 1


def test_an_end_that_is_always_disturbed_gives_no_culprit():
    hot = {"values": {TPOT: 20}, "disturbed_by": "client_limited"}
    result, asked = search(lambda at, _: hot if at >= 13 else 10, symptoms=[TPOT])
    assert (result.candidates, asked.count(32)) == ((), 3)
    assert result.seen.skipped[32] == "its starts had the finding client_limited"


def test_of_two_culprits_one_is_named_and_never_a_commit_between():
    assert named(search(lambda at, _: 10 * 1.3 ** ((at >= 6) + (at >= 27)))[0]) in (6, 27)


@pytest.mark.parametrize("slows_at", [5, 6, 7, 8])
def test_a_runner_that_slows_down_does_not_frame_a_commit(slows_at):
    result = search(lambda at, count: 10 * 1.3 ** ((at >= 27) + (count >= slows_at)))[0]
    assert named(result) == 27


def test_the_ends_are_checked_again_after_a_pause():
    def behave(at, count):
        return {"values": {TPOT: 20 if at >= 13 else 10}, "at": NOON + timedelta(days=count >= 5)}

    result, asked = search(behave)
    assert (named(result), asked[6:8]) == (13, [0, 32])


@pytest.mark.parametrize("culprits", [(1, 30), (4, 32)])
def test_a_second_culprit_does_not_stall_the_search_beside_an_end(culprits):
    result, asked = search(lambda at, _: 10 * 1.15 ** sum(at >= culprit for culprit in culprits))
    assert named(result) in culprits
    assert len(asked) <= 40


def test_slow_spells_as_large_as_the_slowdown_seldom_frame_a_commit():
    """A spell that begins with the first start inside the range and ends with the last can still do it."""

    def culprit(spell, phase):
        return named(search(lambda at, count: 10 * 1.12 ** ((at >= 21) + (count + phase) // spell % 2))[0])

    culprits = [culprit(spell, phase) for spell in (2, 3, 4, 6) for phase in range(4)]
    assert culprits.count(21) >= 15
