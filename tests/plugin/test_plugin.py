"""What pytest adds to a run: selection, order, fixtures and result files."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support.project import CHAT, UNHURRIED
from tests.support.real import ROOT

SHUFFLER = """
import random, pytest

@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    random.Random(7).shuffle(items)
"""

OWN_TESTS = """
import json, urllib.request, pytest

def test_verdict(dyno_case, dyno_verdict):
    assert dyno_verdict.outcome == "no_baseline"
    assert dyno_verdict.result.id == dyno_case.id

def test_measurement(dyno_measurement):
    assert dyno_measurement.completed == 4
    assert dyno_measurement.values["ttft_ms.p50"] >= 40

@pytest.mark.cpu
def test_engine(dyno_engine):
    body = json.dumps({"model": dyno_engine.model, "prompt": "hi", "max_tokens": 1}).encode()
    assert b"[DONE]" in urllib.request.urlopen(dyno_engine.url + "/v1/completions", body).read()
    assert "listening" in dyno_engine.log
"""


def test_one_start_a_target_however_tests_are_selected_or_ordered(simulated_project):
    project = simulated_project
    workloads = ["burst", "chat", "more"]
    project.write({name: project.scripted(workloads=workloads) for name in "abc"}, {"more": CHAT})
    project.pytest("-k", "first_token and more and not b/cpu", "--dyno-strict", expect=1)
    assert len(project.starts) == 2
    assert list(project.outcomes) == ["a/cpu/more", "c/cpu/more"]
    project.pytest("--lf")
    assert len(project.starts) == 2
    project.pytest("-x", "--dyno-strict", expect=1)
    assert len(project.starts) == 1
    (project.folder / "conftest.py").write_text(SHUFFLER)
    project.pytest("--ff")
    assert len(project.starts) == 3
    assert len(project.outcomes) == 9


def test_a_users_own_tests_share_the_start(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted(*UNHURRIED)})
    (project.folder / "perf_tests/test_own.py").write_text(OWN_TESTS)
    assert "3 passed, 3 skipped" in project.pytest("--strict-markers")
    assert len(project.starts) == 1
    assert "1 passed" in project.pytest("-k", "test_engine")


def test_values_reach_junit_and_pytest_benchmark(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted()})
    project.pytest("--junitxml=out.xml", "--benchmark-json=out.json")
    metrics = project.cases["a/cpu/chat"]["metrics"]
    properties = {
        one.get("name"): one.get("value")
        for one in ElementTree.parse(project.folder / "out.xml").iter("property")
    }
    assert float(properties["tpot_ms.p50"]) == metrics["tpot_ms.p50"]
    benchmarks = json.loads((project.folder / "out.json").read_text())["benchmarks"]
    seconds = {one["group"]: one["stats"]["mean"] for one in benchmarks}
    assert seconds["ttft_ms.p50"] == pytest.approx(metrics["ttft_ms.p50"] / 1e3)
    assert seconds["output_tokens_per_s"] == pytest.approx(1 / metrics["output_tokens_per_s"])


def test_xdist_and_a_bad_matrix_are_refused(dyno_project):
    project = dyno_project
    project.write({"a": project.scripted()})
    assert "cannot run under xdist" in project.pytest("-n2", expect=4)
    project.write({"a": project.scripted(engine="vlm")})
    assert "did you mean 'vllm'" in project.pytest(expect=4)
    project.write({})
    assert "matrix.yaml" in project.pytest(expect=4)


def test_an_unrelated_run_loads_nothing_heavy_even_beside_a_broken_matrix(dyno_project):
    folder = dyno_project.folder
    (folder / "perf_tests/matrix.yaml").write_text("[")
    (folder / "test_other.py").write_text(
        "import signal, sys\n"
        "def test_it():\n"
        "    assert not {'pydantic', 'numpy', 'yaml', 'docker', 'tokendyno.jobs'} & set(sys.modules)\n"
        "    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL\n"
    )
    plugins = ["--disable-plugin-autoload", "-p", "tokendyno.plugin"]
    command = [sys.executable, "-m", "pytest", "test_other.py", *plugins]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr
    assert not (folder / "results").exists()


def test_list_gives_the_same_pasteable_commands_every_time(dyno_project):
    listing = dyno_project.tokendyno("list", "--matrix", ROOT / "perf_tests/matrix.yaml")
    assert listing == dyno_project.tokendyno("list", "--matrix", ROOT / "perf_tests/matrix.yaml")
    commands = [line for line in listing.splitlines() if line.lstrip().startswith("docker ")]
    subprocess.run(["sh", "-n"], input="\n".join(commands), text=True, check=True)
    assert any('--model "$(hf download --quiet bartowski/' in command for command in commands)


def test_init_writes_the_shipped_tests_and_keeps_what_exists(dyno_project):
    project = dyno_project
    project.tokendyno("init", "new", "--workflows")
    new = project.folder / "new"
    shipped = {path.name: path.read_text() for path in (ROOT / "perf_tests").glob("test_*.py")}
    assert {path.name: path.read_text() for path in new.glob("perf_tests/test_*.py")} == shipped
    assert (new / ".github/workflows/nightly.yml").exists()
    assert "smol/cpu/tiny-chat" in project.tokendyno("list", "--matrix", "new/perf_tests/matrix.yaml")
    (new / "perf_tests/matrix.yaml").write_text("mine")
    project.tokendyno("init", "new")
    assert (new / "perf_tests/matrix.yaml").read_text() == "mine"


def test_only_what_a_case_gates_becomes_a_test(simulated_project):
    project = simulated_project
    embed = {"api": "embeddings", "prompts": 4, "input_tokens": 8}
    search = CHAT | {"concurrency": None, "sweep": {"concurrency": "auto"}, "goodput": {"ttft_ms": 500}}
    targets = {"a": project.scripted(workloads=["embed", "search"]), "b": project.scripted(metrics=[])}
    project.write(targets, {"embed": embed, "search": search})
    assert re.findall(r"::(\S+)", project.pytest("--collect-only", "-q")) == [
        "test_further_metrics[a/cpu/embed]",
        "test_further_metrics[a/cpu/search]",
        "test_output_tokens_per_s[b/cpu/chat]",
    ]
