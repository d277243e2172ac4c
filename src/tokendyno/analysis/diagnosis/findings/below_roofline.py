"""The engine is far slower than the model and the device allow."""

from tokendyno.analysis.diagnosis.findings.slow_path import slow_paths
from tokendyno.analysis.diagnosis.lookups import advice
from tokendyno.analysis.roofline.efficiency import Efficiency, efficiency
from tokendyno.common.formatting import number, percent
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding

_ANY_ENGINE = "try another build of the engine, and run with --profile (under pytest, --dyno-profile)"


def find(record: Record) -> Finding | None:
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
