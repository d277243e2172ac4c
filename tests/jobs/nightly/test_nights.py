"""The workflows as `tokendyno init` writes them, played against a scripted server and the GitHub stand-in."""

import json
import sys

import pytest
import yaml

from tests.support.github import SECONDARY_LIMIT, TOKEN, WEBHOOK, primary_limit
from tests.support.project import QUICK
from tests.support.real import ROOT
from tests.support.workflows import Player
from tokendyno.cli import main
from tokendyno.data.store.history import read_bisects, read_history

pytestmark = [pytest.mark.real, pytest.mark.slow]
FAST, SLOW = "--ttft-ms=80", "--ttft-ms=400"


@pytest.fixture
def commit(tmp_path, git):
    """Commits to the tracked engine, whose whole source is the scripted server's options."""
    engine = tmp_path / "engine"
    git(engine, "init", "-q")

    def commit(subject, option):
        (engine / "options").write_text(f"{option}\n")
        git(engine, "add", ".")
        git(engine, "commit", "-q", "--allow-empty", "-m", subject)
        return git(engine, "rev-parse", "HEAD")

    return commit


@pytest.fixture
def player(tmp_path, tmp_path_factory, project, github, git, scripted_command, tokenizer_path):
    cpu = {"accelerator": "cpu", "peaks": {"tflops": 1, "bandwidth_gb_s": 10}}  # or doctor would measure them
    served = {"engine": "openai", "model": "scripted", "tokenizer": str(tokenizer_path), "workloads": "chat"}
    matrix = {
        "defaults": served | QUICK | {"metrics": "ttft_ms.p50", "tolerance": "100%", "baseline_starts": 2},
        "hardware": {"left": cpu, "right": cpu},
        "workloads": {"chat": {"prompts": 2, "lengths": "8/1"}},
        "targets": {
            "tracked": {
                "hardware": "left",
                "command": [*scripted_command, "@{checkout}/options"],
                "build": {"repo": str(tmp_path / "engine")},
                "track": {"branch": "main"},
            },
            "steady": {"hardware": "right", "command": [*scripted_command, FAST]},
        },
    }
    assert main(["init", "--workflows"]) == 0
    (project / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))
    git(project, "add", ".")
    git(project, "commit", "-q", "-m", "Add the nightly")
    git(project, "push", "-q", "origin", "main")
    env = {"TOKENDYNO_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    if sys.dont_write_bytecode:  # compiling every library anew in every step would triple the time
        env |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": tmp_path_factory.getbasetemp() / "pyc"}
    return Player(tmp_path, github, env)


def outcomes(played):
    cases = json.loads((played.artifacts / "report/summary.json").read_text())["cases"]
    return {case["id"]: case["outcome"] for case in cases}


def failed_jobs(played):
    print(played.log)
    return sorted(name for name, result in played.results.items() if result != "success")


def test_from_the_first_night_to_a_culprit_and_recovery(tmp_path, project, github, git, commit, player):
    nightly = project / ".github/workflows/nightly.yml"
    player.secrets["TOKENDYNO_WEBHOOK"] = github.url + WEBHOOK
    commit("Serve", FAST)
    first = player.play(nightly)
    assert failed_jobs(first) == []
    assert sorted(first.results) == ["left-1", "plan", "report", "right-1"]
    assert outcomes(first) == {"tracked/left/chat": "no_baseline", "steady/right/chat": "no_baseline"}
    assert "::warning title=no baseline" in first.log
    (pull,) = github.pulls
    added = git(github.origin, "diff", "--name-only", "main", pull["head"]).split()
    assert [name.split("/", 2)[2] for name in added] == ["steady/right/chat.json", "tracked/left/chat.json"]
    git(github.origin, "update-ref", "refs/heads/main", pull["head"])
    pull["state"] = "closed"

    commit("Tidy", FAST)
    culprit = commit("Wait before answering", SLOW)
    commit("Tidy again", SLOW)
    github.refusals += [primary_limit(-1), SECONDARY_LIMIT]
    second = player.play(nightly)
    assert failed_jobs(second) == ["left-1", "report"]
    assert outcomes(second) == {"tracked/left/chat": "regressed", "steady/right/chat": "pass"}
    assert "1 regressed, 1 passed" in second.summary
    assert "tracked/left/chat" in (second.artifacts / "report/report.html").read_text()
    (issue,) = github.issues
    assert (issue["title"], issue["state"]) == ("Regressed: tracked/left/chat", "open")
    announcement, answer = issue["comments"]
    assert "for at most 120 minutes" in announcement
    assert culprit in answer
    assert "Wait before answering" in answer

    for number in range(3):  # people's own issues, which push ours onto a second page
        github.add(title=f"Question {number}", labels=["tokendyno"])
    commit("Make it worse", "--exit-at-startup")
    third = player.play(nightly, lost=["right-1"])
    assert failed_jobs(third) == ["left-1", "report", "right-1"]
    assert outcomes(third) == {"tracked/left/chat": "crashed", "steady/right/chat": "error"}
    assert "bisect-1" not in third.results
    assert (len(github.issues), issue["title"], issue["state"]) == (4, "Crashed: tracked/left/chat", "open")
    assert "/actions/runs/3" in issue["body"]

    commit("Answer at once again", FAST)
    fourth = player.play(nightly, hardware="left")
    assert failed_jobs(fourth) == []
    assert issue["state"] == "open"
    assert "Good for 1 of the 3 nights" in issue["body"]

    git(tmp_path, "clone", "-q", "--branch=tokendyno/history", str(github.origin), "history")
    points = read_history(tmp_path / "history")["tracked/left/chat"]
    assert [point.outcome for point in points] == ["no_baseline", "regressed", "crashed", "pass"]
    assert list(points[1].subjects.values())[:2] == ["Tidy again", "Wait before answering"]
    assert [answer.culprit for answer in read_bisects(tmp_path / "history")] == [culprit]
    assert len(github.pulls) == 1
    shown = "".join(played.log + played.summary for played in (first, second, third, fourth))
    assert TOKEN not in shown
    assert WEBHOOK not in shown
    regressed, crashed, mended = github.messages  # the first night had no news
    assert "`tracked/left/chat` regressed: `TTFT p50 +" in regressed
    assert issue["html_url"] in regressed
    assert "`steady/right/chat` error: " in crashed
    assert "`tracked/left/chat` passes again" in mended


def test_a_new_crash_is_shrunk_and_bisected_with_its_small_case(project, github, git, commit, player):
    path = project / "perf_tests/matrix.yaml"
    matrix = yaml.safe_load(path.read_text().replace("scripted_engine", "faulty_engine"))
    matrix["workloads"]["chat"] = {"prompts": 64, "lengths": "8/2", "stability": True}
    del matrix["targets"]["steady"], matrix["hardware"]["right"], matrix["defaults"]["metrics"]
    path.write_text(yaml.safe_dump(matrix))
    git(project, "commit", "-q", "-a", "-m", "Send a burst")
    git(project, "push", "-q", "origin", "main")
    nightly = project / ".github/workflows/nightly.yml"
    commit("Serve", FAST)
    assert failed_jobs(player.play(nightly)) == []
    culprit = commit("Drop a lock", f"{FAST}\n--die-above=2")
    commit("Tidy", f"{FAST}\n--die-above=2")

    played = player.play(nightly)
    assert failed_jobs(played) == ["left-1", "report"]
    *_, small, answer = github.issues[0]["comments"]
    assert "3 of 64, with 3 open at once" in small
    assert "REQUESTS = [" in small
    assert culprit in answer
    assert "sending the small case" in played.log
    assert (played.artifacts / "bisect-1/bisect-1/reproduce.py").exists()
    assert "bisect-1" not in player.play(nightly).results


def test_accepting_as_a_pull_request(project, github, git, player):
    played = player.play(project / ".github/workflows/accept.yml", cases="steady", replace=True)
    assert failed_jobs(played) == []
    (pull,) = github.pulls
    (path,) = git(github.origin, "diff", "--name-only", "main", pull["head"]).split()
    assert len(json.loads(git(github.origin, "show", f"{pull['head']}:{path}"))["starts"]) == 2


def test_a_bisect_on_demand(project, commit, player):
    good, bad = commit("Serve", FAST), commit("Wait before answering", SLOW)
    played = player.play(
        project / ".github/workflows/bisect.yml", case="tracked/left/chat", good=good, bad=bad
    )
    assert failed_jobs(played) == []
    assert "Wait before answering" in played.summary


def test_the_action_reports_a_run_that_fails(project, player):
    played = player.play_action(
        ROOT / "action.yml", project, hardware="right", options="--case steady\n--strict"
    )
    assert failed_jobs(played) == ["action"]
    assert "1 without a baseline" in played.summary
    assert (project / "results/report.html").is_file()
