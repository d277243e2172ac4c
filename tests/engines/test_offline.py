"""The engines' own benchmarks, converted to count what a served load counts."""

import json
import re

import pytest

from tests.support import factories
from tokendyno.data.launch import Site
from tokendyno.data.records import OfflineResult
from tokendyno.engines import ENGINES

WORKLOAD = factories.workload(prompts=10, concurrency=4, input_tokens=100, output_tokens=20, offline=True)


def offline(engine, version=None, container=False, **fields):
    site = Site(port=0, container=container, version=version, model="m", hub_cache="/hub")
    return ENGINES[engine].offline(factories.target(engine=engine, **fields), site, WORKLOAD)


@pytest.mark.parametrize(
    ("version", "prefix"), [("0.13.0", "--"), ("0.14.0", "--random-"), (None, "--random-")]
)
def test_vllm_is_given_the_length_options_that_count(version, prefix):
    line = " ".join(offline("vllm", version).command.argv)
    assert f" {prefix}input-len 100 {prefix}output-len 20 " in line


def test_vllm_keeps_the_engines_arguments_and_drops_the_servers():
    args = ("--api-key", "a", "b", "--enforce-eager", "--max-num-seqs", "256", "--api-server-count=2")
    argv = offline("vllm", args=args).command.argv
    assert argv[-5:] == ("--enforce-eager", "--max-num-seqs", "256", "--max-num-seqs", "4")
    assert "--api-key" not in argv


def test_vllms_headline_rate_is_not_taken_for_output():
    output = (
        "Throughput: 2.50 requests/s, 300.00 total tokens/s, 50.00 output tokens/s\n"
        "Total num prompt tokens:  1000\nTotal num output tokens:  200\n"
    )
    expected = OfflineResult(requests=10, input_tokens=1000, output_tokens=200, seconds=4)
    assert ENGINES["vllm"].read_offline(output, WORKLOAD) == expected


def test_llamacpp_runs_all_prompts_in_batches_of_the_concurrency():
    argv = offline("llamacpp", command=("/opt/bin/llama-server",), args=("--metrics", "-t", "2")).command.argv
    assert argv[0] == "/opt/bin/llama-batched-bench"
    assert " ".join(argv).endswith("-npp 100 -ntg 20 -npl 4,4,2 --output-format jsonl -t 2")


def test_llamacpps_benchmark_takes_the_servers_place_in_a_wrapped_command():
    argv = offline("llamacpp", command=("taskset", "-c", "0", "./llama-server", "-np", "2")).command.argv
    assert argv[:5] == ("taskset", "-c", "0", "./llama-batched-bench", "--model")


def test_llamacpp_has_a_result_only_when_every_batch_ran():
    rows = [
        json.dumps({"n_kv_max": 1024, "pp": 100, "tg": 20, "pl": n, "t_tg": 1, "t": 1.5}) for n in (4, 4, 2)
    ]
    expected = OfflineResult(requests=10, input_tokens=1000, output_tokens=200, seconds=4.5)
    assert ENGINES["llamacpp"].read_offline("\n".join(rows), WORKLOAD) == expected
    assert ENGINES["llamacpp"].read_offline("\n".join(rows[:2]), WORKLOAD) is None


def test_tgi_is_charged_for_its_prefill():
    output = """
| Step           | Batch Size | Average   | Lowest    |
|----------------|------------|-----------|-----------|
| Prefill        | 4          | 300.00 ms | 290.00 ms |
| Decode (token) |            | 10.53 ms  | 10.00 ms  |
| Decode (total) |            | 200.00 ms | 190.00 ms |

| Prefill | 4          | 13.33 tokens/secs  |
| Decode  |            | 380.00 tokens/secs |
"""
    expected = OfflineResult(requests=12, input_tokens=1200, output_tokens=240, seconds=1.5)
    assert ENGINES["tgi"].read_offline(output, WORKLOAD) == expected


@pytest.mark.parametrize(
    ("screen", "done"), [("0 / 1   1 / 10", False), ("0 / 1   51 / 1 00", False), ("1 / 1   10 / 10", True)]
)
def test_tgi_is_told_to_quit_only_when_its_batch_is_done(screen, done):
    benchmark = offline("tgi", container=True)
    assert benchmark.beside_server
    assert bool(re.search(benchmark.quit_after, screen)) == done
