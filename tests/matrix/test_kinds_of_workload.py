"""The keys for embeddings, images, searches, prices and an engine's own metrics."""

import pytest

from tokendyno.common.errors import InputError

LENGTHS = "input_tokens: 16, output_tokens: 4"
SEARCH = f"{LENGTHS}, sweep: {{concurrency: auto}}"
LIMIT = "goodput: {ttft_ms: 100}"
EMBED = "api: embeddings, prompts: 4, input_tokens: 16"


def cases_of(load_target, workload, *lines, rest=""):
    return load_target("workloads: w", *lines, workloads=f"  w: {{{workload}}}\n", rest=rest).cases


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (SEARCH, "a search needs a limit on latency"),
        (f"{SEARCH}, {LIMIT}, rate: 5", "a search chooses its own loads, so there is no `rate`"),
        (f"{SEARCH}, {LIMIT}, duration_s: 5", "there is no `duration_s`"),
        (f"{LENGTHS}, {LIMIT}, concurrency: auto", "write `sweep: {concurrency: auto}`"),
        (f"{LENGTHS}, prompts: 4, sweep: {{rate: [1, 2], up_to: 9}}", "`up_to` bounds a search"),
        (f"{LENGTHS}, prompts: 4, sweep: {{rate: fast}}", "`rate` should be a number, not 'fast'"),
        (f"{EMBED}, output_tokens: 4", "generates nothing, so there is no `output_tokens`"),
        (f"{EMBED}, {LIMIT}", "its only limit is `goodput.e2e_ms`"),
        (f"{EMBED}, sampling: {{temperature: 1}}", "takes only `extra`"),
        (f"{EMBED}, metrics: ttft_ms.p50", "has no ttft_ms.p50, since it generates nothing"),
        (f"{EMBED}, images: 1", "`images` need `api` to be chat"),
        (f"{EMBED}, batch: 100000", "less than or equal to 65536"),
        ("api: rerank, prompts: 4", "give `input_tokens`, or a `prompt_file`"),
        (f"{LENGTHS}, prompts: 4, batch: 2", "`batch` needs `api`"),
        (f"{LENGTHS}, prompts: 4, image_size: 64", "`image_size` needs `images`"),
        (f"{LENGTHS}, prompts: 4, images: 1, image_size: 4k", "like 512 or 1024x768"),
        (f"{LENGTHS}, prompts: 4, images: 1, turns: 2", "there is no `turns`"),
        (f"{EMBED}, at_most: {{cost_per_million_tokens: 1}}", "give the hardware h100 a `price_per_hour`"),
        (f"{EMBED}, metrics: [vllm:waits_total]", "say which way is better: lower:vllm:waits_total or"),
        (f"{EMBED}, metrics: [process_open_fds]", "say which way is better"),
        (f"{EMBED}, metrics: [lower: vllm:waits_total]", "put no space after `lower:`"),
        (f"{EMBED}, metrics: ['lower:waits{{a=b}}']", 'like lower:NAME or lower:NAME{LABEL="VALUE"}'),
    ],
)
def test_keys_that_do_not_fit_are_refused_with_their_place(load_target, workload, message):
    with pytest.raises(InputError, match=r"matrix.yaml:\d+:\d+") as refusal:
        cases_of(load_target, workload)
    assert message in str(refusal.value)


def test_each_kind_has_its_own_gated_metrics_and_a_batch_is_an_axis(load_target):
    cases = cases_of(load_target, f"{EMBED}, batch: [1, 32]")
    assert [case.id for case in cases] == ["t/h100/w-b1", "t/h100/w-b32"]
    assert cases[0].policy.metrics == ("input_tokens_per_s", "e2e_ms.p50")
    (search,) = cases_of(load_target, f"{LENGTHS}, {LIMIT}, sweep: {{rate: AUTO}}")
    assert search.policy.metrics == ("highest_good_load", "good_tokens_per_s")


@pytest.mark.parametrize(("typed", "share"), [("95%", 0.95), ("0.95", 0.95), ("1", 1), ("100%", 1)])
def test_the_share_of_good_requests_is_written_like_a_tolerance(load_target, typed, share):
    (case,) = cases_of(load_target, f"{SEARCH}, goodput: {{ttft_ms: 100, share: {typed}}}")
    assert case.workload.goodput.share == share


def test_an_engine_metric_has_one_spelling(load_target):
    typed = """'Lower:vllm:a_total{ b="2",a="x, y" }'"""
    (case,) = cases_of(load_target, EMBED, f"metrics: [{typed}]", f"tolerance: {{{typed}: 20%}}")
    (metric,) = case.policy.metrics
    assert (metric, case.policy.tolerance_of(metric)) == ('lower:vllm:a_total{a="x, y",b="2"}', 0.2)


def test_a_comparison_needs_a_metric_that_both_cases_have(load_target):
    claim = "comparisons:\n  c: {case: t/h100/w-b1, against: t/h100/w-b2%s}\n"
    for metric, message in {"": "generates nothing", ", metric: lower:x": "add it to its `metrics`"}.items():
        with pytest.raises(InputError, match=message):
            cases_of(load_target, f"{EMBED}, batch: [1, 2]", rest=claim % metric)


def test_keys_that_are_not_set_are_not_written(load_target):
    """The keys of saved starts and probes are made of this text."""
    (case,) = cases_of(load_target, f"{LENGTHS}, prompts: 4, sweep: {{rate: [1]}}, {LIMIT}")
    written = case.model_dump_json()
    unset = ("batch", "images", "image_size", "up_to", "e2e_ms", "pooling", "price_per_hour")
    assert not [key for key in unset if f'"{key}"' in written]
