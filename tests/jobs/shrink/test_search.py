"""The shrinker's planner, on simulated faults. benchmarks/shrink.py has many more."""

from random import Random

import pytest

from tests.support.simulated_faults import Fault, Simulation, draw_fault
from tokendyno.jobs.shrink.search import LINE, PAUSES, TIMING, Load, Request, times_of


def fault_of(things, rate=1.0):
    return next(
        one for seed in range(99) if len((one := draw_fault(Random(seed))).things) == things
    )._replace(rate=rate)


@pytest.mark.parametrize(("things", "rate"), [(1, 1), (2, 0.3), (3, 0.6), (4, 1), (4, 0.3)])
def test_it_comes_near_the_least_case_in_few_starts(things, rate):
    simulation = Simulation(fault_of(things, rate))
    ending, search = simulation.shrink()
    assert (ending, simulation.fault.is_near(search.best)) == ("shrunk", True)
    assert simulation.starts <= 4 + 4 * things < len(search.history) or things == 1
    shown, sends = search.rate()
    assert shown >= 2
    assert shown == sends or rate < 1


def test_a_fault_that_does_not_come_again_is_said_so_after_few_starts():
    simulation = Simulation(fault_of(2, rate=0))
    ending, search = simulation.shrink()
    assert (ending, search.best, simulation.starts <= 3) == ("does_not_reproduce", None, True)


def test_out_of_time_it_has_the_best_so_far():
    ending, search = Simulation(fault := fault_of(4), most_s=1500).shrink()
    assert (ending, fault.is_in(search.best.kept)) == ("out_of_budget", True)
    assert len(search.best.lines) < len(fault.requests)


def test_a_crash_of_300_streams_needs_about_300():
    requests = [Request(line / 1e4, 20, frozenset({TIMING})) for line in range(1024)]
    simulation = Simulation(Fault(requests, [], 0.2, 1))
    simulation.shows = lambda asked, _: len(asked.load.lines) >= 300
    assert 300 <= len(simulation.shrink()[1].best.lines) <= 316
    assert simulation.starts <= 10


@pytest.mark.parametrize("start_s", [1, 300])
def test_what_earlier_loads_left_in_the_engine_is_not_taken_for_the_cause(start_s):
    simulation = Simulation(fault := fault_of(2), start_s=start_s)
    simulation.shows = lambda asked, had: fault.is_in(asked.load.kept.union(*(one.kept for one in had)))
    ending, search = simulation.shrink()
    assert (ending, fault.is_near(search.best)) == ("shrunk", True)


def test_nor_does_it_hide_the_fault():
    """As a prefix cache does, where a fault needs prompts to be read."""
    simulation = Simulation(fault := fault_of(3), start_s=1)
    simulation.shows = lambda asked, had: fault.is_in(asked.load.kept) and not had
    assert fault.is_near(simulation.shrink()[1].best)


def test_it_keeps_only_the_arguments_that_are_needed_and_tells_the_switches_apart():
    simulation = Simulation(fault := fault_of(1, rate=0.5))

    def shows(asked, _):
        is_avoided = "--c" in asked.without or asked.change == "helps"
        return fault.is_in(asked.load.kept) and not is_avoided and simulation.random.random() < fault.rate

    simulation.shows = shows
    _, search = simulation.shrink(["--a", "--b", "--c", "--d", "--e"], ["helps", "does not"])
    assert sorted(search.without) == ["--a", "--b", "--d", "--e"]
    assert {name: tried.shown for name, tried in search.changed.items()} == {"helps": False, "does not": True}


def test_a_switch_is_seldom_a_way_round_by_luck():
    fault = fault_of(1, rate=0.3)
    searches = [Simulation(fault, seed).shrink([], ["a", "b"])[1] for seed in range(100)]
    assert sum(not tried.shown for search in searches for tried in search.changed.values()) <= 0.05 * 200


def test_time_that_ends_just_after_the_first_hit_still_gives_a_case():
    simulation = Simulation(fault_of(1), start_s=1, most_s=0)
    simulation.shows = lambda *_: True
    ending, search = simulation.shrink()
    assert (ending, len(search.best.lines)) == ("out_of_budget", 1)


def test_quiet_spells_go_and_overlaps_stay():
    requests = [Request(at_s, ended_s, frozenset()) for at_s, ended_s in ((10, 12), (11, 11.5), (60, 61))]
    whole = Load(frozenset((line, part) for line in range(3) for part in (LINE, TIMING, PAUSES)))
    assert times_of(whole, requests) == {0: 0, 1: 1, 2: 50}
    assert times_of(whole.only(lambda _, part: part != PAUSES), requests) == {
        0: 0,
        1: 1,
        2: pytest.approx(2.05),
    }
    assert set(times_of(whole.only(lambda _, part: part == LINE), requests).values()) == {0}
