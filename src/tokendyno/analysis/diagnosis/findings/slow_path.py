"""The engine's log admits to a slower way of doing things."""

from tokendyno.analysis.diagnosis.lookups import advice
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines import ENGINES
from tokendyno.engines.options import given

# kind: what it means, the topic of the engine's advice, and what to try on any engine
_KINDS = {
    "eager_mode": ("device graphs are off", "graphs", "turn device graphs on"),
    "slow_tokenizer": ("the tokenizer is a slow one", "tokenizer", "give the model a tokenizer.json"),
    "untuned_moe": ("the expert kernels are not tuned for this device", "moe", "tune the expert kernels"),
    "marlin_declined": ("Marlin was available but declined", "quantization_kernel", "let the engine choose"),
    "no_gpu": ("the engine runs on the CPU", "", "use a build or image made for this accelerator"),
    "partial_offload": ("layers of the model run on the CPU", "offload", "make the model fit the device"),
    "compiled_under_load": ("a shape was compiled under load", "", "let the warm-up cover the workload"),
    "no_batching": ("continuous batching is off", "", "use a model that the engine can batch"),
    "no_flash_attention": (
        "the fast attention kernels did not load",
        "",
        "check the image against the device",
    ),
    "kernel_request_ignored": (
        "the kernel asked for was not used",
        "",
        "ask for one that fits the checkpoint",
    ),
    "emulated_fp8": ("FP8 is emulated", "", "expect FP8 to save memory traffic here, but no compute"),
    "slow_allreduce": (
        "the fast all-reduce is off",
        "tensor_parallel",
        "check peer access between the devices",
    ),
}
_OFF_THE_DEVICE = ("no_gpu", "partial_offload")
_LONGEST_QUOTE = 160


def slow_paths(record: Record) -> dict[str, str]:
    """Without those that cannot cost this target anything."""
    target = record.case.target
    on_cpu = target.hardware.accelerator == "cpu"
    harmless = dict.fromkeys(("eager_mode", *_OFF_THE_DEVICE), on_cpu)
    harmless["slow_allreduce"] = target.devices == 1
    at_start = record.start.provenance.facts.slow_paths
    # What was compiled for the request that proves an engine ready has cost this load nothing.
    logged = {kind: line for kind, line in at_start.items() if kind != "compiled_under_load"}
    logged |= record.evidence.slow_paths
    return {kind: line for kind, line in logged.items() if not harmless.get(kind)}


def find(record: Record) -> Finding | None:
    seen, remedies, paths = [], [], slow_paths(record)
    for kind, line in paths.items():
        meaning, topic, otherwise = _KINDS.get(kind, (kind.replace("_", " "), "", ""))
        seen.append(f'{meaning} ("{line[:_LONGEST_QUOTE]}")')
        remedies.append(advice(record, topic, otherwise))
    if not seen:
        return None
    return Finding(
        kind="slow_path",
        message="; ".join(seen),
        advice="; ".join(filter(None, remedies)),
        # The speed would be the CPU's, and be stored under the device's name.
        fails=any(kind in paths for kind in _OFF_THE_DEVICE) and not _split_as_asked(record),
    )


def _split_as_asked(record: Record) -> bool:
    """Whether the device has as many layers as the target's own arguments give it."""
    target = record.case.target
    engine = ENGINES.get(target.engine)
    asked = (engine and given(target, engine.layers_option)) or ""
    on_device = record.start.provenance.facts.choices.get("gpu_layers", "0").partition("/")[0]
    if "no_gpu" in slow_paths(record):
        on_device = "0"
    return asked.isdecimal() and int(asked) <= int(on_device)
