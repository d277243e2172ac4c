"""Text Generation Inference 2 and 3."""

import re
from collections.abc import Iterable, Mapping

from tokendyno.data.launch import Command, Dialect, OfflineCommand, Site
from tokendyno.data.records import OfflineResult
from tokendyno.data.specs import Target
from tokendyno.data.workload import Api, Sampling, Workload
from tokendyno.engines.base import (
    TEMPLATE_ROOM,
    Engine,
    as_fetched,
    batch_of,
    json_page,
    rank_env,
    refuse,
    slow_path,
)
from tokendyno.engines.bodies import USAGE, Fields, openai_dialect
from tokendyno.engines.gguf import check_no_gguf
from tokendyno.engines.logs.clues import Clue
from tokendyno.engines.logs.scan import blocks
from tokendyno.engines.options import Options, given, given_number, written
from tokendyno.engines.parallelism import ParallelOptions
from tokendyno.engines.versions import before

ADMITTED = "--max-concurrent-requests MAX_CONCURRENT_REQUESTS"
LONGEST_INPUT = "--max-input-tokens --max-input-length MAX_INPUT_TOKENS MAX_INPUT_LENGTH"
LONGEST_TOTAL = "--max-total-tokens MAX_TOTAL_TOKENS"
_PREFILL_BUDGET = "--max-batch-prefill-tokens MAX_BATCH_PREFILL_TOKENS"
_USUAL_BUDGET = 4096  # of TGI 3, on a device that it has no figures for
_SOCKET = "--shard-uds-path SHARD_UDS_PATH"

_ALL_BATCHES_DONE = r"(?<!\d)1\s+/\s+1(?!\s?\d)"  # the label of the benchmark's progress bar
_QUEUE_TIME = re.compile(r'queue_time\\?"?[=:]\\?"+(\d+(?:\.\d+)?)(ns|[µμ]s|ms|s)')
_MILLISECONDS = {"ns": 1e-6, "µs": 1e-3, "μs": 1e-3, "ms": 1.0, "s": 1e3}


