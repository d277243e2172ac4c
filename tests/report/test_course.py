"""A change over the history is right or absent, and a step says why."""

import math
import random
from datetime import date, timedelta

import pytest

from tests.report import made_up
from tests.support import factories as make
from tests.support.histories import History
from tests.support.nights import Nights
from tokendyno.analysis.causes import milestones
from tokendyno.analysis.course import MONTH, Period, course_of
from tokendyno.analysis.steps import find_steps
from tokendyno.cli import main
from tokendyno.common import secrets
from tokendyno.data.catalog import COST, OF_A_SEARCH, OF_POOLING
from tokendyno.data.launch import Build
from tokendyno.data.nights import Accepted, Point
from tokendyno.data.specs import Policy
from tokendyno.data.store.history import append_night, read_history
from tokendyno.data.verdicts import CaseResult, Finding, Outcome, Summary
from tokendyno.launch.builds.repository import last_subjects
from tokendyno.report.courses import case_course, trends

RATE, TTFT = made_up.RATE, "ttft_ms.p50"
PERIOD = Period(make.NOON - MONTH, make.NOON)


def series(levels, metric=RATE, noise=0.01, seed=0, days_apart=1):
    """It ends today."""
    draw = random.Random(seed)
    return [
        Point(
            make.NOON - timedelta(days=age * days_apart),
            Outcome.PASS,
            {metric: level * math.exp(draw.gauss(0, noise))},
            Build(commit=made_up.commit_of(age)),
            1,
            "a",
        )
        for age, level in zip(range(len(levels) - 1, -1, -1), levels, strict=True)
    ]


def edited(points, nights, **fields):
    chosen = points[nights]
    return [point._replace(**fields) if point in chosen else point for point in points]


@pytest.mark.parametrize(("metric", "worse"), [(RATE, True), (TTFT, False), ("lower:toy:waits", False)])
def test_each_change_is_from_its_own_date_and_knows_which_way_is_better(metric, worse):
    course = course_of(series([200] * 30 + [100] * 40 + [69] * 10, metric), metric, PERIOD)
    month, start = course.in_period, course.since_start
    assert (month.before, month.after, start.before) == pytest.approx((100, 69, 200), rel=0.02)
    assert (month.clear, month.worse) == (True, worse)


def test_a_slow_slide_weekly_runs_and_a_counter_that_leaves_zero_all_show():
    slide = course_of(series([100 * 0.996**day for day in range(90)], noise=0.003), RATE, PERIOD).in_period
    assert (slide.clear, slide.after / slide.before) == (True, pytest.approx(0.996**30, abs=0.025))
    weekly = course_of(series([100] * 9 + [70] * 3, days_apart=7), RATE, PERIOD).in_period
    assert (weekly.clear, weekly.after) == (True, pytest.approx(70, rel=0.02))
    counter = course_of(series([0] * 40 + [12] * 5, "lower:retries"), "lower:retries", PERIOD).in_period
    assert (counter.size, counter.worse, counter.clear) == ("up from 0", True, True)


@pytest.mark.parametrize("odd", [(0,), (0, 1), (29, 30), (30,), (59,)])
def test_one_or_two_odd_nights_are_no_level(odd):
    course = course_of(series([50 if 59 - day in odd else 100 for day in range(60)]), RATE, PERIOD)
    assert (course.steps, course.in_period.clear, course.since_start.clear) == ([], False, False)
    assert (course.in_period.before, course.in_period.after) == pytest.approx((100, 100), rel=0.02)


@pytest.mark.parametrize(("noise", "speeds"), [(0.02, [100]), (0.08, [100]), (0.01, [100, 79])])
def test_noise_and_two_speeds_are_hardly_ever_called_a_change(noise, speeds):
    levels = (random.Random(-seed).choices(speeds, k=60) for seed in range(200))
    drawn = (series(one, noise=noise, seed=seed) for seed, one in enumerate(levels))
    assert sum(course_of(points, RATE, PERIOD).in_period.clear for points in drawn) <= 2


def test_a_short_series_that_flips_between_two_speeds_has_not_changed():
    flipping = series([100, 100, 100, 100, 79, 100, 100, 79, 79, 100, 79, 79, 79, 79])
    assert not course_of(flipping, RATE, PERIOD).since_start.clear
    assert course_of(series([100] * 3 + [79] * 3), RATE, PERIOD).since_start.clear


