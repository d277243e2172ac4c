"""The bits of a weight and the arithmetic that it is multiplied in, from a quantization's name or config."""

import fnmatch
import re
from contextlib import suppress
from typing import Literal, NamedTuple

from tokendyno.analysis.roofline.config import Config
from tokendyno.analysis.roofline.shapes import ModelShape

Arithmetic = Literal["16-bit", "fp8", "int8", "fp4"]

# As compressed-tensors, ModelOpt, AWQ, FP8, bitsandbytes and Quark call the list.
_LISTS = (
    "ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers", "llm_int8_skip_modules",
    "exclude",
)  # fmt: skip
# Other families' names, and those that the shapes use.
_SPELLINGS = {
    r"language_model\\?\.": "",
    "block_sparse_moe|feed_forward": "mlp",
    "shared_experts": "shared_expert",
}
_MLP_MATRICES = ("gate_proj", "up_proj", "down_proj")


class Scheme(NamedTuple):
    bits: float
    arithmetic: Arithmetic = "16-bit"  # weight-only schemes widen their weights before multiplying
    experts_only: bool = False


# Tried in order on the name of a quantization.
_SCHEMES = {
    "mxfp4": Scheme(4.25, "fp4", experts_only=True),
    "bitsandbytes|bnb-4bit": Scheme(4),
    "fp4": Scheme(4.5, "fp4"),
    "w4a8|w4afp8": Scheme(4, "fp8"),
    "fp8": Scheme(8, "fp8"),
    "w8a8|int8_sq|bnb-8bit": Scheme(8, "int8"),
    "int8|w8a16|eetq": Scheme(8),
    "gptq|awq|marlin|int4|w4a16|4bit": Scheme(4),
}
_SPEED: tuple[Arithmetic, ...] = ("16-bit", "int8", "fp8", "fp4")


def bits_in(dtype: object) -> int | None:
    """Of names such as bfloat16, fp8_e4m3 and q4_0."""
    match = re.search(r"(?<!\d)(32|16|[2-8])(?!\d)", dtype if isinstance(dtype, str) else "")
    return int(match[1]) if match else None


def named_scheme(name: str) -> Scheme | None:
    return next((scheme for pattern, scheme in _SCHEMES.items() if re.search(pattern, name.lower())), None)


def stored_scheme(stored: Config) -> Scheme | None:
    """From a checkpoint's `quantization_config`."""
    groups, by_layer = stored.get("config_groups"), stored.get("quantized_layers")
    if isinstance(by_layer, dict):
        names = {str(one.get("quant_algo")) for one in by_layer.values() if isinstance(one, dict)}
        return _fastest([scheme for name in names if (scheme := named_scheme(name))])
    if isinstance(groups, dict):
        return _fastest([scheme for group in groups.values() if (scheme := _group_scheme(group))])
    if bits := _grouped_bits(stored, "bits") or _grouped_bits(stored, "w_bit"):
        return Scheme(bits)
    if stored.get("load_in_8bit"):
        return Scheme(8, "int8")
    return named_scheme(f"{stored.get('quant_method')} {stored.get('quant_algo')}")


def stored_kv_bits(stored: Config) -> int | None:
    scheme = stored.get("kv_cache_scheme")
    if isinstance(scheme, dict):
        return 4 if scheme.get("num_bits") == 4 else 8
    name = scheme or stored.get("kv_cache_quant_algo")
    return (bits_in(name) or 8) if name else None


def _fastest(schemes: list[Scheme]) -> Scheme | None:
    """Of a checkpoint that mixes them."""
    if not schemes:
        return None
    return Scheme(
        min(one.bits for one in schemes), max((one.arithmetic for one in schemes), key=_SPEED.index)
    )


def _group_scheme(group: object) -> Scheme | None:
    """One group of a compressed-tensors or ModelOpt checkpoint."""
    if not (isinstance(group, dict) and isinstance(group.get("weights"), dict)):
        return None
    bits, inputs = _grouped_bits(group["weights"], "num_bits"), group.get("input_activations")
    if not isinstance(inputs, dict):
        return Scheme(bits) if bits else None
    eight_bit: Arithmetic = "fp8" if inputs.get("type") == "float" else "int8"
    return Scheme(bits, "fp4" if inputs.get("num_bits") == 4 else eight_bit) if bits else None


def _grouped_bits(settings: Config, key: str) -> float | None:
    """Per weight, with its share of the group's scale, which has 16 bits, or 8 in the smallest groups."""
    bits, group = settings.get(key), settings.get("group_size")
    if not (isinstance(bits, int | float) and 0 < bits <= 16):
        return None
    if not (isinstance(group, int) and group > 0):
        return bits
    return bits + (8 if group <= 32 else 16) / group


class Unquantized(NamedTuple):
    shared: float = 0
    routed: float = 0


def unquantized(shape: ModelShape, stored: Config) -> Unquantized:
    """What the `quantization_config` leaves at 16 bits. A module of an unknown name counts as quantized."""
    lists = [listed for key in _LISTS if isinstance(listed := stored.get(key), list)]
    if not any(lists):
        return Unquantized()
    ignored = _Modules([str(entry) for listed in lists for entry in listed])
    shared = routed = 0.0
    for attention in shape.attention:
        for name, parameters in attention.matrices.items():
            # Which layers are of which type is not kept, so those that have this matrix share the matches.
            having = sum(one.layers for one in shape.attention if name in one.matrices)
            matches = sum(ignored.has(layer, name) for layer in range(shape.layers))
            shared += attention.layers * parameters * min(1, matches / having)
    for mlp in shape.mlps:
        names = [f"{mlp.name}.{matrix}" for matrix in _MLP_MATRICES]
        matches = sum(ignored.has(layer, name) for layer in mlp.layers for name in names)
        if mlp.routed:
            routed += mlp.parameters * matches / len(names)
        else:
            shared += mlp.parameters * matches / len(names)
    return Unquantized(shared, routed)


class _Modules:
    """An entry is a name or a part of one, a glob, or a regular expression behind `re:`."""

    def __init__(self, entries: list[str]) -> None:
        self._names: set[str] = set()
        self._patterns: list[re.Pattern[str]] = []
        for entry in map(_respelled, entries):
            if entry.startswith("re:"):
                with suppress(re.error):
                    self._patterns.append(re.compile(entry.removeprefix("re:")))
            elif "*" in entry:
                self._patterns += [re.compile(fnmatch.translate(glob)) for glob in (entry, f"{entry}.*")]
            else:
                self._names.add(entry.strip("."))

    def has(self, layer: int, matrix: str) -> bool:
        name = f"model.layers.{layer}.{matrix}"
        words = name.split(".")
        parts = (".".join(words[first:end]) for end in range(len(words) + 1) for first in range(end))
        return not self._names.isdisjoint(parts) or any(pattern.match(name) for pattern in self._patterns)


def _respelled(entry: str) -> str:
    for theirs, ours in _SPELLINGS.items():
        entry = re.sub(theirs, ours, entry)
    return entry
