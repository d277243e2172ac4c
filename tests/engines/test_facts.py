"""Lines and pages here are composed after each engine's logging calls."""

import json

import pytest

from tokendyno.engines import ENGINES

VLLM_0_6 = """\
INFO 10-10 09:00:01 gptq_marlin.py:112] Detected that the model can run with gptq_marlin, however you \
specified quantization=gptq explicitly, so forcing gptq. Use quantization=gptq_marlin for faster inference
INFO 10-10 09:00:02 llm_engine.py:226] Initializing an LLM engine (v0.6.1.dev238+ge2c6e0a82) with config: \
model='m', dtype=torch.float16, quantization=gptq, enforce_eager=True, kv_cache_dtype=auto, \
enable_prefix_caching=False
INFO 10-10 09:00:03 selector.py:116] Using XFormers backend.
INFO 10-10 09:00:40 distributed_gpu_executor.py:57] # GPU blocks: 1000, # CPU blocks: 512
"""
VLLM_0_32 = """\
(Worker pid=7) INFO 12-01 09:00:01 [auto_gptq.py:352] Using MarlinLinearKernel for AutoGPTQLinearMethod
(Worker pid=7) INFO 12-01 09:00:02 [cuda.py:1] Using FLASH_ATTN attention backend out of potential backends
(Worker pid=7) INFO 12-01 09:00:03 [fp8.py:1] Using TRITON Fp8 MoE backend out of potential backends: []
(EngineCore pid=6) INFO 12-01 09:00:04 [kv.py:1] GPU KV cache size: 1,234,567 tokens, Maximum concurrency
(Worker pid=7) INFO 12-01 09:00:05 [runner.py:1] Graph capturing finished in 4 secs, took 0.50 GiB
"""
VLLM_0_35 = """\
INFO 12-20 09:00:01 [utils.py:415] Backends selected for MixtralForCausalLM (m):
INFO 12-20 09:00:01 [utils.py:415]   layer     | count | backend                  | modules
INFO 12-20 09:00:01 [utils.py:415]   attention |    32 | FLASH_ATTN               | layers.[0-31].attn
INFO 12-20 09:00:01 [utils.py:415]   linear    |    32 | unquantized [w=bfloat16] | layers.[0-31].gate
INFO 12-20 09:00:01 [utils.py:415]   linear    |    64 | MarlinLinearKernel       | layers.[0-31].qkv_proj
INFO 12-20 09:00:01 [utils.py:415]   moe       |    32 | TritonExperts            | layers.[0-31].experts
"""


def facts(engine, log="", pages=None):
    return ENGINES[engine].facts(log.splitlines(), pages or {})


def test_declined_marlin_is_not_taken_for_marlin():
    old = facts("vllm", VLLM_0_6)
    assert (old.version, old.commit) == ("0.6.1.dev238+ge2c6e0a82", "e2c6e0a82")
    assert set(old.slow_paths) == {"marlin_declined", "eager_mode"}
    assert old.choices == {
        "kernel": "gptq", "attention": "XFormers", "dtype": "float16", "graphs": "off", "kv_dtype": "auto",
        "prefix_caching": "off", "quantization": "gptq",
    }  # fmt: skip


def test_blocks_become_tokens_by_the_real_block_size():
    assert facts("vllm", VLLM_0_6).kv_capacity_tokens == 16_000
    metrics = 'vllm:cache_config_info{block_size="32",cache_dtype="auto"} 1.0'
    assert facts("vllm", VLLM_0_6, {"/metrics": metrics}).kv_capacity_tokens == 32_000


def test_current_vllm_names_its_backends():
    new = facts("vllm", VLLM_0_32, {"/version": '{"version": "0.32.0"}'})
    assert (new.version, new.kv_capacity_tokens, new.slow_paths) == ("0.32.0", 1_234_567, {})
    assert new.choices == {
        "kernel": "MarlinLinearKernel",
        "attention": "FLASH_ATTN",
        "moe": "TRITON",
        "graphs": "on",
    }


def test_the_newest_vllm_names_them_in_a_table():
    expected = {"kernel": "MarlinLinearKernel", "attention": "FLASH_ATTN", "moe": "TritonExperts"}
    assert facts("vllm", VLLM_0_35).choices == expected


def test_the_kernel_that_runs_outranks_the_method_announced_before_it():
    log = "The model is convertible to gptq_marlin during runtime. Using gptq_marlin kernel.\n"
    assert facts("vllm", log).choices == {"kernel": "gptq_marlin"}
    log += "Using MacheteLinearKernel for GPTQMarlinLinearMethod"
    assert facts("vllm", log).choices == {"kernel": "MacheteLinearKernel"}


def test_tgi_joins_its_log_and_its_info_page():
    log = (
        "INFO text_generation_launcher: Using attention flashinfer - Prefix caching true\n"
        "INFO text_generation_launcher: Cuda Graphs are disabled (CUDA_GRAPHS=None).\n"
        "INFO text_generation_router_v3: Setting max batch total tokens to 90112"
    )
    tgi = facts("tgi", log, {"/info": '{"version": "3.3.5", "sha": "abc1234", "docker_label": null}'})
    assert (tgi.version, tgi.commit, tgi.kv_capacity_tokens) == ("3.3.5", "abc1234", 90_112)
    assert tgi.choices == {"attention": "flashinfer", "prefix_caching": "on", "graphs": "off"}
    assert set(tgi.slow_paths) == {"eager_mode"}


