"""GGUF files: which engines take them, their parts, and the slots of the engines that serve them."""

import re
from collections.abc import Mapping

from tokendyno.data.specs import Target
from tokendyno.engines.base import SLOW, TEMPLATE_ROOM, refuse


def gguf_patterns(target: Target) -> tuple[str, ...]:
    return (all_parts(target.model_file),) if target.model_file else ()


def all_parts(name: str) -> str:
    """A glob for every part of a split file, from the name of one."""
    return re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-*\1", name)


def check_no_gguf(target: Target) -> None:
    if target.model_file:
        refuse(target, "takes no `model_file`", "serve GGUF files with engine llamacpp")


def check_gguf(target: Target) -> None:
    if not (target.model_file or target.model.lower().endswith(".gguf")):
        refuse(target, "serves GGUF files only", "name the repository's file in `model_file`, or give a path")


def slot_length(target: Target) -> int:
    """The tokens that one request may hold. Each slot reserves that many."""
    return target.context_length or needed_length(target)


def needed_length(target: Target) -> int:
    """A slot that takes the workloads' longest request, or `context_length` where a file hides that."""
    if not target.demand.input_tokens:
        return target.context_length or 4096
    longest = padded(target.demand.total_tokens + TEMPLATE_ROOM)
    return min(longest, target.context_length or longest)


def partial_offload(seen: Mapping[str, str]) -> dict[str, str]:
    """The slow path of a model that has layers on the CPU."""
    on_device, _, layers = seen.get("gpu_layers", "").partition("/")
    if on_device == layers:
        return {}
    return {f"{SLOW}partial_offload": f"offloaded {on_device}/{layers} layers to GPU"}


def padded(tokens: int) -> int:
    return -(-tokens // 256) * 256
