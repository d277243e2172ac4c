"""What is particular to each tool's files."""

import json
import shutil

import pytest

from tests.jobs.compare.peers import (
    AIPERF,
    LLAMA_BENCH,
    OLD_GUIDELLM,
    PEERS,
    SGLANG,
    VLLM,
    changed,
    headings,
    only_run,
    repeats,
)
from tokendyno.common.progress import Progress
from tokendyno.jobs.compare.sides import read_side


def test_sglang_is_mapped_to_the_known_timing():
    run = only_run(SGLANG)
    medians = [run.values[f"{name}_ms.p50"] for name in ("ttft", "tpot", "itl", "e2e")]
    assert medians == pytest.approx([52, 10, 10, 202], rel=0.03)
    assert (run.completed, run.failed, run.load, run.output_tokens) == (8, 0, "2 at once", 16)


def test_the_lines_of_a_jsonl_file_in_a_folder_are_runs_and_a_foreign_one_is_named(tmp_path, compare):
    for side, slower in (("a", 1), ("b", 1.3)):
        lines = [file.read_text() for file in repeats(tmp_path / f"{side}s", slower, source=SGLANG).iterdir()]
        (tmp_path / side).mkdir()
        (tmp_path / side / "sglang.jsonl").write_text("\n".join([*lines, '{"note": 1}']))
    status, output = compare(tmp_path / "a", tmp_path / "b")
    assert (status, "6 against 6 runs" in output) == (1, True)
    assert "left out, as not results: 1 of the 7 entries in" in output


def test_sglang_replaying_a_trace_has_no_rate(tmp_path):
    assert only_run(changed(SGLANG, tmp_path / "a.jsonl", request_rate="trace")).load == "a trace"


def test_guidellm_without_a_p50_gives_its_median(tmp_path):
    (tmp_path / "a.json").write_text(OLD_GUIDELLM.read_text().replace('"p50"', '"p25"'))
    assert only_run(tmp_path).values == only_run(OLD_GUIDELLM).values


def test_an_aiperf_folder_is_one_run_without_its_warm_up(tmp_path, compare):
    folder = shutil.copytree(PEERS / "aiperf-0.13.0-with-warm-up", tmp_path / "aiperf")
    (folder / "profile_export.jsonl").write_text('{"single requests, never read": ')
    run = only_run(folder)
    assert (run.completed, run.load) == (8, "2 at once")
    status, output = compare(folder, folder / "phases")
    assert (status, "leaves the phase warmup out" in output) == (2, True)


@pytest.mark.parametrize(
    "config",
    [
        {"phases": [{"name": "prime", "exclude_from_results": True, "concurrency": 1}, {"concurrency": 2}]},
        {"phases": [{"name": "prime", "kind": "warmup", "concurrency": 1}, {"concurrency": 2}]},
        {"phases": [{"name": "warmup", "concurrency": 1}, {"concurrency": 2}]},
        {"loadgen": {"concurrency": 2, "warmup_request_count": 4}},
    ],
)
def test_a_phase_that_aiperf_excludes_is_no_load(tmp_path, config):
    assert only_run(changed(AIPERF, tmp_path / "a.json", input_config=config)).load == "2 at once"


def test_llama_bench_rows_agree_with_its_own_times():
    prompt, generation, both = read_side(LLAMA_BENCH, Progress())
    total_ms = [row["avg_ns"] / 1e6 for row in json.loads(LLAMA_BENCH.read_text())]
    ours = [prompt.values["ttft_ms.mean"], 4 * generation.values["tpot_ms.mean"], both.values["e2e_ms.mean"]]
    assert ours == pytest.approx(total_ms, rel=1e-4)
    assert [run.load for run in (prompt, generation, both)] == ["pp16", "tg4", "pp16+tg4"]
    assert "output_tokens_per_s" not in prompt.values
    assert both.values["output_tokens_per_s"] == pytest.approx(4000 / total_ms[2], rel=0.1)


