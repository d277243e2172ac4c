"""tools/bisect.py with real builds and starts of the scripted server."""

import json
import os
import time

import pytest

from tests.support.nights import Nights
from tests.support.real import ROOT
from tests.support.simulated_engine import Faults, simulate
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Facts
from tokendyno.engines import ENGINES
from tokendyno.jobs.bisect.probe import Prober
from tokendyno.jobs.bisect.task import BisectOptions, task_from


def saved_probes(project):
    return "".join(path.read_text() for path in project.folder.glob("cache/bisects/*/probes.json")).count(
        '"at"'
    )


def test_killed_halfway_it_resumes_and_leaves_the_users_tree_alone(project):
    commits = project.commits(4, {2: "--itl-ms=150\n--say=WARNING the slow kernel is in use"})
    project.workload["output_tokens"] = 3
    project.write_matrix()
    (project.history.folder / "flags").write_text("work in progress")
    before = project.history.snapshot()
    arguments = project.arguments(commits[0], "HEAD")

    with project.tool(*arguments, cwd=project.history.folder) as first:
        while saved_probes(project) < 3 and first.poll() is None:
            time.sleep(0.02)
        first.kill()
    with project.tool(*arguments, cwd=ROOT / "tools") as second:
        output = second.communicate()[0]

    answer = project.answer
    assert (second.returncode, answer["culprit"], answer["candidates"]) == (0, commits[2], [commits[2]]), (
        output
    )
    assert "saved probes will be used" in output
    assert "the slow kernel is in use" in output
    assert len(project.starts) - answer["starts"] - answer["end_starts"] in (
        0,
        1,
    )  # the one that was cut short
    assert project.history.snapshot() == before


@pytest.mark.slow
def test_side_by_side_each_probe_is_made_beside_the_good_end(project):
    work = "--ttft-ms=0\n--itl-ms=0\n--burn-ms="
    commits = project.commits(3, {0: f"{work}5", 2: f"{work}40"})
    project.target |= {"side_by_side": True, "max_rounds": 1}
    project.write_matrix()
    assert project.bisect(commits[0], commits[2], "--metric", "output_tokens_per_s") == 0
    assert project.answer["culprit"] == commits[2]
    assert project.answer["starts"] + project.answer["end_starts"] == len(project.starts)
    assert any("overlap" in line for line in project.starts)


@pytest.mark.slow
@pytest.mark.parametrize(("most", "made"), [(2, 1), (3, 3)])
@pytest.mark.parametrize("bad", ["--burn-ms=40", "--burn-ms=0\n--ttft-ms=500"], ids=["works", "waits"])
def test_a_pair_never_overruns_the_budget_even_if_it_is_thrown_away(project, bad, most, made):
    work = "--ttft-ms=0\n--itl-ms=0\n"
    commits = project.commits(2, {0: f"{work}--burn-ms=20", 1: work + bad})
    project.target |= {"side_by_side": True, "max_rounds": 1}
    project.write_matrix()
    assert project.bisect(*commits, "--metric=output_tokens_per_s", f"--max-starts={most}") == 3
    assert len(project.starts) == made


@pytest.mark.parametrize(("busy_cores", "in_pairs"), [(2, True), (1.2, False)])
def test_pairs_end_where_one_revision_idles_more_though_a_core_stays_busy(
    tmp_path, monkeypatch, busy_cores, in_pairs
):
    nights = Nights(tmp_path, monkeypatch, tracked=False)
    good, bad = Faults(busy_cores=2), Faults(pace=1.3, busy_cores=busy_cores)
    nights.commits |= {"r0": good, "r1": good, "r2": bad, "r3": bad}
    nights.target |= {"command": ["{checkout}/serve", "{port}"], "side_by_side": True}
    options = ["--case=t", "--revisions=r0,r1,r2,r3", "--build=true", "--results=b", "--json=b.json"]
    assert nights.tokendyno("bisect", *options) == 0
    answer = json.loads((tmp_path / "b.json").read_text())
    assert answer["culprit"] == "r2"
    assert any("idles" in caveat for caveat in answer["caveats"]) != in_pairs


