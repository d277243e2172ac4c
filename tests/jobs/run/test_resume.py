import json
import shutil
import signal
from pathlib import Path

import pytest

from tests.support import factories
from tests.support.nights import Nights
from tests.support.project import UNHURRIED, is_running, wait_for
from tests.support.simulated_engine import Faults
from tokendyno.data.evidence import Device
from tokendyno.data.launch import Build
from tokendyno.jobs.run.journal import _key_of
from tokendyno.jobs.run.variants import Side, Variant
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes.process import ProcessRuntime

pytestmark = pytest.mark.slow
ONE_ROUND = {"metrics": "ttft_ms.p50", "max_rounds": 1}


def finished(project):
    return len(list(project.folder.glob("results/resume/*/0*.json")))


def kill_after(project, saved, *command, number=signal.SIGKILL):
    """Gives how many starts were saved by then."""
    before = finished(project)
    with project.begin(*command) as harness:
        wait_for(lambda: finished(project) >= before + saved)
        harness.send_signal(number)
        harness.communicate(timeout=60)
    wait_for(lambda: not any(map(is_running, project.starts)))
    return finished(project) - before


def as_if_killed_at_its_end(folder=Path()):
    (path,) = folder.glob("results/runs/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"finished": False}))


def starts_of(project):
    return {name: [sample["start"] for sample in case["samples"]] for name, case in project.cases.items()}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_accept_goes_on_with_its_own_options(dyno_project, number):
    project = dyno_project
    targets = {name: project.scripted(*UNHURRIED, "--startup-s=0.5", **ONE_ROUND) for name in "abc"}
    project.write(targets)
    saved = kill_after(project, 4, "tokendyno", "run", "--accept", "--case=a", "--case=b", number=number)
    first = json.loads(next(project.folder.glob("baselines/*/a/cpu/chat.json")).read_text())
    project.tokendyno("run", "--resume")
    assert project.outcomes == {"a/cpu/chat": "accepted", "b/cpu/chat": "accepted"}
    assert len(project.starts) == sum(map(len, starts_of(project).values())) - saved
    assert json.loads(next(project.folder.glob("baselines/*/a/cpu/chat.json")).read_text()) == first
    assert (project.summary["finished"], len(list(project.folder.glob("results/runs/*")))) == (True, 1)


@pytest.mark.parametrize("front_end", ["tokendyno run --", "pytest perf_tests --dyno-"])
def test_an_interrupted_accept_offers_a_command_that_goes_on(dyno_project, front_end):
    project = dyno_project
    project.write({"a": project.scripted(*UNHURRIED, "--startup-s=2", **ONE_ROUND)})
    kill_after(project, 1, *f"{front_end}accept".split(), number=signal.SIGINT)
    case = project.cases["a/cpu/chat"]
    assert case["reason"].startswith("the run was interrupted after")
    assert case["next_steps"][0].endswith(f": {front_end}resume")
    with project.begin(*f"{front_end}resume".split()) as harness:
        assert "target 1 of 1, start 3" in harness.communicate()[0]
    assert project.outcomes == {"a/cpu/chat": "accepted"}


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_confirmation_goes_on_under_pytest_and_says_so(simulated_project, side_by_side):
    project = simulated_project
    reference = {"command": project.scripted()["command"]}
    project.write({"a": project.scripted("--ttft-ms=200", reference=reference, side_by_side=side_by_side)})
    project.kill("pytest", "perf_tests", "--dyno-against=reference", when=lambda: finished(project) >= 2)
    made = {path.name for path in project.folder.glob("results/starts/*") if any(path.glob("chat.json"))}
    assert "from before" in project.pytest("--dyno-resume", expect=1)
    resumed = starts_of(project)
    assert project.outcomes == {"a/cpu/chat": "regressed"}
    assert len(made & set(resumed["a/cpu/chat"])) >= (3 if side_by_side else 2)

    as_if_killed_at_its_end(project.folder)
    output = project.tokendyno("run", "--resume", expect=1)
    assert ("starting" in output, "this run was resumed" in output) == (False, True)
    assert starts_of(project) == resumed


@pytest.fixture
def nights(tmp_path, monkeypatch):
    return Nights(tmp_path, monkeypatch, tracked=False)


def test_the_answers_of_a_saved_start_still_count(nights):
    assert nights.kill("--accept", after=8)
    assert nights.tokendyno("run", "--resume") == 0
    answers, launches = nights.baseline.answers.alone, nights.launches
    shutil.rmtree("baselines")
    as_if_killed_at_its_end()
    assert (nights.tokendyno("run", "--resume"), nights.launches) == (0, launches)
    assert answers
    assert nights.baseline.answers.alone == answers


def test_a_start_of_other_settings_or_without_its_record_is_made_again(nights):
    def starts():
        return [result.samples[0].start for result in nights.results.values()]

    targets = nights.matrix["targets"]
    targets["v"] = targets["u"]
    nights.tokendyno("run")
    before = starts()
    nights.target["args"] = ["--other"]
    Path("results", nights.results["u/cpu/chat"].samples[0].record).unlink()
    as_if_killed_at_its_end()
    assert nights.tokendyno("run", "--resume") == 0
    assert [old == new for old, new in zip(before, starts(), strict=True)] == [False, False, True]


def test_what_cannot_be_resumed_is_refused(nights, capsys):
    def refusal(*options):
        assert nights.tokendyno("run", "--resume", *options) == 2
        return capsys.readouterr().err

    assert "no run to resume" in refusal()
    nights.tokendyno("run")
    assert "has finished" in refusal()
    as_if_killed_at_its_end()
    assert "had other cases" in refusal("--case=u")
    assert "had another `accept`" in refusal("--accept")


def test_it_stays_strict_keeps_its_folders_and_still_skips_absent_hardware(nights):
    nights.matrix["hardware"]["gaudi"] = {"accelerator": "gaudi"}
    nights.target["hardware"] = ["cpu", "gaudi"]
    assert nights.tokendyno("run", "--strict", "--history=nights") == 3
    as_if_killed_at_its_end()
    shutil.rmtree("nights")
    assert nights.tokendyno("run", "--resume") == 3
    assert (nights.result.outcome, nights.results["t/gaudi/chat"].outcome) == ("no_baseline", "skipped")
    assert Path("nights").is_dir()


def test_a_crash_that_came_after_a_start_was_saved_still_counts(nights):
    nights.run()
    (path,) = Path("results").glob("starts/*/chat.json")
    crash = {"kind": "engine_death", "line": "it exited"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"crash": crash}))
    as_if_killed_at_its_end()
    assert (nights.tokendyno("run", "--resume"), nights.result.outcome) == (1, "crashed")


