from itertools import groupby, islice

import pytest

from tokendyno.measure.load.taking_turns import in_step, slowdown


def finishing_times(turns_a_request, requests):
    """For each engine, the turn in which each of its requests ended."""
    taken = [0] * len(turns_a_request)
    ended = [[] for _ in taken]
    for turn, engine in enumerate(in_step(len(taken), lambda engine: len(ended[engine]))):
        taken[engine] += 1
        if taken[engine] % turns_a_request[engine] == 0:
            ended[engine].append(turn)
        if min(map(len, ended)) == requests:
            break
    return ended


@pytest.mark.parametrize("engines", [2, 3, 6])
def test_engines_that_are_level_take_turns_evenly(engines):
    turns = list(islice(in_step(engines, lambda engine: 0), 10 * engines))
    assert sorted(turns[:engines]) == list(range(engines))
    assert turns == turns[:engines] * 10


def test_a_faster_engine_never_gets_a_request_ahead():
    fast, slow = finishing_times([40, 50], requests=20)
    assert all(slow[request] < fast[request + 1] for request in range(19))


@pytest.mark.parametrize("engines", [2, 3, 6])
def test_an_engine_goes_on_while_another_hangs(engines):
    """Only engine 0 finishes anything. Its deadlines are stretched by `slowdown`, which must be enough."""
    turns = list(islice(in_step(engines, lambda engine: int(engine == 0)), 100 * slowdown(engines)))
    assert turns.count(0) >= 100


def test_a_long_even_run_earns_no_long_wait():
    finished = [0, 0]
    turns = in_step(2, finished.__getitem__)
    list(islice(turns, 10_000))
    finished[0] = 1
    waits = [len(list(run)) for engine, run in groupby(islice(turns, 1000)) if engine == 1]
    assert 2 < max(waits) < 30
