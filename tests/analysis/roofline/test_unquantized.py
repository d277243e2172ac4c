"""A quantized checkpoint's size, with the modules that its config leaves out."""

import json

import pytest

from tests.support import factories
from tokendyno.analysis.roofline.served_model import served_model
from tokendyno.cli import main
from tokendyno.data.records import ModelInfo

DENSE = {
    "model_type": "llama",
    "hidden_size": 5120,
    "intermediate_size": 20480,
    "num_hidden_layers": 64,
    "num_attention_heads": 64,
    "num_key_value_heads": 32,
    "head_dim": 128,
    "vocab_size": 128000,
    "tie_word_embeddings": True,
}
EXPERTS = DENSE | {
    "model_type": "glm4_moe",
    "n_routed_experts": 16,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 1024,
    "first_k_dense_replace": 2,
}
# Parameters of one layer.
QUERIES, KEYS, MLP, EXPERT = 5120 * 64 * 128, 5120 * 32 * 128, 3 * 5120 * 20480, 3 * 5120 * 1024
ATTENTION = 2 * QUERIES + 2 * KEYS


def test_nvfp4_with_plain_attention_does_not_fit_in_24_gb(tmp_path, capsys):
    stored = {
        "quant_method": "modelopt",
        "config_groups": {"group_0": {"weights": {"num_bits": 4, "type": "float", "group_size": 16}}},
        "ignore": ["lm_head", *(f"model.layers.{layer}.self_attn*" for layer in range(64))],
    }
    (tmp_path / "config.json").write_text(json.dumps(DENSE | {"quantization_config": stored}))
    main(["expect", "--model", str(tmp_path), "--device", "L4"])
    output = capsys.readouterr().out
    assert "28.7 GB" in output
    assert "no: the weights and one request need" in output


@pytest.mark.parametrize(
    ("config", "key", "entries", "parameters"),
    [
        (DENSE, "ignore", ["lm_head", "re:visual.*", "vision_tower.layers.0.self_attn", "re:("], 0),
        (DENSE, "ignore", ["re:.*self_attn.*"], 64 * ATTENTION),
        (DENSE, "ignore", ["model.language_model.layers.1.self_attn.k_proj"], KEYS),
        (DENSE, "ignored_layers", ["model.layers.1"], ATTENTION + MLP),
        (DENSE, "modules_to_not_convert", ["down_proj"], 64 * MLP / 3),
        (DENSE, "modules_to_not_convert", ["model.layers.*.self_attn"], 64 * ATTENTION),
        (EXPERTS, "ignore", ["re:.*mlp.gate$", "re:.*shared_experts.*"], 62 * EXPERT),
        (EXPERTS, "exclude_modules", ["model.layers.0.mlp*"], MLP),
        (EXPERTS, "exclude_modules", ["model.layers.2.mlp.experts*"], 16 * EXPERT),
    ],
)
def test_each_way_to_name_a_module(config, key, entries, parameters):
    def size(**listed):
        model = ModelInfo(config=config | {"quantization_config": {"quant_method": "fp8", **listed}})
        return served_model(factories.target(), model).weight_bytes

    assert size(**{key: entries}) - size() == pytest.approx(parameters, abs=1)  # a byte more for each