def test_tgi_queue_times_are_read_in_every_unit_and_log_format():
    log = [
        'INFO generate_stream{total_time="2s" validation_time=""7.7µs" queue_time="110.028µs"}: Success',
        '{"message":"Success","span":{"queue_time":"70.6ms","inference_time":"1s"}}',
        'queue_time="1.5s" and queue_time="900ns"',
    ]
    assert ENGINES["tgi"].queue_times_ms(log) == pytest.approx((0.110028, 70.6, 1500, 0.0009))


def test_of_sglangs_launch_arguments_only_the_chosen_ones_are_kept():
    info = {"version": "1.0.1", "api_key": "hush", "attention_backend": "fa3", "disable_radix_cache": False}
    log = "[TP0] max_total_num_tokens=5000, chunked_prefill_size=8192, max_prefill_tokens=16384"
    sglang = facts("sglang", log, {"/get_server_info": json.dumps(info)})
    assert (sglang.version, sglang.kv_capacity_tokens) == ("1.0.1", 5000)
    assert sglang.choices == {"attention": "fa3", "prefix_caching": "on", "prefill_budget": "8192"}


@pytest.mark.parametrize(
    ("said", "off"),
    [
        ("Cuda graph is disabled because of using torch Flex Attention backend", True),
        ("server_args={'cuda_graph_config': {'decode': {'backend': 'disabled', 'max_bs': 32}}}", True),
        ("server_args={'cuda_graph_config': {'decode': {'backend': 'full', 'max_bs': 32}}}", False),
        ("Disable prefill CUDA graph because the capture size is not set", False),
    ],
)
def test_sglang_is_eager_when_it_decodes_without_graphs_for_any_reason(said, off):
    found = facts("sglang", f"[2030-01-02 03:04:05 TP0] {said}")
    assert ("eager_mode" in found.slow_paths, found.choices.get("graphs") == "off") == (off, off)


def test_sglangs_warnings_are_known_by_their_wording():
    warnings = [
        "Using default MoE kernel config. Performance might be sub-optimal!",
        "KV cache pool is full. Retract requests.",
        "Fail to set RLIMIT_NOFILE: current limit exceeds maximum limit",
    ]
    routine = [
        "server_args={'skip': False, 'on_timeout': 'ignore'}",
        "Attention backend not specified. Use fa3 backend by default.",
        "Load weight begin. avail mem=21.27 GB",
        "Decode batch, #running-req: 4, token usage: 0.10, cuda graph: False, #queue-req: 0",
        'INFO:     127.0.0.1:44832 - "GET /health HTTP/1.1" 503 Service Unavailable',
        "Receive: obj=GenerateReqInput(text='this may not be kept')",
    ]
    log = "\n".join(f"[2030-01-02 03:04:05 DP1 TP1] {said}" for said in (*routine, *warnings))
    assert list(facts("sglang", log).warnings) == warnings


@pytest.mark.parametrize("engine", ["ollama", "llamacpp"])
@pytest.mark.parametrize(("layers", "slow_paths"), [("20/33", ["partial_offload"]), ("33/33", [])])
def test_layers_that_stay_on_the_cpu_are_a_slow_path(engine, layers, slow_paths):
    assert list(facts(engine, f"load_tensors: offloaded {layers} layers to GPU").slow_paths) == slow_paths


@pytest.mark.parametrize(
    "line",
    [
        "(Worker pid={n}) WARNING 12-25 04:09:{n} [cpu.py:{n}] Waited {n}.5s for port {n}00",
        "2026-01-01T00:00:{n}.1Z  WARN Waited {n}ms for port {n}00",
        "/lib/x.py:{n}: FutureWarning: Waited {n} for port {n}",
        "[W1225 04:09:{n}.493726665 utils.cpp:{n}] Waited {n} for port {n}",
        "0.00.{n}.911 W Waited {n} for port {n}",
    ],
)
def test_a_warning_reads_the_same_in_two_starts(line):
    assert facts("openai", f"{line.format(n=11)}\n{line.format(n=42)}").warnings == ("Waited # for port #",)


TGI_ARGUMENTS = """\
2026-12-01T09:00:00Z  INFO text_generation_launcher: Args {
    dtype: Some(
        BFloat16,
    ),
    kv_cache_dtype: None,
    max_batch_prefill_tokens: Some(
        6000,
    ),
}
"""


@pytest.mark.parametrize(
    ("engine", "log", "choices"),
    [
        ("tgi", TGI_ARGUMENTS, {"dtype": "bfloat16", "prefill_budget": "6000"}),
        ("tgi", "    dtype: None,", {"dtype": "unset (float16 for most models)"}),
        ("tgi", "    kv_cache_dtype: None,", {}),
        ("vllm", "INFO [cuda.py:1] Using FLASH_ATTN backend.", {"attention": "FLASH_ATTN"}),
        (
            "vllm",
            "INFO [cuda.py:1] Using AttentionBackendEnum.TRITON_MLA backend.",
            {"attention": "TRITON_MLA"},
        ),
        ("vllm", "INFO [base.py:1] Using Transformers modeling backend.", {}),
    ],
)
def test_choices_in_their_other_spellings(engine, log, choices):
    assert ENGINES[engine].facts(log.splitlines(), {}).choices == choices


def test_sglang_without_its_fast_all_reduce():
    line = "[TP0] CustomAllreduce is disabled because it's not supported on more than two PCIe-only GPUs."
    assert list(ENGINES["sglang"].facts([line], {}).slow_paths) == ["slow_allreduce"]


def test_trtllms_version():
    assert ENGINES["trtllm"].facts(["[TensorRT-LLM] TensorRT LLM version: 1.2.1"], {}).version == "1.2.1"
