"""SGLang."""

import secrets
from collections.abc import Mapping
from typing import Any

from tokendyno.common.secrets import remember
from tokendyno.data.launch import Build, Command, Dialect, Site
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Target
from tokendyno.data.workload import POOLING, Api
from tokendyno.engines.base import Engine, Switch, as_fetched, json_page, rank_env, refuse, slow_path
from tokendyno.engines.bodies import IGNORE_EOS, RUNNING_USAGE, openai_dialect, plain_sampling
from tokendyno.engines.logs.clues import Clue
from tokendyno.engines.options import abbreviated, given, written
from tokendyno.engines.parallelism import Parallelism, ParallelOptions
from tokendyno.engines.versions import before
from tokendyno.engines.vllm import SHARED_CLUES

_MEETING_PORT = 5000  # and the next few; far from the one that it serves on
_ADMIN_KEY = "SGLANG_ADMIN_API_KEY"
_NO_GRAPHS = (
    r"\] Cuda graph is disabled (?:because|for)",
    r"disable_(?:decode_)?cuda_graph'?(?:=|: )True",
    r"'cuda_graph_config': \{'decode': \{'backend': 'disabled'",  # whatever has ruled them out
)


class SgLang(Engine):
    install_hint = "pip install sglang, or give the target an `image`"
    program = ("python3", "-m", "sglang.launch_server")  # `sglang serve` is not in older images
    compile_caches = (
        "/root/.cache/flashinfer",
        "/root/.cache/deep_gemm",
        "/root/.cache/sglang",
        "/root/.triton",
    )
    has_dummy_weights = True
    reserves_answers = True
    apis = (*Engine.apis, *POOLING)
    pooling_options = {"--is-embedding": ()}
    profilers = ("torch", "py-spy")
    parallel_options = ParallelOptions(
        tensor=f"--tp-size --tp {abbreviated('--tensor-parallel-size')}",
        pipeline=f"--pp-size --pp {abbreviated('--pipeline-parallel-size')}",
        data=f"--dp-size --dp {abbreviated('--data-parallel-size')}",
        attention="--attn-dp-size --attn-dp --attention-data-parallel-size",
    )
    several_hosts = "--nnodes"
    rank_options = "--nnodes --node-rank --dist-init-addr --nccl-init-addr"
    other_model_options = {
        "--tokenizer-path": False,
        "--speculative-draft-model-path --speculative-draft-model": True,
    }
    info_paths = ("/server_info", "/get_server_info")
    counters = {
        "prompt_tokens": ("sglang:prompt_tokens_total",),
        "output_tokens": ("sglang:generation_tokens_total",),
        "preemptions": ("sglang:num_retracted_requests_total",),
        "cache_hit_tokens": ("sglang:cached_tokens_total",),
        "cache_query_tokens": ("sglang:prompt_tokens_total",),
        "queue_s": ("sglang:queue_time_seconds_sum",),
        "queue_count": ("sglang:queue_time_seconds_count",),
    }
    gauges = {
        "running": ("sglang:num_running_reqs",),
        "waiting": ("sglang:num_queue_reqs",),
        "kv_used": ("sglang:token_usage",),
    }
    advice = {
        "batching": "raise --max-running-requests",
        "prefill_budget": "raise --chunked-prefill-size and --max-prefill-tokens",
        "kv_capacity": "raise --mem-fraction-static, or try --kv-cache-dtype fp8_e4m3",
        "graphs": "take out the option that disables CUDA graphs, which may be --attention-backend",
        "prefix_cache": "add --disable-radix-cache",
        "cpu": "raise --tokenizer-worker-num or --stream-interval",
        "tokenizer": "use --tokenizer-mode auto and a model that has a tokenizer.json",
        "quantization_kernel": "set `quantization: marlin`, and pass no --quantization",
        "moe": "tune the kernel with SGLang's benchmark/kernels/fused_moe_triton",
        "tensor_parallel": "use fewer devices, or --pp-size over a slow link",
    }
    switches = {
        "graphs": ("args", "--disable-decode-cuda-graph --disable-prefill-cuda-graph"),
        "prefix_cache": ("args", "--disable-radix-cache"),
        "chunked_prefill": ("args", "--chunked-prefill-size -1"),
        "speculation": ("without", "--speculative-algorithm"),
    }
    mark = r"sglang[./]srt|server_args=|fired up and ready to roll"
    clues = (
        Clue("kv_capacity_tokens", r"max_total_num_tokens=(\d+), chunked_prefill_size="),
        Clue("prefill_budget", r"max_total_num_tokens=\d+, chunked_prefill_size=(\d+)"),
        Clue("attention", r"Attention backend not (?:explicitly )?specified\. Use (\S+) backend"),
        Clue("graphs", r"Capture (?:\S+ ){0,3}CUDA graph end", "on"),
        *SHARED_CLUES,
        *(Clue("graphs", pattern, "off") for pattern in _NO_GRAPHS),
        *(slow_path("eager_mode", pattern) for pattern in _NO_GRAPHS),
    )

    def command(self, target: Target, site: Site) -> Command:
        options = {
            "--model-path --model": as_fetched(site).model,
            "--revision": as_fetched(site).revision,
            "--served-model-name": site.model,
            "--host": site.host,
            "--port": site.port,
            "--enable-metrics": True,
            "--is-embedding": target.demand.pooling == "embeddings",
            "--enable-cache-report": target.demand.cache_counts,
            **self._degrees(target).tensor_option(target),
            # With no option, a GPTQ or AWQ checkpoint moves to Marlin by itself.
            "--quantization": None if target.quantization in ("none", "marlin") else target.quantization,
            "--context-length": target.context_length,
            "--load-format": "dummy" if target.dummy_weights else None,
            "--device": "cpu" if target.hardware.accelerator == "cpu" else None,
        }
        if target.nodes > 1:
            meeting = f"{site.leader}:{_MEETING_PORT}"
            options |= {"--nnodes": target.nodes, "--node-rank": site.rank, "--dist-init-addr": meeting}
        # By default /health generates a token, and takes a second to do so.
        env = {"SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION": "0", **rank_env(site)}
        return self._launch(target, site, (*written(target, options), *target.args), env)

    def parallelism(self, target: Target) -> Parallelism:
        return self._degrees(target).read(target)

    def _degrees(self, target: Target) -> ParallelOptions:
        options = self.parallel_options
        if given(target, "--enable-dp-attention") is not None:  # before 1.0, with --dp-size for the groups
            return options._replace(data="", attention=options.data)
        return options

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        name = given(target, "--served-model-name") or site.model
        takes_salt = not before(site.version, "1.0.1")  # the first in which we have seen it
        sampling = plain_sampling(target, "--sampling-defaults --preferred-sampling-params")
        return (openai_dialect(api, name, IGNORE_EOS | RUNNING_USAGE | sampling, takes_salt=takes_salt),)

    def with_torch_profiler(self, target: Target, version: str | None, folder: str) -> Target:
        # A variable, since any user can read a command line, and versions that need no key ignore it.
        key = secrets.token_hex()
        remember(key)
        return target.replace(env=target.env | {_ADMIN_KEY: key})

    def admin_key(self, target: Target) -> str | None:
        return given(target, f"--admin-api-key {_ADMIN_KEY}")

    def torch_profile_request(self, folder: str) -> dict[str, Any]:
        return {"output_dir": folder, "with_stack": False, "record_shapes": False}

    def switches_of(self, version: str | None) -> Mapping[str, Switch]:
        old: Switch = ("args", "--disable-cuda-graph")
        return {**self.switches, "graphs": old} if before(version, "1.0") else self.switches

    def dies_of_logprobs(self, ran: Provenance) -> bool:
        speculates = "speculation" in ran.facts.choices or given(ran.target, "--speculative-algorithm")
        return bool(speculates) and before(ran.facts.version or self.version_of(ran.target, ran.build), "1.0")

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        # The page repeats every launch argument, keys included, so only these are taken.
        info = json_page(pages, "/server_info") or json_page(pages, "/get_server_info")
        no_cache = info.get("disable_radix_cache")
        return {
            "version": info.get("version"),
            "kv_capacity_tokens": info.get("max_total_num_tokens"),
            "attention": info.get("attention_backend"),
            "kv_dtype": info.get("kv_cache_dtype"),
            "moe": info.get("moe_runner_backend"),
            "quantization": info.get("quantization"),
            "speculation": info.get("speculative_algorithm"),
            "prefix_caching": None if no_cache is None else "off" if no_cache else "on",
        }

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        plain_gptq = (given(target, "--quantization") or target.quantization) == "gptq"
        has_kernel = before(self.version_of(target, Build()), "1.0.1")  # the first that we have seen lack it
        if plain_gptq and target.hardware.accelerator == "nvidia" and not has_kernel:
            remedy = "use `quantization: marlin` on the same model, or give an older `engine_version`"
            refuse(target, "has only Marlin's kernel for GPTQ on NVIDIA from 1.0.1", remedy)

    def _check_devices(self, target: Target) -> None:
        super()._check_devices(target)
        used = self.parallelism(target)
        if used.tensor % used.attention:
            problem = f"cannot make {used.attention} attention groups of a tensor size of {used.tensor}"
            refuse(target, problem, "choose an --attn-dp-size that divides it, or change `devices`")
