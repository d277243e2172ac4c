import json
import math
import multiprocessing
import random
from datetime import timedelta
from itertools import combinations, pairwise
from statistics import median

import pytest

from tests.support import factories as make
from tokendyno.analysis.steps import SHORTEST_LEVEL, change_points, find_steps
from tokendyno.data.known import FaultState, FaultSummary, Severity
from tokendyno.data.launch import Build
from tokendyno.data.nights import RECENT_NIGHTS, Point
from tokendyno.data.store.history import append_night, read_history, read_recent
from tokendyno.data.verdicts import CaseResult, Outcome, Summary

RATE = "output_tokens_per_s"


def night(day, value=100.0, **fields):
    defaults = {
        "id": "t/cpu/chat",
        "outcome": Outcome.PASS,
        "metrics": {RATE: value, "ttft_ms.p50": None},
        "seconds": 12.34,
        "case": make.case(),
        "provenance": make.provenance(build=Build(commit=f"{day:040x}", checkout="/somewhere")),
    }
    return Summary(started_at=make.NOON + timedelta(days=day), cases=[CaseResult(**{**defaults, **fields})])


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


def test_nights_come_back_in_time_order_without_what_was_not_measured(tmp_path):
    for day in (400, 1, 0):
        append_night(tmp_path, night(day, 100.123456 + day))
    points = read_history(tmp_path)["t/cpu/chat"]
    assert [point.metrics for point in points] == [{RATE: 100.12}, {RATE: 101.12}, {RATE: 500.12}]
    assert (points[1].build, points[1].seconds) == (Build(commit=f"{1:040x}"), 12.3)


def test_the_recent_nights_and_the_last_fault_are_read_without_the_rest(tmp_path, capsys):
    fault = {"outcome": Outcome.CRASHED, "trouble": FaultState(seen=FaultSummary(severity=max(Severity)))}
    append_night(tmp_path, night(0, id="weekly/cpu/chat"))
    for day in range(1, 50):
        append_night(tmp_path, night(day, **(fault if day in (3, 5, 7) else {})))
    append_night(tmp_path, night(7))  # its job was run again, and passed
    whole, recent = read_history(tmp_path), read_recent(tmp_path, ["t/cpu/chat", "weekly/cpu/chat"])
    assert recent["t/cpu/chat"] == [whole["t/cpu/chat"][4], *whole["t/cpu/chat"][-RECENT_NIGHTS:]]
    assert recent["weekly/cpu/chat"] == whole["weekly/cpu/chat"]
    resumed = read_recent(tmp_path, ["t/cpu/chat"], without=night(5).started_at)
    assert resumed["t/cpu/chat"][0] == whole["t/cpu/chat"][2]
    append_night(tmp_path, night(0, id="other/cpu/chat"))  # in the same second
    assert read_recent(tmp_path, ["weekly/cpu/chat"])["weekly/cpu/chat"] == whole["weekly/cpu/chat"]
    min(files(tmp_path)).write_text("{")
    read_recent(tmp_path, ["t/cpu/chat"])
    assert "going on without one night" in capsys.readouterr().err


def test_a_long_series_has_its_steps_where_they_are():
    noise = random.Random(0)
    values = [noise.gauss(level, 0.01) for level in [0] * 500 + [0.3] * 4 + [0] * 296 + [0.05] * 300]
    assert change_points(values, 0.2) == [500, 504, 800]


def test_the_same_night_is_stored_once_and_a_correction_rewrites_nothing(tmp_path):
    append_night(tmp_path, night(0))
    first = files(tmp_path)
    append_night(tmp_path, night(0))
    assert files(tmp_path) == first
    for value in range(1, 12):  # past ten, where names no longer sort as text
        append_night(tmp_path, night(0, float(value)))
    assert first.items() < files(tmp_path).items()
    assert [point.metrics[RATE] for point in read_history(tmp_path)["t/cpu/chat"]] == [11]


def append_in_step(folder, writer, barrier):
    """Each day, one run of this writer's own and one that all writers share, within the same second."""
    for day in range(10):
        own = night(day, 1.0 + writer)
        own = own.replace(started_at=own.started_at + timedelta(milliseconds=1 + writer))
        for summary in (own, night(day)):
            barrier.wait(timeout=300)
            append_night(folder, summary)


