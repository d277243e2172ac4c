"""The gate on real engines that embed, rank and see, at the shipped defaults.

python -m benchmarks.pooling_real [embedder] [reranker] [llamacpp] [vision]
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks import targets
from tests.support import real
from tests.support.project import Project
from tests.support.real_models import (
    EMBED,
    PICTURES,
    RERANK,
    SLOWED,
    on_llamacpp,
    on_vllm,
    pooled_by,
    run,
    seeing,
)

GREEN = ("pass", "improved")


def steps_on_vllm(model, other_pooling):
    yield "accepting", on_vllm(model), ("accepted",)
    yield "unchanged", on_vllm(model), ("pass",)
    yield "bfloat16", on_vllm(model, dtype="bfloat16"), GREEN
    yield "another pooling method", on_vllm(model, *pooled_by(other_pooling)), ("failed",)
    yield "a planted slowdown", on_vllm(model, env=SLOWED), ("regressed",)


def steps_on_llamacpp(model):
    yield "accepting", on_llamacpp(model), ("accepted",)
    yield "unchanged", on_llamacpp(model), ("pass",)
    yield "another pooling method", on_llamacpp(model, "--pooling", "cls"), ("failed",)


def steps_of_vision():
    yield "sound, with no baseline", seeing(), ("no_baseline",)
    for fault in ("drops_pictures", "shuffles_pictures", "swaps_colours"):
        yield fault.replace("_", " "), seeing(fault), ("failed",)


def measure(name, folder):
    project = Project(folder / name, None, None)
    project.defaults = {}
    workload, steps = {
        "embedder": (EMBED, steps_on_vllm(real.EMBEDDER, "LAST")),
        # This model's last token gives the same scores as its first.
        "reranker": (RERANK, steps_on_vllm(real.RERANKER, "MEAN")),
        "llamacpp": (EMBED, steps_on_llamacpp(project.folder / "model.gguf")),
        "vision": (PICTURES, steps_of_vision()),
    }[name]
    for what, target, wanted in steps:
        began = time.monotonic()
        case = run(project, target, {"load": workload}, *["--accept"] * (what == "accepting"))["load"]
        changes = [f"{one['change']:+.1%}" for one in case["verdicts"] if one["change"] is not None]
        figures = ", ".join([f"{case['starts']} starts", f"{time.monotonic() - began:.0f} s", *changes])
        print(f"{name}, {what}: {case['outcome']} ({figures})")
        print(f"  {(case['reason'] or case['answers_checked']).partition(chr(10))[0]}", flush=True)
        yield f"{name}, {what}: {case['outcome']}", case["outcome"] in wanted


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        names = sys.argv[1:] or ("embedder", "reranker", "llamacpp", "vision")
        sys.exit(targets.report([met for name in names for met in measure(name, Path(scratch))]))
