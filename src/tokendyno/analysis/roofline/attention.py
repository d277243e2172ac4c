"""A model's attention layers by type: their parameters, and what they cache and read for each token."""

from collections import Counter
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from tokendyno.analysis.roofline.config import Config, Family, NotUnderstoodError, size

_MOST_LAYERS = 10_000
_WHOLE_CONTEXT = ("full_attention", "deepseek_sparse_attention", "indexed_attention")


class Attention(NamedTuple):
    """Some layers of one type. All but `layers` is of one layer."""

    layers: int
    matrices: Mapping[str, int]  # their parameters, by their names in a checkpoint
    kv_width: int = 0  # cached values per token
    flops: int = 0  # for one token attending to one other
    kept: float = inf  # the most tokens that the cache holds
    read: float = inf  # and the most that a new token is sure to read

    @property
    def parameters(self) -> int:
        return sum(self.matrices.values())


def attention_of(config: Config, family: Family, layers: int, hidden: int) -> tuple[Attention, ...]:
    groups = []
    for kind, count in _layer_types(config, family, layers).items():
        if kind == "linear_attention":
            groups.append(_linear(config, count, hidden))
        elif size(config, "kv_lora_rank", default=0):
            groups.append(_latent(config, count, hidden))
        else:
            groups.append(_grouped(config, family, kind, count, hidden))
    return tuple(groups)


def _layer_types(config: Config, family: Family, layers: int) -> Counter[str]:
    listed = config.get("layer_types")
    if isinstance(listed, list) and len(listed) >= layers:
        return Counter(map(str, listed[:layers]))
    if layers > _MOST_LAYERS:
        raise NotUnderstoodError
    if size(config, "attention_chunk_size", default=0):  # Llama 4
        every, others = 4, "chunked_attention"
    else:
        every = size(config, "sliding_window_pattern", "full_attention_interval", default=family.full_every)
        others = family.other_layers
    numbers = range(1, layers + 1)
    return Counter("full_attention" if every and number % every == 0 else others for number in numbers)


def _grouped(config: Config, family: Family, kind: str, layers: int, hidden: int) -> Attention:
    """Multi-head, grouped-query or multi-query attention."""
    heads = size(config, "num_attention_heads", "n_head")
    head_size = size(config, "head_dim", default=None if family.own_head_size else hidden // heads)
    multi_query = config.get("multi_query", config["model_type"] == "gpt_bigcode")
    kv_heads = 1 if multi_query else size(config, "num_key_value_heads", default=heads)
    kv_matrices = 2
    if kind == "full_attention" and config["model_type"] == "gemma4_text":
        head_size = size(config, "global_head_dim")
        if config.get("attention_k_eq_v"):  # one matrix makes both keys and values
            kv_heads, kv_matrices = size(config, "num_global_key_value_heads"), 1
    per_head = hidden * head_size
    matrices = {
        "self_attn.q_proj": per_head * heads * (2 if family.gated_attention else 1),
        "self_attn.k_proj": per_head * kv_heads,
        "self_attn.v_proj": per_head * kv_heads * (kv_matrices - 1),
        "self_attn.o_proj": per_head * heads,
    }
    whole = Attention(layers, matrices, kv_matrices * kv_heads * head_size, 4 * heads * head_size)
    if kind == "chunked_attention":  # the first token of a chunk reads no other
        return whole._replace(kept=size(config, "attention_chunk_size"), read=0)
    if kind == "sliding_attention":
        window = size(config, "sliding_window", default=0) if config.get("use_sliding_window", True) else 0
        return whole._replace(kept=window or inf, read=window or inf)
    if kind not in _WHOLE_CONTEXT:
        raise NotUnderstoodError
    return whole


def _latent(config: Config, layers: int, hidden: int) -> Attention:
    """DeepSeek's, which caches one short vector a token. With an indexer it reads only the best few."""
    heads, latent = size(config, "num_attention_heads"), size(config, "kv_lora_rank")
    plain, rotary, value = (size(config, f"{part}_head_dim") for part in ("qk_nope", "qk_rope", "v"))
    queries = heads * (plain + rotary)
    rank = size(config, "q_lora_rank", default=0)
    matrices = {
        "self_attn.q_proj": 0 if rank else hidden * queries,
        "self_attn.q_a_proj": hidden * rank,
        "self_attn.q_b_proj": rank * queries,
        "self_attn.kv_a_proj_with_mqa": hidden * (latent + rotary),
        "self_attn.kv_b_proj": latent * heads * (plain + value),
        "self_attn.o_proj": heads * value * hidden,
    }
    chosen = size(config, "index_topk", default=0)
    if chosen:
        matrices["self_attn.indexer"] = _indexer(config, layers, hidden, rank)
    return Attention(layers, matrices, latent + rotary, 2 * (queries + heads * value), read=chosen or inf)


def _indexer(config: Config, layers: int, hidden: int, query_rank: int) -> int:
    """The mean over the layers, of which some may reuse another's choice."""
    heads, head_size = size(config, "index_n_heads"), size(config, "index_head_dim")
    listed = config.get("indexer_types")
    own = layers - (listed[:layers].count("shared") if isinstance(listed, list) else 0)
    return own * (query_rank * heads * head_size + hidden * (head_size + heads)) // layers


def _linear(config: Config, layers: int, hidden: int) -> Attention:
    """Gated DeltaNet. Its state does not grow with the context, and is left out."""
    value_heads = size(config, "linear_num_value_heads")
    keys = size(config, "linear_num_key_heads") * size(config, "linear_key_head_dim")
    values = value_heads * size(config, "linear_value_head_dim")
    matrices = {
        "linear_attn.in_proj_qkv": hidden * (2 * keys + values),
        "linear_attn.in_proj_z": hidden * values,
        "linear_attn.in_proj_a": hidden * value_heads,
        "linear_attn.in_proj_b": hidden * value_heads,
        "linear_attn.out_proj": values * hidden,
    }
    return Attention(layers, matrices)
