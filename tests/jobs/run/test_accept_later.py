"""`tokendyno accept` on the results of a finished run, on the simulated engine."""

from pathlib import Path

import pytest

from tests.support.nights import Nights
from tests.support.simulated_engine import Faults


@pytest.fixture
def nights(tmp_path, monkeypatch):
    return Nights(tmp_path, monkeypatch, tracked=True)


def test_it_takes_no_start_and_leaves_out_a_case_that_failed(nights, capsys):
    nights.matrix["targets"]["u"].pop("metrics")
    nights.install(Faults(failing=0.25))
    assert nights.tokendyno("run") == 1
    launches = nights.launches
    assert nights.tokendyno("accept", "results") == 1
    assert "t/cpu/chat cannot become a baseline" in "".join(capsys.readouterr())
    assert nights.launches == launches
    assert [path.parts[-3] for path in Path("baselines").rglob("*.json")] == ["u"]


def test_a_new_workload_is_incomparable_with_what_it_stored(nights, capsys):
    assert (nights.run(), nights.tokendyno("accept", "results")) == (0, 0)
    nights.workload["prompts"] = 24
    assert (nights.run(), nights.result.outcome) == (0, "incomparable")
    assert "prompts 16 -> 24" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("faults", "why"),
    [
        (Faults(answers="other"), "the answers are not those of the baseline"),
        (Faults(length=0.25, pace=0.25), "answers fell from 16 to 4 tokens"),
    ],
)
def test_it_holds_a_run_to_baselines_that_it_was_not_judged_against(nights, capsys, faults, why):
    nights.run("--accept")
    nights.install(faults)
    assert nights.run("--baselines=none") == 0
    assert "the folder none does not exist" in nights.result.reason
    assert nights.tokendyno("accept", "results") == 1
    assert f"cannot join its baseline: {why}" in "".join(capsys.readouterr())
