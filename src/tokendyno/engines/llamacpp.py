"""llama.cpp's llama-server. Only options that every build knows are used: versions are seldom stated."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tokendyno.data.launch import Command, Dialect, OfflineCommand, Site
from tokendyno.data.records import OfflineResult
from tokendyno.data.specs import Target
from tokendyno.data.workload import POOLING, Api, Sampling, Workload
from tokendyno.engines.base import batch_of, json_page, padded, refuse, slow_path
from tokendyno.engines.bodies import IGNORE_EOS, USAGE, Fields, openai_dialect, sampling_fields
from tokendyno.engines.gguf import CACHE_STEP, GgufEngine, needed_length, partial_offload
from tokendyno.engines.logs.clues import Clue
from tokendyno.engines.options import Options, given, given_number, without, written
from tokendyno.engines.parallelism import Parallelism

_SLOTS = "--parallel -np LLAMA_ARG_N_PARALLEL"
_CONTEXT = "--ctx-size -c LLAMA_ARG_CTX_SIZE"
_LAYERS = "--n-gpu-layers -ngl --gpu-layers LLAMA_ARG_N_GPU_LAYERS"
_EMBEDDINGS = "--embeddings --embedding LLAMA_ARG_EMBEDDINGS"
_RERANKING = "--reranking --rerank LLAMA_ARG_RERANKING"
_USUAL_STEP, _USUAL_BATCH = 512, 2048  # tokens; its own --ubatch-size and --batch-size
_MOST_SLOTS = 64  # older builds take no more; further requests wait in the server's queue
_SPARE_THREADS = 8  # for /metrics and for connections that are closing
_SERVER_ONLY = (
    f"{_SLOTS} {_CONTEXT} --host --port --alias -a --api-key --metrics --threads-http --cache-ram -cram"
    " --cache-reuse --cache-prompt --no-cache-prompt --cont-batching -cb --no-cont-batching -nocb --slots"
    " --no-slots --jinja --no-jinja --chat-template --no-webui --no-ui --no-warmup --timeout -to"
)
_BENCH = "llama-batched-bench"


class LlamaCpp(GgufEngine):
    install_hint = "install llama.cpp, name its llama-server in `command`, or give the target an `image`"
    program = ("llama-server",)
    keeps_entrypoint = True
    has_offline = True
    apis = (*GgufEngine.apis, *POOLING)
    pooling_options = {_EMBEDDINGS: (), _RERANKING: ()}
    layers_option = _LAYERS
    info_paths = ("/props",)
    counters = {
        "prompt_tokens": ("llamacpp:prompt_tokens_total",),
        "output_tokens": ("llamacpp:tokens_predicted_total",),
    }
    gauges = {"running": ("llamacpp:requests_processing",), "waiting": ("llamacpp:requests_deferred",)}
    advice = {
        "batching": "raise --parallel, and keep --cont-batching on",
        "prefill_budget": "raise --batch-size and --ubatch-size",
        "kv_capacity": "raise --ctx-size, or try --cache-type-k q8_0",
        "graphs": "unset GGML_CUDA_DISABLE_GRAPHS",
        "prefix_cache": "add --no-cache-prompt --cache-ram 0",
        "cpu": "check that --n-gpu-layers covers every layer",
        "offload": "take --n-gpu-layers out, or give it the layers that are meant to be on the device",
        **GgufEngine.advice,
        "tensor_parallel": "try another --split-mode, or fewer devices",
    }
    switches = {
        "graphs": ("env", "GGML_CUDA_DISABLE_GRAPHS=1"),
        "prefix_cache": ("args", "--no-cache-prompt --cache-ram 0"),
        "shared_cache": ("without", "--kv-unified"),
        "speculation": ("without", "--spec-type"),
        "draft_model": ("without", "--model-draft"),
    }
    mark = r"\b(?:llama_model|llama_context|ggml)[\w.]*: |GGML_ASSERT|\bsrv +\w+: "
    clues = (
        Clue("version", r"\bbuild: (\d+) \(([0-9a-f]+)\)", r"b\1-\2"),
        Clue("version", r"\bbuild_info: (b\S+)"),
        Clue("slots", r"initializing(?: slots)?, n_slots = (\d+)"),
        Clue("kv_capacity_tokens", r"llama_context: n_ctx += (\d+)"),
        Clue("cpu_features", r"system_info: .*\| CPU : (.*\w)"),
        *GgufEngine.clues,
        slow_path("no_gpu", r"no usable GPU found"),
    )

    def parallelism(self, target: Target) -> Parallelism:
        mode = given(target, "--split-mode -sm LLAMA_ARG_SPLIT_MODE") or "layer"
        if mode == "none":
            return Parallelism()
        return Parallelism(pipeline=target.devices) if mode == "layer" else Parallelism(tensor=target.devices)

    def command(self, target: Target, site: Site) -> Command:
        demand = target.demand
        slots = given_number(target, _SLOTS) or _slots(target)
        options = {
            **_model_options(target, site),
            "--host": site.host,
            "--port": site.port,
            "--metrics": True,
            _SLOTS: slots,
            _CONTEXT: slots * _slot_length(target),  # the slots divide it
            # Each open connection holds a thread, even while it waits.
            "--threads-http LLAMA_ARG_THREADS_HTTP": demand.open_requests + _SPARE_THREADS,
            **(_pooling_options(target) if demand.pooling else {}),
        }
        return self._launch(target, site, (*written(target, options), *target.args))

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        dialect = openai_dialect(api, target.model, IGNORE_EOS | USAGE, partial(_settings, target))
        return (replace(dialect, keep_alive=False),)  # it closes after each stream, without saying so

    def offline(self, target: Target, site: Site, workload: Workload) -> OfflineCommand:
        prompts, input_tokens, output_tokens = batch_of(workload)
        width = min(prompts, workload.concurrency or prompts, given_number(target, _SLOTS) or _MOST_SLOTS)
        batches = [min(width, prompts - done) for done in range(0, prompts, width)]
        arguments = [
            *written(target, _model_options(target, site)),
            *("--ctx-size", str(width * padded(input_tokens + output_tokens, CACHE_STEP))),
            *("-npp", str(input_tokens), "-ntg", str(output_tokens), "-npl", ",".join(map(str, batches))),
            *("--output-format", "jsonl", *without(target.args, _SERVER_ONLY)),
        ]
        if target.command:
            program = _beside_server(target.command)
        elif site.container:  # the makers' images keep their programs in /app, which is not on PATH
            program = ("sh", "-c", f'PATH="/app:$PATH" exec {_BENCH} "$@"', _BENCH)
        else:
            program = (_BENCH,)
        return OfflineCommand(command=self._launch(target, site, arguments, program=program))

    def read_offline(self, output: str, workload: Workload) -> OfflineResult | None:
        # One row a batch. Its `speed` counts prompt tokens and `speed_tg` leaves prefill out: use the time.
        try:
            rows = [json.loads(row) for row in re.findall(r'\{"n_kv_max".*"t_tg".*\}', output)]
            result = OfflineResult(
                requests=sum(row["pl"] for row in rows),
                input_tokens=sum(row["pl"] * row["pp"] for row in rows),
                output_tokens=sum(row["pl"] * row["tg"] for row in rows),
                seconds=sum(row["t"] for row in rows),
            )
        except (ValueError, KeyError):
            return None
        return result if result.requests == workload.prompts else None

    def _check_kind(self, target: Target, workloads: Sequence[Workload]) -> None:
        apis = {workload.api for workload in workloads}
        if "embeddings" not in apis or given(target, _EMBEDDINGS) is None:  # recent builds can then do both
            super()._check_kind(target, workloads)
        if apis >= set(POOLING) and not target.url:
            refuse(target, "cannot embed and rerank in one start", "give each a target of its own")

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        props = json_page(pages, "/props")
        version = props.get("build_info") or seen.get("version")
        commit = re.search(r"-([0-9a-f]{7,40})$", str(version))
        told = {"version": version, "commit": commit and commit[1], "slots": props.get("total_slots")}
        return told | partial_offload(seen)


def _pooling_options(target: Target) -> Options:
    """An encoder must read each input in a single step."""
    longest = target.demand.input_tokens or target.context_length or 0
    step = padded(longest, _USUAL_STEP)
    return {
        _RERANKING if target.demand.pooling == "rerank" else _EMBEDDINGS: True,
        "--ubatch-size -ub LLAMA_ARG_UBATCH": step if step > _USUAL_STEP else None,
        "--batch-size -b LLAMA_ARG_BATCH": step if step > _USUAL_BATCH else None,
    }


def _slot_length(target: Target) -> int:
    """The tokens that one request may hold. Each slot reserves that many."""
    return target.context_length or needed_length(target)


def _slots(target: Target) -> int:
    """The slots divide the context, so one that the user fixes may have room for fewer."""
    slots = min(target.demand.open_requests, _MOST_SLOTS)
    context = given_number(target, _CONTEXT)
    if context and context // slots < target.demand.total_tokens:
        return max(1, min(slots, context // _slot_length(target)))
    return slots


def _model_options(target: Target, site: Site) -> Options:
    layers = None if target.hardware.accelerator == "cpu" else 999
    return {"--model -m": site.model, _LAYERS: layers}


def _beside_server(command: tuple[str, ...]) -> tuple[str, ...]:
    """The command with the benchmark in the server's place."""
    at = next((index for index, word in enumerate(command) if word.endswith("llama-server")), 0)
    bench = re.sub(r"[^/]+$", _BENCH, command[at], count=1)
    return (*command[:at], bench, *without(command[at + 1 :], _SERVER_ONLY))


def _settings(target: Target, sampling: Sampling) -> Fields:
    """By default it samples from a few likely tokens, and a GGUF file may bring penalties of its own."""
    plain = {"repetition_penalty": ("--repeat-penalty", 1.0)}
    if sampling.temperature:  # they cannot change a greedy token, and without them it is slower to find
        plain |= {"top_k": ("--top-k LLAMA_ARG_TOP_K", 0), "top_p": ("--top-p", 1), "min_p": ("--min-p", 0)}
    fields: Fields = {name: off for name, (option, off) in plain.items() if given(target, option) is None}
    fields |= sampling_fields(sampling)
    if "repetition_penalty" in fields:
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
    return fields
