from tests.support import factories as make
from tokendyno.data.stress import RequestError, Stress
from tokendyno.engines.logs.crashes import crash_of
from tokendyno.jobs.shrink.fault import chosen_fault


def test_an_error_that_came_before_a_crash_can_be_chosen_by_its_words():
    error = RequestError(kind="fault", message="Invalid input batch.", count=28, first_s=6)
    crash = crash_of("engine_death", "Segmentation fault")
    sample = make.sample(crash=crash, stress=Stress(seed=1, errors=[error]))
    assert chosen_fault(sample, make.record(), None).kind == "crash"
    assert chosen_fault(sample, make.record(), "input batch").kind == "error"
