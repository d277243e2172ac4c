"""Results that could be taken for a pass, a gain or a loss, and are none."""

import json

import pytest

from tests.jobs.compare.peers import (
    AIPERF,
    GUIDELLM,
    OLD_GUIDELLM,
    SGLANG,
    VLLM,
    changed,
    headings,
    repeats,
)
from tests.support import factories as make
from tokendyno.data.store.files import write_model


def in_seconds(folder, factor):
    for file in folder.iterdir():
        content = json.loads(file.read_text())
        for key in [key for key in content if key.endswith("_ms")]:
            content[key.removesuffix("_ms")] = factor * content.pop(key) / 1000
        file.write_text(json.dumps(content))
    return folder


def test_latencies_in_seconds_are_read(tmp_path, compare):
    before = repeats(tmp_path / "a")
    assert compare(before, in_seconds(repeats(tmp_path / "b"), 1))[0] == 0
    status, output = compare(in_seconds(before, 1), in_seconds(repeats(tmp_path / "c"), 3))
    assert (status, "-> 159 ms" in output, "read as seconds" in output) == (1, True, True)


@pytest.mark.parametrize("value", [None, 0, "nan"])
@pytest.mark.parametrize("sides", ["a", "b", "ab"])
def test_a_metric_that_could_not_be_read_is_never_a_pass(tmp_path, compare, sides, value):
    folders = [repeats(tmp_path / side) for side in "ab"]
    for side in sides:
        repeats(tmp_path / side, median_ttft_ms=value)
    status, output = compare(*folders)
    assert (status, headings(output)[0][0]) == (3, "INCONCLUSIVE")
    assert f"TTFT p50 is missing or 0 in {6 * len(sides)} of 12 runs" in output
    assert "--metric" in output
    assert compare(*folders, "--metric", "tpot_ms.p50")[0] == 0


def test_one_run_without_the_metric_holds_back_a_gain_but_not_a_loss(tmp_path, compare):
    for slower, expected in ((0.5, 3), (2, 1)):
        after = repeats(tmp_path / "b", slower)
        changed(after / "run 2.json", after / "run 2.json", median_ttft_ms=None)
        status, output = compare(repeats(tmp_path / "a"), after)
        assert (status, "run 2.json" in output) == (expected, True)


def test_one_token_answers_need_no_tpot_unless_it_is_asked_for(tmp_path, compare):
    sides = [repeats(tmp_path / side, total_output_tokens=8, median_tpot_ms=0) for side in "ab"]
    assert compare(*sides)[0] == 0
    assert compare(*sides, "--metric", "tpot_ms.p50", "--metric", "ttft_ms.p50")[0] == 3


def stored(path, tokens_per_s=100, tokens=8, **workload):
    rates = [tokens_per_s + number / 10 for number in range(6)]
    starts = [{"output_tokens_per_s": rate, "requests_per_s": rate / tokens} for rate in rates]
    write_model(path, make.baseline(*starts, workload=make.workload(**workload)))
    return path


@pytest.mark.parametrize(("offline", "status"), [(True, 0), (False, 3)])
def test_of_our_own_results_only_offline_ones_may_lack_latencies(tmp_path, compare, offline, status):
    sides = [stored(tmp_path / f"{side}.json", offline=offline) for side in "ab"]
    assert compare(*sides)[0] == status


@pytest.mark.parametrize(
    ("source", "keys", "reason"),
    [
        (VLLM, {"ttfts": [0.05] * 6 + [0, 0]}, "2 of 8 answers were empty"),
        (VLLM, {"output_lens": [32] * 4 + [0] * 4}, "4 of 8 answers were empty"),
        (VLLM, {"total_output_tokens": 0}, "every answer was empty"),
        (VLLM, {"completed": 7, "failed": 1, "output_lens": [16] * 7 + [0]}, "1 of 8 requests failed"),
        (VLLM, {"completed": 1, "failed": 7, "total_output_tokens": 1}, "7 of 8 requests failed"),
        (SGLANG, {"ttfts": [0.05] * 7 + [0]}, "1 of 8 answers were empty"),
        (SGLANG, {"total_output_tokens_retokenized": 0}, "every answer was empty"),
        (SGLANG, {"completed": 7, "output_lens": [16] * 7 + [0]}, "1 of 8 requests failed"),
    ],
)
def test_empty_answers_and_failures_are_red_however_fast(tmp_path, compare, source, keys, reason):
    sound, broken = (
        repeats(tmp_path / "a", source=source),
        repeats(tmp_path / "b", 0.5, source=source, **keys),
    )
    status, output = compare(sound, broken)
    assert (status, headings(output), reason in output) == (1, [("FAILED", "2 at once")], True)
    status, output = compare(broken, sound)
    assert (status, reason in output) == (3, True)


