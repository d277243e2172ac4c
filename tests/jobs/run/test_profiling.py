"""`--profile`, with the real py-spy on the scripted server."""

import json
import os
import signal
import zipfile

import pytest

from tests.support import factories
from tests.support.made_traces import OPERATORS, steps, write
from tokendyno.common.progress import Progress
from tokendyno.data.verdicts import CaseResult, Finding, MetricVerdict, Outcome
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.profiling import Profiling, wants_comparing, wants_profile_alone
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.jobs.run.variants import Variant
from tokendyno.launch.builds.resolve import prepare
from tokendyno.measure.profilers import PROFILERS
from tokendyno.measure.profilers.base import Profiler

SLOW = ("--ttft-ms=0", "--itl-ms=0", "--burn-ms=60")
TPOT = {"metrics": ["tpot_ms.p50"], "max_rounds": 1, "side_by_side": False}


def regressing(project, *options, **keys):
    reference = {"command": project.scripted("--itl-ms=5", *options)["command"]}
    project.write({"a": project.scripted(*SLOW, *options, reference=reference, **TPOT | keys)})


def only_py_spy(project, tmp_path):
    """perf is then missing. The scripted server is started by its whole path."""
    (tmp_path / "bin").mkdir()
    for name in ("sh", "cat"):
        (tmp_path / "bin" / name).symlink_to(f"/bin/{name}")
    project.env["PATH"] = str(tmp_path / "bin")


@pytest.mark.slow
def test_a_regression_comes_with_its_function_in_every_report(dyno_project, tmp_path):
    project = dyno_project
    regressing(project)
    only_py_spy(project, tmp_path)
    output = project.pytest("--dyno-against=reference", "--dyno-profile", expect=1)
    case = project.cases["a/cpu/chat"]
    assert case["outcome"] == "regressed"
    assert "* scripted_engine.py: burn" in output
    assert "no perf profile: perf is not installed; install linux-perf" in output
    assert len(project.starts) == case["starts"] + 2
    assert "(reference, for a profile)" in output
    (profile,) = case["profiles"]
    assert not {trace.split("/")[1] for trace in profile["traces"]} & {
        one["start"] for one in case["samples"]
    }

    again = project.tokendyno("profile", *(f"results/{trace}" for trace in profile["traces"]))
    assert "STANDS OUT  scripted_engine.py: burn" in again
    project.tokendyno("report", "results", "--html", "page.html", "--markdown", "page.md")
    assert "* scripted_engine.py: burn" in (project.folder / "page.md").read_text()
    assert '<span class="grew" title="scripted_engine.py: burn' in (project.folder / "page.html").read_text()
    project.tokendyno("bundle", "results")
    with zipfile.ZipFile(project.folder / "bundle.zip") as bundle:
        assert "* scripted_engine.py: burn" in bundle.read("README.md").decode()
        assert (
            bundle.read("candidate/chat.py-spy.json.gz")
            == (project.folder / "results" / profile["traces"][1]).read_bytes()
        )
        assert "reference/chat.py-spy.json.gz" in bundle.namelist()


@pytest.mark.slow
def test_an_engine_that_dies_under_the_profiler_costs_only_the_profile(dyno_project, tmp_path):
    regressing(dyno_project, "--crash-after=30")
    only_py_spy(dyno_project, tmp_path)
    dyno_project.tokendyno("run", "--against=reference", "--profile", expect=1)
    case = dyno_project.cases["a/cpu/chat"]
    assert (case["outcome"], case["crash"], case["profiles"]) == ("regressed", None, [])
    assert any(caveat.startswith("no py-spy profile: a request failed") for caveat in case["caveats"])
    assert len(dyno_project.starts) == case["starts"] + 1  # the other build is not started for nothing


class Recording(Profiler):
    def record(self, start, waves, scratch, trace):
        waves.send("a trace")
        write(trace, steps(OPERATORS))


class Killing(Profiler):
    def record(self, start, waves, scratch, trace):
        os.kill(start.server.pid, signal.SIGKILL)
        waves.send("a trace")


def test_a_profiler_that_kills_the_engine_costs_no_case_the_others(dyno_project, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path / "cache"))
    project, quiet = dyno_project, Progress()
    project.write({"a": project.scripted(workloads=["chat", "burst"])})
    monkeypatch.setitem(PROFILERS, "perf", Recording())
    monkeypatch.setitem(PROFILERS, "py-spy", Killing())
    cases = open_matrix(project.folder / "perf_tests/matrix.yaml").cases
    variant = Variant(cases[0].target, prepare(cases[0].target, quiet))
    found = Profiling(cases, EngineSlot(project.folder, quiet), project.folder, quiet).run(
        [lambda: variant] * 2
    )
    assert [[profile.source for profile in one.profiles] for one in found.values()] == [["perf"], ["perf"]]
    assert all(one.caveats[0].startswith("no py-spy profile") for one in found.values())


@pytest.mark.slow
def test_no_start_is_made_beyond_the_budget(dyno_project):
    regressing(dyno_project, confirm_minutes=0.01)
    output = dyno_project.tokendyno("run", "--against=reference", "--profile", expect=1)
    assert "not profiled: the budget of 0.01 minutes ran out" in output
    assert len(dyno_project.starts) == dyno_project.cases["a/cpu/chat"]["starts"]


@pytest.mark.slow
def test_without_an_earlier_build_the_candidate_is_profiled_alone(dyno_project, tmp_path):
    project = dyno_project
    project.write({"a": project.scripted("--itl-ms=5", **TPOT)})
    project.tokendyno("run", "--accept", "--profile")
    assert len(project.starts) == project.cases["a/cpu/chat"]["starts"]
    project.write({"a": project.scripted(*SLOW, **TPOT)})
    only_py_spy(project, tmp_path)
    output = project.tokendyno("run", "--profile", expect=1)
    assert "profiled alone" in output
    assert "scripted_engine.py: burn" in output.partition("py-spy profile")[2].splitlines()[1]
    assert len(json.dumps(project.cases["a/cpu/chat"]["profiles"])) < 20_000


def test_which_results_are_worth_a_start():
    def result(metric="tpot_ms.p50", **fields):
        verdict = MetricVerdict(metric=metric, outcome=Outcome.REGRESSED, tolerance=0.05)
        usual = {"outcome": Outcome.REGRESSED, "starts": 6, "case": factories.case(), "verdicts": [verdict]}
        return CaseResult(id="a", **usual | fields)

    assert wants_comparing(result())
    assert not wants_comparing(result("kv_capacity_tokens"))
    assert not wants_comparing(result(starts=1))
    assert not wants_comparing(result(outcome=Outcome.INCONCLUSIVE))
    assert not wants_comparing(result(case=factories.case(workload=factories.workload(offline=True))))
    for kind in ("cpu_bound", "below_roofline"):
        slow = result(outcome=Outcome.PASS, findings=[Finding(kind=kind, message="")])
        assert wants_profile_alone(slow, past=())
        assert not wants_profile_alone(slow, past=["last night"])
    assert not wants_profile_alone(result(outcome=Outcome.PASS), past=())
