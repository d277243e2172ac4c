"""Targets for the stress load, real and scripted, and one run of it in a folder of its own."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

import yaml
from filelock import FileLock

from tests.support import real
from tests.support.gguf_model import write_tiny_gguf
from tests.support.ports import free_port
from tests.support.project import wait_for
from tokendyno.common import web

SUPPORT = real.ROOT / "tests/support"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def tokenizer():
    return str(real.hub_files("tokenizer.json") / "tokenizer.json")


def tiny_model():
    path = real.MODELS / "tiny/tiny.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            write_tiny_gguf(real.hub_files("*.json"), path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
    return path


def llamacpp(*args, tiny=False):
    model = tiny_model() if tiny else real.gguf_model()
    return {
        "engine": "llamacpp",
        "command": [str(real.llamacpp_bin() / "llama-server")],
        "model": str(model),
        "tokenizer": str(model.with_name("tokenizer.json")) if tiny else tokenizer(),
        "args": ["--threads", "1", *args],
    }


def shared_cache():
    """Four slots in one cache, as llama-server has them by default."""
    return llamacpp("-c", "1024", "-np", "4", "--kv-unified", tiny=True)


def script_on(command, script):
    """Whether a shrinker's script shows its fault on a server that tokendyno did not start."""
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", [str(word).replace("{port}", str(port)) for word in command]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: (reply := web.get(f"{url}/health")) and reply.status == 200)
            done = subprocess.run([sys.executable, "-I", "-S", script, url], capture_output=True, text=True)
        finally:
            server.kill()
    assert (done.returncode in (0, 1), done.stderr) == (True, ""), done.stdout
    return done.returncode == 1


def script_on_plain_llamacpp(script):
    server = [real.llamacpp_bin() / "llama-server", "-m", tiny_model(), "--port", "{port}"]
    return script_on([*server, "-t", 1, "-c", 1024], script)


def behind_a_proxy(fault, target=None):
    """By default before real llama.cpp with the real model."""
    target = target or llamacpp("-c", "1024", "-np", "4")
    proxy = [sys.executable, str(SUPPORT / "faulty_proxy.py"), fault if "@" in fault else f"--fault={fault}"]
    return target | {"command": [*proxy, *target["command"]]}


def scripted(fault=None):
    """A small batching server that runs no model."""
    command = [sys.executable, str(SUPPORT / "batching_server/__main__.py"), "--port", "{port}"]
    command += ["--tokenizer", tokenizer(), *(["--fault", fault] if fault else [])]
    return {"engine": "openai", "command": command, "model": "m", "tokenizer": tokenizer()}


class Stressed(NamedTuple):
    case: dict  # as in summary.json
    output: str
    seconds: float

    @property
    def stress(self):
        return self.case["samples"][0]["stress"]

    @property
    def kinds(self):
        return {finding["kind"] for finding in self.case["findings"]}

    @property
    def errors(self):
        return [error["message"] for error in self.stress["errors"] if error["kind"] == "fault"]

    def __str__(self):
        why = self.case["crash"]["kind"] if self.case["crash"] else self.case["reason"]
        return f"{self.case['outcome']:<9}{self.seconds:4.0f} s  {why[:110]}"


def write_matrix(folder, target, workload):
    matrix = {
        "hardware": {"cpu": {"accelerator": "cpu"}},
        "workloads": {"load": workload},
        "targets": {"engine": {"hardware": "cpu", "workloads": ["load"], **target}},
    }
    (folder / "perf_tests").mkdir(parents=True, exist_ok=True)
    (folder / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))


def tokendyno(folder, *arguments):
    command = [sys.executable, "-m", "tokendyno", *map(str, arguments)]
    env = os.environ | {"TOKENDYNO_LOCKS": str(folder / "locks")}  # so that several can run at once
    env |= {"TOKENDYNO_CACHE": str(folder / "cache")} if arguments[0] == "shrink" else {}
    return subprocess.run(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def run(folder, target, *arguments, **workload):
    """Every setting is the default, but for those of the `workload`."""
    write_matrix(
        folder,
        target,
        workload if "replay" in workload or "prompts" in workload else {"stress": True, **workload},
    )
    began = time.monotonic()
    output = tokendyno(folder, "run", *arguments).stdout
    summary = folder / "results/summary.json"
    assert summary.exists(), output
    (case,) = json.loads(summary.read_text())["cases"]
    return Stressed(case, output, time.monotonic() - began)


# Each has a context and a cache that two minutes of one core can fill.
def _vllm():
    args = ["--enforce-eager", "--dtype", "float32", "--num-gpu-blocks-override", "6"]
    target = {"engine": "vllm", "command": [str(real.vllm_program())], "model": real.MODEL, "args": args}
    return target | {
        "context_length": 256,
        "env": real.VLLM_ENV | ONE_THREAD | {"VLLM_CPU_OMP_THREADS_BIND": "nobind"},
    }


def _sglang():
    target = real.sglang_target(cache_tokens=768, real_weights=True)
    return target | {"context_length": 256, "args": [*target["args"], "--dtype", "float32"]}


def _transformers():
    args = [
        "--dtype",
        "float32",
        "--continuous-batching",
        "--cb-num-blocks",
        "256",
        "--cb-max-batch-tokens",
        "512",
    ]
    return {
        "engine": "transformers",
        "model": real.MODEL,
        "args": args,
        "context_length": 256,
        "env": ONE_THREAD,
    }


def _ollama():
    target = {"engine": "ollama", "command": [str(real.program("ollama", "TOKENDYNO_TEST_OLLAMA"))]}
    model = {"model": str(real.gguf_model()), "tokenizer": tokenizer(), "context_length": 256}
    return target | model | {"args": ["--num_thread", "1"]}


HEALTHY = {
    "llamacpp": lambda: llamacpp("-c", "2048", "-np", "4", tiny=True),
    "vllm": _vllm,
    "sglang": _sglang,
    "transformers": _transformers,
    "ollama": _ollama,
}
