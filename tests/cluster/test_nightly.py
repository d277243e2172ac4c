"""The nightly workflow as `init` writes it, with its own runners' jobs inside the cluster."""

import json

import pytest
import yaml

from tests.support.cluster import NAMESPACE, hardware
from tests.support.github_fixtures import git, github, project
from tests.support.project import CHAT, QUICK, UNHURRIED
from tests.support.workflows import Player
from tokendyno.cli import main

__all__ = ["git", "github", "project"]
pytestmark = [pytest.mark.real, pytest.mark.waiting, pytest.mark.xdist_group("nightly")]


def test_a_night_on_runners_that_have_only_the_role(tmp_path, project, github, git, cluster, scripted):
    entry = hardware()["h100"] | {"runs_on": "tokendyno", "runners": 2}
    matrix = {
        "defaults": QUICK,
        "hardware": {"h100": entry},
        "workloads": {"chat": CHAT},
        "targets": {
            "sound": scripted(*UNHURRIED, hardware="h100"),
            "broken": scripted("--crash-after=2", hardware="h100"),
        },
    }
    assert main(["init", "--workflows", f"--kubernetes={NAMESPACE}"]) == 0
    (project / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))
    git(project, "add", ".")
    git(project, "commit", "-q", "-m", "Add the nightly")
    git(project, "push", "-q", "origin", "main")
    env = {"TOKENDYNO_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1", "DOCKER_HOST": "unix:///none"}
    in_cluster = [*cluster.inside, "env", f"KUBECONFIG={cluster.kubeconfig}"]

    played = Player(tmp_path, github, env, in_cluster).play(project / ".github/workflows/nightly.yml")

    assert sorted(played.results) == ["h100-1", "h100-2", "plan", "report"], played.log
    cases = json.loads((played.artifacts / "report/summary.json").read_text())["cases"]
    outcomes = {case["id"]: case["outcome"] for case in cases}
    assert outcomes == {"sound/h100/chat": "no_baseline", "broken/h100/chat": "crashed"}, played.log
    assert played.log.count("$ tokendyno clean\n") == 2
    assert played.log.count("[exit 0]") == played.log.count("[exit ") - 2  # the crash, and the merge
    assert [issue["title"] for issue in github.issues] == ["Crashed: broken/h100/chat"]
    (pull,) = github.pulls
    added = git(github.origin, "diff", "--name-only", "main", pull["head"])
    assert added.lower().startswith("baselines/nvidia-h100")
    assert not cluster.ours()