class Tgi(Engine):
    install_hint = "give the target an `image`, such as ghcr.io/huggingface/text-generation-inference:3.3.5"
    program = ("text-generation-launcher",)
    keeps_entrypoint = True  # which sets up library paths before it starts the launcher
    apis = ("tgi", "completions", "chat")
    quantizations = (
        "awq", "gptq", "marlin", "exl2", "eetq", "fp8", "compressed-tensors",
        "bitsandbytes", "bitsandbytes-nf4", "bitsandbytes-fp4",
    )  # fmt: skip
    has_offline = True
    host_option = "--hostname"
    parallel_options = ParallelOptions(tensor="--num-shard NUM_SHARD")
    info_paths = ("/info",)
    counters = {
        "prompt_tokens": ("tgi_request_input_length_sum",),
        "output_tokens": ("tgi_request_generated_tokens_sum",),
        "queue_s": ("tgi_request_queue_duration_sum",),
        "queue_count": ("tgi_request_queue_duration_count",),
    }
    gauges = {"running": ("tgi_batch_current_size",), "waiting": ("tgi_queue_size",)}
    advice = {
        "batching": "raise --max-batch-size and --max-batch-total-tokens, or lower --waiting-served-ratio",
        "prefill_budget": "raise --max-batch-prefill-tokens to several prompts' worth",
        "kv_capacity": "raise --cuda-memory-fraction, or try --kv-cache-dtype fp8_e4m3fn",
        "graphs": "give --cuda-graphs the batch sizes that are reached, not 0",
        "prefix_cache": "set PREFIX_CACHING=0",
        "cpu": "raise --validation-workers",
        "tokenizer": "use a model that has a tokenizer.json",
        "quantization_kernel": "use TGI 3, where --quantize gptq or awq picks Marlin by itself",
        "tensor_parallel": "lower --num-shard",
    }
    switches = {
        "graphs": ("args", "--cuda-graphs 0"),
        "prefix_cache": ("env", "PREFIX_CACHING=0"),
        "chunked_prefill": ("env", "PREFILL_CHUNKING=0"),
        "speculation": ("without", "--speculate"),
    }
    mark: str | None = r"text_generation_(?:launcher|router)"
    clues = (
        Clue("kv_capacity_tokens", r"Setting max batch total tokens to (\d+)"),
        Clue("prefill_budget", r"Default `max_batch_prefill_tokens` to (\d+)"),
        Clue("prefill_budget", r"max_batch_prefill_tokens: (?:Some\()?(\d+)"),
        Clue("dtype", r" dtype: Some\(BFloat16", "bfloat16"),
        Clue("dtype", r" dtype: Some\(Float16", "float16"),
        Clue("dtype", r" dtype: None", "unset (float16 for most models)"),
        Clue("kernel", r"Using (GPTQ-Marlin|exllama) kernels"),
        Clue("attention", r"Using attention (\S+) - Prefix caching"),
        Clue("prefix_caching", r"Using attention \S+ - Prefix caching (?:true|1)", "on"),
        Clue("prefix_caching", r"Using attention \S+ - Prefix caching (?:false|0)", "off"),
        Clue("graphs", r"Cuda Graphs are enabled for sizes", "on"),
        Clue("graphs", r"Cuda Graphs are disabled", "off"),
        slow_path("eager_mode", r"Cuda Graphs are disabled"),
        slow_path("emulated_fp8", r"GPU does not support FP8, using Marlin"),
        slow_path("slow_tokenizer", r"Could not find a fast tokenizer|falling back on legacy tokenization"),
        slow_path("no_flash_attention", r"Could not import Flash Attention enabled models"),
    )

    def command(self, target: Target, site: Site) -> Command:
        options = {
            "--model-id": as_fetched(site).model,
            "--revision": as_fetched(site).revision,
            "--hostname": site.host,
            "--port": site.port,
            self.parallel_options.tensor: self.parallelism(target).tensor,
            "--quantize QUANTIZE": _quantize(target, site),
            # Beyond this many, a stream gets HTTP 200 and then "Model is overloaded".
            ADMITTED: max(128, 2 * target.demand.open_requests),
            # With their defaults, two engines on one host would take each other's port and socket.
            "--master-port MASTER_PORT": site.port + 1 if target.devices > 1 else None,
            _SOCKET: None if site.container else f"/tmp/tgi-{site.port}",
            **self._limits(target, site),
        }
        arguments = (*written(target, options), *target.args)
        return self._launch(target, site, arguments, self._env(target, site))

    def dialects(self, target: Target, site: Site, api: Api | None) -> tuple[Dialect, ...]:
        if api in (None, "tgi"):  # in TGI 2, the only API that counts tokens and marks the end
            return (Dialect("tgi", "/generate_stream", _native_body),)
        return (openai_dialect(api, "tgi", USAGE),)  # any other name is read as a LoRA adapter

    def queue_times_ms(self, log: Iterable[str]) -> tuple[float, ...]:
        found = (match for block in blocks(log) for match in _QUEUE_TIME.findall(block.decode()))
        return tuple(float(number) * _MILLISECONDS[unit] for number, unit in found)

    def offline(self, target: Target, site: Site, workload: Workload) -> OfflineCommand:
        _, input_tokens, output_tokens = batch_of(workload)
        width, runs = _batches(workload)
        socket = given(target, _SOCKET) or "/tmp/text-generation-server"
        argv = (
            *("text-generation-benchmark", "--tokenizer-name", as_fetched(site).model),
            *("--batch-size", str(width), "--runs", str(runs), "--warmups", "1"),
            *("--sequence-length", str(input_tokens), "--decode-length", str(output_tokens)),
            *("--master-shard-uds-path", f"{socket}-0"),
        )
        return OfflineCommand(command=Command(argv=argv), beside_server=True, quit_after=_ALL_BATCHES_DONE)

    def read_offline(self, output: str, workload: Workload) -> OfflineResult | None:
        # Its decode throughput leaves prefill out, which no server can. So add up the two latencies.
        steps = ("Prefill", r"Decode \(total\)")
        # A batch size that repeats the row above is left blank.
        rows = [re.search(rf"\| {step} +\|[ \d]+\| (\d+\.\d+) ms", output) for step in steps]
        if not all(rows):
            return None
        _, input_tokens, output_tokens = batch_of(workload)
        width, runs = _batches(workload)
        return OfflineResult(
            requests=width * runs,
            input_tokens=width * runs * input_tokens,
            output_tokens=width * runs * output_tokens,
            seconds=runs * sum(float(row[1]) for row in rows if row) / 1000,
        )

    def _limits(self, target: Target, site: Site) -> Options:
        """TGI 3 finds its own limits; TGI 2 stops at 4096 tokens."""
        needed = target.demand.total_tokens + TEMPLATE_ROOM
        total = target.context_length or (needed if before(site.version, "3.0") and needed > 4096 else None)
        total = given_number(target, LONGEST_TOTAL) or total
        longest = given_number(target, LONGEST_INPUT) or (total or 1) - 1
        # It exits if a prompt may be longer than its own choice of budget, and cannot be sent in chunks.
        too_long = longest >= _USUAL_BUDGET and not before(site.version, "3.0") and not _chunks(target, site)
        budget = longest + 1 if too_long else None
        return {LONGEST_INPUT: total and total - 1, LONGEST_TOTAL: total, _PREFILL_BUDGET: budget}

    def _env(self, target: Target, site: Site) -> dict[str, str]:
        # As variables, since a launcher ignores those that it does not know but refuses such an option.
        env = {"USAGE_STATS": "off", "PROMETHEUS_PORT": "0", **rank_env(site)}
        if site.container:
            env |= {"HUGGINGFACE_HUB_CACHE": site.hub_cache, "HUGGING_FACE_HUB_TOKEN": "${HF_TOKEN}"}
        return env

    def _told(self, pages: Mapping[str, str], seen: Mapping[str, str]) -> Mapping[str, object]:
        info = json_page(pages, "/info")
        return {
            "version": info.get("version"),
            "commit": info.get("sha"),
            "dtype": str(info.get("model_dtype", "")).removeprefix("torch.") or None,
            "kv_capacity_tokens": info.get("max_batch_total_tokens"),
        }

    def _ignored_sampling(self, workload: Workload) -> tuple[str, ...]:
        if workload.api == "chat":
            return ("top_k", "repetition_penalty")
        if workload.api == "completions":
            return ("presence_penalty", "top_k", "logprobs")
        return ("presence_penalty",)

    def _check_offline(self, target: Target, workload: Workload) -> None:
        super()._check_offline(target, workload)
        if not target.in_container:
            refuse(target, "runs its offline benchmark in a container only", "give the target an `image`")

    def _check_launch(self, target: Target) -> None:
        super()._check_launch(target)
        check_no_gguf(target)
        if given(target, "--sharded SHARDED") == "true" and self.parallelism(target).devices == 1:
            refuse(target, "is told to shard over one device", "set `devices`, or take --sharded out")
        demand = target.demand
        needs = {ADMITTED: demand.open_requests, LONGEST_INPUT: demand.input_tokens}
        for option, needed in {**needs, LONGEST_TOTAL: demand.total_tokens}.items():
            limit = given_number(target, option)
            if limit and limit < needed:
                name = option.split()[0]
                refuse(target, f"would refuse requests: {name} is {limit}", f"raise it to {needed}")


