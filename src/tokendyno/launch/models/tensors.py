"""Counts a checkpoint's parameters from its own headers, by the part that each tensor plays.

Only names and sizes are known. What might lie idle while text is generated is left out, or counted as an
expert or a table, so that a ceiling which rests on these counts is too high rather than too low.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.data.records import TensorCount, Tensors


class Tensor(NamedTuple):
    name: str
    shape: Sequence[int]
    dtype: str = ""  # as safetensors names it


_LONGEST_HEADER = 100_000_000  # the format's own limit
_PACKED_BYTES = {"U8": 1, "I8": 1, "U16": 2, "I16": 2, "U32": 4, "I32": 4}  # several weights may share one
_IDLE = re.compile(
    r"vision|visual|vit\b|image|audio|speech|talker|multi_?modal|projector|encoder|cross_att|mtp|nextn"
    r"|scale|zero|g_idx|absmax|quant_(?:map|state)|bias"  # what quantization adds; masks
)
_TABLE = re.compile(r"embed|embd|\bw[tp]e\b|engram|ngram")
_TOKEN_TABLE = re.compile(r"(?:tokens?|wte|token_embd|embeddings)\.")
_HEAD = re.compile(r"(?:^|\.)(?:lm_head|embed_out)\.|^(?:output|head)\.")
_ROUTED = re.compile(r"(?<!shared_)(?<!share_)experts?\b|_exps\b")
_LAYER = re.compile(r"\.(\d{1,5})\.")


def safetensors_in(path: Path) -> Iterator[Tensor]:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > _LONGEST_HEADER:
            raise ValueError("not a header")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return (Tensor(name, one["shape"], one["dtype"]) for name, one in header.items())


def count_tensors(tensors: Iterable[Tensor], config: Mapping[str, Any]) -> Tensors | None:
    """None if no layer is recognised."""
    stated = (config.get("text_config") or config).get("num_hidden_layers")
    last_layer = stated - 1 if isinstance(stated, int) else math.inf  # any after it predict further tokens
    by_part: dict[str, list[Tensor]] = {"shared": [], "routed": [], "head": [], "tables": []}
    layers: Counter[int] = Counter()
    for tensor in {one.name: one for one in tensors}.values():  # a folder may hold several copies
        layer = _LAYER.search(tensor.name)
        if len(tensor.shape) < 2 or _IDLE.search(tensor.name) or (layer and int(layer[1]) > last_layer):
            continue
        if not layer and _HEAD.search(tensor.name):
            by_part["head"].append(tensor)
        elif _TABLE.search(tensor.name):
            by_part["tables"].append(tensor)
        elif layer:
            stacked = len(tensor.shape) > 2  # one matrix for each expert
            by_part["routed" if stacked or _ROUTED.search(tensor.name) else "shared"].append(tensor)
            layers[int(layer[1])] += 1
    if not by_part["shared"]:
        return None
    if not by_part["head"] and by_part["tables"]:  # tied to the token embeddings
        own = [one for one in by_part["tables"] if _TOKEN_TABLE.search(one.name)]
        tied = own[:1] if len(own) == 1 else []
        by_part["head"], by_part["tables"] = tied, [one for one in by_part["tables"] if one not in tied]
    return Tensors(layers=len(layers), **{part: _count(some) for part, some in by_part.items()})


def _count(tensors: Sequence[Tensor]) -> TensorCount:
    plain = sum(math.prod(one.shape) for one in tensors if one.dtype not in _PACKED_BYTES)
    packed = sum(math.prod(one.shape) * _PACKED_BYTES.get(one.dtype, 0) for one in tensors)
    return TensorCount(values=plain, packed_bytes=packed)
