"""The shipped perf tests and the profilers on real SGLang."""

import gzip

import psutil
import pytest

from tests.real.test_processes import FLOAT32
from tests.real.test_traffic import PAIRS, assert_pairs_timed_as_read
from tests.support import real
from tests.support.real_profiles import profiled
from tests.support.real_runs import BURST, CHAT, assert_measured, signal_under_load
from tests.support.relay import relayed
from tokendyno.common.secrets import remembered

pytestmark = pytest.mark.real

# Only five of these answers fit into the cache, though their prompts take a fifth of it.
CROWD = {"prompts": 16, "input_tokens": 40, "output_tokens": 152, "concurrency": 16}


def test_the_shipped_tests_with_a_full_cache_and_then_a_killed_scheduler(dyno_project):
    """One start serves all: the last workload is the one that is shot."""
    project = dyno_project
    workloads = {"chat": CHAT, "crowd": CROWD, "burst": BURST, "doomed": BURST | {"output_tokens": 128}}
    target = real.sglang_target(cache_tokens=1024)
    target["args"] += FLOAT32
    project.write({"smol": target | {"workloads": list(workloads)}}, workloads)
    with project.begin("pytest", "perf_tests", "-m", "cpu") as harness:
        signal_under_load(project, harness, "sglang::sched", "burst", psutil.Process.kill)
        output = harness.communicate(timeout=300)[0]
    assert "1 failed, 1 passed, 6 skipped" in output, output

    facts = assert_measured(project, "smol/cpu")["facts"]
    assert (facts["version"], facts["kv_capacity_tokens"]) == ("1.0.1", 1024)
    assert "torch native attention backend" in facts["slow_paths"]["eager_mode"]
    assert any(line.startswith("KV pool holds # tokens, fewer than") for line in facts["warnings"])

    def limits(case):
        return {one["kind"] for one in project.cases[case]["findings"]} & {"kv_pressure", "no_batching"}

    assert (limits("smol/cpu/chat"), limits("smol/cpu/crowd")) == (set(), {"kv_pressure"})

    crash = project.cases["smol/cpu/doomed"]["crash"]
    assert project.outcomes["smol/cpu/doomed"] == "crashed"
    assert "crashed with exit code -9" in crash["line"]
    assert not any("GET /metrics" in line for line in crash["log_tail"])


def test_several_choices_have_the_tpot_that_each_reader_sees(dyno_project):
    project, log = dyno_project, dyno_project.folder / "relay.jsonl"
    project.write({"smol": relayed(real.sglang_target(), log) | {"workloads": ["pairs"]}}, {"pairs": PAIRS})
    project.tokendyno("run")
    assert_pairs_timed_as_read(project, "smol/cpu/pairs", log)


def test_it_is_profiled_with_a_key_that_no_file_holds(tmp_path):
    results, known = tmp_path / "results", set(remembered())
    found = profiled(results, [real.sglang_target()])
    assert found.caveats == []
    torch, py_spy = found.profiles
    assert {"prefill", "decode"} <= {phase.phase for phase in torch.comparison.phases}
    assert any(row.name.startswith("aten::") for row in torch.comparison.rows)
    assert py_spy.comparison.rows

    (key,) = set(remembered()) - known
    for path in (path for path in results.rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert key.encode() not in content, path
