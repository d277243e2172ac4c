"""The pull-request workflow as `init` writes it, played on a repository that holds its own engine."""

import json
import re
import shutil
import sys

import pytest
import yaml

from tests.support.github import REPOSITORY
from tests.support.project import QUICK
from tests.support.real import ROOT
from tests.support.workflows import Player
from tokendyno.cli import main

pytestmark = [pytest.mark.real, pytest.mark.slow]
HOSTILE = "CUDA error: an illegal memory access ``` @everyone <img src=x> fixes #1"


class Pull:
    def __init__(self, project, github, git, player):
        self._project, self._git, self._player = project, git, player
        self.item = github.add(pull_request={}, head="change")

    def push(self, *options):
        """As GitHub does, it keeps a merge of the branch into main."""
        git, project = self._git, self._project
        git(project, "checkout", "-q", "-B", "change", "main")
        (project / "options").write_text("".join(f"{option}\n" for option in options))
        git(project, "commit", "-q", "--all", "--allow-empty", "-m", "Change")
        self.sha = git(project, "rev-parse", "HEAD")
        git(project, "checkout", "-q", "--detach", "main")
        git(project, "merge", "-q", "--no-ff", "-m", "Merge", "change")
        git(project, "push", "-q", "--force", "origin", "HEAD:refs/pull/1/merge")

    def play(self, action, label=None, *, labels=("perf",), origin=REPOSITORY, lost=()):
        head = {"sha": self.sha, "repo": {"full_name": origin}}
        pull = {"number": 1, "head": head, "labels": [{"name": name} for name in labels]}
        event = {"action": action, "pull_request": pull} | ({"label": {"name": label}} if label else {})
        return self._play(event, lost)

    def queue(self, *options):
        """As a queue that rebases has it: the change is not in the last commit."""
        git, project, ref = self._git, self._project, "refs/heads/gh-readonly-queue/main/pr-1"
        self.push(*options)
        git(project, "checkout", "-q", "change")
        git(project, "commit", "-q", "--allow-empty", "-m", "Tidy")
        git(project, "push", "-q", "--force", "origin", f"HEAD:{ref}")
        head, base = (git(project, "rev-parse", name) for name in ("HEAD", "main"))
        group = {"head_ref": ref, "head_sha": head, "base_sha": base}
        return self._play({"action": "checks_requested", "merge_group": group})

    def _play(self, event, lost=()):
        played = self._player.play(self._project / ".github/workflows/pull-request.yml", lost, event)
        print(played.log)
        return played


