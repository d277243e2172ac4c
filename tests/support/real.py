"""Finds the real engines that tests and benchmarks run on. `.ci/run` sets the variables."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from filelock import FileLock

from tokendyno.common.errors import RunnerError
from tokendyno.common.folders import cache_folder

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MODELS = cache_folder("test-models")
# `tokendyno clean` covers the whole host, so it would take the leftovers that another worker staged.
CLEAN_LOCK = cache_folder("test-clean.lock")

# Enough for vLLM's CPU build on a small machine. Two layers of dummy weights keep a load short.
VLLM_ENV = {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
VLLM_ARGS = ["--enforce-eager", "--dtype", "bfloat16"]
VLLM_TWO_LAYERS = ["--hf-overrides", '{"num_hidden_layers":2}']
# One thread, since several spin for each other when the machine is busy.
SGLANG_ENV = {"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": "127.0.0.1", "OMP_NUM_THREADS": "1"}


def need(condition, reason):
    """Skips where something is absent, except in CI, which has installed everything."""
    if not condition:
        (pytest.fail if os.environ.get("TOKENDYNO_TEST_REQUIRE_ALL") else pytest.skip)(reason)


def hub_files(*patterns, model=MODEL):
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=list(patterns)))
    except OSError as error:
        return need(False, f"cannot fetch {model}: {error}")


def vllm_program():
    program = os.environ.get("TOKENDYNO_TEST_VLLM") or shutil.which("vllm")
    need(program, "no vLLM: set TOKENDYNO_TEST_VLLM to the `vllm` program of a CPU build")
    return Path(program)


def sglang_python():
    """A Python that can import SGLang, and the variables with which it can."""
    folder = os.environ.get("TOKENDYNO_TEST_SGLANG")
    need(folder, "no SGLang: set TOKENDYNO_TEST_SGLANG to a folder that holds the packages of .ci/sglang.txt")
    path = os.pathsep.join((str(ROOT / "tests/support/sglang_on_cpu"), folder))
    return vllm_program().with_name("python"), {"PYTHONPATH": path}


def sglang_target(*, cache_tokens=16384, real_weights=False):
    """SGLang's own scheduler, cache, streams, metrics and log. Its speed on a CPU says nothing."""
    python, env = sglang_python()
    args = ["--attention-backend", "torch_native", "--disable-overlap-schedule", "--sleep-on-idle"]
    two_layers = [] if real_weights else ["--json-model-override-args", '{"num_hidden_layers":2}']
    return {
        "engine": "sglang",
        "command": [str(python), "-m", "sglang.launch_server"],
        "model": MODEL,
        "dummy_weights": not real_weights,
        "args": [*args, "--max-total-tokens", str(cache_tokens), *two_layers],
        "env": env | SGLANG_ENV,
        "hardware": "cpu",
    }


def program(name, variable=None):
    """From its variable, or else from PATH."""
    found = (variable and os.environ.get(variable)) or shutil.which(name)
    need(found, f"no {name}: install it" + (f", or set {variable} to the program" if variable else ""))
    return Path(found)


def llamacpp_bin():
    server = shutil.which("llama-server", path=os.environ.get("TOKENDYNO_TEST_LLAMACPP"))
    need(server, "no llama.cpp: set TOKENDYNO_TEST_LLAMACPP to the folder that holds llama-server")
    return Path(server).parent


def gguf_model(quantization="Q8_0", layers=None):
    """The test model as a GGUF file. With fewer `layers` it writes nonsense, but fast."""
    from tests.support.gguf_model import write_gguf

    name = f"smollm2-ascii-{layers or 'all'}-layers"
    return _gguf(name, quantization, MODEL, lambda folder, path: write_gguf(folder, path, layers))


def gguf_embedder(quantization="F16"):
    from tests.support.gguf_model import write_bert_gguf

    return _gguf("all-minilm-l6", quantization, EMBEDDER, write_bert_gguf)


def gguf_reranker():
    from tests.support.gguf_model import write_bert_gguf

    return _gguf("ms-marco-minilm-l6", "F16", RERANKER, write_bert_gguf)


def _gguf(name, quantization, model, write):
    path = MODELS / f"{name}-{quantization}.gguf"
    MODELS.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            partial = path.with_suffix(".partial")
            if quantization == "F16":
                write(hub_files("*.json", "model.safetensors", model=model), partial)
            else:
                whole = _gguf(name, "F16", model, write)
                command = [llamacpp_bin() / "llama-quantize", whole, partial, quantization]
                subprocess.run(command, check=True, capture_output=True)
            partial.rename(path)
    return path


def docker_client():
    from tokendyno.launch.docker_daemon import connect

    try:
        return connect(timeout_s=600)
    except RunnerError as error:
        return need(False, error.problem)


def llamacpp_image():
    """Builds docker/llamacpp-cpu.Dockerfile, on the base in TOKENDYNO_TEST_BASE_IMAGE if that is set."""
    base = os.environ.get("TOKENDYNO_TEST_BASE_IMAGE")
    tag = "tokendyno-test-llamacpp:b9222"
    docker_client().images.build(
        path=str(ROOT / "docker"),
        dockerfile="llamacpp-cpu.Dockerfile",
        buildargs={"BASE": base} if base else {},
        network_mode="host",
        tag=tag,
        rm=True,
    )
    return tag
