"""What a model can do on a device at best, and whether it fits, with no hardware at hand."""

from collections.abc import Iterator, Sequence

from tokendyno.analysis.roofline.ceiling import Roofline, Work
from tokendyno.analysis.roofline.served_model import ServedModel, served_model
from tokendyno.common.formatting import gigabytes, number
from tokendyno.data.evidence import Device
from tokendyno.data.records import ModelInfo
from tokendyno.data.specs import Target
from tokendyno.engines import parallelism_of
from tokendyno.engines.options import given

_USABLE = 0.9  # engines keep the rest for activations and graphs
_GIB_PER_GB = 2**30 / 1e9  # a device sold as 80 GB may hold 80 GiB


def expectation(roofline: Roofline, work: Work, memory_gb: float | None) -> Iterator[tuple[str, str]]:
    """Labelled lines, for one batch of requests."""
    model, shape = roofline.model, roofline.model.shape
    active = f", {_count(shape.active_parameters)} active" if shape.routed else ""
    bound = "" if shape.attention else "at least "  # tensors that may lie idle were not counted
    yield "parameters", f"{bound}{_count(shape.parameters)}{active}"
    bits = model.routed_bits if shape.routed else model.shared_bits
    yield "weights", f"{bound}{gigabytes(model.weight_bytes)} at {bits:.3g} bits"
    context = work.input_tokens + work.output_tokens
    cache = gigabytes(work.batch * model.kv_bytes(context))
    if shape.attention:
        yield "KV cache", f"{cache} for {work.batch:,} x {context:,} tokens at {model.kv_bits:g} bits"
    else:
        yield "KV cache", "unknown, and left out: this architecture is counted from its tensors"
    yield "fits", _fit(model, work, memory_gb) if memory_gb else "unknown: the device's memory is not known"
    prefill, decode = roofline.prefill(work), roofline.decode(work)
    yield "prefill", f"TTFT at least {number(1000 * prefill.seconds)} ms, bound by {prefill.bound_by}"
    yield "decode", f"TPOT at least {number(1000 * decode.seconds)} ms, bound by {decode.bound_by}"
    yield "ceiling", f"{number(roofline.output_tokens_per_s(work))} output tokens/s"


def _count(parameters: int) -> str:
    return f"{parameters / 1e9:.4g} B" if parameters >= 1e9 else f"{parameters / 1e6:.4g} M"


def _fit(model: ServedModel, work: Work, memory_gb: float) -> str:
    memory = memory_gb * 1e9
    request = model.kv_bytes(work.input_tokens + work.output_tokens)
    least = model.weight_bytes + request
    if not request and least <= _USABLE * memory:
        return f"perhaps: the weights leave at most {gigabytes(_USABLE * memory - least)} for the cache"
    sequences = int((_USABLE * memory - model.weight_bytes) // (request or memory))
    if sequences >= work.batch:
        return f"yes: {gigabytes(memory)} leave room for about {sequences:,} such requests at once"
    if sequences >= 1:
        return f"partly: {gigabytes(memory)} leave room for about {sequences:,} requests; the rest queue"
    verdict = "no" if least > memory * _GIB_PER_GB else "barely, if at all"
    return f"{verdict}: the weights and one request need {gigabytes(least)} of {gigabytes(memory)}"


_OFFLOADING = "--cpu-offload-gb --offload-group-size --cpu-moe -cmoe --n-cpu-moe -ncmoe --n-gpu-layers -ngl"


def fit_warning(target: Target, model: ModelInfo, devices: Sequence[Device]) -> str | None:
    """Only where the weights and one request exceed all of the memory, so that it is never a guess."""
    stated_gb = (target.hardware.peaks and target.hardware.peaks.memory_gb) or 0
    sizes = [device.memory_bytes or stated_gb * 2**30 for device in devices]
    served = served_model(target, model)
    if served is None or not (sizes and all(sizes)) or given(target, _OFFLOADING) is not None:
        return None
    context = max(target.context_length or 0, target.demand.total_tokens)
    spread = parallelism_of(target)
    if spread.devices > target.devices:  # on other hosts too, or ranks on one CPU
        return None
    weight_bytes = spread.data * served.weight_bytes
    if spread.experts_span_replicas:
        weight_bytes -= (spread.data - 1) * served.routed_bytes
    if weight_bytes + served.kv_bytes(context) <= sum(sizes):
        return None
    needs = f"the weights take about {gigabytes(weight_bytes)}"
    needs += f" in {spread.data} replicas" if spread.data > 1 else ""
    remedy = "use more devices or a smaller quantization"
    if weight_bytes <= sum(sizes):
        needs += f" and the KV cache for {context:,} tokens {gigabytes(served.kv_bytes(context))}"
        remedy = "lower `context_length`, or " + remedy
    have = f"{len(devices)} x {devices[0].name} hold {gigabytes(sum(sizes))}"
    return f"{target.model} will not fit: {needs}, but {have}; {remedy}"
