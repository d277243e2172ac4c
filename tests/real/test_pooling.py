"""Embeddings and rankings on real engines, and pictures on a real vision model."""

import pytest

from tests.support import real
from tests.support.real_answers import raised
from tests.support.real_models import EMBED, PICTURES, RERANK, on_llamacpp, on_vllm, pooled_by, run, seeing

pytestmark = pytest.mark.real
WRONG = ("failed", ["wrong_answers"])


@pytest.fixture
def project(dyno_project):
    """Speed is not the question here."""
    dyno_project.defaults = {
        "baseline_starts": 1,
        "metrics": ["e2e_ms.p50"],
        "tolerance": "2000%",
        "linger_s": 0,
    }
    return dyno_project


def judged(case):
    return case["outcome"], raised(case)


def stress_of(api):
    return {"stress": {"stress": True, "api": api, "duration_s": 20, "seed": 1}}


def test_vllm_embeds_alike_in_another_number_type_but_not_with_another_pooling_method(project):
    cases = run(project, on_vllm(real.EMBEDDER), {"embed": EMBED} | stress_of("embeddings"), "--accept")
    assert [judged(case) for case in cases.values()] == [("accepted", [])] * 2
    assert not {"prompt_length_mismatch", "estimated_tokens"} & {
        one["kind"] for one in cases["embed"]["findings"]
    }
    assert cases["embed"]["metrics"]["input_tokens_per_s"] > 0
    assert cases["embed"]["metrics"]["output_tokens_per_s"] is None
    assert cases["stress"]["samples"][0]["stress"]["longest_prompt"] == 256  # the model's limit

    case = run(project, on_vllm(real.EMBEDDER, dtype="bfloat16"), {"embed": EMBED})["embed"]
    assert judged(case) == ("pass", [])
    assert "against the baseline (16 results moved" in case["answers_checked"]
    assert judged(run(project, on_vllm(real.EMBEDDER, *pooled_by("CLS")), {"embed": EMBED})["embed"]) == WRONG


def test_vllm_ranks_alike_in_another_number_type_and_its_own_metrics_are_read(project):
    tokens, latency = "higher:vllm:prompt_tokens_total", "lower:vllm:e2e_request_latency_seconds"
    project.defaults["metrics"] += [tokens, latency]
    cases = run(project, on_vllm(real.RERANKER), {"rank": RERANK} | stress_of("rerank"), "--accept")
    assert [judged(case) for case in cases.values()] == [("accepted", [])] * 2
    values = cases["rank"]["metrics"]
    sent = RERANK["prompts"] * RERANK["batch"] * RERANK["input_tokens"]
    assert values[tokens] == pytest.approx(sent, rel=0.05)
    assert 0 < 1000 * values[latency] < values["e2e_ms.p99"]
    case = run(project, on_vllm(real.RERANKER, dtype="bfloat16"), {"rank": RERANK})["rank"]
    assert judged(case) == ("pass", [])


def test_llamacpp_embeds_alike_with_8_bits_but_not_with_another_pooling_method(project):
    model, workloads = project.folder / "model.gguf", {"embed": EMBED | {"prompts": 8}}
    cases = run(project, on_llamacpp(model), workloads | stress_of("embeddings"), "--accept")
    assert [judged(case) for case in cases.values()] == [("accepted", [])] * 2
    case = run(project, on_llamacpp(model, quantization="Q8_0"), workloads)["embed"]
    assert judged(case) == ("incomparable", [])  # the speed of other weights, whose answers still count
    assert "against the baseline" in case["answers_checked"]
    assert judged(run(project, on_llamacpp(model), workloads)["embed"]) == ("pass", [])
    assert judged(run(project, on_llamacpp(model, "--pooling", "cls"), workloads)["embed"]) == WRONG


def test_llamacpp_ranks(project):
    target = on_llamacpp(project.folder / "model.gguf")
    target |= {"model": str(real.gguf_reranker()), "tokenizer": real.RERANKER}
    workloads = {"rank": RERANK | {"prompts": 8}}
    assert judged(run(project, target, workloads, "--accept")["rank"]) == ("accepted", [])
    assert judged(run(project, target, workloads)["rank"]) == ("pass", [])


def test_ollama_embeds(project, tmp_path):
    project.env["TOKENDYNO_CACHE"] = str(tmp_path / "cache")
    target = {
        "engine": "ollama",
        "command": [str(real.program("ollama", "TOKENDYNO_TEST_OLLAMA"))],
        "model": str(real.gguf_embedder()),
        "tokenizer": real.EMBEDDER,
        "env": {"HOME": str(tmp_path)},
    }
    workloads = {"embed": EMBED | {"prompts": 8}}
    assert judged(run(project, target, workloads, "--accept")["embed"]) == ("accepted", [])
    assert judged(run(project, target, workloads)["embed"]) == ("pass", [])


def test_sglang_embeds_rightly_only_without_its_prefix_cache(project):
    target = real.sglang_target(real_weights=True) | {"model": real.EMBEDDER}
    target["args"] += ["--dtype", "float32"]
    workloads = {"embed": EMBED | {"prompts": 8}}
    case = run(project, target, workloads, "--accept")["embed"]
    assert judged(case) == WRONG
    assert "turn off the prefix cache" in case["findings"][0]["advice"]
    target["args"] += ["--disable-radix-cache"]
    assert judged(run(project, target, workloads, "--accept")["embed"]) == ("accepted", [])


def test_a_vision_model_names_what_it_sees_unless_the_pictures_are_garbled(project):
    case = run(project, seeing(), {"see": PICTURES}, "--accept")["see"]
    assert judged(case) == ("accepted", [])
    assert "8 of 8 answers about pictures were right" in case["answers_checked"]
    case = run(project, seeing("shuffles_pictures"), {"see": PICTURES}, "--baselines", "none")["see"]
    assert judged(case) == WRONG
    assert "the shape was wrong" in case["reason"]
