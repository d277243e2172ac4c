"""The bisect of a fault that a stress load found, on the scripted batching server."""

import json

import pytest

from tests.support.stressed import behind_a_proxy, scripted
from tokendyno.cli import main

pytestmark = pytest.mark.slow


def test_it_follows_the_new_error_with_the_seed_that_showed_it(project, monkeypatch):
    """Every commit has an older error too."""
    commits = project.commits(5, {0: "noisy", 3: "breaks_on_n"})
    project.workload = {"stress": True, "duration_s": 6}
    project.target |= behind_a_proxy("@{checkout}/flags", scripted())
    project.target |= {"build": {"repo": str(project.history.folder)}}
    project.write_matrix()
    monkeypatch.chdir(project.folder)
    matrix = ["--matrix", str(project.matrix)]
    assert main(["run", *matrix, "--commit", commits[-1], "--seed", "3"]) == 1
    options = ["--from", "results", "--good", commits[0], "--results", "bisect", "--json", str(project.json)]
    assert main(["bisect", *matrix, *options]) == 0
    assert project.answer["culprit"] == commits[3]
    records = list(project.folder.glob("bisect/**/chat.json"))
    assert {json.loads(record.read_text())["stress"]["seed"] for record in records} == {3}
