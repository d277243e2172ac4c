"""The text of a first matrix."""

import re
from importlib.resources import files
from typing import Any

import yaml

from tokendyno.analysis.roofline.peaks import DEVICE_NAMES
from tokendyno.common.errors import InputError, suggest
from tokendyno.jobs.init.draft import Draft

_ROCM_IMAGE = "vllm/vllm-openai-rocm:"
DEFAULT_HARDWARE = {"nvidia": "h100", "amd": "mi300x", "gaudi": "gaudi2", "cpu": "cpu"}
_GAUDI = {"gaudi2": "HL-225", "gaudi3": "HL-325L"}  # as they report themselves
_KEY_ORDER = ("engine", "image", "command", "model", "model_file", "tokenizer")
# For a pasted command, by whether it runs on a CPU. There even a small model takes seconds for these.
_GENERATING = {
    False: {
        "chat": "prompts: 256, input_tokens: 128, output_tokens: 128, concurrency: 32",
        "burst-1024": "prompts: 1024, input_tokens: 128, output_tokens: 512, stability: true",
        "stress": "stress: true, duration_s: 180",
    },
    True: {
        "tiny-chat": "prompts: 8, input_tokens: 16, output_tokens: 16, concurrency: 4",
        "tiny-burst": "prompts: 16, input_tokens: 16, output_tokens: 8, stability: true",
    },
}
_POOLING = {
    False: {
        "{api}": "api: {api}, prompts: 256, batch: 16, input_tokens: 128, concurrency: 16",
        "{api}-stress": "api: {api}, stress: true, duration_s: 180",
    },
    True: {"tiny-{api}": "api: {api}, prompts: 16, batch: 4, input_tokens: 32, concurrency: 4"},
}
_SHARED_CPU = """\
    tolerance: 30% # for a CPU that does other work too; the default is 5%
    baseline_starts: 3 # for a quick first verdict; the default is 5
"""


def hardware_entry(name: str) -> dict[str, str]:
    """A name such as `h100` or `mi300x` says what it is."""
    if name == "cpu":
        return {"accelerator": "cpu"}
    if name in _GAUDI:
        return {"accelerator": "gaudi", "device": _GAUDI[name]}
    models = {one.split()[0].lower() for one in DEVICE_NAMES}
    if name not in models:
        remedy = f"{suggest(name, {'cpu', *models})} For any other, edit `hardware` in the matrix afterwards"
        raise InputError(f"no hardware is known by the name '{name}'", remedy)
    return {"accelerator": "amd" if name.startswith("mi") else "nvidia", "device": name.upper()}


def starter_matrix(hardware: str | None, draft: Draft | None, namespace: str | None = None) -> str:
    """The template, less what is for other hardware, and with the pasted command as its only target."""
    template = (files("tokendyno") / "templates/perf_tests/matrix.yaml").read_text()
    if not (hardware or draft or namespace):
        return template
    name = hardware_of(hardware, draft)
    entry = hardware_entry(name)
    if namespace:
        entry |= {"runs_on": "tokendyno", "kubernetes": f"{{namespace: {namespace}}}"}
    elif name == "cpu" and not draft:  # GitHub's machines would lack a pasted command's program and model
        entry |= {"runs_on": "ubuntu-latest"}
    head, _, workloads, targets = re.split(r"\n(?=hardware:|workloads:|targets:)", template)
    tiny = name == "cpu"
    workloads = "".join(
        line for line in workloads.splitlines(keepends=True) if line[0] != " " or ("tiny-" in line) == tiny
    )
    if draft:
        workloads, target = workloads.partition("\n")[0] + "\n" + workloads_text(draft), target_text(draft)
    elif entry["accelerator"] == "gaudi":
        raise InputError("there is no starter target for Gaudi", "add --from with your `docker run` line")
    else:
        on_cpu, on_gpu = targets.removeprefix("targets:\n").split("\n\n")
        target = f"{on_cpu}\n" if tiny else on_gpu.replace("hardware: h100", f"hardware: {name}")
        target = target.replace("vllm/vllm-openai:", _ROCM_IMAGE) if entry["accelerator"] == "amd" else target
    flow = ", ".join(f"{key}: {value}" for key, value in entry.items())
    return f"{head}\nhardware:\n  {name}: {{{flow}}}\n\n{workloads}\ntargets:\n{target}"


def hardware_of(named: str | None, draft: Draft | None) -> str:
    return draft.hardware if draft else named or DEFAULT_HARDWARE["nvidia"]


def _workloads(draft: Draft) -> dict[str, str]:
    chosen = (_POOLING if draft.api else _GENERATING)[draft.hardware == "cpu"]
    return {name.format(api=draft.api): keys.format(api=draft.api) for name, keys in chosen.items()}


def workloads_text(draft: Draft) -> str:
    """Indented to stand under `workloads`."""
    return "".join(f"  {name}: {{{keys}}}\n" for name, keys in _workloads(draft).items())


def target_text(draft: Draft) -> str:
    """Indented to stand under `targets`."""
    keys: dict[str, Any] = {key: draft.keys[key] for key in _KEY_ORDER if key in draft.keys} | draft.keys
    keys = {key: value for key, value in keys.items() if value}
    keys |= {"hardware": draft.hardware, "workloads": list(_workloads(draft))}
    stem = str(keys["model"]).rstrip("/").rpartition("/")[2].removesuffix(".gguf")
    name = re.sub(r"[^a-z0-9.]+", "-", stem.lower()).strip("-.")[:60] or "production"
    text = yaml.safe_dump(
        {name: keys}, sort_keys=False, default_flow_style=None, width=100, allow_unicode=True
    )
    text = "".join(f"  {line}" for line in text.splitlines(keepends=True))
    return text + _SHARED_CPU if draft.hardware == "cpu" else text
