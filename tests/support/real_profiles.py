"""Profiles real engines as after a regression, without the gate's starts before that."""

import yaml

from tests.support import real
from tokendyno.common.progress import Progress
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.profiling import Profiling
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.jobs.run.variants import Variant
from tokendyno.launch.builds.resolve import prepare
from tokendyno.report.profile_rows import profile_rows

WORKLOAD = {"prompts": 16, "input_tokens": 32, "output_tokens": 16, "concurrency": 4}
PLUGIN = real.ROOT / "tests/support/planted"


def vllm(planted="", *, in_container=False):
    program = real.vllm_program()
    target = {
        "engine": "vllm",
        "command": [str(program)],
        "model": real.MODEL,
        "dummy_weights": True,
        "context_length": 256,
        "args": [*real.VLLM_ARGS, *real.VLLM_TWO_LAYERS],
        "env": real.VLLM_ENV | {"PYTHONPATH": str(PLUGIN), "PLANTED": planted or "nothing"},
    }
    if in_container:  # this host's vLLM, in any image
        folders = [program.parents[1], program.with_name("python").resolve().parents[1], PLUGIN, "/usr/lib"]
        target |= {"image": real.llamacpp_image(), "mounts": list(dict.fromkeys(map(str, folders)))}
    return target


def llamacpp(quantization, layers=None):
    return {
        "engine": "llamacpp",
        "image": real.llamacpp_image(),
        "model": str(real.gguf_model(quantization, layers)),
        "tokenizer": str(real.hub_files("tokenizer.json") / "tokenizer.json"),
        "args": ["--threads", "1"],
    }


def profiled(folder, targets):
    """`targets` are the earlier and the later build, or only one."""
    named = {
        name: target | {"hardware": "cpu", "workloads": ["chat"]}
        for name, target in zip("ab", targets, strict=False)
    }
    matrix = {"hardware": {"cpu": {"accelerator": "cpu"}}, "workloads": {"chat": WORKLOAD}, "targets": named}
    folder.mkdir(parents=True)
    (folder / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    cases, quiet = open_matrix(folder / "matrix.yaml").cases, Progress()
    builds = [lambda case=case: Variant(case.target, prepare(case.target, quiet)) for case in cases]
    return Profiling(cases[-1:], EngineSlot(folder, quiet), folder, quiet).run(builds)[cases[-1].id]


def marked_lines(found):
    """As a verdict shows them."""
    return [
        line
        for _, text in profile_rows(found.profiles)
        for line in text.splitlines()
        if line.startswith("* ")
    ]
