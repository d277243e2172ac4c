"""Models that no config describes, counted from their files."""

import json
import math

import pytest

from tests.analysis.diagnosis import models
from tests.support import factories
from tokendyno.analysis.roofline.served_model import served_model
from tokendyno.cli import main
from tokendyno.common.progress import Progress
from tokendyno.launch.models import weights

NOVEL = {"model_type": "novel", "num_hidden_layers": 2, "num_experts": 8, "num_experts_per_tok": 2}
LAYER = {"mixer.in_proj.weight": (100, 64), "mlp.shared_experts.up.weight": (50, 64), "norm.weight": (64,)}
TENSORS = {
    "model.embed_tokens.weight": (1000, 64),
    **{
        f"model.layers.{n}.{name}": shape for n in range(3) for name, shape in LAYER.items()
    },  # 2 predicts ahead
    "model.layers.0.mlp.experts.7.up.weight": (200, 64),
    "model.layers.1.moe.up_proj": (8, 25, 64),
    "model.visual.blocks.0.qkv.weight": (900, 64),
}


def write_model(folder, config, tensors, dtype="BF16", name="model.safetensors"):
    header = json.dumps({key: {"dtype": dtype, "shape": shape} for key, shape in tensors.items()}).encode()
    size = (2 if dtype == "BF16" else 4) * sum(map(math.prod, tensors.values()))
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(len(header).to_bytes(8, "little") + header + bytes(size))
    (folder / "config.json").write_text(json.dumps(config))


def served(folder, **keys):
    target = factories.target(engine="vllm", model=str(folder), **keys)
    return served_model(target, weights.fetch_weights(target, ["*"], Progress()).info)


def test_only_what_a_text_token_must_use_is_counted(tmp_path):
    write_model(tmp_path, NOVEL, TENSORS)
    shape = served(tmp_path).shape
    assert (shape.layers, shape.shared, shape.routed) == (2, 2 * 150 * 64, 400 * 64)
    assert (shape.head, shape.tables, shape.routed_share) == (64_000, 0, 0.25)


def test_experts_of_which_nobody_says_how_many_a_token_uses_cost_nothing(tmp_path):
    write_model(tmp_path, {"model_type": "novel"}, TENSORS)
    assert served(tmp_path).routed_bytes_read(1000) == 0


def test_packed_weights_are_counted_by_their_bits_and_scales_not_at_all(tmp_path):
    tensors = {"model.layers.0.q.qweight": (8, 64), "model.layers.0.q.qzeros": (1, 8)}
    write_model(tmp_path, NOVEL | {"quantization_config": {"bits": 4}}, tensors, "I32")
    assert served(tmp_path).shape.parameters == 64 * 64


def test_a_second_copy_is_not_counted(tmp_path):
    write_model(tmp_path, NOVEL, TENSORS)
    alone = served(tmp_path)
    for name in ("original/model.safetensors", "consolidated.safetensors"):
        write_model(tmp_path, NOVEL, {"layers.0.wq.weight": (64, 64)}, name=name)
    write_model(tmp_path, NOVEL, TENSORS, name="checkpoint-1/model.safetensors")
    assert served(tmp_path) == alone


@pytest.mark.parametrize(
    "content", [b"", b"\xff" * 64, b"\x02" + bytes(7) + b"[]", b"\x07" + bytes(7) + b'{"a":1}']
)
def test_a_damaged_file_gives_no_ceiling(tmp_path, content):
    write_model(tmp_path, NOVEL, TENSORS)
    (tmp_path / "model.safetensors").write_bytes(content)
    assert served(tmp_path) is None


def test_the_tensors_say_nothing_of_a_model_that_is_overridden(tmp_path):
    write_model(tmp_path, NOVEL, TENSORS)
    assert served(tmp_path, args=("--hf-overrides", '{"num_hidden_layers": 1}')) is None


def test_expect_gives_a_new_architecture_a_ceiling_and_says_what_it_left_out(tmp_path, capsys):
    write_model(tmp_path, NOVEL, TENSORS)
    assert main(["expect", "--model", str(tmp_path), "--device", "H100"]) == 0
    said = capsys.readouterr().out
    assert "unknown, and left out" in said
    assert "output tokens/s" in said


@pytest.mark.parametrize(
    ("name", "content", "precision"),
    [
        (
            "hf_quant_config.json",
            {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}},
            (8, 8, "fp8"),
        ),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "W4A8_AWQ"}}, (4, 16, "fp8")),
        (
            "hf_quant_config.json",
            {
                "quantization": {
                    "quantized_layers": {"a": {"quant_algo": "FP8"}, "b": {"quant_algo": "NVFP4"}}
                }
            },
            (4.5, 16, "fp4"),
        ),
        (
            "hf_quant_config.json",
            {"quantization": {"quant_algo": None, "kv_cache_quant_algo": "FP8"}},
            (16, 8, "16-bit"),
        ),
        ("quantize_config.json", {"bits": 4, "group_size": -1}, (4, 16, "16-bit")),
    ],
)
def test_a_quantization_that_is_described_beside_the_config(tmp_path, name, content, precision):
    (tmp_path / "config.json").write_text(json.dumps(models.LLAMA_8B))
    (tmp_path / name).write_text(json.dumps(content))
    model = served(tmp_path)
    assert (model.shared_bits, model.kv_bits, model.arithmetic) == precision


@pytest.mark.parametrize(
    ("files", "fetched"),
    [
        (
            ["model.safetensors", "original/model.safetensors", "consolidated.safetensors"],
            ["model.safetensors"],
        ),
        (["consolidated.safetensors"], ["consolidated.safetensors"]),
        (["pytorch_model.bin"], ["pytorch_model.bin"]),
    ],
)
def test_one_copy_of_the_weights_is_fetched(tmp_path, monkeypatch, files, fetched):
    from huggingface_hub.utils import filter_repo_objects

    def download(model, allow_patterns, ignore_patterns, dry_run=False, **_):
        for name in filter_repo_objects(
            files, allow_patterns=allow_patterns, ignore_patterns=ignore_patterns
        ):
            write_model(tmp_path, NOVEL, TENSORS, name=name)
        return [] if dry_run else tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    got = weights.fetch_weights(factories.target(model="org/m"), ["*.json", "*.safetensors"], Progress())
    assert [path.name for path in tmp_path.rglob("*.*") if path.suffix != ".json"] == fetched
    assert got.pickled == fetched[0].endswith(".bin")
