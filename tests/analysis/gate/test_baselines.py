import json
import multiprocessing
import os
import signal
from datetime import timedelta

import pytest

from tests.support.factories import NOON, baseline, case, provenance, sample, target, workload
from tests.support.planners import followed
from tokendyno.analysis.diagnosis.differences import baseline_caveats
from tokendyno.analysis.gate.accept import accepted, describe_change
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import collect
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.data.answers import Work
from tokendyno.data.evidence import Crash
from tokendyno.data.launch import Build
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.specs import Limits, Policy
from tokendyno.data.store.baselines import read_baseline, update_baseline
from tokendyno.data.verdicts import CaseResult, Finding, Outcome
from tokendyno.data.workload import Deadlines

RATE = "output_tokens_per_s"
LIMITED = sample(findings=[Finding(kind="client_limited", message="the client lagged", disturbs=True)])
CRASH = sample({}, crash=Crash(kind="engine_death", line="gone"))


def night(day, *rates, **fields):
    at = NOON + timedelta(days=day)
    samples = [sample({RATE: rate}, start=f"{day}-{n}", at=at) for n, rate in enumerate(rates)]
    defaults = {"outcome": Outcome.PASS, "case": case(), "provenance": provenance(), "samples": samples}
    return CaseResult(id="t/cpu/chat", **{**defaults, **fields})


def accept(old, result, replace=False):
    return accepted(old, result, None, replace=replace)


def collected(restart, one=None):
    one = one or case()
    return followed(collect([ScreenedCase(one, restart.next(), None)], 5), restart)[one.id]


def test_collecting_redoes_disturbed_starts_a_bounded_number_of_times(starts):
    result = collected(starts([LIMITED, 100, 101, 99, 100, 102]))
    assert (result.outcome, result.starts) == (Outcome.ACCEPTED, 6)
    assert accept(None, night(0, samples=result.samples)).values_of(RATE) == [100, 101, 99, 100, 102]
    stuck = collected(starts([LIMITED]))
    assert (stuck.outcome, stuck.starts) == (Outcome.INCONCLUSIVE, 3)
    assert "the client lagged" in stuck.reason


def test_collecting_stops_at_a_crash_or_a_missed_floor_and_skips_stability(starts):
    for result, expected in [
        (collected(starts([100, CRASH])), ("crashed", 2)),
        (collected(starts(), case(policy=Policy(at_least={RATE: 300}))), ("failed", 3)),
        (collected(starts(), case(workload=workload(stability=True))), ("pass", 1)),
        (collected(starts(), case(policy=Policy(metrics=()))), ("pass", 1)),
    ]:
        assert (result.outcome, result.starts) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"samples": [sample(), CRASH]},
        {"samples": [sample(failed=1)]},
        {"samples": [LIMITED]},
        {"samples": [sample(arm="reference")]},
        {"outcome": Outcome.FAILED},
        {"provenance": None},
    ],
)
def test_unsound_results_cannot_become_baselines(fields):
    with pytest.raises(InputError, match="cannot become a baseline"):
        accept(None, night(0, 100, **fields))


def test_later_nights_are_added_once_and_move_neither_the_level_nor_the_build():
    first = stored = accept(None, night(0, 100, 101, 99, provenance=provenance(build=Build(commit="0"))))
    for day in range(1, 26):
        result = night(day, 100 - day / 10, provenance=provenance(build=Build(commit=str(day))))
        old, stored = stored, accept(stored, result)
    assert (stored.level_starts, stored.provenance) == (first.level_starts, first.provenance)
    assert [start.id for start in stored.starts[3:]] == [f"{day}-0" for day in range(6, 26)]
    assert "added 1 start, dropped the oldest 1, now 23; they count" in describe_change(old, stored, Policy())
    assert "unchanged" in describe_change(stored, accept(stored, result), Policy())


@pytest.mark.parametrize("rates", [[100], [100, 101]])
def test_a_new_level_is_not_pooled_with_one_or_two_starts(rates):
    assert accept(accept(None, night(0, *rates)), night(1, 130)).values_of(RATE) == [130]


def test_a_wild_baseline_is_accepted_with_a_warning():
    calm, wild = (accept(None, night(0, *rates)) for rates in ([99, 100, 101], [598, 918, 3427]))
    assert "warning" not in describe_change(None, calm, Policy())
    assert "ranges from 598 to 3,427, with a tolerance of 5%" in describe_change(None, wild, Policy())


