"""Whole stress loads at the shipped defaults, on a scripted batching server. Only the duration is short."""

import gzip
import json

import pytest

from tests.support.stressed import behind_a_proxy, run, scripted, tokendyno, write_matrix
from tokendyno.cli import main

pytestmark = pytest.mark.slow
SHORT = {"duration_s": 12}


def sent_in(folder, result):
    path = folder / "results" / result.case["samples"][0]["record"].replace(".json", ".sent.jsonl.gz")
    return [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]


def test_a_healthy_server_passes_and_the_verdict_says_what_was_reached(tmp_path):
    result = run(tmp_path, scripted(), duration_s=30, seed=1)
    stress = result.stress
    assert result.case["outcome"] == "pass", result.output
    assert {"n", "schema", "tools", "logprobs", "unstreamed"} <= set(stress["features"])
    assert stress["context_tokens"] == 2048
    assert stress["cancelled"] > 0
    assert "seed 1:" in result.output
    assert "against the idle engine" in result.case["answers_checked"]
    sent = sent_in(tmp_path, result)
    assert [line.get("timestamp", 0) for line in sent] == sorted(line.get("timestamp", 0) for line in sent)
    assert {"cancel", "stall", "shared_prefix"} <= {
        name for line in sent for name in line.get("features", ())
    }
    assert not any(
        value for name, value in result.case["metrics"].items() if name.startswith(("ttft", "output"))
    )


def test_each_run_has_a_new_seed_and_the_option_repeats_one(tmp_path):
    first, second = (run(tmp_path, scripted(), duration_s=2) for _ in range(2))
    assert first.stress["seed"] != second.stress["seed"]
    again = run(tmp_path, scripted(), "--seed", first.stress["seed"], duration_s=2)
    assert again.stress["seed"] == first.stress["seed"]
    bodies = [[line["body"] for line in sent_in(tmp_path, one)[:10]] for one in (first, again, second)]
    assert bodies[0] == bodies[1] != bodies[2]


def test_a_crash_names_the_request_that_was_open(tmp_path):
    result = run(tmp_path, scripted("context_limit"), duration_s=30)
    assert result.case["outcome"] == "crashed", result.output
    (last,) = result.stress["open_at_the_end"]
    line = sent_in(tmp_path, result)[last["line"] - 1]
    assert last["input_tokens"] + line["body"]["max_tokens"] == 2048
    assert f"line {last['line']}: sent at" in result.output
    assert f"--seed={result.stress['seed']}" in result.case["reproduce"]


def test_a_hang_is_not_taken_for_a_slow_engine(tmp_path):
    target = scripted() | {"command": [*scripted()["command"], "--fault", "wholly_cached"]}
    tries = (
        run(tmp_path, target, duration_s=40, seed=seed, deadlines={"progress_s": 8}) for seed in range(3)
    )
    result = next(one for one in tries if one.case["outcome"] != "pass")
    assert result.case["crash"]["kind"] == "hang", result.output
    assert result.stress["open_at_the_end"]


def test_a_rare_error_is_shown_before_a_common_one(tmp_path):
    result = run(tmp_path, behind_a_proxy("breaks_on_n", scripted()), duration_s=20, seed=3)
    assert result.case["outcome"] == "failed", result.output
    errors = [error for error in result.stress["errors"] if error["kind"] == "fault"]
    assert [error["count"] for error in errors] == sorted(error["count"] for error in errors)
    (lost,) = (error for error in errors if "lost its choice" in error["message"])
    assert len(errors) == 2
    assert {"n", "stop"} <= set(lost["features"])
    assert "lost its choice" in result.output


@pytest.mark.parametrize(
    ("fault", "error"),
    [("lacks_a_kernel", "not implemented"), ("sheds_most", "queue is full"), ("breaks_on_repeats", "stale")],
)
def test_an_error_is_not_excused_by_its_words_or_by_the_step_that_meets_it(tmp_path, fault, error):
    result = run(tmp_path, behind_a_proxy(fault, scripted()), duration_s=3, seed=1)
    assert result.case["outcome"] == "failed", result.output
    assert any(error in message for message in result.errors)


def test_a_context_that_shrank_is_said_and_is_red_against_a_baseline(tmp_path):
    refusing = behind_a_proxy("refuses_long", scripted())
    assert run(tmp_path, scripted(), "--accept", duration_s=8).case["outcome"] == "accepted"
    result = run(tmp_path, refusing, duration_s=8, seed=1)
    assert "of 2,048 tokens" in result.stress["left_out"]["whole context"], result.output
    assert (result.case["outcome"], "now takes only" in result.output) == ("failed", True), result.output


