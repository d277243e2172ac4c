import json
import signal

import pytest

from tests.support.project import is_running, wait_for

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


def starts_of(project):
    return {name: [sample["start"] for sample in case["samples"]] for name, case in project.cases.items()}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_accept_goes_on_with_its_own_options(dyno_project, number):
    project = dyno_project
    targets = {name: project.scripted("--startup-s=0.5", **ONE_ROUND) for name in "abc"}
    project.write(targets)
    saved = kill_after(project, 4, "tokendyno", "run", "--accept", "--case=a", "--case=b", number=number)
    first = json.loads(next(project.folder.glob("baselines/*/a/cpu/chat.json")).read_text())
    project.tokendyno("run", "--resume")
    assert project.outcomes == {"a/cpu/chat": "accepted", "b/cpu/chat": "accepted"}
    assert len(project.starts) == sum(map(len, starts_of(project).values())) - saved
    assert json.loads(next(project.folder.glob("baselines/*/a/cpu/chat.json")).read_text()) == first
    assert (project.summary["finished"], len(list(project.folder.glob("results/runs/*")))) == (True, 1)


@pytest.mark.parametrize("side_by_side", [False, True])
def test_a_confirmation_goes_on_under_pytest_and_a_finished_run_is_only_judged_again(
    dyno_project, side_by_side
):
    project = dyno_project
    target = project.scripted("--startup-s=0.5", "--ttft-ms=400", **ONE_ROUND, side_by_side=side_by_side)
    target["reference"] = {"command": [word.replace("=400", "=50") for word in target["command"]]}
    if side_by_side:  # their starts overlap on purpose
        for command in (target["command"], target["reference"]["command"]):
            del command[command.index("--starts-file") : command.index("--starts-file") + 2]
    project.write({"a": target})
    kill_after(project, 2, "pytest", "perf_tests", "--dyno-against=reference")
    made = {path.name for path in project.folder.glob("results/starts/*") if any(path.glob("chat.json"))}
    assert "from before" in project.pytest("--dyno-resume", expect=1)
    resumed = starts_of(project)
    assert project.outcomes == {"a/cpu/chat": "regressed"}
    assert len(made & set(resumed["a/cpu/chat"])) >= (3 if side_by_side else 2)

    assert "starting" not in project.tokendyno("run", "--resume", expect=1)
    assert starts_of(project) == resumed


def test_the_answers_of_a_saved_start_still_count(dyno_project):
    project = dyno_project
    project.write({"a": project.faulty(baseline_starts=2, **ONE_ROUND)})
    kill_after(project, 1, "tokendyno", "run", "--accept")
    project.tokendyno("run", "--resume")
    next(project.folder.glob("baselines/*/a/cpu/chat.json")).unlink()
    project.tokendyno("run", "--resume")
    assert json.loads(next(project.folder.glob("baselines/*/a/cpu/chat.json")).read_text())["answers"][
        "alone"
    ]


def test_a_start_of_other_settings_or_without_its_record_is_made_again(dyno_project):
    project = dyno_project
    targets = {name: project.scripted(**ONE_ROUND) for name in "abc"}
    project.write(targets)
    project.tokendyno("run")
    before = starts_of(project)
    project.write(targets | {"a": project.scripted("--itl-ms=5", **ONE_ROUND)})
    (project.folder / "results/starts" / before["b/cpu/chat"][0] / "chat.json").unlink()
    project.tokendyno("run", "--resume")
    assert [starts == before[name] for name, starts in starts_of(project).items()] == [False, False, True]


def test_what_cannot_be_resumed_is_refused(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted(**ONE_ROUND)})
    assert "no run to resume" in project.tokendyno("run", "--resume", expect=2)
    project.tokendyno("run")
    assert "had another `accept`" in project.tokendyno("run", "--resume", "--accept", expect=2)
