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
)

pytestmark = [pytest.mark.real, pytest.mark.slow]


def test_it_finds_and_shrinks_the_bug_of_slots_that_share_a_cache(tmp_path):
    tries = (run(tmp_path, shared_cache(), duration_s=40, seed=seed) for seed in range(6))
    found = next(one for one in tries if any("Invalid input batch" in error for error in one.errors))
    assert (found.case["outcome"], "shed_load" in found.kinds) == ("failed", True), found.output

    shrunk = tokendyno(tmp_path, "shrink", "results", "--fault=batch", "--max-minutes=8", "--json=small.json")
    small = json.loads((tmp_path / "small.json").read_text())
    assert (small["requests"] <= 8, "n" in small["needs"]) == (True, True), shrunk.stdout
    assert any(script_on_plain_llamacpp(tmp_path / small["script"]) for _ in range(3))


def test_with_a_cache_for_each_slot_and_without_n_it_passes(tmp_path):
    """After requests with `n`, this build now and then gives wrong answers."""
    result = run(tmp_path, behind_a_proxy("refuses_n", HEALTHY["llamacpp"]()), duration_s=20, seed=1)
    assert result.case["outcome"] == "pass", result.output
    assert {"schema", "logprobs"} <= set(result.stress["features"])


def test_garbage_through_a_cached_prefix_is_red(tmp_path):
    result = run(tmp_path, behind_a_proxy("cached"), duration_s=30, seed=1)
    assert (result.case["outcome"], "wrong_answers" in result.kinds) == ("failed", True), result.output