def test_a_crash_is_found_past_a_commit_that_does_not_build(project):
    commits = project.commits(4, {1: "--say=broken", 2: "", 3: "--crash-after=2"})
    project.target["command"][-1] = "@{checkout}/built"
    project.write_matrix()
    build = f"echo {{commit}} >> {project.folder}/builds; ! grep broken flags && cp flags built"
    assert project.bisect(commits[0], commits[3], "--build", build) == 0
    answer, built = project.answer, (project.folder / "builds").read_text().split()
    assert (answer["culprit"], answer["crash"]["kind"]) == (commits[3], "illegal_memory_access")
    assert len(built) == len(set(built)) == answer["builds"] + 2


def test_an_end_that_does_not_build_is_an_error_with_the_builds_last_words(project, capsys):
    commits = project.commits(2, {})
    assert project.bisect(*commits, "--build", "echo no compiler; exit 7") == 2
    assert "status 7\n    no compiler" in capsys.readouterr().err


def test_the_shim_works_through_a_link_with_its_folder_on_the_path(project):
    (link := project.folder / "link.py").symlink_to(ROOT / "tools/bisect.py")
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tools")}
    with project.tool("--matrix=none.yaml", script=link, cwd=project.folder, env=env) as process:
        assert "there is no matrix at none.yaml" in process.communicate()[0]
    assert process.returncode == 2


@pytest.fixture
def probe_middle(project, monkeypatch):
    """Each start has the next of `outcomes`: an error, or the commit that the engine reports."""
    commits = project.commits(3, {})
    request = BisectOptions(project.matrix, repo=str(project.history.folder), good=commits[0], bad=commits[2])
    left = []

    def facts(*_):
        if isinstance(outcome := left.pop(0), Exception):
            raise outcome
        return Facts(commit=outcome)

    def probe(*outcomes):
        left[:] = outcomes
        return Prober(task_from(request, Progress()), project.folder, Progress(), [])(commits[1])

    simulate(monkeypatch, lambda _: Faults())
    monkeypatch.setattr(ENGINES["openai"], "facts", facts)
    return commits, probe


def test_an_engine_that_reports_another_commit_of_the_history_is_skipped(probe_middle):
    commits, probe = probe_middle
    assert "wrong code" in probe(commits[0][:9]).skipped
    assert probe(commits[1][:9]).skipped is None
    assert probe("0123456789").skipped is None


def test_a_runner_fault_is_tried_again_and_never_becomes_a_probe(probe_middle):
    _, probe = probe_middle
    fault = RunnerError("the port is taken")
    assert probe(fault, None).crash is None
    with pytest.raises(RunnerError, match="the same command resumes"):
        probe(fault, fault)


@pytest.mark.slow
def test_the_culprit_is_profiled_against_the_commit_before_it(project, capsys, monkeypatch):
    commits = project.commits(3, {2: "--burn-ms=100"})
    assert project.bisect(commits[0], "HEAD", "--metric=tpot_ms.p50", "--profile") == 0
    answer = project.answer
    assert answer["culprit"] == commits[2]
    assert "* scripted_engine.py: burn" in capsys.readouterr().out
    assert len(project.starts) == answer["starts"] + answer["end_starts"] + 2

    assert project.bisect(commits[0], "HEAD", "--metric=tpot_ms.p50", "--profile", "--max-starts=1") == 0
    assert project.answer["caveats"][-1].startswith("not profiled: the budget ran out")

    def interrupted(*_):
        raise KeyboardInterrupt

    capsys.readouterr()
    monkeypatch.setattr("tokendyno.jobs.bisect.session.with_profiles", interrupted)
    assert project.bisect(commits[0], "HEAD", "--metric=tpot_ms.p50", "--profile") == 130
    assert (project.answer["culprit"], project.answer["profiles"]) == (commits[2], [])
    assert not any("not profiled" in caveat for caveat in project.answer["caveats"])  # so it was written anew
    assert commits[2][:10] in capsys.readouterr().out