@pytest.mark.parametrize(
    ("source", "path", "keys", "reason"),
    [
        (AIPERF, ["output_sequence_length"], {"min": 0}, "some answers were empty"),
        (AIPERF, [], {"is_complete": False, "incomplete_reason": "stalled"}, "incomplete (stalled)"),
        (
            GUIDELLM,
            ["benchmarks", 0, "metrics", "output_token_count", "successful"],
            {"min": 0, "count": 8},
            "empty",
        ),
        (
            OLD_GUIDELLM,
            ["benchmarks", 0, "metrics", "output_token_count", "successful"],
            {"count": 6},
            "empty",
        ),
    ],
)
def test_a_broken_run_shows_in_the_other_tools_totals(tmp_path, compare, source, path, keys, reason):
    content = part = json.loads(source.read_text())
    for key in path:
        part = part[key]
    part.update(keys)
    (tmp_path / "b.json").write_text(json.dumps(content))
    status, output = compare(source, tmp_path / "b.json")
    assert (status, reason in output) == (1, True)


NO_DETAILS = {"output_lens": None, "ttfts": None, "request_rate": 3}


@pytest.mark.parametrize("slower", [0.7, 1])
@pytest.mark.parametrize(
    ("source", "keys", "reason"),
    [
        (VLLM, {"total_output_tokens": 112}, "answers got shorter, 16.0 -> 14.0"),
        (VLLM, {"total_input_tokens": 240}, "prompts got shorter"),
        (SGLANG, {"total_output_tokens_retokenized": 32}, "answers got shorter, 16.0 -> 4.0"),
        (SGLANG, {"completed": 7}, "fewer requests were completed, 8 -> 7"),
    ],
)
def test_less_work_is_neither_a_gain_nor_a_pass(tmp_path, compare, source, keys, reason, slower):
    before = repeats(tmp_path / "a", source=source, **NO_DETAILS)
    after = repeats(tmp_path / "b", slower, source=source, **NO_DETAILS, **keys)
    status, output = compare(before, after, "--json", tmp_path / "out.json")
    assert (status, headings(output)[0][0], reason in output) == (3, "INCOMPARABLE", True)
    assert "improved" not in (tmp_path / "out.json").read_text()


def test_a_loss_in_spite_of_less_work_is_red_and_a_slight_difference_is_no_less_work(tmp_path, compare):
    before = repeats(tmp_path / "a")
    assert compare(before, repeats(tmp_path / "b", 2, total_output_tokens=112))[0] == 1
    assert compare(before, repeats(tmp_path / "b", total_output_tokens=124))[0] == 0


@pytest.mark.parametrize("tokens", [112, 32])
def test_one_short_run_among_whole_ones_is_no_pass(tmp_path, compare, tokens):
    after = repeats(tmp_path / "b")
    changed(after / "run 3.json", after / "run 3.json", total_output_tokens=tokens)
    assert compare(repeats(tmp_path / "a"), after)[0] == 3


def test_our_own_results_are_held_to_the_answers_they_got_not_those_they_asked_for(tmp_path, compare):
    sides = stored(tmp_path / "a.json"), stored(tmp_path / "b.json", 150, tokens=2)
    status, output = compare(*sides, "--metric", "output_tokens_per_s")
    assert (status, "answers got shorter, 8.0 -> 2.0" in output) == (3, True)


