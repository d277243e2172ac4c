"""How engines tell their context and cache size, refuse a request and shed load.

These hold for every engine, since any of them may stand behind `engine: openai`.
"""

import re
from collections.abc import Mapping

from tokendyno.data.timings import ErrorKind
from tokendyno.engines.base import json_page

LIMIT_PAGES = ("/v1/models", "/props", "/info", "/metrics")
CACHE_IS_FULL = "Context size has been exceeded"  # llama.cpp's words, where its slots share one
_SHEDDING = re.compile(
    f"{CACHE_IS_FULL}"
    "|Model is overloaded"  # TGI
    "|request queue is full"  # SGLang
    "|maximum pending requests exceeded"  # Ollama
)
# llama.cpp refuses with HTTP 500, and TGI within a stream. A kernel's "unsupported" or "not implemented" is
# no refusal.
_REFUSING = re.compile(
    r"(?:is|are) not (?:yet )?supported|unsupported param|only one completion choice"
    r"|requires --|input validation error|exceeds the available context|too large to process",
    re.IGNORECASE,
)


def told_context(pages: Mapping[str, str]) -> int | None:
    """The most tokens of a prompt and its answer together."""
    models = json_page(pages, "/v1/models").get("data")
    model = models[0] if isinstance(models, list) and models else None
    return _count(model, "max_model_len") or _slot_length(pages) or _count(_info(pages), "max_total_tokens")


def told_cache(pages: Mapping[str, str]) -> int | None:
    """In tokens, for when the log does not say. Where llama.cpp's slots share a cache, it is smaller."""
    metrics = pages.get("/metrics", "")
    labels = "".join(re.findall(r"^vllm:cache_config_info\{.*", metrics, re.MULTILINE)[:1])
    vllm = dict(re.findall(r'\b(block_size|num_gpu_blocks)="(\d{1,12})"', labels))
    if len(vllm) == 2:
        return int(vllm["block_size"]) * int(vllm["num_gpu_blocks"]) or None
    slots = _count(json_page(pages, "/props"), "total_slots") or 0
    return slots * (_slot_length(pages) or 0) or _count(_info(pages), "max_batch_total_tokens")


def _info(pages: Mapping[str, str]) -> object:
    return json_page(pages, "/info")  # TGI's


def _slot_length(pages: Mapping[str, str]) -> int | None:
    return _count(json_page(pages, "/props").get("default_generation_settings"), "n_ctx")


def _count(place: object, key: str) -> int | None:
    value = place.get(key) if isinstance(place, dict) else None
    return value if isinstance(value, int) and value > 0 else None


def sheds(message: str, error: ErrorKind) -> bool:
    return error.status in (429, 503) or bool(_SHEDDING.search(message))


def refuses(message: str, error: ErrorKind) -> bool:
    return error.of_the_form or error.status == 413 or bool(_REFUSING.search(message))
