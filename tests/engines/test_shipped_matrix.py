"""Every shipped entry, against what its engine is known to accept."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.real import ROOT, sglang_python
from tokendyno.data.launch import Build, Site
from tokendyno.data.workload import Sampling
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.matrix import load_matrix

# The options that tokendyno or the shipped matrix uses, each found in the source of the version named.
TGI_2 = """model-id revision sharded num-shard quantize max-concurrent-requests max-input-tokens
max-total-tokens max-batch-prefill-tokens max-batch-total-tokens max-batch-size hostname port
shard-uds-path master-port dtype"""
IN_THE_SOURCE = {
    "tgi": TGI_2,  # launcher/src/main.rs at 2.0.4 and 3.3.5
    "tgi-gaudi": TGI_2,  # the same file in the fork, at 4fe871f and b126bf4
    "trtllm": "host port tp_size max_seq_len max_num_tokens",  # tensorrt_llm/commands/serve.py at 000f4ba
}
TGI_BENCHMARK = "tokenizer-name batch-size sequence-length decode-length runs warmups master-shard-uds-path"


@pytest.fixture(scope="module")
def matrix():
    return load_matrix(ROOT / "perf_tests/matrix.yaml", ENGINES, ACCELERATORS)


def launches(matrix, name):
    """The distinct arguments of the engine's servers and offline benchmarks."""
    engine, found = ENGINES[name], {}
    for case in (case for case in matrix.cases if case.target.engine == name):
        target = case.target
        version = engine.version_of(target, Build())
        site = Site(
            port=1, container=True, version=version, model=target.model, revision="a" * 40, hub_cache="/h"
        )
        found[engine.command(target, site).argv] = None
        if case.workload.offline:
            found[engine.offline(target, site, case.workload).command.argv] = None
    assert found
    return list(found)


def with_switches(commands, name):
    """And the first once more with each that the shrinker tries."""
    added = [text.split() for kind, text in ENGINES[name].switches.values() if kind == "args"]
    return [*commands, *((*commands[0], *words) for words in added)]


def test_every_case_is_one_that_its_engine_can_run(matrix):
    for case in matrix.cases:
        ENGINES[case.target.engine].check(case.target, [case.workload])
    assert {case.target.hardware.name for case in matrix.cases} == set(matrix.hardware)


def test_what_runs_unasked_is_small(matrix):
    unasked = {case.target.id: case.target for case in matrix.cases if not case.target.tags}
    assert {target.devices for target in unasked.values()} == {1}
    assert [(one.id, one.image) for one in unasked.values() if one.hardware.name == "cpu"] == [
        ("smol/cpu", None)
    ]


@pytest.mark.parametrize("name", IN_THE_SOURCE)
def test_options_are_those_in_the_engines_source(matrix, name):
    for argv in launches(matrix, name):
        known = TGI_BENCHMARK if argv[0] == "text-generation-benchmark" else IN_THE_SOURCE[name]
        flags = [word[2:] for word in argv if word.startswith("--")]
        assert set(flags) <= set(known.split())
        assert len(flags) == len(set(flags))  # TGI's parser refuses a repeated option


@pytest.mark.real
@pytest.mark.slow
def test_real_vllm_parses_every_shipped_entry(matrix, vllm_program):
    shipped = with_switches(launches(matrix, "vllm"), "vllm")
    wrong = [("serve", "m", "--no-such-option"), ("serve", "m", "--quantization", "no-such-method")]
    parser = [vllm_program.with_name("python"), Path(__file__).with_name("vllm_parser.py")]
    done = subprocess.run(
        parser, input=json.dumps(shipped + wrong), capture_output=True, text=True, check=False
    )
    verdicts = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("verdict:")]
    assert verdicts == ["True"] * len(shipped) + ["False"] * len(wrong), done.stderr[-3000:]


@pytest.mark.real
@pytest.mark.slow
def test_real_sglang_parses_every_shipped_command_and_request(matrix):
    python, env = sglang_python()
    engine = ENGINES["sglang"]
    site = Site(port=1, container=True, model="org/m", hub_cache="/h")
    target = next(case.target for case in matrix.cases if case.target.engine == "sglang")
    splits = [(), ("--pipeline-parallel-size", "2"), ("--dp", "4"), ("--attn-dp-size", "8")]
    large = target.replace(devices=8, quantization="fp8", dummy_weights=True)
    shipped = with_switches(launches(matrix, "sglang"), "sglang")
    commands = [*shipped, *(engine.command(large.replace(args=args), site).argv for args in splits)]
    commands.append(engine.command(large.replace(nodes=2), site.replace(rank="1")).argv)
    settings = {one.model_dump_json(): one for case in matrix.cases for one in case.workload.sampling}
    samplings = [*settings.values(), Sampling(logprobs=5, repetition_penalty=1.1, frequency_penalty=0.1)]
    dialects = [engine.dialects(target, site, api)[0] for api in engine.apis]
    bodies = [dialect.body("a prompt", 8, sampling) for dialect in dialects for sampling in samplings]
    given = {"commands": [*commands, ("--no-such",)], "bodies": [*bodies, bodies[0] | {"no_such": 1}]}
    done = subprocess.run(
        [python, Path(__file__).with_name("sglang_parser.py")],
        input=json.dumps(given),
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    verdicts = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("verdict:")]
    devices = ["1"] * len(shipped) + ["8"] * (len(splits) + 1)
    assert verdicts == [*devices, "refused", *["taken"] * len(bodies), "ignored"], done.stderr[-3000:]
