"""What keeps the engine below the speed of its device."""

from statistics import median

from tokendyno.analysis.diagnosis.lookups import advice, samples_by_device
from tokendyno.analysis.roofline.efficiency import Efficiency, efficiency
from tokendyno.common.formatting import number, percent
from tokendyno.data.evidence import ThreadUsage
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines import ENGINES
from tokendyno.engines.options import given

_FULL_CORE = 0.8
_SPINS_WHEN_IDLE = 0.5
# Utilization cannot show that a device is well used: 80 to 95% has been seen behind one saturated core.
# Only a device that never runs dry shows that the thread keeps ahead of it.
_NEVER_DRY = 0.97
_HOLDS_A_MODEL_BYTES = 128 << 20

_ANY_ENGINE = "try another build of the engine, and run with --profile (under pytest, --dyno-profile)"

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


def cpu_bound(record: Record) -> Finding | None:
    """One thread of the engine sets the pace.

    A thread at a full core proves little: healthy engines spin while they wait for the device, and an engine
    on a CPU is there to compute. So this looks for a reason to excuse the thread, and reports it if there is
    none.
    """
    if record.stress:  # it has no speed to explain
        return None
    working = [thread for thread in record.evidence.threads if (thread.idle_cores or 0) < _SPINS_WHEN_IDLE]
    busiest = max(working, key=lambda thread: thread.cores, default=None)
    if busiest is None or busiest.cores < _FULL_CORE or record.crash or _computes_on_cpu(record, busiest):
        return None
    found = efficiency(record)
    utilization = _least_utilization(record)
    if (found and not found.far_below) or (utilization or 0) >= _NEVER_DRY:
        return None
    thread = f"thread {busiest.thread} of {busiest.process} (pid {busiest.pid})"
    message = (
        f"{thread} was busy for {percent(busiest.cores)} of the load, and one core is all that it can use"
    )
    message += f", while throughput was {percent(found.share)} of the ceiling" if found else ""
    message += f", with device utilization at {percent(utilization)}" if utilization is not None else ""
    if not found and record.case.target.hardware.accelerator != "cpu":
        message += "; no ceiling is known, so it may only be waiting for a device that is well used"
    profile = "see where it spends its time: run with --profile (under pytest, --dyno-profile)"
    return Finding(kind="cpu_bound", message=message, advice=advice(record, "cpu", profile))


def _computes_on_cpu(record: Record, busiest: ThreadUsage) -> bool:
    """A server that we know nothing about may only pass requests on; its size or a thread pool tells."""
    target = record.case.target
    if target.hardware.accelerator != "cpu":
        return False
    memory = max((sample.memory_bytes or 0 for sample in record.evidence.usage), default=0)
    pool = [one for one in record.evidence.threads if one.pid == busiest.pid and one.cores >= _FULL_CORE]
    return target.engine != "openai" or memory >= _HOLDS_A_MODEL_BYTES or len(pool) > 1


def _least_utilization(record: Record) -> float | None:
    """The median of the idlest device: the others show as busy while they wait for it."""
    if record.case.target.hardware.accelerator == "cpu":
        return None
    devices = samples_by_device(record).values()
    readings = ([one.utilization for one in samples if one.utilization is not None] for samples in devices)
    return min(map(median, filter(None, readings)), default=None)


def below_roofline(record: Record) -> Finding | None:
    """The engine is far slower than the model and the device allow."""
    found = efficiency(record)
    if not (found and found.far_below):
        return None
    ceiling, batch = found.ceiling_tokens_per_s, round(found.work.batch, 1)
    speed = f"{number(found.share * ceiling)} output tokens/s"
    # The headline figure includes the time between requests.
    if record.case.workload.think_s or any(load.info.rate for load in record.loads):
        speed += " while busy"
    return Finding(
        kind="below_roofline",
        message=f"{speed} is {percent(found.share)} of the ceiling "
        f"of {number(ceiling)} tokens/s at batch size {number(batch)} ({percent(found.bandwidth_share)} of "
        f"peak memory bandwidth, {percent(found.flops_share)} of peak FLOPS)",
        advice=_remedy(record, found),
    )


def _remedy(record: Record, found: Efficiency) -> str:
    model = found.roofline.model
    if found.on_cpu:
        return "give the engine every core, and use a build made for this processor"
    if slow_paths(record):
        return "begin with the slow path that the log shows"
    if model.shape.routed:
        return f"{_ANY_ENGINE}; for the experts, {advice(record, 'moe', 'look for fused, tuned kernels')}"
    if record.case.target.quantization in ("gptq", "awq"):
        return advice(record, "quantization_kernel", "try a Marlin kernel")
    return _ANY_ENGINE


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


def slow_path(record: Record) -> Finding | None:
    """The engine's log admits to a slower way of doing things."""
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
