"""Which loads a search chooses, on latencies that are given as a function of the load."""

import math

import numpy as np
import pytest

from tokendyno.data.capacity import Step, capacity_of
from tokendyno.measure.load.steps import MOST_LOADS, next_size

# The strain of a load, by its share of the capacity.
CURVES = {
    "a line": lambda share: 0.3 + 0.7 * share,
    "a cliff": lambda share: 0.1 if share <= 1 else 5,
    "a knee": lambda share: max(0.1, 1 + 9 * (share - 1)),
    "shedding": lambda share: 0.5 * share if share <= 1 else math.inf,
    "a root": lambda share: share**0.2,
}


def searched(strain_at, first=4, *, whole=True):
    tried = []
    while size := next_size(tried, first, 1 if whole else first / 16, 4096, whole=whole):
        tried.append(Step(size, strain_at(size), "ttft_ms", None))
    best = capacity_of(tried).best
    return (best.size if best else 0), len(tried)


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("whole", [True, False])
def test_it_ends_just_below_any_capacity_in_twelve_loads(curve, whole):
    for capacity in np.geomspace(1, 4000, 300).round():
        found, loads = searched(lambda size, at=capacity: CURVES[curve](size / at), whole=whole)
        assert 0.97 * capacity <= found <= capacity
        assert loads <= MOST_LOADS


def test_a_smooth_latency_takes_fewer_loads_than_halving():
    assert searched(lambda size: CURVES["a line"](size / 700))[1] <= 8
    assert searched(lambda size: CURVES["a cliff"](size / 700))[1] >= 11


def test_one_hiccup_does_not_end_it():
    hiccups = iter([9])
    found, _ = searched(lambda size: next(hiccups, 0.5) if size == 16 else size / 100)
    assert found >= 90


def test_it_stays_within_its_bounds():
    assert searched(lambda _: 0.5) == (4096, 6)
    assert searched(lambda _: 2) == (0, 2)
    assert searched(lambda _: 2, 0.5, whole=False) == (0, 3)