@pytest.mark.parametrize("outright", [True, False])
@pytest.mark.parametrize("after", [1, 2])
def test_a_fault_on_disk_stands_and_costs_no_further_start(nights, outright, after):
    nights.run("--accept")
    nights.matrix["workloads"]["later"], nights.target["workloads"] = nights.workload, ["chat", "later"]
    nights.next_start = Faults(failing=0.5)
    assert nights.kill(after=after, outright=outright)
    assert nights.tokendyno("run", "--resume") == 1
    assert (nights.result.reason, nights.result.starts) == ("8 of 16 requests failed: HTTP 500", 1)


@pytest.mark.parametrize("changed", ["nothing", "the program", "the device", "the model revision", "${SIZE}"])
def test_no_start_is_mixed_with_those_of_another_program_device_or_model(
    tmp_path, monkeypatch, capsys, changed
):
    def stand_in(device, revision):
        monkeypatch.setattr(ProcessRuntime, "devices", lambda *_: (Device(id="0", name=device),))
        monkeypatch.setattr(ProcessRuntime, "weights", lambda *_: Weights("m", identity=revision))

    nights = Nights(tmp_path, monkeypatch, tracked=False)
    nights.target["env"] = {"CACHE_SIZE": "${SIZE}"}
    monkeypatch.setenv("SIZE", "1")
    stand_in("A", "1")
    assert nights.kill("--accept", after=8)
    stand_in("B" if changed == "the device" else "A", "2" if changed == "the model revision" else "1")
    monkeypatch.setenv("SIZE", "2" if changed == "${SIZE}" else "1")
    nights.install(Faults(pace=2 if changed == "the program" else 1))
    before = nights.launches
    assert nights.tokendyno("run", "--resume") == 0
    assert (nights.launches - before == 5) == (changed != "nothing")
    assert (f"{changed} has changed since" in "".join(capsys.readouterr())) == (changed != "nothing")


def test_a_run_that_was_killed_within_a_pair_goes_on(tmp_path, monkeypatch):
    nights = Nights(tmp_path, monkeypatch, tracked=True)
    nights.target["side_by_side"] = True
    nights.run("--accept")
    nights.install(Faults(pace=2))
    assert nights.kill(after=3)
    assert (nights.tokendyno("run", "--resume"), nights.result.outcome) == (1, "regressed")


def test_a_start_has_the_key_under_which_release_a4fd66b_saved_it(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "runner")
    case = factories.case()
    key = _key_of("fresh", [Side(Variant(case.target, Build(commit="abc")))], [case])
    assert key == "50189362a395c4a9c72696a79ec2972d4123db39f23df6f87e08fafc0e8fcf62"
