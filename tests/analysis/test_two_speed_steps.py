"""Steps in a history where each night comes up at one of two speeds. benchmarks/steps.py has the rates."""

import numpy as np
import pytest

from benchmarks.steps import steps_of

NIGHTS = 300


def two_speeds(slow_share, seed):
    random = np.random.default_rng(seed)
    return np.where(random.random(NIGHTS) < slow_share, 26, 33) * random.lognormal(0, 0.01, NIGHTS)


@pytest.mark.parametrize("slow_share", [0.2, 0.5])
def test_two_speeds_are_not_steps(slow_share):
    assert [steps_of(two_speeds(slow_share, seed)) for seed in range(10)] == [{}] * 10


@pytest.mark.parametrize("slow_share", [0.2, 0.5])
@pytest.mark.parametrize("change", [-0.1, 0.1, 26 / 33 - 1])
def test_a_lasting_step_on_top_of_two_speeds_is_found(slow_share, change):
    values = two_speeds(slow_share, seed=0)
    values[200:] *= 1 + change
    ((night, size),) = steps_of(values).items()
    assert night == pytest.approx(200, abs=5)
    assert size == pytest.approx(change, abs=0.01)


def test_staying_on_the_slow_speed_for_good_is_a_step():
    values = np.concatenate([two_speeds(0.5, seed=0), two_speeds(1, seed=1)[:60]])
    ((night, size),) = steps_of(values).items()
    assert night == pytest.approx(NIGHTS, abs=5)
    assert size == pytest.approx(26 / 33 - 1, abs=0.01)