def test_one_device_against_four_is_no_regression(tmp_path, compare):
    status, output = compare(repeats(tmp_path / "a", tp="4"), repeats(tmp_path / "b", 3, tp="1"))
    assert (status, "device count 4 -> 1" in output) == (3, True)


@pytest.mark.parametrize(
    ("key", "values", "names"),
    [
        ("total_input_tokens", (800, 7200), ("100 tokens in", "900 tokens in")),
        ("total_output_tokens", (800, 1000), ("100 tokens out", "125 tokens out")),
        ("tp", (1, 4), ("device count 1", "device count 4")),
    ],
)
def test_a_sweep_in_a_folder_is_paired_step_by_step(tmp_path, compare, key, values, names):
    for side, slower in (("a", 1), ("b", 1.3)):
        repeats(tmp_path / side / f"{side}0", 1, **{key: values[0]})
        repeats(tmp_path / side / f"{side}1", 5 * slower, **{key: values[1]})
    _, output = compare(tmp_path / "a", tmp_path / "b")
    assert headings(output) == [("REGRESSED", f"2 at once, {names[1]}"), ("PASS", f"2 at once, {names[0]}")]

    _, output = compare(tmp_path / "a", tmp_path / "b/b0")
    assert headings(output)[0] == ("INCOMPARABLE", f"2 at once, {names[1]}")

    changed(VLLM, tmp_path / "b/dead.json", completed=0, failed=8)
    assert "FAILED" in compare(tmp_path / "a", tmp_path / "b")[1]
    assert "8 of 8 requests failed" in compare(tmp_path / "b", tmp_path / "a")[1]


def test_repeats_whose_lengths_vary_with_the_seed_stay_together(tmp_path, compare):
    for side in "ab":
        for number, file in enumerate(sorted(repeats(tmp_path / side).iterdir())):
            changed(file, file, total_input_tokens=250 + 15 * number)
    assert headings(compare(tmp_path / "a", tmp_path / "b")[1]) == [("PASS", "2 at once")]


def sweep(folder, lengths, slower=1):
    for length in lengths:
        counts = {"completed": 100, "total_input_tokens": round(100 * length), "total_output_tokens": 1600}
        repeats(folder / str(length), slower * length / 10_000, **counts)
    return folder


@pytest.mark.parametrize(
    "lengths",
    [(10_240, 12_288, 14_336), (30_000, 31_000, 32_000), (14_335.2, 15_359.4), (9_216.3, 11_050.7, 12_909.1)],
)
def test_close_steps_of_a_sweep_are_no_repeats(tmp_path, compare, lengths):
    _, output = compare(sweep(tmp_path / "a", lengths), sweep(tmp_path / "b", lengths, 1.15))
    assert sorted(headings(output)) == sorted(
        ("REGRESSED", f"2 at once, {length:.0f} tokens in") for length in lengths
    )


def test_a_step_is_paired_with_its_nearest_on_the_other_side_only(tmp_path, compare):
    sides = sweep(tmp_path / "a", (10_000, 11_000)), sweep(tmp_path / "b", (10_030, 11_030, 12_030))
    assert [outcome for outcome, _ in headings(compare(*sides)[1])] == ["INCOMPARABLE", "PASS", "PASS"]


@pytest.mark.parametrize(("slower", "status"), [(1, 0), (1.3, 1)])
def test_text_that_splits_into_a_few_tokens_fewer_is_no_less_work(tmp_path, compare, slower, status):
    before = repeats(tmp_path / "a", source=SGLANG, total_output_tokens_retokenized=112)
    after = repeats(tmp_path / "b", slower, source=SGLANG, total_output_tokens_retokenized=105)
    result, output = compare(before, after)
    assert (result, "less work" in output) == (status, False)


def test_the_retokenized_count_does_not_hide_a_fall_in_the_servers_own(tmp_path, compare):
    before = repeats(tmp_path / "a", source=SGLANG)
    status, output = compare(before, repeats(tmp_path / "b", source=SGLANG, total_output_tokens=112))
    assert (status, "answers got shorter, 16.0 -> 14.0" in output) == (3, True)
