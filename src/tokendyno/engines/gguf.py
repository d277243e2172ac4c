"""GGUF files: which engines take them, their parts, and the slots of the engines that serve them."""

import re

from tokendyno.data.specs import Target
from tokendyno.engines.base import TEMPLATE_ROOM, refuse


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
    demand = target.demand
    longest = demand.total_tokens + TEMPLATE_ROOM if demand.input_tokens else 4096
    return target.context_length or padded(longest)


def padded(tokens: int) -> int:
    return -(-tokens // 256) * 256
