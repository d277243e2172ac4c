"""The devices that a launch uses are those that it leased."""

import pytest

from tests.analysis.diagnosis import models
from tests.analysis.roofline.test_public_figures import CONFIGS
from tests.support import factories
from tokendyno.analysis.roofline.ceiling import Work, roofline_of
from tokendyno.analysis.roofline.expectation import fit_warning
from tokendyno.analysis.roofline.peaks import peaks_of
from tokendyno.analysis.roofline.served_model import served_model
from tokendyno.common.errors import InputError
from tokendyno.data.evidence import Device
from tokendyno.data.launch import Site
from tokendyno.data.records import ModelInfo
from tokendyno.engines import ENGINES, parallelism_of


def target(engine, devices, args="", **fields):
    usual = {"model": "org/m.gguf", "hardware": factories.H100}
    return factories.target(engine=engine, devices=devices, args=args.split(), **usual | fields)


@pytest.mark.parametrize(
    ("engine", "devices", "args", "degrees", "written"),
    [
        ("vllm", 8, "-pp 2", (4, 2, 1), "--tensor-parallel-size 4"),
        ("vllm", 8, "--data_parallel_size=2", (4, 1, 2), "--tensor-parallel-size 4"),
        ("vllm", 2, "--pipeline-parallel 2", (1, 2, 1), ""),
        ("vllm", 8, "-dp 8", (1, 1, 8), ""),
        ("vllm", 8, "-tp 2 -pcp 2 -pp 2", (4, 2, 1), ""),
        ("sglang", 8, "--pipeline-parallel-size 2", (4, 2, 1), "--tp-size 4"),
        ("sglang", 8, "--dp 2", (4, 1, 2), "--tp-size 4"),
        ("sglang", 8, "--dp 8 --enable-dp-attention", (8, 1, 1), "--tp-size 8"),
        ("sglang", 8, "--attn-dp-size 4", (8, 1, 1), "--tp-size 8"),
        ("trtllm", 4, "--pp_size 2", (2, 2, 1), "--tp_size 2"),
        ("tgi", 2, "", (2, 1, 1), "--num-shard 2"),
        ("llamacpp", 2, "", (1, 2, 1), ""),
        ("llamacpp", 2, "-sm row", (2, 1, 1), ""),
    ],
)
def test_tensor_parallelism_takes_the_devices_that_are_left(engine, devices, args, degrees, written):
    one = target(engine, devices, args)
    ENGINES[engine].check(one, [])
    assert parallelism_of(one)[:3] == degrees
    site = Site(port=1, container=True, model="m", hub_cache="/h")
    line = " ".join(ENGINES[engine].command(one, site).argv)
    assert written in line
    assert written or "--tensor-parallel-size" not in line


@pytest.mark.parametrize(
    ("engine", "devices", "args", "needed"),
    [
        ("vllm", 1, "-tp 2", 2),
        ("vllm", 8, "-tp 2 -pp 2", 4),
        ("vllm", 8, "-pp 3", 6),
        ("vllm", 1, "-dp 2 --distributed-executor-backend mp", 2),
        ("sglang", 2, "--tp 4", 4),
        ("tgi", 4, "--num-shard 2", 2),
        ("llamacpp", 2, "--split-mode none", 1),
    ],
)
def test_arguments_that_contradict_the_devices_are_refused(engine, devices, args, needed):
    with pytest.raises(InputError, match=f"set `devices: {needed}`"):
        ENGINES[engine].check(target(engine, devices, args), [])


def test_ranks_on_other_hosts_or_on_a_cpu_need_no_devices_here():
    for one in (
        target("vllm", 8, "-tp 8 -pp 2 --nnodes 2"),
        target("vllm", 1, "-tp 2", hardware=factories.CPU),
    ):
        ENGINES["vllm"].check(one, [])
        assert parallelism_of(one).devices == 2 * one.devices


@pytest.mark.parametrize("image", [None, "i"])
@pytest.mark.parametrize("name", ["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
def test_a_variable_cannot_move_the_engine_off_its_lease(name, image):
    ENGINES["vllm"].check(target("vllm", 2, image="i", env={"CUDA_VISIBLE_DEVICES": "0,1"}), [])
    with pytest.raises(InputError, match=f"export {name} for tokendyno"):
        ENGINES["vllm"].check(target("vllm", 2, image=image, env={name: "2,3"}), [])


def ceiling(one, batch, config=models.LLAMA_8B):
    model = served_model(one.replace(model="m"), ModelInfo(config=config))
    roofline = roofline_of(model, peaks_of("H100"), parallelism_of(one))
    return roofline.output_tokens_per_s(Work(1000 * batch, 16, 128, batch))


@pytest.mark.parametrize("args", ["-dp 8", "-pp 8"])
def test_replicas_and_stages_serve_more_streams_but_none_faster(args):
    assert ceiling(target("vllm", 8, args), 8) == pytest.approx(8 * ceiling(target("vllm", 1), 1), rel=0.01)
    assert ceiling(target("vllm", 8, args), 1) == pytest.approx(ceiling(target("vllm", 1), 1), rel=0.01)


def test_vllms_replicas_share_their_experts_and_sglangs_do_not():
    experts = CONFIGS["Qwen3-30B-A3B"]
    assert ceiling(target("vllm", 8, "-dp 8"), 512, experts) > 3 * ceiling(
        target("sglang", 8, "--dp 8"), 512, experts
    )


@pytest.mark.parametrize("args", ["--attn-dp-size 4", "--dp 4 --enable-dp-attention", "--dp 4"])
def test_sglangs_attention_groups_each_have_a_cache_as_replicas_do(args):
    assert parallelism_of(target("sglang", 8, args)).caches == 4


def test_attention_groups_must_divide_the_tensor_ranks():
    with pytest.raises(InputError, match="8 attention groups of a tensor size of 1"):
        ENGINES["sglang"].check(target("sglang", 1, "--attn-dp-size 8"), [])


def test_each_replica_must_hold_the_weights():
    devices = [Device(id="0", name="H100", memory_bytes=80 * 2**30)] * 8
    model = ModelInfo(config=CONFIGS["Llama-3.1-70B"])
    assert fit_warning(target("vllm", 8, model="m"), model, devices) is None
    assert "in 8 replicas" in fit_warning(target("vllm", 8, "-dp 8", model="m"), model, devices)
