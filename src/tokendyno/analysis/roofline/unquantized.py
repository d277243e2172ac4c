"""The parameters that a quantized checkpoint leaves at 16 bits, from the list of modules in its config."""

import fnmatch
import re
from contextlib import suppress
from typing import NamedTuple

from tokendyno.analysis.roofline.config import Config
from tokendyno.analysis.roofline.shapes import ModelShape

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


class Unquantized(NamedTuple):
    shared: float = 0
    routed: float = 0


def unquantized(shape: ModelShape, stored: Config) -> Unquantized:
    """`stored` is the `quantization_config`. A module whose name is not known counts as quantized."""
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
