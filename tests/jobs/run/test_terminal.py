"""What a run prints: each step leads to the next, and nothing is said twice."""

import re
import shlex

import pytest

from tests.support import factories
from tests.support.nights import Nights
from tests.support.project import CHAT
from tokendyno.data.verdicts import CaseResult, Finding, Outcome
from tokendyno.report.run_text import case_blocks

WORKLOADS = {"more": CHAT, "new": CHAT}


def write(project, *options, workloads=("chat", "more"), **keys):
    project.write({"a": project.scripted(*options, workloads=list(workloads), **keys)}, WORKLOADS)


def follow(project, output):
    """Runs the command with which the output ends."""
    (command,) = re.findall(r"(?m)^next: .*: (.*)$", output)
    program, *arguments = shlex.split(command)
    return project.tokendyno(*arguments) if program == "tokendyno" else project.pytest(*arguments[1:])


@pytest.mark.parametrize("under_pytest", [False, True])
def test_each_run_leads_to_the_next_up_to_a_verdict(simulated_project, under_pytest):
    project = simulated_project
    write(project)
    first = project.pytest("-m", "cpu") if under_pytest else project.tokendyno("run", "-m", "cpu")
    assert first.count("there is no baseline yet") == 1
    assert "  next  " not in first
    judged = follow(project, follow(project, first))
    assert project.outcomes == {"a/cpu/chat": "pass", "a/cpu/more": "pass"}
    assert "next" not in judged
    assert "passed against" not in judged


def test_an_interrupted_first_run_leads_to_resuming(tmp_path, monkeypatch, capsys):
    nights = Nights(tmp_path, monkeypatch, tracked=False)
    nights.matrix["workloads"]["more"] = nights.workload
    nights.target["workloads"].append("more")
    assert nights.kill(after=2, outright=False)
    output = capsys.readouterr().out
    assert (output.count("--resume"), output.count("--accept")) == (1, 0)


def test_the_list_leads_to_the_first_baselines(simulated_project):
    project = simulated_project
    write(project)
    follow(project, project.tokendyno("list", "--case=a/cpu/more"))
    assert project.outcomes == {"a/cpu/more": "accepted"}
    assert "next" not in project.tokendyno("list")


def test_one_finding_stands_for_a_targets_green_cases():
    def result(name, outcome):
        finding = Finding(kind="cpu_bound", message=f"evidence of {name}", advice="add cores")
        return CaseResult(id=name, outcome=outcome, findings=[finding], case=factories.case())

    green = [result("a", Outcome.PASS), result("b", Outcome.PASS)]
    text = "\n".join(case_blocks([*green, result("c", Outcome.REGRESSED)]))
    assert [text.count(f"evidence of {name}") for name in "abc"] == [1, 0, 1]
    assert "IN COMMON  a, b\n" in text


def test_a_new_case_is_accepted_without_the_others(simulated_project):
    project = simulated_project
    write(project)
    project.tokendyno("run", "--accept")
    write(project, workloads=["chat", "more", "new"])
    follow(project, project.tokendyno("run"))
    assert project.outcomes == {"a/cpu/new": "accepted"}


def test_what_cases_share_is_told_once(simulated_project):
    project = simulated_project
    write(project)
    project.tokendyno("run", "--accept")
    write(project, "--itl-ms", 200)
    output = project.tokendyno("run", expect=1)
    assert (output.count("REGRESSED  a/cpu/chat\n"), output.count("--itl-ms (none) -> 200")) == (1, 1)
    assert "IN COMMON  a/cpu/chat, a/cpu/more\n" in output
    by_pytest = project.pytest("-rN", "-k", "chat", expect=1)
    assert "2 failed" in by_pytest
    assert by_pytest.count("--itl-ms (none) -> 200") == 1


def test_a_change_that_passes_says_what_it_was_set_against(simulated_project):
    project = simulated_project
    write(project)
    project.tokendyno("run", "--accept")
    write(project, env={"HARMLESS": "1"})
    said = r"a/cpu/chat, a/cpu/more: passed against the baseline of [\d-]{10}; differs: variable HARMLESS"
    assert re.search(said, project.tokendyno("run"))


def test_a_pass_against_another_build_names_it(simulated_project):
    project = simulated_project
    project.write({"a": project.scripted(reference={"env": {"OLD": "1"}})})
    said = "passed against the target's `reference`; differs: variable OLD 1 -> (none)"
    assert said in project.tokendyno("run", "--against=reference")
