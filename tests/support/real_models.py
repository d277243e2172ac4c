"""Real engines that embed, rank or see, for their tests and their benchmark."""

import json
import sys

from tests.support import real

EMBED = {"api": "embeddings", "prompts": 32, "batch": 8, "input_tokens": 96, "concurrency": 4}
RERANK = EMBED | {"api": "rerank"}
PICTURES = {"prompts": 4, "input_tokens": 24, "output_tokens": 4, "concurrency": 2, "images": 1}
# Otherwise the model cuts each picture into 17 tiles, which takes a CPU too long.
ONE_TILE = {"size": {"longest_edge": 512}, "do_image_splitting": False}
SLOWED = {"PYTHONPATH": str(real.ROOT / "tests/support/planted"), "PLANTED": "operator", "PLANTED_MS": "32"}


def on_vllm(model, *args, dtype="float32", env=None):
    return {
        "engine": "vllm",
        "command": [str(real.vllm_program())],
        "model": model,
        "args": ["--enforce-eager", "--dtype", dtype, *args],
        "env": real.VLLM_ENV | (env or {}),
    }


def pooled_by(method):
    return "--pooler-config", json.dumps({"pooling_type": method})


def on_llamacpp(path, *args, quantization="F16"):
    """The model lies at one `path`, whatever is put there."""
    path.unlink(missing_ok=True)
    path.symlink_to(real.gguf_embedder(quantization))
    return {
        "engine": "llamacpp",
        "command": [str(real.llamacpp_bin() / "llama-server")],
        "model": str(path),
        "tokenizer": real.EMBEDDER,
        "args": list(args),
    }


def seeing(fault="none"):
    """The vision model, behind a proxy that may spoil the pictures on their way."""
    target = on_vllm(real.VISION_MODEL, "--mm-processor-kwargs", json.dumps(ONE_TILE), dtype="bfloat16")
    proxy = [sys.executable, str(real.ROOT / "tests/support/faulty_proxy.py"), f"--fault={fault}"]
    return target | {"command": [*proxy, *target["command"]], "context_length": 1024}


def run(project, target, workloads, *options):
    """The cases by workload, as in summary.json."""
    project.write({"m": target | {"hardware": "cpu", "workloads": list(workloads)}}, workloads)
    with project.begin("tokendyno", "run", *options) as harness:
        project.output = harness.communicate()[0]
    assert harness.returncode in (0, 1), project.output
    return {name.rpartition("/")[2]: case for name, case in project.cases.items()}