def test_llama_bench_is_judged_test_by_test_on_what_each_measures(tmp_path, compare):
    for side, generation_speed, threads in (("a", 1, 1), ("b", 0.5, 2)):
        (tmp_path / side).mkdir()
        for number in range(6):
            rows = json.loads(LLAMA_BENCH.read_text())[:2]
            for row, speed in zip(rows, (1, generation_speed), strict=True):
                row["samples_ts"] = [rate * speed * (1 + number / 1000) for rate in row["samples_ts"]]
                row["n_threads"] = threads
            (tmp_path / side / f"{number}.json").write_text(json.dumps(rows))
    _, output = compare(tmp_path / "a", tmp_path / "b")
    assert headings(output) == [("REGRESSED", "tg4"), ("PASS", "pp16")]
    assert "n_threads 1 -> 2" in output


def test_a_llama_bench_sweep_is_not_taken_for_repeats(compare):
    sweep = PEERS / "llama-bench-b9222-sweep.jsonl"
    names = {name for _, name in headings(compare(sweep, sweep)[1])}
    assert names == {f"{test}, n_batch {size}" for test in ("tg4", "tg4 @ d8") for size in (16, 32)}


FOUR_GPUS = ", ".join(["NVIDIA L4"] * 4)
ROW = json.loads(LLAMA_BENCH.read_text())[0] | {"gpu_info": FOUR_GPUS}


@pytest.mark.parametrize(
    ("source", "keys", "devices"),
    [
        (VLLM, {}, None),
        (VLLM, {"tp": "auto"}, None),
        (VLLM, {"tp": "2", "pp": 2.0}, 4),
        (VLLM, {"tensor_parallel_size": 2, "num_gpus": "8"}, 8),
        (SGLANG, {"server_info": {"tp_size": 4, "pp_size": 1, "dp_size": 2}}, 8),
        (SGLANG, {"server_info": {"tp_size": 4, "dp_size": 4, "enable_dp_attention": True}}, 4),
        (
            SGLANG,
            {"server_info": {"tp_size": 4, "dp_size": 2, "attn_dp_size": 4, "enable_dp_attention": True}},
            8,
        ),
        (SGLANG, {"server_info": {"prefill": [{"tp_size": 2}], "decode": [{"tp_size": 4}]}}, 6),
        (OLD_GUIDELLM, {}, 4),
        (LLAMA_BENCH, {}, 4),
        (LLAMA_BENCH, {"split_mode": "none"}, 1),
        (LLAMA_BENCH, {"devices": "CUDA0/CUDA1"}, 2),
        (LLAMA_BENCH, {"tensor_split": "10.00/0.00/0.50"}, 2),
        (LLAMA_BENCH, {"gpu_info": "Intel(R) UHD Graphics 770 (ADL-S GT1), NVIDIA GeForce RTX 4090"}, 1),
        (LLAMA_BENCH, {"gpu_info": "AMD Radeon RX 7600M XT (RADV NAVI33), AMD Radeon 780M Graphics"}, 1),
        (LLAMA_BENCH, {"gpu_info": "Intel(R) Arc(TM) A770 Graphics, Intel(R) Arc(TM) B580 Graphics"}, 2),
        (LLAMA_BENCH, {"gpu_info": "AMD Radeon(TM) Graphics"}, 1),
        (LLAMA_BENCH, {"gpu_info": "AMD Radeon Graphics, NVIDIA L4", "devices": "Vulkan0/Vulkan1"}, 2),
    ],
)
def test_the_device_count_is_read_where_a_file_tells_it(tmp_path, source, keys, devices):
    content = ROW if source is LLAMA_BENCH else json.loads(source.read_text())
    (tmp_path / "a.json").write_text(json.dumps(content | keys))
    assert only_run(tmp_path).devices == devices


def test_an_idle_integrated_gpu_is_no_part_of_the_device(tmp_path):
    row = ROW | {"gpu_info": "NVIDIA L4, Intel(R) Iris(R) Xe Graphics"}
    (tmp_path / "a.json").write_text(json.dumps(row))
    assert only_run(tmp_path).device == "NVIDIA L4"
