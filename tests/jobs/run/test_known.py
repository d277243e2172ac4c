"""Faults that the matrix lists under `known`."""

import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from tests.support import factories as make
from tests.support.nights import Nights
from tests.support.simulated_engine import Faults
from tokendyno.analysis.gate.case_state import CaseState
from tokendyno.analysis.gate.known_faults import with_known, with_known_cases
from tokendyno.data.evidence import Crash
from tokendyno.data.known import KnownEntry
from tokendyno.data.specs import Comparison
from tokendyno.data.store.files import write_model
from tokendyno.data.verdicts import (
    CaseResult,
    ComparisonResult,
    Finding,
    LimitVerdict,
    MetricVerdict,
    Summary,
)

TODAY = date(2030, 1, 10)
ENTRY = KnownEntry(case="*", until=TODAY, why="upstream")
RATE = "output_tokens_per_s"


def result(outcome, **fields):
    return CaseResult(id="a/chat", outcome=outcome, case=make.case(), **fields)


def slower(share, outcome="regressed", metric=RATE):
    figures = {
        "baseline": 100,
        "change": -share,
        "interval": (-share - 0.02, -share + 0.02),
        "tolerance": 0.05,
    }
    if metric != RATE:
        figures |= {"change": share, "interval": (share - 0.02, share + 0.02)}
    return result(outcome, verdicts=[MetricVerdict(metric=metric, outcome=outcome, **figures)])


def below_floor(value):
    figures = {"kind": "at_least", "limit": 100, "value": value, "interval": (value - 1, value + 1)}
    return result("failed", limits=[LimitVerdict(metric=RATE, outcome="failed", **figures)])


def failing(requests):
    return result("failed", samples=[make.sample(completed=100 - requests, failed=requests)])


def wrong(kind):
    return result("failed", samples=[make.sample(findings=[Finding(kind=kind, message="", fails=True)])])


OUT_OF_MEMORY = result("crashed", crash=Crash(kind="out_of_memory", line=""))
CRASHED, GOOD = result("crashed", crash=Crash(kind="hang", line="")), result("pass")


def after(*results):
    state = CaseState()
    for one in results:
        state = state.after(make.NOON, one.outcome, one.trouble)
    return state


def excused(before, *since, entry=ENTRY):
    """Of the results since the entry was written."""
    found = [with_known(before, None, after(), TODAY)]
    for one in since:
        found.append(with_known(one, entry, after(*found), TODAY))
    return [one.excused for one in found[1:]]


@pytest.mark.parametrize(
    ("before", "since", "expected"),
    [
        (slower(0.2), [slower(0.22), slower(0.4), slower(0.4), slower(0.2)], [True, False, False, True]),
        (slower(0.2), [slower(0.25), slower(0.3), slower(0.35)], [True, False, False]),  # no creeping
        (GOOD, [slower(0.2), GOOD, slower(0.2), slower(0.4)], [True, False, True, False]),
        (slower(0.2), [CRASHED, failing(1)], [False, False]),
        (CRASHED, [CRASHED, failing(1), slower(0.5)], [True, False, False]),
        (slower(0.2), [slower(0.06, metric="ttft_ms.p50")], [False]),
        (GOOD, [CRASHED, CRASHED], [False, False]),  # the entry's glob was meant for another case
        (CRASHED, [GOOD, CRASHED, OUT_OF_MEMORY], [False, True, False]),
        (failing(2), [wrong("wrong_answers")], [False]),
        (wrong("wrong_answers"), [wrong("wrong_answers"), wrong("fewer_tokens")], [True, False]),
        (below_floor(80), [slower(0.9)], [False]),
        (below_floor(80), [below_floor(79), below_floor(50)], [True, False]),
        (failing(2), [failing(5), failing(20), failing(90)], [True, False, False]),
        (slower(0.2), [result("error"), result("inconclusive"), result("no_baseline")], [False] * 3),
        (slower(0.06), [slower(0.04, "inconclusive"), slower(0.3, "inconclusive")], [True, False]),
        (CRASHED, [slower(0.04, "inconclusive")], [False]),
    ],
)
def test_a_fault_is_excused_only_as_bad_as_it_was(before, since, expected):
    assert excused(before, *since) == expected


def test_its_last_day_is_excused_and_the_next_is_not():
    assert excused(GOOD, slower(0.2), entry=ENTRY.replace(until=TODAY - timedelta(1))) == [False]


def test_editing_the_entry_accepts_the_fault_as_it_then_stands():
    first = with_known(slower(0.2), ENTRY, after(), TODAY)
    worse = with_known(slower(0.4), ENTRY, after(first), TODAY)
    assert with_known(slower(0.4), ENTRY.replace(why="two bugs"), after(first, worse), TODAY).excused


@pytest.mark.parametrize(("outcome", "expected"), [("inconclusive", True), ("failed", False)])
def test_a_known_fault_of_the_other_side_excuses_only_an_undecided_claim(outcome, expected):
    claim = Comparison(name="claim", case="ours", against="theirs", metric=RATE)
    cases = {"ours": GOOD, "theirs": with_known(CRASHED, ENTRY, after(), TODAY)}
    assert with_known_cases(ComparisonResult(comparison=claim, outcome=outcome), cases).excused == expected


def test_an_excused_case_does_not_excuse_the_run():
    cases = [with_known(CRASHED, ENTRY, after(), TODAY), slower(0.2)]
    statuses = [
        Summary(started_at=make.NOON, cases=some).exit_status(strict=True) for some in (cases[:1], cases)
    ]
    assert statuses == [0, 1]