@pytest.mark.parametrize("fault", ["sheds", "sheds_a_while"])
def test_shedding_is_only_a_finding(tmp_path, fault):
    result = run(tmp_path, behind_a_proxy(fault, scripted()), duration_s=6)
    assert (result.case["outcome"], "shed_load" in result.kinds) == ("pass", True), result.output


def test_a_refused_feature_is_red_only_if_the_baselines_build_took_it(tmp_path):
    refusing, brief = behind_a_proxy("refuses_n", scripted()), {"duration_s": 3}
    result = run(tmp_path, refusing, **brief)
    assert result.case["outcome"] == "pass", result.output
    assert "n: HTTP 400: n is not allowed" in result.output
    assert run(tmp_path, refusing, "--accept", **brief).case["outcome"] == "accepted"
    assert run(tmp_path, scripted(), "--accept", **brief).case["outcome"] == "accepted"  # which adds it
    result = run(tmp_path, refusing, duration_s=4)
    assert (result.case["outcome"], result.case["reason"]) == (
        "failed",
        "the engine no longer takes n, against the baseline",
    )
    assert run(tmp_path, refusing, "--accept", **brief).case["outcome"] == "failed"


def test_a_pull_request_is_held_to_the_features_of_the_reference(tmp_path):
    refusing = behind_a_proxy("refuses_n", scripted())
    for reference, outcome in ((scripted(), "failed"), (refusing, "pass")):
        target = refusing | {"reference": {"command": reference["command"]}}
        result = run(tmp_path, target, "--against", "reference", duration_s=3)
        assert (result.case["outcome"], result.case["starts"]) == (outcome, 2), result.output


@pytest.mark.parametrize("fault", ["late", "cached", "cancelled"])
def test_garbage_is_red_with_no_baseline(tmp_path, fault):
    result = run(tmp_path, behind_a_proxy(fault, scripted()), duration_s=30, seed=1)
    assert (result.case["outcome"], "wrong_answers" in result.kinds) == ("failed", True), result.output


def test_a_leak_is_red_with_its_process_and_its_bytes(tmp_path):
    result = run(tmp_path, behind_a_proxy("leak", scripted()), **SHORT)
    assert (result.case["outcome"], "memory_leak" in result.kinds) == ("failed", True), result.output
    each = result.case["reason"].partition(" grew by ")[2].split()[0]
    assert "process python" in result.case["reason"]
    assert 40_000 < int(each.replace(",", "")) < 60_000


def test_a_soak_and_a_looping_replay_fail_on_a_leak_too(tmp_path):
    file = tmp_path / "traffic.jsonl"
    file.write_text("".join(json.dumps({"prompt": f"Line {n}", "max_tokens": 4}) + "\n" for n in range(8)))
    soak = {"prompts": 100_000, "input_tokens": 16, "output_tokens": 4}
    for workload in (soak, {"replay": str(file)}):
        result = run(tmp_path, behind_a_proxy("leak", scripted()), **workload, concurrency=4, duration_s=3)
        assert (result.case["outcome"], "memory_leak" in result.kinds) == ("failed", True), result.output
    assert run(tmp_path, scripted(), **soak, concurrency=4, duration_s=3).case["outcome"] == "no_baseline"
    result = run(
        tmp_path, behind_a_proxy("breaks_on_repeats", scripted()), **soak, concurrency=4, duration_s=6
    )
    assert (result.case["outcome"], "left_failing" in result.kinds) == ("failed", True), result.output


def test_cache_blocks_that_are_never_freed_are_red(tmp_path, monkeypatch):
    monkeypatch.setattr("tokendyno.measure.aftermath._LATE_GAUGES_S", 2)
    monkeypatch.chdir(tmp_path)
    write_matrix(tmp_path, scripted("pinned_prefix"), {"stress": True, "duration_s": 20, "seed": 1})
    assert main(["run"]) == 1
    (case,) = json.loads((tmp_path / "results/summary.json").read_text())["cases"]
    assert "left_running" in {finding["kind"] for finding in case["findings"]}


def test_the_page_and_a_bundle_take_a_stress_case(tmp_path):
    assert run(tmp_path, scripted("context_limit"), duration_s=30).case["outcome"] == "crashed"
    assert tokendyno(tmp_path, "report", "results", "--html", "page.html").returncode == 0
    assert "requests served" in (tmp_path / "page.html").read_text()
    bundled = tokendyno(tmp_path, "bundle", "results")
    assert bundled.returncode == 0, bundled.stdout