@pytest.fixture
def pull(tmp_path, tmp_path_factory, project, github, git, tokenizer_path):
    assert main(["init", "--workflows"]) == 0
    shutil.copy(ROOT / "tests/support/scripted_engine.py", project)
    own = {
        "engine": "openai",
        "command": [sys.executable, "{checkout}/scripted_engine.py", "--port={port}", "@{checkout}/options"],
        "build": {"repo": ".."},
        "model": "scripted",
        "tokenizer": str(tokenizer_path),
        "hardware": "cpu",
        "workloads": "chat",
    }
    matrix = {
        "defaults": QUICK | {"metrics": "ttft_ms.p50", "tolerance": "100%", "max_rounds": 1},
        "hardware": {"cpu": {"accelerator": "cpu", "peaks": {"tflops": 1, "bandwidth_gb_s": 10}}},
        "workloads": {"chat": {"prompts": 2, "lengths": "8/1"}},
        "targets": {"own": own},
    }
    (project / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))
    (project / "options").write_text("--ttft-ms=80\n")
    git(project, "add", ".")
    git(project, "commit", "-q", "-m", "Serve")
    git(project, "push", "-q", "origin", "main")
    env = {"TOKENDYNO_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    return Pull(project, github, git, Player(tmp_path, github, env))


def test_one_comment_follows_the_pull_request(pull, github):
    pull.item["comments"] += [" <!-- tokendyno pull request --> a person's", " Thanks", " Any news?"]
    pull.push("--ttft-ms=500")
    assert pull.play("labeled", "perf").results["performance"] == "failure"
    *people, ours = pull.item["comments"]
    assert ("REGRESSED  own/cpu/chat" in ours, pull.sha in ours) == (True, True)

    pull.push("--crash-after=1", f"--crash-line={HOSTILE}")
    assert pull.play("synchronize").results["performance"] == "failure"
    outside_code = re.sub(r"(?ms)^(`{4,})text$.*?^\1$", "", pull.item["comments"][-1])
    assert (HOSTILE in pull.item["comments"][-1], "@everyone" in outside_code) == (True, False)

    pull.push("--ttft-ms=80")
    assert set(pull.play("synchronize").results.values()) == {"success"}
    assert pull.item["comments"][:-1] == people
    assert ("1 passed" in pull.item["comments"][-1], "Not built" in pull.item["comments"][-1]) == (
        True,
        False,
    )

    assert pull.play("synchronize", lost=["cpu-1"]).results["performance"] == "failure"
    assert "1 ended in an error" in pull.item["comments"][-1]
    assert not github.issues


def test_nothing_is_measured_unasked_and_the_check_says_so(pull):
    pull.push("--ttft-ms=80")
    fork = "stranger/engine"
    for played in (
        pull.play("opened", labels=()),
        pull.play("labeled", "typo", labels=["typo"]),
        pull.play("synchronize", labels=()),
        pull.play("synchronize", origin=fork),
        pull.play("labeled", "typo", origin=fork),
        pull.play("reopened", origin=fork),
    ):
        assert (played.results["performance"], "cpu-1" in played.results) == ("failure", False)
        assert "::error::This commit has not been measured" in played.log
    assert pull.item["comments"] == []


def test_another_label_or_reopening_keeps_the_verdict_on_the_same_commit(pull, github):
    def play(*event):
        results = pull.play(*event).results
        return results["performance"], "measured" if "cpu-1" in results else "kept"

    pull.push("--ttft-ms=80")
    assert play("labeled", "perf") == ("success", "measured")
    assert play("labeled", "docs") == ("success", "kept")
    assert play("reopened") == ("success", "kept")
    pull.push("--crash-after=1")  # while it is closed
    github.add_run("other.yml", pull.sha, {"report": "success"})
    assert play("reopened") == ("failure", "measured")
    assert play("labeled", "docs") == ("failure", "kept")
    github.add_run("pull-request.yml", pull.sha, {"report": "success"}, ended=1)
    assert play("labeled", "docs") == ("failure", "kept")


def test_a_merge_queue_sets_all_of_a_groups_commits_against_its_base(pull):
    played = pull.queue("--ttft-ms=500")
    assert (played.results["performance"], "REGRESSED" in played.log) == ("failure", True)
    assert pull.queue("--ttft-ms=80").results["performance"] == "success"
    assert pull.item["comments"] == []


def test_a_target_built_from_the_repositorys_address_is_refused(pull, project, git):
    path = project / "perf_tests/matrix.yaml"
    path.write_text(path.read_text().replace("repo: ..", f"repo: https://github.example/{REPOSITORY}.git"))
    git(project, "commit", "-q", "--all", "-m", "Build from the address")
    pull.push("--ttft-ms=500")
    played = pull.play("labeled", "perf")
    assert (played.results["performance"], "would not be measured" in played.log) == ("failure", True)


def test_a_fork_is_measured_once_labelled_and_what_is_undecided_fails(pull, project, git):
    matrix = yaml.safe_load((project / "perf_tests/matrix.yaml").read_text())
    own = matrix["targets"]["own"]
    own["command"] = [sys.executable, str(ROOT / "tests/support/scripted_engine.py"), "--port={port}"]
    del own["build"]
    (project / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))
    git(project, "commit", "-q", "--all", "-m", "Serve another's engine")
    pull.push("--ttft-ms=80")
    played = pull.play("labeled", "perf", origin="stranger/engine")
    (case,) = json.loads((played.artifacts / "report/summary.json").read_text())["cases"]
    assert (case["outcome"], played.results["performance"]) == ("no_baseline", "failure")
    assert ("1 without a baseline" in played.summary, pull.item["comments"]) == (True, [])
    pull.play("synchronize")
    assert "Not built from this pull request" in pull.item["comments"][-1]