@pytest.mark.parametrize(
    ("points", "why"),
    [
        (series([100] * 10 + [50] * 10), "history too short"),
        (series([100]), "history too short"),
        (edited(series([100] * 50 + [50] * 10), slice(50, None), setup="b"), "set-up changed"),
        (edited(series([100] * 60), slice(-1, None), setup="b"), "set-up changed"),
        (edited(series([100] * 60), slice(-3, None), outcome=Outcome.CRASHED), "no sound run lately"),
        (edited(series([100] * 55 + [300] * 5), slice(-5, None), sound=False), "no sound run lately"),
        (series([100] * 90)[:20] + series([50] * 10), "too few runs"),
        (edited(series([100] * 59 + [70]), slice(-1, None), outcome=Outcome.REGRESSED), "just changed"),
        (series([100] * 90)[:70], "no run near that date"),
    ],
)
def test_a_change_that_cannot_be_known_is_absent_and_says_why(points, why):
    assert course_of(points, RATE, PERIOD).in_period == why


def test_the_start_is_that_of_the_present_setup():
    points = edited(series([30] * 40 + [100] * 10 + [80] * 10), slice(40), setup="older")
    start = course_of(points, RATE, PERIOD).since_start
    assert (start.since, start.before) == (points[40].at, pytest.approx(100, rel=0.02))


def causes(points, *bisects):
    return [
        one.causes + one.builds for one in milestones("t/chat", points, find_steps(points, RATE), bisects)
    ]


def test_a_reason_belongs_to_the_step_that_it_followed():
    points = series([100] * 20 + [80] * 20 + [60] * 60)
    why = Accepted(on=date(2026, 1, 1), reason="safer")

    def told(points):
        return ["accepted: safer" in some for some in causes(points)]

    assert told(edited(points, slice(23, None), accepted=why)) == [True, False]
    long_after = edited(points, slice(80, None), accepted=why)
    assert told(long_after) == [False, False]
    assert told(edited(long_after, slice(40, 80), outcome=Outcome.REGRESSED)) == [False, True]


def test_a_new_version_hides_no_commits_and_a_new_driver_hides_no_new_workload():
    old = edited(series([100] * 9 + [80] * 9), slice(9), settings={"engine version": "1", "driver": "5"})
    upgraded = edited(old, slice(9, None), settings={"engine version": "2", "driver": "5"})
    assert [line.split()[0] for line in causes(upgraded)[0]] == ["commits"]
    moved = edited(old, slice(9, None), setup="b", settings={"engine version": "1", "driver": "6"})
    assert causes(moved) == [["another workload", "driver 5 -> 6"]]


def test_a_culprit_belongs_to_the_one_step_in_its_range():
    points, answer = series([100] * 20 + [80] * 20 + [60] * 11), made_up.bisected("t/chat", 10)
    first, second = causes(points, answer)
    assert second[0] == f"culprit {answer.culprit[:10]} {made_up.CULPRIT}"
    assert [line.split()[0] for line in first] == ["commits"]
    over_both = answer.replace(good=made_up.bisected("t/chat", 45).good)
    assert causes(points, over_both, answer.replace(metric=TTFT)) == causes(points)
    assert causes(points, answer.replace(case="u/chat"))[1][0].endswith("(bisected on u/chat)")


def test_the_subjects_are_those_of_the_commits_between_two_nights(tmp_path):
    history = History(tmp_path / "engine")
    good, _, bad = (history.commit(subject) for subject in ("Serve", "Sort", "Tidy"))
    subjects = last_subjects(str(history.folder), bad)
    points = edited(series([100] * 9 + [80] * 9), slice(9), build=Build(commit=good))
    (found,) = causes(edited(points, slice(9, None), build=Build(commit=bad), subjects=subjects))
    assert [line.split()[-1] for line in found] == ["Tidy", "Sort"]
    assert last_subjects(str(history.folder), "f" * 40) == last_subjects(str(tmp_path / "none"), bad) == {}


def test_a_night_keeps_settings_without_secrets_and_knows_what_was_unsound(tmp_path, monkeypatch):
    monkeypatch.setattr(secrets, "_known", {"planted-secret"})
    target = make.target(args=["--api-key", "hidden-by-place", "--slots=4"], env={"HF_TOKEN": "by-its-name"})
    lag = make.sample(findings=[Finding(kind="client_limited", message="", disturbs=True)])
    result = CaseResult(
        id="t/cpu/chat",
        outcome=Outcome.PASS,
        provenance=make.provenance(target=target, build=Build(commit="abc")),
        samples=[lag],
        subjects={"abc": "Use planted-secret"},
        baseline=make.baseline({RATE: 1}, reason="it was planted-secret"),
    )
    append_night(tmp_path, Summary(started_at=make.NOON, cases=[result]))
    (text,) = (path.read_text() for path in tmp_path.rglob("*.json"))
    assert [one for one in ("planted-secret", "hidden-by-place", "by-its-name") if one in text] == []
    (point,) = read_history(tmp_path)["t/cpu/chat"]
    assert (point.settings["argument --slots"], point.sound, list(point.subjects)) == ("4", False, ["abc"])
    assert point.accepted.reason.startswith("it was ")


