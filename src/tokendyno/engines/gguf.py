"""GGUF files: which engines take them, their parts, and the slots of the engines that serve them."""

import re
from collections.abc import Mapping

from tokendyno.data.specs import Target
from tokendyno.engines.base import SLOW, TEMPLATE_ROOM, Engine, padded, refuse
from tokendyno.engines.logs.clues import Clue

CACHE_STEP = 256  # tokens


class GgufEngine(Engine):
    """llama.cpp, or an engine that is built on it."""

    profilers = ("perf",)
    advice = {
        "quantization_kernel": "try a file of another type: speed depends on the kernels that the build has"
    }
    clues: tuple[Clue, ...] = (
        Clue("quantization", r"print_info: file type += (\S+)"),
        Clue("gpu_layers", r"offloaded (\d+/\d+) layers to GPU"),
    )

    def weight_patterns(self, target: Target) -> tuple[str, ...]:
        return (all_parts(target.model_file),) if target.model_file else ()

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        if not (target.model_file or target.model.lower().endswith(".gguf")):
            remedy = "name the repository's file in `model_file`, or give a path"
            refuse(target, "serves GGUF files only", remedy)


def all_parts(name: str) -> str:
    """A glob for every part of a split file, from the name of one."""
    return re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-*\1", name)


def check_no_gguf(target: Target) -> None:
    if target.model_file:
        refuse(target, "takes no `model_file`", "serve GGUF files with engine llamacpp")


def needed_length(target: Target) -> int:
    """A slot that takes the workloads' longest request, or `context_length` where a file hides that."""
    if not target.demand.input_tokens:
        return target.context_length or 4096
    longest = padded(target.demand.total_tokens + TEMPLATE_ROOM, CACHE_STEP)
    return min(longest, target.context_length or longest)


def partial_offload(seen: Mapping[str, str]) -> dict[str, str]:
    """The slow path of a model that has layers on the CPU."""
    on_device, _, layers = seen.get("gpu_layers", "").partition("/")
    if on_device == layers:
        return {}
    return {f"{SLOW}partial_offload": f"offloaded {on_device}/{layers} layers to GPU"}
