"""The five public reports that the project began with.

Every record here is CONSTRUCTED from the figures in its report. Nothing was measured, and what a report
leaves out is marked `assumed`.
"""

import pytest

from tests.analysis.diagnosis import models
from tests.analysis.diagnosis.made_records import admitted, batched, findings, hot_thread, made
from tests.support import factories
from tests.support.planners import followed
from tokendyno.analysis import metrics
from tokendyno.analysis.diagnosis import diagnose
from tokendyno.analysis.diagnosis.phases import compare_phases
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import judge
from tokendyno.analysis.planner import Budget
from tokendyno.analysis.roofline.efficiency import efficiency
from tokendyno.data.evidence import Evidence
from tokendyno.data.records import ModelInfo, OfflineResult
from tokendyno.data.specs import Hardware, Policy
from tokendyno.data.verdicts import Outcome
from tokendyno.engines.logs.crashes import classify


def mixtral(devices):
    """vllm-project/vllm#2069: one prompt, 800 tokens, 10 to 11 tokens/s."""
    return made(
        config=models.MIXTRAL,
        device="NVIDIA A100-SXM4-80GB",
        target={"devices": devices},
        workload={"prompts": 1, "input_tokens": 16, "output_tokens": 800, "offline": True},  # 16 assumed
        offline=OfflineResult(requests=1, input_tokens=16, output_tokens=800, seconds=800 / 10.5),
    )


def test_1_mixtral_runs_at_7_percent_of_its_ceiling():
    record = mixtral(devices=2)
    # 12.88 B active parameters give 158. The roofline leaves out the 1% of them that are only looked up.
    assert efficiency(record).ceiling_tokens_per_s == pytest.approx(158, rel=0.012)
    [finding] = diagnose(record)
    assert finding.kind == "below_roofline"
    assert finding.message.startswith(
        "10.5 output tokens/s is 7% of the ceiling of 160 tokens/s at batch size 1"
    )


def test_1_twice_the_devices_gain_nothing():
    [note] = compare_phases(mixtral(devices=4), mixtral(devices=2))
    assert note.startswith("poor scaling: 4 devices give 1.00 times the throughput of 2")


# vllm-project/vllm#8244: output tokens/s by prompt count, for each nominal input, real input and output
LENGTHS_405B = [(128, 43, 512), (256, 86, 512), (512, 171, 256), (1024, 342, 512)]
SPEEDS_405B = {
    32: (335.00, 319.57, 263.83, 261.50),
    128: (602.76, 562.41, 402.22, 399.06),
    256: (623.07, 581.05, 412.86, 409.64),
}


def llama_405b(prompts, nominal, output, **fields):
    return made(
        config=models.LLAMA_405B | {"quantization_config": {"quant_method": "fbgemm_fp8"}},
        target={"devices": 8},
        workload={"prompts": prompts, "input_tokens": nominal, "output_tokens": output, "offline": True},
        **fields,
    )


def judged_against_the_published_figure(record):
    case = record.case.model_copy(update={"policy": Policy(at_least={"output_tokens_per_s": 3100})})
    sample = factories.sample(metrics.values(record), crash=record.crash, findings=diagnose(record))
    entry = ScreenedCase(case, sample, None)
    return followed(judge([entry], Budget(10, 60), reference=False), lambda *_: {case.id: sample})[case.id]


@pytest.mark.parametrize("prompts", SPEEDS_405B)
@pytest.mark.parametrize("column", range(4))
def test_2_llama_405b_is_far_below_floor_and_ceiling_with_short_prompts(prompts, column):
    nominal, real, output = LENGTHS_405B[column]
    seconds = prompts * output / SPEEDS_405B[prompts][column]
    done = OfflineResult(
        requests=prompts, input_tokens=prompts * real, output_tokens=prompts * output, seconds=seconds
    )
    record = llama_405b(prompts, nominal, output, offline=done)
    found = findings(record)
    assert list(found) == ["below_roofline", "prompt_length_mismatch"]
    assert 0.03 < efficiency(record).share < 0.17
    assert f"{real}" in found["prompt_length_mismatch"].message
    assert judged_against_the_published_figure(record).outcome is Outcome.FAILED


def test_2_the_crash_is_named_and_no_speed_is_claimed():
    crash = classify(
        ["watchdog thread terminated with exception: CUDA error: an illegal memory access was encountered"]
    )
    record = llama_405b(1024, 128, 512, crash=crash)
    result = judged_against_the_published_figure(record)
    assert (result.outcome, result.crash.kind) == (Outcome.CRASHED, "illegal_memory_access")
    assert diagnose(record) == ()


