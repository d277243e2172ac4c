"""Conversations, replays and their shares on real engines."""

import json
import statistics

import pytest

from tests.real.test_processes import VLLM_ARGS, vllm_target
from tests.support.relay import relayed, tpots_ms
from tokendyno.analysis.metrics import input_tokens, values
from tokendyno.analysis.shares import cached_tokens
from tokendyno.data.store.results import read_record

pytestmark = pytest.mark.real
TALK = {"prompts": 4, "turns": 3, "shared_prefix_tokens": 256, "lengths": "64/8", "concurrency": 2}
PAIRS = {"prompts": 3, "input_tokens": 160, "output_tokens": 24, "concurrency": 1, "max_rounds": 1}
PAIRS["sampling"] = {"temperature": 1, "extra": {"n": 2}}
SENTENCE = "The parcel went to bay one, and then the parcel went to bay two. "
STORY = SENTENCE * 20
# N-gram drafts need an answer that repeats its prompt. The schema forces one, whatever the model would say.
SCHEMA = {"type": "object", "properties": {"story": {"enum": [SENTENCE * 3]}}, "required": ["story"]}
SCHEMA["additionalProperties"] = False


def write_recording(project):
    """Two requests that share a long system prompt. The second must answer by a schema."""
    system = {"role": "system", "content": STORY}
    asks = [[system, {"role": "user", "content": text}] for text in ("Say that again.", "Say it as JSON.")]
    form = {"type": "json_schema", "json_schema": {"name": "story", "schema": SCHEMA}}
    lines = [{"messages": messages, "max_tokens": 32, "temperature": 0} for messages in asks]
    lines[1] |= {"response_format": form, "max_tokens": 400}
    (project.folder / "perf_tests/day.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return {"replay": "day.jsonl", "concurrency": 1}


def records(project, workload):
    results = project.folder / "results"
    paths = sorted(results.glob(f"starts/**/{workload}.json"))
    return [read_record(results, str(path.relative_to(results))) for path in paths]


def assert_pairs_timed_as_read(project, case_id, relay_log):
    """Of the workload PAIRS, on a target that is `relayed`. Two choices taken for one halve TPOT."""
    case, read = project.cases[case_id], tpots_ms(relay_log, PAIRS["output_tokens"])
    (sample,) = case["samples"]
    assert (case["outcome"], sample["completed"], len(read)) == ("no_baseline", 3, 6)
    assert (sample["work"]["input_tokens"], sample["work"]["output_tokens"]) == (160, 48)
    assert case["metrics"]["tpot_ms.mean"] == pytest.approx(statistics.mean(read), rel=0.1)
    of_the_load = {"prefix_cache_hits", "no_batching", "buffered_stream", "estimated_tokens"}
    assert not of_the_load & {one["kind"] for one in case["findings"]}


def test_vllm_without_its_prefix_cache_has_regressed_and_the_cache_is_named(dyno_project, vllm_program):
    project = dyno_project
    target = vllm_target(vllm_program) | {"context_length": 1024, "workloads": "talk", "answers": False}
    target |= {"baseline_starts": 1, "max_rounds": 2, "tolerance": {"default": "50%", "cached_share": "5%"}}
    project.write({"smol": target}, {"talk": TALK})
    project.pytest("--dyno-accept")
    for record in records(project, "talk"):
        counters = record.evidence.counters
        assert cached_tokens(record.loads) == counters["cache_hit_tokens"] > 0
        assert input_tokens(record.loads[0]) == counters["prompt_tokens"]

    project.write(
        {"smol": target | {"args": [*target["args"], "--no-enable-prefix-caching"]}}, {"talk": TALK}
    )
    output = project.pytest(expect=1)
    case = project.cases["smol/cpu/talk"]
    assert (case["outcome"], case["metrics"]["cached_share"]) == ("regressed", 0)
    assert case["findings"][0]["kind"] == "cache_share_fell"
    assert "served from the prefix cache fell from" in output


@pytest.fixture
def llamacpp(llamacpp_bin, gguf_model, tokenizer_path):
    served = {"engine": "llamacpp", "model": str(gguf_model("Q8_0")), "tokenizer": str(tokenizer_path)}
    return served | {"command": [str(llamacpp_bin / "llama-server")], "args": ["--spec-type", "ngram-simple"]}


@pytest.fixture
def vllm(vllm_program):
    drafts = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3, "prompt_lookup_min": 1}
    args = [*VLLM_ARGS, "--speculative-config", json.dumps(drafts)]
    return vllm_target(vllm_program) | {"dummy_weights": False, "context_length": 1024, "args": args}


@pytest.mark.parametrize("engine", ["llamacpp", "vllm"])
def test_the_shares_of_a_replay_and_the_tpot_of_several_choices(dyno_project, request, engine):
    """One start serves both. The first replay must leave nothing in the cache for the second."""
    project, recording = dyno_project, write_recording(dyno_project)
    target = request.getfixturevalue(engine) | {"hardware": "cpu", "answers": False}
    workloads = {"day": recording, "again": recording, "pairs": PAIRS}
    log = project.folder / "relay.jsonl"
    project.write({"smol": relayed(target, log) | {"workloads": list(workloads)}}, workloads)
    project.tokendyno("run")
    assert_pairs_timed_as_read(project, "smol/cpu/pairs", log)
    for record in (*records(project, "day"), *records(project, "again")):
        (load,) = record.loads
        found = values(record)
        assert load.cached_tokens[0] < 16 < 256 <= load.cached_tokens[1]
        assert 0 < found["draft_acceptance"] <= 1
        assert found["valid_share"] == 1