@pytest.mark.parametrize(
    ("result", "replace"),
    [
        (night(1, 99), True),
        (night(1, 90, outcome=Outcome.REGRESSED), True),
        (night(1, 150, 151, 152), False),
        (night(1, 99, case=case(workload=workload(prompts=9))), True),
    ],
)
def test_another_level_or_workload_is_never_pooled(result, replace):
    old = accept(None, night(0, 100, 101, 99))
    new = accept(old, result, replace)
    assert len(new.starts) == len(result.samples)
    assert "replaced 3 starts" in describe_change(old, new, Policy())
    assert "output tokens/s   100 -> " in describe_change(old, new, Policy())


OTHER_BUILD, OTHER_WORKLOAD = provenance(build=Build(commit="new")), case(workload=workload(prompts=9))


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (night(1, 97, outcome=Outcome.REGRESSED), "its outcome was regressed"),
        (night(1, 80, outcome=Outcome.ENVIRONMENT_SHIFTED), "its outcome was environment_shifted"),
        (night(1, 50, 51, 52, outcome=Outcome.ACCEPTED), "output tokens/s is worse"),
        (night(1, 50, outcome=Outcome.INCONCLUSIVE), "output tokens/s is worse"),
        (night(1, 99, case=OTHER_WORKLOAD, provenance=OTHER_BUILD), "nothing shows that this is no slower"),
        (night(1, 99, case=OTHER_WORKLOAD), "nothing tells whether the engine is still the same"),
    ],
)
def test_only_replacing_makes_a_baseline_worse(result, why):
    old = accept(None, night(0, 100, 101, 99))
    with pytest.raises(InputError, match=f"(?s){why}.*--replace"):
        accept(old, result)
    assert accept(old, result, replace=True).anchor == "1-0"


def test_a_gain_in_one_metric_carries_in_no_loss_in_another():
    def starts(day, rate, ttft_ms):
        values = {RATE: rate, "ttft_ms.p50": ttft_ms}
        return night(day, samples=[sample(values, start=f"{day}-{n}") for n in range(5)])

    old = accept(None, starts(0, 100, 100))
    assert accept(old, starts(1, 130, 101)).values_of(RATE) == [130] * 5
    with pytest.raises(InputError, match="TTFT p50 is worse"):
        accept(old, starts(1, 130, 109))


def test_a_slow_night_that_the_reference_cleared_never_lowers_the_level():
    same_build = provenance(build=Build(commit="0"))
    old = accept(None, night(0, 100, 101, 99, provenance=same_build))
    new = accept(old, night(1, 70, provenance=same_build, baseline=old))
    assert (new.level_starts, len(new.starts)) == (old.level_starts, 4)


@pytest.mark.parametrize("replace", [False, True])
def test_a_result_of_a_pull_request_is_never_accepted(replace):
    with pytest.raises(InputError, match="it was judged against main"):
        accept(None, night(0, 100, against="main"), replace)


@pytest.mark.parametrize(
    ("changed", "ran", "prompts", "what"),
    [
        ({"output_tokens": 9}, {}, None, ("workload output_tokens", "8", "9")),
        ({}, {"device": "Other CPU"}, None, ("device", "Test CPU", "Other CPU")),
        ({}, {"target": target(devices=2)}, None, ("device count", "1", "2")),
        ({}, {"model_revision": "b"}, None, ("model revision", "a", "b")),
        ({}, {}, "f00", ("prompt file's SHA-256", None, "f00")),
    ],
)
def test_an_incomparable_baseline_names_the_difference(changed, ran, prompts, what):
    old = baseline({RATE: 1}, provenance=provenance(model_revision="a"))
    now = provenance(**{"model_revision": "a", **ran})
    (difference,) = old.key.differences(MeasurementKey(now, workload(**changed), prompts))
    assert (difference.what, difference.before, difference.after) == what


def test_what_is_under_test_or_incidental_stays_comparable():
    old = baseline({RATE: 1}, provenance=provenance(host="a", driver="550", model_revision="r"))
    now = provenance(target=target(image="new", args=["-x"], limits=Limits(cpus=1)), host="b", driver="570")
    assert old.key.differences(MeasurementKey(now, workload(deadlines=Deadlines(total_s=5)), None)) == ()
    assert len(baseline_caveats(old.provenance, now)) == 3


