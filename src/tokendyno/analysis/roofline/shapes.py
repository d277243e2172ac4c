"""How much a model computes and reads for a token.

A listed architecture is read from its config.json. Any other is counted from its tensors, since a hybrid or
linear-attention model has the same keys as a plain transformer and other costs. Biases and norms, about a
thousandth of the parameters, are left out.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tokendyno.analysis.roofline.attention import Attention, attention_of
from tokendyno.analysis.roofline.config import (
    FAMILIES,
    Config,
    Family,
    NotUnderstoodError,
    experts_in,
    experts_per_token,
    size,
    text_part,
)
from tokendyno.data.records import Tensors

# Gemma 4's small models and the newer spelling of its large ones, and experts in only some layers.
_NOT_READ = ("hidden_size_per_layer_input", "num_kv_shared_layers", "per_layer_config", "mlp_only_layers")


class Mlp(NamedTuple):
    """One part of the feed-forward block of some layers."""

    name: str  # in a checkpoint
    layers: Sequence[int]
    parameters: int  # in each of them
    routed: bool = False


@dataclass(frozen=True)
class ModelShape:
    """Counts of values, not bytes."""

    layers: int
    shared: int  # the layers' parameters that every token uses
    routed: int  # the parameters of all routed experts
    routed_share: float  # of those, what one token uses
    head: int  # the output matrix
    tables: int  # embeddings that are only looked up, never read whole
    # Empty where only the tensors are known: the cache then costs nothing.
    attention: tuple[Attention, ...] = ()
    mlps: tuple[Mlp, ...] = ()

    @property
    def parameters(self) -> int:
        return self.shared + self.routed + self.head + self.tables

    @property
    def active_parameters(self) -> int:
        return round(self.parameters - self.routed * (1 - self.routed_share))

    def cached(self, context: float) -> float:
        """The values in one sequence's cache."""
        return sum(one.layers * one.kv_width * min(context, one.kept) for one in self.attention)

    def cache_read(self, context: float) -> float:
        """Of those, the ones that a new token reads."""
        return sum(one.layers * one.kv_width * min(context, one.read) for one in self.attention)

    def attention_flops(self, context: float) -> float:
        return sum(one.layers * one.flops * min(context, one.read) for one in self.attention)


def shape_of(config: Config) -> ModelShape | None:
    """None for an architecture that is not listed, or a config that lacks a size."""
    config = text_part(config)
    family = FAMILIES.get(str(config.get("model_type")))
    if family and not any(config.get(key) for key in _NOT_READ):
        with suppress(NotUnderstoodError):
            return _shape({**family.defaults, **config}, family)
    return None


def counted_shape(config: Config, tensors: Tensors, packed_bits: int) -> ModelShape:
    """Never more work than the model really does: experts that a token may skip count as skipped."""
    config, share = text_part(config), 0.0
    with suppress(NotUnderstoodError, ZeroDivisionError):
        share = min(1, experts_per_token(config) / experts_in(config))
    parts = (tensors.shared, tensors.routed, tensors.head, tensors.tables)
    shared, routed, head, tables = (part.values + 8 * part.packed_bytes // packed_bits for part in parts)
    return ModelShape(tensors.layers, shared, routed, share, head, tables)


def _shape(config: Config, family: Family) -> ModelShape:
    layers = size(config, "num_hidden_layers", "n_layer")
    hidden = size(config, "hidden_size", "n_embd")
    attention = attention_of(config, family, layers, hidden)
    mlps = _feed_forward(config, family, layers, hidden)
    routed = sum(len(one.layers) * one.parameters for one in mlps if one.routed)
    mlp = sum(len(one.layers) * one.parameters for one in mlps if not one.routed)
    experts = experts_in(config)
    head = size(config, "vocab_size") * size(config, "word_embed_proj_dim", default=hidden)
    positions = size(config, "n_positions", "max_position_embeddings") if family.learned_positions else 0
    return ModelShape(
        layers=layers,
        shared=sum(one.layers * one.parameters for one in attention) + mlp,
        routed=routed,
        routed_share=min(1, experts_per_token(config) / experts) if experts else 0,
        head=head,
        tables=positions * hidden + (0 if config.get("tie_word_embeddings", family.tied) else head),
        attention=attention,
        mlps=mlps,
    )


def _feed_forward(config: Config, family: Family, layers: int, hidden: int) -> tuple[Mlp, ...]:
    per_width = family.mlp_matrices * hidden
    usual = 4 * hidden if family.learned_positions else None
    experts = experts_in(config)
    if not experts:
        width = size(config, "intermediate_size", "n_inner", "ffn_dim", default=usual)
        return (Mlp("mlp", range(layers), per_width * width),)
    expert_width = size(config, "moe_intermediate_size", "intermediate_size")
    sparse = _sparse_layers(config, layers)
    dense = [layer for layer in range(layers) if layer not in sparse]
    dense_width = size(config, "intermediate_size_mlp", "intermediate_size") if dense else 0
    return (
        Mlp("mlp", dense, per_width * dense_width),
        Mlp("mlp.gate", sparse, hidden * experts),
        Mlp("mlp.shared_expert", sparse, per_width * _always_on(config, expert_width)),
        Mlp("mlp.experts.0", sparse, experts * per_width * expert_width, routed=True),
    )


def _sparse_layers(config: Config, layers: int) -> range:
    if size(config, "decoder_sparse_step", "moe_layer_freq", default=1) > 1:
        raise NotUnderstoodError
    step = size(config, "interleave_moe_layer_step", default=1)
    return range(size(config, "first_k_dense_replace", default=0) + step - 1, layers, step)


def _always_on(config: Config, expert_width: int) -> int:
    """The width of what every token passes through beside its routed experts."""
    if config["model_type"] in ("llama4_text", "gemma4_text"):
        return size(config, "intermediate_size")
    by_count = size(config, "n_shared_experts", default=0) * expert_width
    return by_count + size(config, "shared_expert_intermediate_size", "shared_intermediate_size", default=0)
