"""A GGUF file's architecture, under config.json's names.

The `gguf` package would do, but it takes seconds to walk a vocabulary of which only the length is needed.
"""

import struct
from pathlib import Path
from typing import Any, BinaryIO

_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_LONGEST_STRING = 1 << 24
_NAMES = {
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "context_length": "max_position_embeddings",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
}
_DENSE = ("llama", "qwen2", "qwen3")  # whose GGUF keys mean just what the config's do


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(f"<{code}")))[0]


def _value(file: BinaryIO, kind: int) -> Any:
    """An array comes back as a range of its length."""
    if kind == _STRING:
        if (length := _number(file, "Q")) > _LONGEST_STRING:
            raise ValueError("not a GGUF string")
        return file.read(length).decode(errors="replace")
    if kind != _ARRAY:
        return _number(file, _SCALARS[kind])
    inner, items = _number(file, "I"), range(_number(file, "Q"))
    for _ in items:
        _value(file, inner)
    return items


def _tensor_name(file: BinaryIO) -> str:
    name: str = _value(file, _STRING)
    file.seek(8 * _number(file, "I") + 12, 1)  # dimensions, type and offset
    return name


def gguf_config(path: Path) -> dict[str, object]:
    """Empty unless the file is one whole dense model of a known family."""
    try:
        with path.open("rb") as file:
            if file.read(8) != b"GGUF\3\0\0\0":
                return {}
            tensors, keys = _number(file, "Q"), _number(file, "Q")
            header = {_value(file, _STRING): _value(file, _number(file, "I")) for _ in range(keys)}
            names = {_tensor_name(file) for _ in range(tensors)}
        family = header["general.architecture"]
        if family not in _DENSE or header.get(f"{family}.expert_count") or header.get("split.count", 0) > 1:
            return {}
        sizes = {new: header.get(f"{family}.{old}") for old, new in _NAMES.items()}
        return {
            "model_type": family,
            "vocab_size": len(header["tokenizer.ggml.tokens"]),
            "tie_word_embeddings": "output.weight" not in names,
            **{name: size for name, size in sizes.items() if isinstance(size, int)},
        }
    except (OSError, KeyError, ValueError, OverflowError, RecursionError, struct.error):
        return {}
