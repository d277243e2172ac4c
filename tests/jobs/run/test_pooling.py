"""Embeddings and rankings through the gate, the stress load and the reports, on a scripted server."""

import json

import pytest

pytestmark = pytest.mark.slow
LOAD = {"prompts": 16, "batch": 40, "input_tokens": 64, "concurrency": 4}
WORKLOADS = {
    "embed": LOAD | {"api": "embeddings"},
    "rank": LOAD | {"api": "rerank"},
    "small": LOAD | {"api": "embeddings", "batch": 2},
    "typed": LOAD | {"api": "embeddings", "sampling": {"extra": {"input_type": "query"}}},
    "stress": {"stress": True, "api": "embeddings", "duration_s": 6, "seed": 1},
    "stress-rank": {"stress": True, "api": "rerank", "duration_s": 6, "seed": 1},
}


def run(project, workload, fault, *options, expect=0, server=()):
    target = project.served_by(
        "pooling_engine", f"--fault={fault}", *server, workloads=[workload], answers=True
    )
    project.write({"a": target}, WORKLOADS, defaults={"baseline_starts": 1, "tolerance": "200%"})
    project.output = project.tokendyno("run", *options, expect=expect)
    return project.cases[f"a/cpu/{workload}"]


@pytest.mark.parametrize("workload", ["embed", "rank"])
def test_rounding_passes_and_other_results_fail_against_the_baseline(dyno_project, workload):
    case = run(dyno_project, workload, "none", "--accept")
    assert [verdict["metric"] for verdict in case["verdicts"]] == ["input_tokens_per_s", "e2e_ms.p50"]
    assert case["metrics"]["input_tokens_per_s"] == pytest.approx(40 * 64 * case["metrics"]["requests_per_s"])
    assert [case["metrics"][name] for name in ("output_tokens_per_s", "ttft_ms.p50", "tpot_ms.p50")] == [
        None
    ] * 3
    assert run(dyno_project, workload, "rounding", "--strict")["outcome"] == "pass"
    changes = {"first_word": "the answers are not", "unnormalized": "the answers are not", "cut": "64 tokens"}
    changes |= {"ascending": "do not come best first"} if workload == "rank" else {}
    for fault, why in changes.items():
        assert why in run(dyno_project, workload, fault, expect=1)["reason"]
    assert run(dyno_project, workload, "first_word", "--accept", expect=1)["outcome"] == "failed"


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("same", "every text gets the same result"),
        ("random", "the same text gets another result each time"),
        ("swapped", "among 160 inputs are not those given alone"),
        ("late_in_a_batch", "among 160 inputs are not those given alone"),
        ("when_busy", "among 160 inputs are not those given alone"),
        ("short", "the reply has 39 results, where 40 were asked for"),
        ("zeros", "all zeros"),
        ("nan", "the reply holds NaN"),
    ],
)
def test_what_is_wrong_in_itself_is_red_with_no_baseline(dyno_project, fault, why):
    run(dyno_project, "embed", fault, expect=1)
    assert why in dyno_project.output


def test_the_workloads_own_fields_go_into_the_questions(dyno_project):
    assert (
        "against alone"
        in run(dyno_project, "typed", "none", server=["--needs=input_type"])["answers_checked"]
    )
    run(dyno_project, "embed", "none", server=["--needs=input_type"], expect=1)
    assert "a field is missing" in dyno_project.output


def test_a_slowdown_is_regressed_in_every_front_end(dyno_project):
    run(dyno_project, "small", "none", "--accept")
    assert run(dyno_project, "small", "none", expect=1, server=["--ttft-ms=150"])["outcome"] == "regressed"
    assert "input tokens/s" in dyno_project.output
    assert "TTFT" not in dyno_project.output
    dyno_project.tokendyno("report", "results", "--html", "page.html", "--markdown", "page.md")
    assert (
        "| Outcome | Case | input tokens/s | end-to-end p50 |"
        in (dyno_project.folder / "page.md").read_text()
    )
    assert "input tokens/s" in (dyno_project.folder / "page.html").read_text()
    assert "end-to-end p50" in dyno_project.tokendyno("compare", "baselines", "results", expect=3)
    assert "REGRESSED" in dyno_project.pytest(expect=1)


@pytest.mark.parametrize("workload", ["stress", "stress-rank"])
def test_a_sound_server_bears_the_stress_load_up_to_its_limit(dyno_project, workload):
    case = run(dyno_project, workload, "none")
    stress = case["samples"][0]["stress"]
    assert (case["outcome"], stress["context_tokens"]) == ("pass", pytest.approx(256, abs=2))
    assert stress["cancelled"]
    assert {"batch", "base64" if workload == "stress" else "top_n"} <= set(stress["features"])
    assert "against alone" in case["answers_checked"]


@pytest.mark.parametrize(
    ("fault", "outcome"), [("late_in_a_batch", "failed"), ("dies_in_a_large_batch", "crashed")]
)
def test_the_stress_load_finds_what_small_batches_miss(dyno_project, fault, outcome):
    assert run(dyno_project, "small", fault)["outcome"] == "no_baseline"
    case = run(dyno_project, "stress", fault, expect=1, server=["--ttft-ms=1"])
    assert case["outcome"] == outcome
    assert not any("shrink" in step for step in case["next_steps"])
    assert "only generation can be shrunk" in dyno_project.tokendyno("shrink", "results", expect=2)


def test_a_sound_server_of_the_other_kind_has_not_crashed(dyno_project):
    case = run(dyno_project, "chat", "none", expect=2)
    assert "does not generate (HTTP 404: Not Found), but its embeddings API works" in case["reason"]
    assert "`api: embeddings`" in case["next_steps"][0]


def test_a_target_with_both_kinds_keeps_their_answers_apart(dyno_project):
    target = dyno_project.served_by("pooling_engine", workloads=["embed"], answers=True, tolerance="200%")
    dyno_project.write({"a": target}, WORKLOADS)
    dyno_project.tokendyno("run", "--accept")
    dyno_project.write({"a": target | {"workloads": ["embed", "rank"]}}, WORKLOADS)
    dyno_project.tokendyno("run")
    assert dyno_project.outcomes == {"a/cpu/embed": "pass", "a/cpu/rank": "no_baseline"}
    (stored,) = dyno_project.folder.glob("baselines/**/embed.json")
    assert {len(reply["vector"]) for reply in json.loads(stored.read_text())["answers"]["alone"]} == {32}
