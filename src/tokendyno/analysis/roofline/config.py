"""Reads sizes from a config.json, and lists the architectures whose keys are understood."""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import JsonValue

Config = Mapping[str, JsonValue]


class Family(NamedTuple):
    mlp_matrices: int = 3
    tied: bool = False  # where the config does not say
    learned_positions: bool = False
    own_head_size: bool = False  # not hidden size over heads, so the config must give it
    defaults: Config = {}  # sizes that its configs leave out where they are transformers' defaults
    full_every: int = 0  # without `layer_types`, every such layer attends to the whole context
    other_layers: str = "sliding_attention"  # and the rest are of this type
    gated_attention: bool = False  # an output gate as large as the queries


_LLAMA_LIKE = (
    "llama", "mistral", "ministral3", "mixtral", "qwen2", "qwen2_moe", "qwen3_moe", "qwen3_vl_moe_text",
    "phi3", "olmo", "olmo2", "olmoe", "granite", "deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2",
    "glm4_moe", "glm_moe_dsa",
)  # fmt: skip
_OWN_HEAD_SIZE = ("qwen3", "qwen3_vl_text", "gpt_oss", "minimax_m2", "llama4_text")
_GEMMA = Family(tied=True, own_head_size=True)
_GEMMA_3_DEFAULTS = {
    "vocab_size": 262_208,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
}
_QWEN_HYBRID = Family(own_head_size=True, full_every=4, other_layers="linear_attention", gated_attention=True)
FAMILIES = {
    **dict.fromkeys(_LLAMA_LIKE, Family()),
    **dict.fromkeys(_OWN_HEAD_SIZE, Family(own_head_size=True)),
    **dict.fromkeys(("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), _QWEN_HYBRID),
    "gemma": _GEMMA,
    "gemma2": _GEMMA._replace(full_every=2),
    "gemma3_text": _GEMMA._replace(full_every=6, defaults=_GEMMA_3_DEFAULTS),
    "gemma4_text": _GEMMA._replace(full_every=6),
    **dict.fromkeys(("gpt2", "gpt_bigcode", "opt"), Family(2, tied=True, learned_positions=True)),
    **dict.fromkeys(("gpt_neox", "phi"), Family(2)),
    "starcoder2": Family(2, tied=True),
    "smollm3": Family(tied=True),
}
_LARGEST_SIZE = 1 << 31


class NotUnderstoodError(Exception):
    pass


def size(config: Config, *names: str, default: int | None = None) -> int:
    """The first of the keys that is set."""
    for name in names:
        value = config.get(name)
        if type(value) is int and 0 < value < _LARGEST_SIZE:
            return value
        if value:
            raise NotUnderstoodError
    if default is None:
        raise NotUnderstoodError
    return default


def text_part(config: Config) -> Config:
    """Text prompts leave a vision tower idle."""
    text = config.get("text_config")
    if not isinstance(text, dict):
        return config
    outer = {key: config[key] for key in ("tie_word_embeddings",) if key in config}
    return outer | text


def experts_in(config: Config) -> int:
    return size(config, "num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts", default=0)


def experts_per_token(config: Config) -> int:
    names = ("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_top_k", "moe_k")
    return size(config, *names)
