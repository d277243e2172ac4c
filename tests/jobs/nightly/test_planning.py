from datetime import timedelta

import pytest

from tests.support import factories as make
from tokendyno.cli import main
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.data.launch import Build
from tokendyno.data.nights import Plan, Point
from tokendyno.data.specs import Comparison, Hardware, Recipe, Track
from tokendyno.data.verdicts import Outcome
from tokendyno.jobs.nightly import planning
from tokendyno.jobs.nightly.pull_requests import pull_request_in_checkout


def case(target, workload="chat", hardware=make.H100, **fields):
    return make.case(target=make.target(id=target, hardware=hardware, **fields), workload_name=workload)


def test_shards_are_balanced_by_hardware_and_keep_targets_whole():
    labelled = Hardware(name="cpu", accelerator="cpu", runs_on=("ubuntu-latest",))
    cases = [case("a"), case("a", "long"), case("b"), case("c"), case("d"), case("e", hardware=labelled)]
    seconds = dict(zip((one.id for one in cases), (30, 30, 50, 40, 30, 500), strict=True))
    shards = planning.shards_of(cases, (), seconds, 100)
    assert [(shard.name, shard.runs_on, shard.cases) for shard in shards] == [
        ("h100-1", ("self-hosted", "h100"), ("a/chat", "a/long", "d/chat")),
        ("h100-2", ("self-hosted", "h100"), ("b/chat", "c/chat")),
        ("cpu-1", ("ubuntu-latest",), ("e/chat",)),
    ]


def test_compared_targets_share_a_runner_if_they_can():
    cases = [case("a"), case("b"), case("c"), case("d"), case("e", hardware=make.CPU)]
    claims = [
        Comparison(name=a + b, case=f"{a}/chat", against=f"{b}/chat") for a, b in ("ac", "dc", "be", "az")
    ]
    shards = planning.shards_of(cases, claims, {one.id: 1 for one in cases}, 1)
    assert [shard.cases for shard in shards] == [("a/chat", "c/chat", "d/chat"), ("b/chat",), ("e/chat",)]


@pytest.mark.parametrize("kinds", [1, 3, 256])
def test_no_more_jobs_than_github_allows(kinds):
    hardware = [Hardware(name=f"h{number}", accelerator="cpu") for number in range(kinds)]
    cases = [case(f"t{number}", hardware=hardware[number % kinds]) for number in range(1000)]
    shards = planning.shards_of(cases, (), {one.id: 600 for one in cases}, 60)
    assert 250 <= len(shards) <= 256
    assert sorted(name for shard in shards for name in shard.cases) == sorted(one.id for one in cases)


def test_a_long_or_lost_night_does_not_set_the_expected_duration():
    nights = [(10, {"m": 1}), (900, {"m": 1}), (12, {"m": 1}), (1, {}), (1, {}), (1, {})]
    points = [
        Point(make.NOON + timedelta(day), Outcome.PASS, metrics, Build(), seconds, "")
        for day, (seconds, metrics) in enumerate(nights)
    ]
    assert planning.expected_seconds([case("a"), case("new")], {"a/chat": points}) == {
        "a/chat": 12,
        "new/chat": 12,
    }


def test_a_shards_time_is_shown_only_where_nights_measured_it():
    cases = [case("a"), case("new")]
    shards = planning.shards_of(cases, (), {one.id: 600 for one in cases}, 600)
    assert planning.describe_plan(Plan(shards=shards), {"a/chat": 600}).splitlines() == [
        "h100-1: 1 case, about 10 min, on [self-hosted, h100]",
        "h100-2: 1 case, on [self-hosted, h100]",
    ]


def test_a_pull_request_that_would_start_the_same_code_twice_gets_no_plan(tmp_path, monkeypatch, git):
    git(tmp_path, "init", "-q")
    git(tmp_path, "commit", "-q", "--allow-empty", "-m", "One")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="the same code for every revision"):
        pull_request_in_checkout([case("a", build=Recipe(repo=str(tmp_path)))], "HEAD")


def test_a_base_without_a_pull_request_is_refused(capsys):
    assert main(["nightly", "plan", "--base=main"]) == 2
    assert "add --pull-request" in capsys.readouterr().err


def test_a_moving_branch_is_resolved_once_for_all_targets(monkeypatch):
    tips = iter("12")
    monkeypatch.setattr(planning, "pin", lambda target: Build(commit=next(tips)) if target.track else Build())
    tracked = {"track": Track(branch="main"), "build": Recipe(repo="r")}
    cases = [case("a", **tracked), case("b", name="b", **tracked), case("fixed")]
    assert planning.pinned_builds(cases) == {"a": Build(commit="1"), "b": Build(commit="1")}


def test_a_build_that_cannot_be_resolved_is_left_to_the_shards(tmp_path, capsys, monkeypatch):
    def refuse(target):
        raise RunnerError("the registry wants a login")

    monkeypatch.setattr(planning, "pin", refuse)
    assert planning.pinned_builds([case("a", track=Track(image="i"))]) == {}
    assert capsys.readouterr().out.startswith("::warning::")
