"""`tokendyno ab` on the scripted server."""

import json

import pytest

from tests.analysis.diagnosis.made_records import batched, made
from tests.support import factories
from tests.support.project import UNHURRIED
from tokendyno.analysis.planner import Event
from tokendyno.analysis.sample import assess
from tokendyno.cli import main
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.ranking import RankedVariant, Ranking
from tokendyno.data.store.results import write_record
from tokendyno.jobs.ab.changes import Change, names_of
from tokendyno.jobs.ab.contest import Contest
from tokendyno.jobs.run.executor import Executor
from tokendyno.jobs.run.variants import Side, Variant
from tokendyno.report.ranking import describe_ranking


def ab(project, *options, expect=0):
    output = project.tokendyno("ab", "--json=ranking.json", *options, expect=expect)
    ranking = json.loads((project.folder / "ranking.json").read_text())
    return output, ranking, {variant["name"]: variant for variant in ranking["variants"]}


@pytest.mark.slow
def test_it_names_the_best_and_says_why_another_broke(dyno_project):
    dyno_project.write({"t": dyno_project.scripted(*UNHURRIED, args=["--ttft-ms", "2000"])})
    output, ranking, variants = ab(dyno_project, "--args=--ttft-ms 200", "--args=--crash-after 1")
    assert ranking["best"] == "--ttft-ms 200"
    assert variants["--ttft-ms 200"]["interval"][0] > 0
    assert (variants["--crash-after 1"]["outcome"], variants["--crash-after 1"]["starts"]) == ("crashed", 1)
    assert "illegal memory access" in output
    assert not (dyno_project.folder / "perf_tests/baselines").exists()


@pytest.mark.slow
def test_a_fast_variant_with_wrong_answers_does_not_win(dyno_project):
    dyno_project.write({"t": dyno_project.faulty()})
    _, ranking, variants = ab(dyno_project, "--args=--text bangs --itl-ms 0")
    assert ranking["best"] == "current"
    assert [variant["outcome"] for variant in variants.values()] == ["failed"]


def test_a_row_of_a_sweep_shows_one_step(monkeypatch, tmp_path):
    ttfts_s = {"current": (0.9, 0.9), "tuned": (0.1, 0.9)}  # at each step
    sweep = {"sweep": {"concurrency": [2, 8]}, "concurrency": None, "goodput": {"ttft_ms": 500}}

    def carry_out(_, request, sides_of):
        (side,) = request.sides
        loads = [batched(16, step, ttft_s, 0.01) for step, ttft_s in zip((2, 8), ttfts_s[side], strict=True)]
        record = made(*loads, workload=sweep, start={"id": side})
        write_record(tmp_path, record)
        return Event(request.sides, {record.case.id: [assess(record)]}, {side: record.start})

    monkeypatch.setattr(Executor, "carry_out", carry_out)
    case = made(batched(16, 2, 0.1, 0.01), workload=sweep).case
    case = case.replace(policy=case.policy.replace(side_by_side=False))
    contest = Contest(
        case,
        "highest_good_load",
        dict.fromkeys(ttfts_s, Side(Variant(case.target, Build()))),
        tmp_path,
        Progress(),
    )
    contest.run()
    rows = [line.split() for line in describe_ranking(contest.ranking()).splitlines()[1:3]]
    assert rows[0][:5] + rows[0][6:] == ["1", "tuned", "2", "-", "improved", "187", "100", "ms", "10", "ms"]
    assert rows[1][:4] + rows[1][-3:] == ["2", "current", "0", "-", "-", "-", "-"]


def test_a_variant_that_was_dropped_early_is_not_also_called_inconclusive():
    behind = RankedVariant(name="behind", outcome="inconclusive", rank=2, dropped=True)
    current = RankedVariant(name="current", outcome="pass", rank=1)
    question = {"case": "t/cpu/chat", "metric": "output_tokens_per_s", "tolerance": 0.05}
    ranking = Ranking(**question, best="current", reason="", current=current, variants=[behind])
    assert describe_ranking(ranking).splitlines()[2].split()[:5] == ["2", "behind", "-", "-", "dropped"]


@pytest.mark.slow
def test_with_nothing_sound_it_is_red(dyno_project):
    dyno_project.write({"t": dyno_project.scripted("--exit-at-startup")})
    _, ranking, _ = ab(dyno_project, "--env=A=1", expect=1)
    assert (ranking["best"], ranking["reason"]) == (None, "no variant is sound")


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ([], "there is no variant to try"),
        (["--env=A"], "NAME=VALUE"),
        (["--args='a"], "cannot be split"),
        (["--without=--itl"], "has no argument or variable '--itl'"),
        (["--image=a:1"], "cannot stand in"),
        (["--env=A=1", "--metric=tpot"], "unknown metric 'tpot'"),
        (["--env=A=1", "--case=t/cpu/burst"], "0 timed cases"),
    ],
)
def test_bad_input_is_refused_before_any_start(dyno_project, monkeypatch, capsys, options, problem):
    dyno_project.write({"t": dyno_project.scripted(workloads=["chat", "burst"])})
    monkeypatch.chdir(dyno_project.folder)
    assert main(["ab", *options]) == 2
    assert problem in capsys.readouterr().err
    assert dyno_project.starts == []


def test_an_argument_takes_the_place_of_the_targets_own():
    target = factories.target(args=["--threads", "1", "--eager", "--batch=8"])
    assert Change("args", "--threads 4 --batch 2").applied_to(target).args == (
        "--eager",
        *("--threads", "4", "--batch", "2"),
    )
    assert Change("without", "--eager").applied_to(target).args == ("--threads", "1", "--batch=8")


def test_names_are_distinct_and_hold_no_secret():
    changes = [Change("args", "--api-key hunter2222"), Change("env", "HF_TOKEN=hunter2222")] * 2
    names = names_of(changes, "current")
    assert len(set(names)) == 4
    assert "hunter2222" not in "".join(names)
