"""Runs that checked less than was asked for, on the simulated engine."""

import shutil
from pathlib import Path

import pytest

from tests.support.nights import Nights
from tests.support.real import ROOT
from tests.support.simulated_engine import Faults


@pytest.fixture
def nights(tmp_path, monkeypatch):
    return Nights(tmp_path, monkeypatch, tracked=True)


def test_a_question_about_one_build_is_strict(nights):
    well, crashing = nights.head, nights.commit(Faults(crash="hang"))
    assert nights.run() == 0
    assert (nights.run(f"--commit={well}"), nights.result.outcome) == (3, "no_baseline")
    assert (nights.run(f"--against={crashing}"), nights.result.outcome) == (3, "inconclusive")


def test_naming_the_baselines_own_build_does_not_pass_for_an_upgrade(nights, capsys):
    nights.run("--accept")
    accepted, other = nights.head, nights.commit(Faults())
    for commit in (accepted, other):
        assert nights.run(f"--commit={commit}") == 0
        assert ("is the baseline's own build" in capsys.readouterr().out) == (commit == accepted)


def test_it_is_strict_under_pytest_too(dyno_project):
    target = dyno_project.scripted()
    dyno_project.write({"a": target | {"reference": {"command": ["false", "{port}"]}}})
    assert "gave nothing to compare with" in dyno_project.pytest("--dyno-against=reference", expect=1)
    assert "it is empty" in dyno_project.pytest("--dyno-commit=", expect=4)


@pytest.mark.parametrize("option", ["commit", "image", "against", "baselines", "history", "shard"])
def test_an_empty_option_is_refused(nights, option, capsys):
    with pytest.raises(SystemExit, match="2"):
        nights.run(f"--{option}", "")
    assert (f"--{option}: it is empty" in capsys.readouterr().err, nights.launches) == (True, 0)


def test_a_run_names_the_users_own_tests_that_it_left_out(nights, capsys):
    shutil.copytree(ROOT / "src/tokendyno/templates/perf_tests", "perf_tests")
    nights.run()
    assert "did not run" not in capsys.readouterr().out
    Path("perf_tests/test_mine.py").write_text("def test_mine(dyno_engine): assert False")
    nights.run()
    assert "Your own tests did not run (perf_tests/test_mine.py)" in capsys.readouterr().out


def test_refused_questions_fail_and_leave_the_answers_in_the_baseline(nights):
    nights.run("--accept")
    before = nights.baseline
    nights.install(Faults(answers="refused"))
    assert (nights.run(), nights.result.outcome) == (1, "failed")
    assert "the baseline has answers, and now there are none to check" in nights.result.reason
    assert (nights.run("--accept", "--replace"), nights.baseline) == (1, before)
    nights.target["answers"] = False
    assert nights.run("--accept", "--replace") == 0


def test_an_edited_or_new_workload_keeps_the_models_answers(nights):
    nights.run("--accept")
    before = nights.baseline.answers.alone
    nights.workload |= {"seed": 1, "input_tokens": 64}
    assert (nights.run(), nights.result.outcome) == (0, "incomparable")
    assert "against the baseline" in nights.result.answers_checked
    assert (nights.run("--accept"), nights.baseline.answers.alone, nights.baseline.workload.seed) == (
        0,
        before,
        1,
    )
    nights.matrix["workloads"]["new"], nights.target["workloads"] = nights.workload, ["chat", "new"]
    nights.install(Faults(answers="other"))
    assert nights.run("--accept") == 1
    assert not list(Path("baselines").rglob("new.json"))


def test_refused_starts_can_replace_the_baseline_without_another_start(nights):
    nights.run("--accept")
    nights.install(Faults(pace=2))
    assert (nights.run("--accept"), nights.baseline_pace) == (1, 1)
    step, launches = nights.result.next_steps[0], nights.launches
    assert nights.tokendyno(*step.partition(": tokendyno ")[2].split()) == 0
    assert (nights.baseline_pace, nights.launches) == (2, launches)
