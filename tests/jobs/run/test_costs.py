import json
import re

import pytest

from tests.support import factories as make
from tests.support.real import ROOT
from tokendyno.cli import main
from tokendyno.data.launch import Build
from tokendyno.data.nights import Point
from tokendyno.data.specs import Hardware, Policy
from tokendyno.jobs.run.costs import cost_of

GPUS = make.target(hardware=Hardware(name="h100", accelerator="nvidia"), devices=2)
CASE = make.case(target=GPUS, policy=Policy(linger_s=0))


def cost(baseline=None, history=None, *, case=CASE, accept=False):
    return cost_of([case], {case.id: baseline} if baseline else {}, history or {}, [], accept=accept)


def measured(**fields):
    baseline = make.baseline({"startup_s": 100, "requests_per_s": 1})
    return baseline.replace(workload=CASE.workload, starts=[baseline.starts[0].replace(seconds=20)], **fields)


def test_a_baseline_gives_the_cost_and_the_budget_the_worst():
    found = cost(measured())
    assert (found.expected, found.devices, found.guessed) == (120, 2, ())
    assert 120 + 3600 < found.worst < 120 + 3600 + 600
    assert cost(measured(), accept=True).expected == 5 * 120


def test_what_was_never_measured_is_called_a_guess():
    assert cost().guessed == ("start-up", CASE.workload_name)
    longer = CASE.replace(workload=CASE.workload.replace(prompts=999))
    assert cost(measured(), case=longer).guessed == (CASE.workload_name,)


def test_recent_nights_count_before_all_else():
    points = [Point(make.NOON, "pass", {"startup_s": 1}, Build(), seconds, "") for seconds in (50, 60, 4000)]
    found = cost(history={CASE.id: points})
    assert (found.expected, found.guessed) == (60, ())


def test_list_adds_up_only_what_the_same_options_would_run(capsys):
    assert main(["list", f"--matrix={ROOT}/perf_tests/matrix.yaml", "-m", "h100"]) == 0
    output = capsys.readouterr().out
    assert re.search(r"in all: expected \d+ min \([\d.]+ device-hours\), at worst", output)
    assert "4 of 4 targets' costs rest on a guess" in output
    assert output.count("  cost: expected") > 4


@pytest.mark.parametrize(
    ("gap_ms", "keys", "shape", "minutes"),
    [
        (None, {"prompts": 5000}, "200 lines, .* all at once", 2),
        (3000, {}, "200 lines, .* over 10 min at 1 times", 12),
        (3000, {"replay_until_s": 9000, "replay_speed": 2}, "200 lines, .* over 5 min at 2 times", 7),
        (3000, {"prompts": 100, "rate": 5}, "100 lines, .* 5 a second", 2),
    ],
)
def test_a_replay_is_sized_from_its_file(dyno_project, monkeypatch, capsys, gap_ms, keys, shape, minutes):
    times = ({"timestamp": gap_ms * line} if gap_ms else {} for line in range(200))
    lines = [json.dumps({"prompt": "Name a river.", "max_tokens": 8} | at) for at in times]
    (dyno_project.folder / "perf_tests/day.jsonl").write_text("\n".join(lines))
    dyno_project.write(
        {"t": dyno_project.scripted(workloads=["day"])}, {"day": {"replay": "day.jsonl"} | keys}
    )
    monkeypatch.chdir(dyno_project.folder)
    assert main(["list"]) == 0
    assert re.search(f"t/cpu/day: {shape}.*\n  cost: expected {minutes} min", capsys.readouterr().out)