def test_a_model_may_move_only_if_its_revision_shows_it_to_be_the_same():
    for revision, differences in [("local-1", 0), (None, 1)]:
        old = baseline({RATE: 1}, provenance=provenance(model_revision=revision))
        moved = provenance(target=target(model="/elsewhere/m"), model_revision=revision)
        assert len(old.key.differences(MeasurementKey(moved, workload(), None))) == differences


def test_a_baseline_is_one_small_file_with_a_line_a_start(tmp_path):
    stored = accept(None, night(0, 100.123456, 101))
    path = update_baseline(tmp_path, case(), "NVIDIA H100 80GB HBM3", lambda old: stored)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert path == tmp_path / "nvidia-h100-80gb-hbm3/t/cpu/chat.json"
    assert sum('{"output_tokens_per_s": 10' in line for line in path.read_text().splitlines()) == 2
    assert read_baseline(tmp_path, case(), "NVIDIA H100 80GB HBM3") == stored
    assert stored.values_of(RATE) == [100.12, 101]


def test_another_devices_baseline_is_found_but_never_changed(tmp_path):
    assert read_baseline(tmp_path / "absent", case(), "A") is None
    first, second = baseline({RATE: 1}), baseline({RATE: 2})
    update_baseline(tmp_path, case(), "A", lambda old: first)
    assert read_baseline(tmp_path, case(), "B") == first
    update_baseline(tmp_path, case(), "B", lambda old: old or second)
    assert [read_baseline(tmp_path, case(), device) for device in "AB"] == [first, second]


def test_odd_names_stay_inside_and_apart(tmp_path):
    folder, names = tmp_path / "a/b/baselines", ["..", "../../x", "/x", "", ".", "a b", "a%20b", "é" * 300]
    paths = {
        update_baseline(
            folder, case(target=target(id=name), workload_name=name), name, lambda _: baseline({})
        )
        for name in names
    }
    assert len(paths) == len(names)
    assert all(path.resolve().is_relative_to(folder.resolve()) for path in paths)


@pytest.mark.parametrize(("content", "message"), [("{", "damaged"), (json.dumps({"format": 99}), "upgrade")])
def test_a_damaged_or_newer_baseline_is_an_error_not_an_absence(tmp_path, content, message):
    update_baseline(tmp_path, case(), "A", lambda old: baseline({})).write_text(content)
    with pytest.raises(InputError, match=message):
        read_baseline(tmp_path, case(), "A")


def test_a_folder_that_cannot_be_written_is_the_runners_fault(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RunnerError, match="cannot write"):
        update_baseline(tmp_path / "file", case(), "A", lambda old: baseline({}))


def add_nights(folder, days):
    for day in days:
        update_baseline(folder, case(), "A", lambda old, day=day: accept(old, night(day, 100)))


def die_in_mid_write(folder):
    os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
    add_nights(folder, [1])


def run_processes(function, *argument_lists):
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=function, args=arguments) for arguments in argument_lists]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_writers_side_by_side_lose_nothing(tmp_path):
    assert run_processes(add_nights, *((tmp_path, range(first, 20, 4)) for first in range(4))) == [0] * 4
    assert len(read_baseline(tmp_path, case(), "A").starts) == 20


def test_a_kill_in_mid_write_loses_nothing_and_leaves_nothing_for_long(tmp_path):
    add_nights(tmp_path, [0])
    assert run_processes(die_in_mid_write, (tmp_path,)) == [-signal.SIGKILL]
    assert len(read_baseline(tmp_path, case(), "A").starts) == 1
    add_nights(tmp_path, [2])
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["chat.json"]


def test_added_starts_bring_the_workload_as_it_is_now():
    patient = case(workload=workload(deadlines=Deadlines(progress_s=77)))
    baseline = accept(accept(None, night(0, 100)), night(1, 100, case=patient))
    assert (len(baseline.starts), baseline.workload.deadlines.progress_s) == (2, 77)


def test_an_accept_adds_a_share_of_the_work_that_the_baseline_lacks():
    def with_work(day, **shares):
        work = Work(requests=8, output_tokens=16, output_share=1, **shares)
        result = night(day, 100, 101, 99)
        return result.replace(samples=[one.replace(work=work) for one in result.samples])

    old = accept(None, with_work(0))
    assert accept(old, with_work(1, stuck_share=0.25)).work == old.work.replace(stuck_share=0.25)