@pytest.fixture
def nights(tmp_path, monkeypatch):
    nights = Nights(tmp_path, monkeypatch, tracked=True)
    assert nights.run("--accept") == 0
    return nights


@pytest.mark.parametrize(
    "fault",
    [
        Faults(pace=2),
        Faults(answers="other"),
        Faults(answers="?"),
        Faults(failing=0.25),
        Faults(crash="hang"),
    ],
    ids=str,
)
def test_the_very_fault_stays_excused_night_after_night_and_in_a_pull_request(nights, fault):
    nights.install(fault)
    assert nights.run() == 1
    nights.list_as_known()
    assert [nights.run("--strict") for _ in range(2)] == [0, 0]
    assert nights.run(f"--commit={nights.head}") == 0
    assert nights.run(f"--commit={nights.head}", f"--against={nights.head}") == 0
    assert nights.run(f"--commit={nights.head}", f"--against={nights.commit(Faults())}") == 1
    assert "not excused: beside the reference build" in nights.result.known.note


@pytest.mark.parametrize("memory", [[], ["--history=history"]])
def test_an_entry_that_has_met_no_fault_excuses_no_later_one(nights, memory):
    nights.list_as_known()
    assert nights.run(*memory) == 0
    if memory:
        shutil.rmtree("results")
    nights.install(Faults(pace=2))
    assert nights.run(*memory) == 1
    nights.list_as_known("slower, and that is known now")
    assert nights.run(*memory) == 0


def test_a_fault_of_both_builds_hides_no_refused_questions(nights):
    nights.list_as_known()
    base, pull = (nights.commit(Faults(answers=name, failing=0.25)) for name in ("right", "refused"))
    assert nights.run(f"--commit={pull}", f"--against={base}") == 1


def test_another_build_never_says_what_an_entry_stands_for(nights):
    shutil.rmtree("results")
    nights.list_as_known()
    assert nights.run(f"--commit={nights.commit(Faults(crash='hang'))}") == 1


def test_a_comparison_that_is_known_to_fail_is_excused_only_where_it_failed_before(nights):
    nights.matrix["comparisons"] = {"faster": {"case": "t/cpu/chat", "against": "u/cpu/chat", "times": 3}}
    assert nights.run() == 1
    nights.list_as_known()
    assert nights.run("--strict") == 0
    nights.matrix["targets"]["u"] = nights.target
    assert (
        nights.run(f"--commit={nights.head}", f"--against={nights.head}") == 0
    )  # the reference fails it too
    nights.matrix["comparisons"]["faster"]["times"] = 1
    nights.matrix["targets"]["t"] = nights.target | {"args": ["--slow"], "reference": {"args": []}}
    nights.matrix["targets"]["u"] = nights.target | {"reference": {"args": []}}
    assert nights.run("--against=reference") == 1


def test_runs_of_other_cases_do_not_make_an_entry_forget(nights):
    nights.install(Faults(pace=2))
    nights.run()
    nights.list_as_known()
    for number in range(101):
        write_model(Path(f"results/runs/9{number}.json"), Summary(started_at=make.NOON))
    nights.install(Faults(pace=4))
    assert nights.run() == 1


@pytest.mark.parametrize("memory", [[], ["--history=history"]])
def test_from_red_to_known_to_worse_to_mended(nights, capsys, memory):
    def run(expect, pace, days=None):
        nights.install(Faults(pace=pace))
        if days:
            nights.matrix["known"] = [entry_for("t", days)]
        if memory:
            shutil.rmtree("results")
        capsys.readouterr()
        assert nights.run(*memory) == expect
        return capsys.readouterr().out

    nights.target["metrics"] = "ttft_ms.p50"
    run(1, pace=2)
    assert "1 regressed (1 known)" in run(0, pace=2, days=2)
    assert nights.result.outcome == "regressed"
    nights.tokendyno("report", "results", "--annotations", "--html=page.html", "--markdown=page.md")
    assert capsys.readouterr().out.count("::warning") == 1
    assert all("s bug" in Path(name).read_text() for name in ("page.html", "page.md"))
    assert "red again, since TTFT p50 is clearly worse" in run(1, pace=4, days=2)
    assert "has passed" in run(1, pace=2, days=-1)
    assert "mended, as far as this run shows" in run(0, pace=1, days=2)


def entry_for(case, days):
    return {"case": case, "until": str(datetime.now(UTC).date() + timedelta(days)), "why": "upstream's bug"}


@pytest.mark.slow
def test_a_known_crash_leaves_pytest_green(dyno_project):
    dyno_project.write({"a": dyno_project.scripted("--crash-after=2")}, known=[entry_for("a", days=2)])
    assert "xfailed" in dyno_project.pytest("--dyno-strict")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"case": "b", "until": "2030-01-01", "why": "x"}, "no case matches 'b'"),
        ({"case": "t", "until": "next week", "why": "x"}, "`until` is not a date"),
        ({"case": "t", "until": "2030-02-30", "why": "x"}, "`until`"),
        ({"case": "t", "until": "2030-01-01"}, "`why` is missing"),
    ],
)
def test_a_bad_entry_is_refused_at_its_place(nights, capsys, entry, message):
    nights.matrix["known"] = [entry]
    assert nights.tokendyno("list") == 2
    output = capsys.readouterr().err
    assert ("matrix.yaml:" in output, message in output) == (True, True)
