"""vLLM, from 0.6 on."""

import json
import re
from collections.abc import Mapping, Sequence

from tokendyno.data.launch import Build, Command, Dialect, OfflineCommand, Site
from tokendyno.data.records import OfflineResult
from tokendyno.data.specs import Target
from tokendyno.data.workload import POOLING, Api, Workload
from tokendyno.engines.base import (
    EVERY_FILE,
    Engine,
    as_fetched,
    batch_of,
    is_hub_id,
    json_page,
    rank_env,
    refuse,
    slow_path,
)
from tokendyno.engines.bodies import IGNORE_EOS, RUNNING_USAGE, openai_dialect, plain_sampling
from tokendyno.engines.logs.clues import Clue
from tokendyno.engines.options import (
    Options,
    abbreviated,
    all_given,
    flags_in,
    given,
    given_number,
    without,
    written,
)
from tokendyno.engines.parallelism import Parallelism, ParallelOptions
from tokendyno.engines.versions import before

# `--quantization gptq` once forced the ExLlama kernel and is now an alias for the fastest. Switching off
# the kernels that vLLM would prefer gives each name one meaning in every version, as a bisect needs.
_AHEAD_OF_MARLIN = "CutlassW4A8LinearKernel,MacheteLinearKernel,AllSparkLinearKernel"
_DISABLED_KERNELS = {
    "marlin": _AHEAD_OF_MARLIN,
    "gptq": f"{_AHEAD_OF_MARLIN},MarlinLinearKernel,ConchLinearKernel",
}
_SERVER_ONLY = (
    "--host --port --api-key --api-server-count -asc --chat-template --tool-call-parser"
    " --enable-auto-tool-choice --disable-log-requests --uvicorn-log-level --disable-uvicorn-access-log"
    " --enable-prompt-tokens-details --disable-frontend-multiprocessing"
)
_PARALLEL = ParallelOptions(
    tensor=f"{abbreviated('--tensor-parallel-size')} -tp",
    pipeline=f"{abbreviated('--pipeline-parallel-size')} -pp",
    data="--data-parallel-size -dp",
    context="--prefill-context-parallel-size -pcp",
)
# All ranks have one command line, but only the first may serve.
_HEADLESS_UNLESS_FIRST = '[ "$0" = 0 ] || set -- "$@" --headless; exec "$@"'
_CONFIG = r"LLM engine .*with config: .*"

# SGLang took these lines over with the code.
SHARED_CLUES = (
    Clue("kernel", r"during runtime\. Using (\w+) kernel"),
    Clue("kernel", r"explicitly, so forcing (\w+)"),
    slow_path("marlin_declined", r"can run with \w+_marlin, however you specified"),
    slow_path("untuned_moe", r"Using default MoE (?:kernel )?config"),
    slow_path("slow_tokenizer", r"Using a slow tokenizer"),
    slow_path("emulated_fp8", r"does not have native support for FP8"),
    slow_path("slow_allreduce", r"Custom ?allreduce(?:V2)? is disabled"),
)


