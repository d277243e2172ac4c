"""The stress load on real llama.cpp. `benchmarks/stress_real.py` has the other engines, and more seeds."""

import json

import pytest

from tests.support.stressed import (
    HEALTHY,
    behind_a_proxy,
    run,
    script_on_plain_llamacpp,
    shared_cache,
    tokendyno,
    tokenizer,
)

pytestmark = [pytest.mark.real, pytest.mark.slow]


def is_found_and_shrunk(folder, seed):
    found = run(folder, shared_cache(), duration_s=60, seed=seed)
    if sum(error["count"] for error in found.stress["errors"] if "input batch" in error["message"]) < 3:
        return False  # one that came only once may need nearly the whole load
    assert (found.case["outcome"], "shed_load" in found.kinds) == ("failed", True), found.output
    tokendyno(folder, "shrink", "results", "--fault=input batch", "--max-minutes=2", "--json=small.json")
    small = json.loads((folder / "small.json").read_text())
    is_small = 0 < small["requests"] <= 8 and "n" in small["needs"]
    return is_small and script_on_plain_llamacpp(folder / small["script"])


def test_it_finds_and_shrinks_the_bug_of_slots_that_share_a_cache(tmp_path):
    """It is a race, so not every seed meets it. benchmarks/shrink_real.py counts how many do."""
    assert any(is_found_and_shrunk(tmp_path / str(seed), seed) for seed in (2, 9, 7, 8, 3, 4, 5, 6))


def test_with_a_cache_for_each_slot_and_without_n_it_passes(tmp_path):
    """After requests with `n`, this build now and then gives wrong answers."""
    result = run(tmp_path, behind_a_proxy("refuses_n", HEALTHY["llamacpp"]()), duration_s=20, seed=1)
    assert result.case["outcome"] == "pass", result.output
    assert {"schema", "logprobs"} <= set(result.stress["features"])


def test_garbage_through_a_cached_prefix_is_red(tmp_path):
    result = run(tmp_path, behind_a_proxy("cached"), duration_s=30, seed=1)
    assert (result.case["outcome"], "wrong_answers" in result.kinds) == ("failed", True), result.output


def test_the_context_is_in_the_servers_tokens_though_the_tokenizer_is_another(tmp_path):
    """Or an unchanged engine would seem to take less than its baseline served."""
    stress = run(tmp_path, shared_cache() | {"tokenizer": tokenizer()}, duration_s=5, seed=1).stress
    assert stress["context_tokens"] > 0.9 * 1024
    assert "whole context" not in stress["left_out"]
