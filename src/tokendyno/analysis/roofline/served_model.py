"""A model as a target serves it: its shape after overrides, and the precision of weights and cache.

In doubt the smaller size is taken, so that a ceiling stays a ceiling and a fit warning is never false.
"""

import json
import re
from dataclasses import dataclass

from tokendyno.analysis.roofline.config import Config, text_part
from tokendyno.analysis.roofline.precision import (
    Arithmetic,
    Scheme,
    bits_in,
    named_scheme,
    stored_kv_bits,
    stored_scheme,
    unquantized,
)
from tokendyno.analysis.roofline.shapes import ModelShape, counted_shape, shape_of
from tokendyno.data.evidence import Facts
from tokendyno.data.records import ModelInfo
from tokendyno.data.specs import Target
from tokendyno.engines.options import given

_OPAQUE_OVERRIDES = re.compile(r"--hf.overrides\.|--hf.config.path|--override-kv")
_OVERRIDES = "--hf-overrides --json-model-override-args"
_FEWEST_BITS, _MOST_BITS = 1.5, 34  # of a weight in a file; outside them, the config is another model's


@dataclass(frozen=True)
class ServedModel:
    shape: ModelShape
    shared_bits: float  # a mean, where some layers are left unquantized; like the next
    routed_bits: float
    embedding_bits: float
    kv_bits: float
    arithmetic: Arithmetic

    @property
    def weight_bytes(self) -> float:
        return self.shared_bytes + self.routed_bytes + self.shape.tables * self.embedding_bits / 8

    @property
    def shared_bytes(self) -> float:
        """What every pass reads."""
        return (self.shape.shared * self.shared_bits + self.shape.head * self.embedding_bits) / 8

    @property
    def routed_bytes(self) -> float:
        return self.shape.routed * self.routed_bits / 8

    def routed_bytes_read(self, tokens: float) -> float:
        """By one pass over this many tokens, if they choose their experts evenly."""
        return float(self.routed_bytes * (1 - (1 - self.shape.routed_share) ** tokens))

    def weight_bytes_read(self, tokens: float) -> float:
        return self.shared_bytes + self.routed_bytes_read(tokens)

    def kv_bytes(self, context: float) -> float:
        """Of one sequence."""
        return self.shape.cached(context) * self.kv_bits / 8

    def kv_bytes_read(self, context: float) -> float:
        return self.shape.cache_read(context) * self.kv_bits / 8


def served_model(target: Target, model: ModelInfo, facts: Facts | None = None) -> ServedModel | None:
    """None unless both the architecture and the precision are known."""
    config = _overridden(target, model.config)
    if config is None:
        return None
    choices = facts.choices if facts else {}
    stored = config.get("quantization_config") or text_part(config).get("quantization_config")
    stored = stored if isinstance(stored, dict) else {}
    # Engines narrow a 32-bit checkpoint unless told not to.
    plain = max(16, bits_in(choices.get("dtype") or given(target, "--dtype")) or 16)
    stored_kv = stored_kv_bits(stored)
    if "quant_algo" in stored and not any(stored.get(key) for key in ("quant_algo", "config_groups")):
        stored = {}  # only the cache is quantized
    scheme = stored_scheme(stored) if stored else _scheme_asked_for(target, plain)
    shape = shape_of(config)
    if shape is None and model.tensors and config == model.config:
        packed_bits = int(scheme.bits) if stored and scheme else 8
        shape = counted_shape(config, model.tensors, max(1, packed_bits))
    if shape is None:
        return None
    kv_bits = min(_kv_bits(target, choices.get("kv_dtype")), stored_kv or 32)
    file_bits = 8 * (model.weight_bytes or 0) / shape.parameters
    weighed = _FEWEST_BITS < file_bits < _MOST_BITS
    if target.engine == "llamacpp" or (target.model_file or target.model).endswith(".gguf"):
        # A GGUF file mixes precisions, so its size says more than its name. It multiplies in 8-bit integers.
        return ServedModel(shape, file_bits, file_bits, file_bits, kv_bits, "int8") if weighed else None
    if weighed and file_bits < 12 and not stored:  # quantized in a way that no config that we read describes
        arithmetic: Arithmetic = "fp8" if file_bits > 7 else "fp4"
        return ServedModel(shape, file_bits, file_bits, file_bits, min(kv_bits, 8), arithmetic)
    if scheme is None:
        return None
    left = unquantized(shape, stored)
    shared_bits = scheme.bits + (plain - scheme.bits) * left.shared / max(shape.shared, 1)
    routed_bits = scheme.bits + (plain - scheme.bits) * left.routed / max(shape.routed, 1)
    if scheme.experts_only and shape.routed:
        shared_bits = plain
    return ServedModel(shape, shared_bits, routed_bits, plain, kv_bits, scheme.arithmetic)


def _scheme_asked_for(target: Target, plain: int) -> Scheme | None:
    name = given(target, "--quantization -q --quantize QUANTIZE") or target.quantization
    return Scheme(plain) if name in ("none", "bf16", "fp16") else named_scheme(name)


def _kv_bits(target: Target, logged: str | None) -> float:
    dtype = logged or given(target, "--kv-cache-dtype KV_CACHE_DTYPE OLLAMA_KV_CACHE_TYPE")
    keys, values = (given(target, f"--cache-type-{half} -ct{half}") or dtype for half in "kv")
    return ((bits_in(keys) or 16) + (bits_in(values) or 16)) / 2


def _overridden(target: Target, config: Config) -> Config | None:
    """None if the arguments change the model in a way that is not understood."""
    if any(map(_OPAQUE_OVERRIDES.match, (*target.command, *target.args))):
        return None
    try:
        return {**config, **json.loads(given(target, _OVERRIDES) or "{}")}
    except (ValueError, TypeError, RecursionError):
        return None
