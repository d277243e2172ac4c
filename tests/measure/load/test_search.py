"""Which loads a search chooses, on latencies that are given as a function of the load."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.analysis.diagnosis.made_records import batched
from tokendyno.analysis.metrics import steady_tokens_per_s
from tokendyno.data.capacity import Step, capacity_of, steps_in
from tokendyno.data.workload import Workload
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


def at_a_rate(lengths, growth):
    """One request a second, of which each waits `growth` seconds longer than the one before."""
    load = batched(len(lengths), 1, 0.1, 0.05, input_tokens=8, output_tokens=2)
    sent = np.arange(len(lengths), dtype=float)
    first = sent + 0.1 + growth * sent
    times = {"due": sent, "sent": sent, "first": first, "last": first + 0.2 * (lengths - 1)}
    info = load.info.replace(rate=1, concurrency=None)
    return replace(load, **times, output_tokens=lengths, asked_output=lengths, info=info)


def test_answers_of_many_lengths_neither_look_like_a_queue_nor_hide_one():
    workload = Workload(input_tokens=8, output_tokens=2, sweep={"rate": "auto"}, goodput={"ttft_ms": 1e6})
    for seed in range(200):
        lengths = np.random.default_rng(seed).integers(2, 100, 50)
        steps = steps_in([at_a_rate(lengths, growth) for growth in (0, 0.08)], workload)
        assert [step.is_good for step in steps] == [True, False]


def test_the_throughput_of_a_search_leaves_out_the_drain():
    """Two streams write 10 tokens a second each, until the last long answer is left alone."""
    load = batched(6, 2, 0.1, 0.1, input_tokens=8, output_tokens=2)
    sent, last = np.array([0, 0, 1, 2, 3, 4.0]), np.array([1, 2, 3, 4, 5, 14.0])
    tokens = (10 * (last - sent)).astype(int)
    load = replace(load, sent=sent, last=last, output_tokens=tokens, asked_output=tokens)
    assert steady_tokens_per_s(load) == pytest.approx(20)
