import os
import time
from datetime import timedelta

import pytest

from tests.support import factories as make
from tokendyno.cli import main
from tokendyno.data.known import FaultState, FaultSummary, Known
from tokendyno.data.store.bisection import SavedProbes
from tokendyno.data.store.files import write_model
from tokendyno.data.verdicts import CaseResult, Summary


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path / "cache"))
    return tmp_path / "results"


def age(days, *paths):
    for path in paths:
        for one in (path, *path.rglob("*")):
            os.utime(one, (time.time() - 86400 * days,) * 2)


def start(results, name, days):
    (folder := results / "starts" / name).mkdir(parents=True)
    (folder / "engine.log").write_bytes(bytes(1_000_000))
    age(days, folder)


def run(results, name, days, case="a/chat", outcome="pass", **fields):
    """Of one start with that name. The last one made is the latest."""
    start(results, name, days)
    sample = make.sample(start=name, record=f"starts/{name}/chat.json")
    cases = [CaseResult(id=case, outcome=outcome, samples=[sample], **fields)]
    summary = Summary(started_at=make.NOON - timedelta(days), cases=cases)
    for path in (results / f"runs/{1000 - days}.json", results / "summary.json"):
        write_model(path, summary)
        age(days, path)


def bisect(folder, digit, days, **fields):
    write_model(folder / f"bisect-{digit * 12}/probes.json", SavedProbes(key="k", **fields))
    age(days, folder / f"bisect-{digit * 12}")


def left(results):
    return {path.name for path in results.glob("starts/*")}


def test_by_age_but_never_what_is_needed(results, tmp_path, capsys):
    known = Known(until="2030-01-01", why="x", excused=True, note="")
    run(results, "accepted", 90)
    run(results, "bisected", 80)
    run(results, "was-bisected", 70)
    run(
        results,
        "known",
        65,
        "b/chat",
        "regressed",
        known=known,
        trouble=FaultState(seen=FaultSummary(severity=0)),
    )
    run(results, "old", 60)
    run(results, "latest", 50)
    start(results, "of-no-run", 40)
    start(results, "in-progress", 0)
    baseline = make.baseline({"output_tokens_per_s": 1})
    write_model(
        tmp_path / "baselines/cpu/a/chat.json",
        baseline.replace(starts=[baseline.starts[0].replace(id="accepted")]),
    )
    bisect(tmp_path / "cache/bisects", "1", 80, from_starts=["bisected"])
    bisect(results, "2", 70, from_starts=["was-bisected"], finished=True)
    everything = left(results)

    assert main(["prune", "--days=0", "--dry-run"]) == 0
    assert left(results) == everything
    assert main(["prune", "--days=0"]) == 0
    assert everything - left(results) == {"was-bisected", "old", "of-no-run"}
    assert [path.name for path in tmp_path.rglob("bisect-*")] == ["bisect-111111111111"]
    assert len(list(results.glob("runs/*"))) == 3
    output = capsys.readouterr().out
    assert "would remove runs/940.json and its 1 start" in output
    assert "is kept for an open bisect" in output


@pytest.mark.parametrize("option", ["--gb=0.0025", "--days=25"])
def test_the_oldest_go_first(results, option):
    for days in (40, 30, 20, 10):
        run(results, f"day-{days}", days)
    assert main(["prune", str(results), option]) == 0
    assert left(results) == {"day-20", "day-10"}


def test_size_spares_a_run_that_is_going_and_other_projects_bisects(results, tmp_path, capsys):
    run(results, "going", 0)
    write_model(results / "runs/2000.json", Summary(started_at=make.NOON))
    write_model(results / "summary.json", Summary(started_at=make.NOON))
    bisect(tmp_path / "cache/bisects", "1", 80, finished=True)
    assert main(["prune", "--gb=0"]) == 0
    assert (left(results), len(list(tmp_path.rglob("bisect-*")))) == ({"going"}, 1)
    assert "still more than 0 GB" in capsys.readouterr().out


def test_each_cases_last_verdict_and_last_fault_are_remembered_without_their_starts(results):
    run(results, "earlier-fault", 70, "b/chat", "crashed", trouble=FaultState(seen=FaultSummary(severity=2)))
    run(results, "last-fault", 60, "b/chat", "regressed", trouble=FaultState(seen=FaultSummary(severity=0)))
    run(results, "earlier-pass", 50, "b/chat")
    run(results, "last-pass", 40, "b/chat")
    run(results, "latest", 10)
    assert main(["prune", "--days=0"]) == 0
    assert sorted(path.stem for path in results.glob("runs/*")) == ["940", "960", "990"]
    assert left(results) == {"latest"}


def test_the_starts_of_ab_count_and_go(results):
    start(results / "ab", "variant", 30)
    run(results, "latest", 10)
    assert main(["prune", "--gb=0.0015"]) == 0
    assert (left(results / "ab"), left(results)) == (set(), {"latest"})


def test_a_link_is_not_followed_and_other_files_stay(results, tmp_path):
    run(results, "old", 40)
    start(tmp_path / "elsewhere", "mine", 40)
    (results / "starts/old/link").symlink_to(tmp_path / "elsewhere")
    (results / "notes.txt").write_text("mine")
    run(results, "latest", 10)
    assert main(["prune", "--gb=0"]) == 0
    assert (left(results), left(tmp_path / "elsewhere"), (results / "notes.txt").exists()) == (
        {"latest"},
        {"mine"},
        True,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "give --days"),
        ([".", "--days=1"], "not a results folder"),
        (["--days=1", "--baselines=typo"], "there is no folder typo"),
        (["--days=1", "--baselines=damaged"], "the baseline is damaged"),
    ],
)
def test_in_doubt_nothing_goes(results, tmp_path, options, message, capsys):
    run(results, "old", 40)
    run(results, "latest", 10)
    (tmp_path / "damaged/cpu/a").mkdir(parents=True)
    (tmp_path / "damaged/cpu/a/chat.json").write_text("<<<<<<<")
    assert main(["prune", *options]) == 2
    assert (message in capsys.readouterr().err, left(results)) == (True, {"old", "latest"})