def _chunks(target: Target, site: Site) -> bool:
    """Whether TGI 3 can prefill a long prompt in pieces."""
    return (
        target.hardware.accelerator == "nvidia"
        and "vision_config" not in site.checkpoint
        and not given_number(target, "--speculate SPECULATE")
        and target.env.get("PREFILL_CHUNKING", "1").lower() in ("1", "true")
        and target.env.get("ATTENTION") != "paged"
    )


def _quantize(target: Target, site: Site) -> str | None:
    """To TGI, `marlin` is a checkpoint format. It moves a GPTQ or AWQ one to that kernel by itself."""
    if target.quantization != "marlin":
        return None if target.quantization == "none" else target.quantization
    stored = site.checkpoint.get("quantization_config")
    stored = stored if isinstance(stored, dict) else {}
    in_that_format = "marlin" in f"{stored.get('quant_method')} {stored.get('checkpoint_format')}"
    return "marlin" if in_that_format or stored.get("is_marlin_format") else None


def _batches(workload: Workload) -> tuple[int, int]:
    prompts = batch_of(workload)[0]
    width = min(prompts, workload.concurrency or prompts)
    return width, -(-prompts // width)


def _native_body(prompt: str, output_tokens: int, sampling: Sampling) -> Fields:
    sampled = sampling.temperature > 0  # a temperature of 0 is refused here, and so is a top_p of 1
    parameters = {
        "max_new_tokens": output_tokens,
        "details": True,
        "do_sample": sampled,
        "temperature": sampling.temperature if sampled else None,
        "top_p": sampling.top_p if sampled and sampling.top_p != 1 else None,
        "top_k": sampling.top_k if sampled and (sampling.top_k or 0) > 0 else None,
        "repetition_penalty": sampling.repetition_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "top_n_tokens": sampling.logprobs,
    }
    chosen = {name: value for name, value in parameters.items() if value is not None}
    return {"inputs": prompt, "parameters": {**chosen, **sampling.extra}}
