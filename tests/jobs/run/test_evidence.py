"""Whole runs in which pairs, the history and the other features meet, at the defaults."""

from pathlib import Path

import pytest

from tests.support.nights import Nights
from tests.support.simulated_engine import Faults, simulate
from tokendyno.data.store.results import read_summary


@pytest.fixture
def nights(tmp_path, monkeypatch):
    return Nights(tmp_path, monkeypatch, tracked=True)


def test_pairs_pass_in_a_slow_spell_and_name_a_runner_that_stays_slow(nights):
    nights.run("--accept")
    nights.runner_pace, outcomes = 1.5, []
    for _ in range(3):
        nights.run("--history=history")
        outcomes.append(nights.result.outcome)
    assert outcomes == ["pass", "pass", "environment_shifted"]


def test_a_pass_on_a_slow_runner_neither_lowers_the_baseline_nor_excuses_slow_code(nights):
    nights.run("--accept")
    level, nights.runner_pace = nights.baseline.level_starts, 2
    assert nights.run("--strict") == 0
    nights.tokendyno("accept", "results")
    assert nights.baseline.level_starts == level
    nights.install(Faults(pace=1.2))
    assert (nights.run(), nights.result.outcome) == (1, "regressed")


def test_a_resumed_run_is_not_its_own_earlier_night(nights, monkeypatch):
    nights.run("--accept")
    nights.install(Faults(pace=1.5))
    own, broken = nights.faults_of, Faults(failed_start="job_cancelled")
    simulate(monkeypatch, lambda deployment: own(deployment) if deployment.target.name == "t" else broken)
    methods = []
    for options in ([], ["--resume"]):
        nights.tokendyno("run", "--history=history", *options)
        methods.append([verdict.method for verdict in nights.result.verdicts])
    assert methods[0] == methods[1]


def test_a_known_limit_that_the_reference_misses_too_is_excused_in_a_pull_request(nights):
    nights.target["at_most"] = {"tpot_ms.p50": 19}
    nights.install(Faults(noise=0.01))
    nights.list_as_known()
    base = nights.head
    nights.install(Faults(noise=0.01001))
    assert nights.run(f"--against={base}") == 0
    assert (nights.result.outcome, nights.result.excused) == ("failed", True)


def test_cases_that_cannot_pair_are_compared_as_cheaply_as_if_they_were_told_not_to(nights):
    nights.matrix["workloads"]["other"] = nights.workload | {"input_tokens": 33}
    nights.matrix["targets"]["u"]["workloads"] = ["other"]
    nights.matrix["comparisons"] = {"claim": {"case": "t/cpu/chat", "against": "u/cpu/other"}}
    nights.tokendyno("run")
    (claim,) = read_summary(Path("results")).comparisons
    assert (claim.outcome, claim.starts) == ("pass", 2)
    assert "side by side" not in " ".join(claim.notes)