def test_processes_that_append_at_once_lose_no_run_and_store_none_twice(tmp_path):
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(3)
    writers = [context.Process(target=append_in_step, args=(tmp_path, one, barrier)) for one in range(3)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert [point.metrics[RATE] for point in read_history(tmp_path)["t/cpu/chat"]] == [100, 1, 2, 3] * 10
    assert len(list((tmp_path / "2026").iterdir())) == 40  # and so no draft is left


def test_a_run_is_included_once_even_if_stored_under_the_time_of_its_night(tmp_path):
    append_night(tmp_path, night(0))
    shard = night(0).model_copy(update={"started_at": make.NOON + timedelta(minutes=9)})
    assert len(read_history(tmp_path, [shard])["t/cpu/chat"]) == 1
    assert len(read_history(tmp_path, [night(1)])["t/cpu/chat"]) == 2


def test_a_first_night_has_no_history_and_an_empty_night_can_be_stored(tmp_path):
    assert read_history(tmp_path / "absent") == {}
    append_night(tmp_path, Summary(started_at=make.NOON))
    assert read_history(tmp_path) == {}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "has format 99"),
        ({"builds": []}, "does not match"),
        ({"at": "soon"}, "damaged at `at`"),
    ],
)
def test_a_damaged_or_newer_night_is_named_and_left_out(tmp_path, capsys, change, message):
    append_night(tmp_path, night(0))
    (path,) = files(tmp_path)
    path.write_text(json.dumps({**json.loads(path.read_text()), **change}))
    append_night(tmp_path, night(1))
    (points,) = read_history(tmp_path).values()
    assert [point.at for point in points] == [night(1).started_at]
    warning = capsys.readouterr().err
    assert (path.name in warning, message in warning) == (True, True)


def test_only_a_change_of_setup_makes_nights_incomparable():
    others = [
        night(1, provenance=make.provenance(device="Another")),
        night(2, case=make.case(workload=make.workload(prompts=9))),
        night(3, case=make.case(workload=make.workload(deadlines={"total_s": 5}))),
    ]
    first, *rest = read_history(None, [night(0), *others])["t/cpu/chat"]
    assert [point.setup == first.setup for point in rest] == [False, False, True]


def series(levels, seed=0):
    noise = random.Random(seed)
    return [
        Point(
            make.NOON + timedelta(days=day),
            Outcome.PASS,
            {RATE: level * math.exp(noise.gauss(0, 0.01))},
            Build(commit=f"{day:010}" * 4),
            1,
            "a",
        )
        for day, level in enumerate(levels)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_found_with_its_commit_range_and_a_spike_is_not(seed):
    (step,) = find_steps(series([100] * 10 + [55] + [100] * 19 + [90] * 10, seed), RATE)
    assert step.builds == "commits 0000000029..0000000030"
    assert step.worse
    assert step.after / step.before == pytest.approx(0.9, abs=0.02)


def test_no_step_spans_a_change_of_setup_or_rests_on_crashes():
    points = series([100] * 10 + [50] * 10)
    for change in ({"setup": "b"}, {"outcome": Outcome.CRASHED}):
        assert find_steps(points[:10] + [point._replace(**change) for point in points[10:]], RATE) == []


def test_a_step_without_a_new_build_points_at_the_runner():
    points = [point._replace(build=Build(digest="sha256:1")) for point in series([100] * 9 + [80] * 9)]
    assert "runner" in find_steps(points, RATE)[0].builds


@pytest.mark.parametrize("value", [0.0, 1.0, 100.0])
def test_a_constant_series_has_no_step(value):
    assert find_steps([point._replace(metrics={RATE: value}) for point in series([1] * 30)], RATE) == []


def test_change_points_are_the_best_fit_and_keep_their_distance():
    def cost(values, edges, penalty):
        parts = [values[begin:end] for begin, end in pairwise([0, *edges, len(values)])]
        if min(map(len, parts)) < SHORTEST_LEVEL:
            return math.inf
        return sum(penalty + sum(abs(value - median(part)) for value in part) for part in parts)

    noise = random.Random(0)
    for _ in range(100):
        values = [noise.choice([0, 0, 1, 5]) + noise.gauss(0, 0.1) for _ in range(noise.randint(3, 11))]
        every_way = (way for count in range(3) for way in combinations(range(1, len(values)), count))
        best = min(cost(values, way, 0.5) for way in every_way)
        assert cost(values, change_points(values, 0.5), 0.5) == pytest.approx(best)
