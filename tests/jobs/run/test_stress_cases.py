"""Which targets get a stress load, and with which seed."""

import pytest
import yaml

from tests.support import factories
from tokendyno.common.errors import InputError
from tokendyno.data.known import FaultState, FaultSummary, Severity
from tokendyno.data.nights import PastNight
from tokendyno.data.options import RunOptions
from tokendyno.data.verdicts import Outcome
from tokendyno.data.workload import Workload
from tokendyno.jobs.run.selection import open_matrix, with_seed

CHAT = {"prompts": 4, "input_tokens": 8, "output_tokens": 4}
RUNNING = {"engine": "openai", "url": "http://127.0.0.1:9"}


@pytest.fixture
def cases_of(tmp_path):
    def read(target, stress=None, usual=("stress", "chat")):
        matrix = {
            "defaults": {"model": "m.gguf", "hardware": "cpu", "workloads": list(usual)},
            "hardware": {"cpu": {"accelerator": "cpu"}},
            "workloads": {"chat": CHAT, "stress": {"stress": True, **(stress or {})}},
            "targets": {"t": target},
        }
        (tmp_path / "matrix.yaml").write_text(yaml.safe_dump(matrix))
        return open_matrix(tmp_path / "matrix.yaml").cases

    return read


@pytest.mark.parametrize(
    ("target", "workloads"),
    [
        ({"engine": "llamacpp"}, ["chat", "stress"]),
        (RUNNING, ["chat"]),
        (RUNNING | {"start": "up", "stop": "down"}, ["chat", "stress"]),
        (RUNNING | {"workloads": ["stress"]}, ["stress"]),
    ],
)
def test_a_server_that_we_do_not_start_has_to_ask_for_it(cases_of, target, workloads):
    assert [case.workload_name for case in cases_of(target)] == workloads


def test_such_a_server_is_not_dropped_in_silence(cases_of):
    with pytest.raises(InputError, match="gets no stress load from `defaults`"):
        cases_of(RUNNING, usual=["stress"])


def test_it_changes_no_launch(cases_of):
    target = {"engine": "llamacpp"}
    assert cases_of(target)[0].target == cases_of(target, usual=["chat"])[0].target


@pytest.mark.parametrize("key", [{"prompts": 5}, {"sampling": {"temperature": 1}}, {"offline": True}])
def test_a_key_that_it_would_ignore_is_refused(cases_of, key):
    with pytest.raises(InputError, match=f"chooses its own requests, so no `{next(iter(key))}`"):
        cases_of({"engine": "llamacpp"}, key)


def test_a_deadline_for_first_tokens_is_refused(cases_of):
    with pytest.raises(InputError, match="takes no `first_token_s`"):
        cases_of({"engine": "llamacpp"}, {"deadlines": {"first_token_s": 5}})


def night(outcome, seed=None, *, excused=False):
    seen = FaultSummary(severity=Severity.BROKEN, seed=seed)
    trouble = FaultState(seen=seen, excused=excused) if seed else None
    return PastNight(at=factories.NOON, outcome=outcome, setup="", trouble=trouble)


def seed_of(past=(), run="a run", option=None, **workload):
    case = factories.case(workload=Workload(stress=True, **workload))
    return with_seed(case, RunOptions(seed=option), run, past).workload.seed


def test_a_run_keeps_its_seed_and_the_next_has_another():
    assert seed_of() == seed_of() != seed_of(run="the next")
    assert (seed_of(seed=0), seed_of(seed=5, option="0")) == (0, 0)


def test_a_red_case_keeps_its_seed_until_it_passes():
    red = night(Outcome.FAILED, 77)
    assert seed_of([red]) == seed_of([red, night(Outcome.ERROR)]) == 77
    assert (
        seed_of([red, night(Outcome.PASS)]) == seed_of([night(Outcome.FAILED, 77, excused=True)]) == seed_of()
    )
