"""The engine is far slower than the model and the device allow."""

from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.diagnosis.efficiency import efficiency
from tokendyno.diagnosis.wording import advice, number, percent


def find(record: Record) -> Finding | None:
    found = efficiency(record)
    if not (found and found.far_below):
        return None
    ceiling = found.ceiling_tokens_per_s
    model = found.roofline.model
    if model.shape.routed:
        remedy = advice(record, "moe", "use a build with fused, tuned mixture-of-experts kernels")
    elif model.shared_bits < 16:
        remedy = advice(record, "quantization_kernel", "try another kernel or quantization")
    elif found.on_cpu:
        remedy = "give the engine every core, and use a build made for this processor"
    else:
        remedy = advice(record, "graphs", "check that device graphs are on")
    return Finding(
        kind="below_roofline",
        message=f"{number(found.share * ceiling)} output tokens/s is {percent(found.share)} of the ceiling of "
        f"{number(ceiling)} tokens/s at batch size {number(round(found.work.batch, 1))} "
        f"({percent(found.bandwidth_share)} of peak memory bandwidth, {percent(found.flops_share)} of peak FLOPS)",
        advice=remedy,
    )
