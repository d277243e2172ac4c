"""Fixtures: a repository, and the stand-in for GitHub that it is pushed to."""

import os
import subprocess

import pytest

from tests.support.github import TOKEN, GitHubStandIn


@pytest.fixture(scope="session")
def git():
    def git(folder, *arguments):
        identity = [
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "init.defaultBranch=main",
        ]
        folder.mkdir(parents=True, exist_ok=True)
        return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()

    return git


@pytest.fixture
def github(tmp_path, git, monkeypatch):
    """The stand-in, with the variables of a job that talks to it, and none of a real job's."""
    git(tmp_path / "origin.git", "init", "-q", "--bare")
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    with GitHubStandIn(tmp_path / "origin.git") as server:
        for name, value in (server.variables | {"GITHUB_TOKEN": TOKEN, "GITHUB_RUN_ID": "1"}).items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def project(tmp_path, git, github, monkeypatch):
    """The current folder: a checkout of the stand-in's repository."""
    folder = tmp_path / "project"
    git(folder, "init", "-q")
    git(folder, "remote", "add", "origin", str(github.origin))
    git(folder, "commit", "-q", "--allow-empty", "-m", "Begin")
    git(folder, "push", "-q", "origin", "main")
    monkeypatch.chdir(folder)
    return folder