class Vllm(Engine):
    profilers = ("torch", "py-spy")
    install_hint = "pip install 'tokendyno[vllm]', or give the target an `image`"
    program = ("vllm",)
    compile_caches = ("/root/.cache/vllm", "/root/.cache/flashinfer", "/root/.triton")
    has_dummy_weights = True
    has_offline = True
    extra = "vllm"
    apis = (*Engine.apis, *POOLING)
    pooling_options = {
        "--runner": ("pooling",),
        "--convert": ("embed", "classify", "reward"),
        "--task": ("embed", "embedding", "classify", "score", "reward"),  # before 0.10
    }
    parallel_options = _PARALLEL
    several_hosts = "--nnodes -n --data-parallel-size-local -dpl --distributed-executor-backend"
    rank_options = "--nnodes -n --node-rank -r --master-addr --headless"
    other_model_options = {
        "--tokenizer": False,
        "--speculative-model --spec-model --speculative-config.model -sc.model": True,
    }
    info_paths = ("/version", "/metrics")
    counters = {
        "prompt_tokens": ("vllm:prompt_tokens_total",),
        "output_tokens": ("vllm:generation_tokens_total",),
        "preemptions": ("vllm:num_preemptions_total",),
        "cache_hit_tokens": ("vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"),
        "cache_query_tokens": ("vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"),
        "draft_tokens": ("vllm:spec_decode_num_draft_tokens_total",),
        "accepted_draft_tokens": ("vllm:spec_decode_num_accepted_tokens_total",),
        "queue_s": ("vllm:request_queue_time_seconds_sum",),
        "queue_count": ("vllm:request_queue_time_seconds_count",),
        "prefill_s": ("vllm:request_prefill_time_seconds_sum",),
        "prefill_count": ("vllm:request_prefill_time_seconds_count",),
        "decode_s": ("vllm:request_decode_time_seconds_sum",),
        "decode_count": ("vllm:request_decode_time_seconds_count",),
    }
    gauges = {
        "running": ("vllm:num_requests_running",),
        "waiting": ("vllm:num_requests_waiting",),
        "kv_used": ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    }
    advice = {
        "batching": "raise --max-num-seqs",
        "prefill_budget": "raise --max-num-batched-tokens",
        "kv_capacity": "raise --gpu-memory-utilization, or try --kv-cache-dtype fp8",
        "graphs": "take out --enforce-eager",
        "prefix_cache": "add --no-enable-prefix-caching",
        "cpu": "raise --api-server-count or --stream-interval",
        "tokenizer": "use --tokenizer-mode auto and a model that has a tokenizer.json",
        "quantization_kernel": "set `quantization: marlin`, and pass no --quantization",
        "moe": "tune the kernel with benchmarks/kernels/benchmark_moe.py; set VLLM_TUNED_CONFIG_FOLDER",
        "tensor_parallel": "use fewer devices, or --pipeline-parallel-size over a slow link",
    }
    switches = {
        "graphs": ("args", "--enforce-eager"),
        "prefix_cache": ("args", "--no-enable-prefix-caching"),
        "chunked_prefill": ("args", "--no-enable-chunked-prefill"),
        "speculation": ("without", "--speculative-config"),
    }
    mark = r"LLM engine \(v|\((?:APIServer|EngineCore|VllmWorker)|\bvllm\.(?:v1|engine)\."
    clues = (
        Clue("version", r"Initializing an? (?:V\d )?LLM engine \(v([^)]+)\)"),
        Clue("version", r"vLLM API server version (\S+)"),
        Clue("kv_capacity_tokens", r"KV cache size: ([\d,]+) tokens"),
        Clue("_kv_blocks", r"# (?:GPU|cuda|rocm) blocks: (\d{1,12})"),
        Clue("kernel", r"(?:Using|Selected) (\w+Kernel) for "),
        *SHARED_CLUES,
        # Newer versions print one table instead, with a row for each kind of layer.
        Clue("kernel", r" linear +\| +\d+ \| [^|]*?(\w+Kernel)"),
        Clue("attention", r" attention \| +\d+ \| (\w+)"),
        Clue("moe", r" moe +\| +\d+ \| (\w+)"),
        Clue("attention", r"Using (\S+) (?:attention )?backend (?:out of potential|\(selected via)"),
        Clue("attention", r"Using (\w*Attention|(?:Flash|Triton) Attention|XFormers|Flashinfer) backend"),
        Clue("attention", r"Using (?:AttentionBackendEnum\.)?(\w+_(?:ATTN|MLA)\w*|FLASH\w+) backend\."),
        Clue("moe", r"Using (\S+) (?:\w+ )?MoE backend"),
        Clue("graphs", r"Graph capturing finished", "on"),
        Clue("graphs", _CONFIG + r"enforce_eager=True", "off"),
        Clue("dtype", _CONFIG + r" dtype=torch\.(\w+)"),
        Clue("kv_dtype", _CONFIG + r" kv_cache_dtype=(\w+)"),
        Clue("quantization", _CONFIG + r" quantization=None", "none"),
        Clue("quantization", _CONFIG + r" quantization=([\w-]+)"),
        Clue("prefix_caching", _CONFIG + r" enable_prefix_caching=True", "on"),
        Clue("prefix_caching", _CONFIG + r" enable_prefix_caching=False", "off"),
        Clue("prefill_budget", r"Chunked prefill is enabled with max_num_batched_tokens=(\d+)"),
        slow_path("eager_mode", r"Enforce eager set|Cudagraph is disabled under eager mode"),
        slow_path("eager_mode", r"enforce_eager=True, kv_cache_dtype"),
        slow_path("kernel_request_ignored", r"--linear-backend=\S+ was requested, but no"),
        slow_path("generic_model_code", r"has no vLLM implementation, falling back to Transformers"),
        slow_path("compiled_under_load", r"was not warmed-up!|during inference: .*causes a latency spike"),
    )

    def command(self, target: Target, site: Site) -> Command:
        # By its folder: given a Hub id while offline, vLLM up to 0.24 misses the files that were not fetched.
        model = as_fetched(site).model
        options = {
            "--served-model-name": None if model == site.model else site.model,
            "--host": site.host,
            "--port": site.port,
            # Until 0.10.1 every prompt was logged, which costs time that later versions do not spend.
            "--disable-log-requests": before(site.version, "0.10.1"),
            "--enable-prompt-tokens-details": target.demand.cache_counts
            and not before(site.version, "0.6.4"),
            **_engine_options(target, site),
        }
        if target.nodes > 1:
            options |= {"--nnodes": target.nodes, "--node-rank": site.rank, "--master-addr": site.leader}
            options["--distributed-executor-backend"] = "mp"
        arguments = ["serve", model, *written(target, options), *target.args]
        return self._run(target, site, arguments)

    def parallelism(self, target: Target) -> Parallelism:
        # With or without --enable-expert-parallel, which only chooses how they are cut.
        return super().parallelism(target)._replace(experts_span_replicas=True)

    def other_models(self, target: Target) -> dict[str, tuple[str, ...]]:
        draft = re.search(r'"model"\s*:\s*"([^"]+)"', given(target, "--speculative-config -sc") or "")
        adapters = [word.partition("=")[2] for word in all_given(target, "--lora-modules")]
        named = filter(is_hub_id, [draft[1] if draft else "", *adapters])
        return super().other_models(target) | dict.fromkeys(named, EVERY_FILE)

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        name = given(target, "--served-model-name") or site.model
        takes_salt = not before(site.version, "0.10.2")  # until then some routes and models ignored it
        sampling = plain_sampling(target, "--generation-config --override-generation-config")
        return (openai_dialect(api, name, IGNORE_EOS | RUNNING_USAGE | sampling, takes_salt=takes_salt),)

    def with_torch_profiler(self, target: Target, version: str | None, folder: str) -> Target:
        # Python's stacks make a trace several times larger and slower. py-spy sees those, and the front end.
        if before(version, "0.13.0"):
            env = {"VLLM_TORCH_PROFILER_DIR": folder, "VLLM_TORCH_PROFILER_WITH_STACK": "0"}
            return target.replace(env=target.env | env)
        config = {
            "profiler": "torch",
            "torch_profiler_dir": folder,
            "torch_profiler_with_stack": False,
            "torch_profiler_dump_cuda_time_total": False,  # a table that takes longer than the trace
            "ignore_frontend": True,
        }
        own = " ".join(flag for flag in flags_in(target.args) if flag.startswith("--profiler-config"))
        return target.replace(args=(*without(target.args, own), "--profiler-config", json.dumps(config)))

    def offline(self, target: Target, site: Site, workload: Workload) -> OfflineCommand:
        prompts, input_tokens, output_tokens = batch_of(workload)
        # Once these options exist, their defaults override --input-len and --output-len.
        prefix = "--" if before(site.version, "0.14.0") else "--random-"
        options = {
            "--model": as_fetched(site).model,
            "--dataset-name": "random",
            "--num-prompts": prompts,
            f"{prefix}input-len": input_tokens,
            f"{prefix}output-len": output_tokens,
            **_engine_options(target, site),
        }
        arguments = ["bench", "throughput", *written(target, options), *without(target.args, _SERVER_ONLY)]
        if width := workload.concurrency:  # the last value counts
            arguments += ["--max-num-seqs", str(min(width, given_number(target, "--max-num-seqs") or width))]
        return OfflineCommand(command=self._run(target, site, arguments))

    def read_offline(self, output: str, workload: Workload) -> OfflineResult | None:
        # The benchmark's headline counts prompt tokens too. It has the most digits, so it gives the time.
        rate = re.search(r"requests/s, (\d+\.\d+) total tokens/s", output)
        counts = [re.search(rf"Total num {part} tokens: +(\d+)", output) for part in ("prompt", "output")]
        if not (rate and float(rate[1]) and counts[0] and counts[1]):
            return None
        input_tokens, output_tokens = int(counts[0][1]), int(counts[1][1])
        return OfflineResult(
            requests=batch_of(workload)[0],
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            seconds=(input_tokens + output_tokens) / float(rate[1]),
        )

    def _run(self, target: Target, site: Site, arguments: list[str]) -> Command:
        env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": site.host, **rank_env(site)}
        if target.hardware.accelerator == "nvidia" and target.quantization in _DISABLED_KERNELS:
            env["VLLM_DISABLED_KERNELS"] = _DISABLED_KERNELS[target.quantization]
        # The images' own entrypoints differ by version, but all have `vllm` on their PATH.
        program = target.command[:-1] if target.command[-1:] == ("serve",) else target.command
        program = program or self.program
        if target.nodes > 1:
            program = ("sh", "-c", _HEADLESS_UNLESS_FIRST, site.rank, *program)
        return self._launch(target, site, arguments, env, program=program)

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        version = json_page(pages, "/version").get("version") or seen.get("version")
        commit = re.search(r"\+g([0-9a-f]{7,40})", str(version))
        told = {"version": version, "commit": commit and commit[1]}
        if "_kv_blocks" in seen and "kv_capacity_tokens" not in seen:
            page = pages.get("/metrics", "")
            size = re.search(r'vllm:cache_config_info\{.*?\bblock_size="(\d{1,6})"', page)
            # Where the size of a block is not told, it is taken to be the default.
            told["kv_capacity_tokens"] = int(seen["_kv_blocks"]) * (int(size[1]) if size else 16)
        return told

    def _check_nodes(self, target: Target, workloads: Sequence[Workload]) -> None:
        super()._check_nodes(target, workloads)
        if before(self.version_of(target, Build()), "0.11.1"):
            refuse(target, "spans nodes without Ray only from 0.11.1", "use `start` and `stop`")

    def _check_offline(self, target: Target, workload: Workload) -> None:
        super()._check_offline(target, workload)
        if before(self.version_of(target, Build()), "0.8.5"):
            refuse(target, "has `vllm bench throughput` only from 0.8.5", "use a served workload")


def _engine_options(target: Target, site: Site) -> Options:
    """What the server and the offline benchmark have in common."""
    revision = as_fetched(site).revision
    return {
        "--revision": revision,
        "--tokenizer-revision --tokenizer": revision,
        **_PARALLEL.tensor_option(target),
        # With no option, vLLM moves a GPTQ or AWQ checkpoint to Marlin by itself.
        "--quantization -q": None if target.quantization in ("none", "marlin") else target.quantization,
        "--dtype": "float16" if target.quantization == "gptq" else None,  # all that ExLlama takes
        "--max-model-len": target.context_length,
        "--load-format": "dummy" if target.dummy_weights else None,
    }