@pytest.mark.parametrize(
    ("moves", "answer", "counts"),
    [
        ({RATE: 130}, "Yes", "1 better"),
        ({TTFT: 130}, "No", "1 worse"),
        ({RATE: 130, TTFT: 130}, "In part", "1 mixed"),
        ({COST: 50}, "About the same", "1 with no clear change"),
    ],
)
@pytest.mark.parametrize("policy", [Policy(), Policy(metrics=(COST,))])
def test_the_answer_weighs_every_metric_of_speed_and_not_the_price(moves, answer, counts, policy):
    target = make.target(hardware=make.CPU.replace(price_per_hour=2))
    result = CaseResult(id="t/cpu/chat", outcome=Outcome.PASS, case=make.case(target=target, policy=policy))
    usual = dict.fromkeys(result.headline, 100)
    points = edited(
        edited(series([1] * 50), slice(40), metrics=usual), slice(40, None), metrics=usual | moves
    )
    month, _ = trends([case_course(result, points, PERIOD)], PERIOD)
    assert (month.answer, month.counts) == (answer, counts)


def test_a_fresh_regression_keeps_the_answer_from_being_a_plain_yes():
    fell = edited(series([100] * 59 + [70]), slice(-1, None), outcome=Outcome.REGRESSED)
    result = CaseResult(id="t/cpu/chat", outcome=Outcome.PASS)
    cases = [case_course(result, points, PERIOD) for points in (fell, series([100] * 50 + [130] * 10))]
    month, _ = trends(cases, PERIOD)
    assert (month.answer, month.counts) == ("Yes, until just now", "1 better, 1 not compared (just changed)")


def test_two_dates_choose_what_is_compared(tmp_path, capsys):
    results = [made_up.result(tmp_path, f"{name}/gpu/chat") for name in ("lost", "gained", "accepted")]
    made_up.run(tmp_path, results)
    history = made_up.write_history(tmp_path / "history", results, 70)

    def report(*dates):
        status = main(["report", str(tmp_path), f"--history={history}", *dates])
        return status, "".join(capsys.readouterr()).partition("than at the start")[0]

    _, text = report("--since=2025-11-01", "--until=2025-12-01")
    assert "Faster on 1 Dec 2025 than on 1 Nov 2025? No" in text
    assert ("1 worse, 2 with no clear change" in text, made_up.REASON in text) == (True, True)
    assert "1 better, 2 with no clear change" in report("--since=2025-12-01", "--until=2025-12-17")[1]
    assert "Not known\n\nCases: 3 not compared (history too short)" in report("--since=2024-01-01")[1]
    status, text = report("--since=2025-12-01", "--until=2025-11-01")
    assert (status, "is not before" in text) == (2, True)


@pytest.mark.parametrize("accepting", [("run", "--case=t", "--accept"), ("accept", "results")])
def test_the_changed_setting_and_the_reason_for_accepting_reach_the_page(tmp_path, monkeypatch, accepting):
    nights = Nights(tmp_path, monkeypatch, tracked=False)
    assert nights.run("--reason=none") == 2
    nights.run("--accept")
    for _ in range(4):
        nights.run("--history=history")
    nights.target["args"] = ["--slow"]
    assert nights.run("--history=history") == 1
    assert nights.tokendyno(*accepting, "--replace", "--reason=safer <b>\nsampling") == 0
    for _ in range(3):
        assert nights.run("--history=history") == 0
    assert nights.tokendyno("report", "results", "--history=history", "--html=page.html") == 0
    page = (tmp_path / "page.html").read_text()
    assert "accepted: safer &lt;b&gt; sampling; argument --slow (none) → set" in page
    nights.run("--accept", "--replace")
    assert nights.baseline.reason == ""


@pytest.mark.parametrize(
    ("keys", "gated", "main_metric"),
    [
        ({"api": "embeddings", "output_tokens": None}, OF_POOLING, "input_tokens_per_s"),
        ({"sweep": {"concurrency": "auto"}, "goodput": {"ttft_ms": 9}}, OF_A_SEARCH, "highest_good_load"),
        ({}, ["lower:toy:waits"], "lower:toy:waits"),
    ],
)
def test_every_kind_of_case_is_followed_by_its_own_metric(keys, gated, main_metric):
    case = make.case(workload=make.workload(**keys), policy=Policy(metrics=gated))
    result = CaseResult(id=case.id, outcome=Outcome.PASS, case=case)
    course = case_course(result, series([100] * 40 + [50] * 10, main_metric), PERIOD)
    month, _ = trends([course], PERIOD)
    assert course.telling.metric == main_metric
    assert month.answer == ("Yes" if main_metric.startswith("lower") else "No")