def qwen(quantization, ttft_sum_s, tpot_sum_s):
    """vllm-project/vllm#9240: sums over 4 requests with one prompt. Assumed: 2048 tokens in, 26 out."""
    slow_paths = {"eager_mode": "enforce_eager=True"}
    if quantization == "gptq":
        slow_paths["marlin_declined"] = "you specified quantization=gptq explicitly, so forcing gptq"
    repeats = [0, 2048, 2048, 2048]
    return made(
        batched(
            4, 4, ttft_sum_s / 4, tpot_sum_s / 100, input_tokens=2048, output_tokens=26, cached_tokens=repeats
        ),
        config=models.QWEN15_32B | ({} if quantization == "none" else models.GPTQ_INT4),
        device="NVIDIA A40",
        target={"devices": 2, "quantization": quantization},
        facts={"slow_paths": slow_paths},
        start={"interconnect": "SYS"},
    )


UNQUANTIZED, GPTQ, MARLIN = ("none", 2.931, 6.139), ("gptq", 2.757, 3.876), ("marlin", 2.969, 4.671)


def test_3_quantization_speeds_up_decode_and_not_prefill():
    prefill, decode, *_ = compare_phases(qwen(*GPTQ), qwen(*UNQUANTIZED))
    assert prefill.startswith("prefill: about the same")
    assert "bound by compute," in prefill
    assert decode.startswith("decode: faster")
    assert "-37%" in decode
    assert "bound by memory bandwidth," in decode


def test_3_marlin_is_a_fifth_behind_gptq_with_caveats():
    _, decode, *caveats = compare_phases(qwen(*MARLIN), qwen(*GPTQ))
    assert decode.startswith("decode: slower")
    assert "+21%, one start each" in decode
    for caveat, topic in zip(caveats, ["eager mode", "prefix cache", "crosses the host"], strict=True):
        assert topic in caveat
    assert {"slow_path", "slow_interconnect", "prefix_cache_hits"} <= set(findings(qwen(*GPTQ)))


def starcoder_on_gaudi(*loads):
    """huggingface/tgi-gaudi#166."""
    args = "--max-input-tokens 568 --max-total-tokens 614 --max-batch-prefill-tokens 618".split()  # noqa: SIM905
    return made(
        *loads,
        config=models.STARCODERBASE_3B,
        device="HL-225",
        target={
            "engine": "tgi-gaudi",
            "hardware": Hardware(name="gaudi2", accelerator="gaudi"),
            "args": args,
        },
        evidence=Evidence(queue_ms=(0.11, 70.6, 201.6, 331.1, 459.1)),
    )


def test_4_seven_of_128_streams_decode_and_the_prefill_budget_is_suspect():
    load = admitted(1280, 128, 46 / 98.8, ttft_s=0.13, tpot_s=0.06958, input_tokens=568, output_tokens=46)
    record = starcoder_on_gaudi(load)
    values = metrics.values(record)
    assert values["output_tokens_per_s"] == pytest.approx(98.8, rel=0.01)
    assert values["ttft_ms.p50"] == pytest.approx(54_734, rel=0.04)
    finding = diagnose(record)[0]
    assert finding.kind == "no_batching"
    assert finding.message.startswith("about 7 of 128 streams were decoding")
    assert "(--max-batch-prefill-tokens 618) cannot hold two prompts of 568 tokens" in finding.message
    assert "--max-batch-prefill-tokens" in finding.advice


def test_4_five_queue_times_are_enough():
    assert (
        "queue time climbs by about 129 ms a request" in findings(starcoder_on_gaudi())["no_batching"].message
    )


def test_4_the_t4_raises_nothing():
    queued = Evidence(queue_ms=(0.05, 54.5, 50.5, 54.5, 50.4))
    assert (
        diagnose(
            made(config=models.STARCODERBASE_3B, device="Tesla T4", target={"engine": "tgi"}, evidence=queued)
        )
        == ()
    )


def test_5_one_core_holds_back_a_half_used_gpu():
    """vllm-project/vllm#432: 128 requests, 50% utilization. Assumed: the timings, and the core at 100%."""
    record = made(batched(256, 128, 0.5, 0.08), evidence=hot_thread(utilization=0.5))
    assert [finding.kind for finding in diagnose(record)] == ["cpu_bound"]


@pytest.mark.parametrize("utilization", [0.8, 0.95])
def test_5_high_utilization_does_not_hide_it(utilization):
    """A later comment there: a 4-bit GGUF of Qwen2.5-32B, one stream, one core at 100%. Assumed: the rest."""
    record = made(
        batched(4, 1, 0.2, 0.04),
        device="a device that is in no table",
        target={"model": "qwen.gguf"},
        start={"model": ModelInfo(config=models.QWEN25_32B, weight_bytes=20_000_000_000)},
        evidence=hot_thread(utilization),
    )
    assert [finding.kind for finding in diagnose(record)] == ["cpu_bound"]
