"""The least time that some work can take: its FLOPs over the peak, or its bytes over the bandwidth.

Only what cannot be avoided is counted, so no kernel launch, sampling or traffic between devices.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tokendyno.analysis.roofline.served_model import ServedModel
from tokendyno.data.specs import Peaks
from tokendyno.engines.parallelism import Parallelism


class Work(NamedTuple):
    """Requests of one mean length, decoded `batch` at a time."""

    requests: float
    input_tokens: float
    output_tokens: float
    batch: float
    cached_tokens: float = 0  # of each prompt, found in the prefix cache

    @property
    def decode_steps(self) -> float:
        return self.requests * max(0, self.output_tokens - 1) / self.batch


class StepTime(NamedTuple):
    compute_s: float
    memory_s: float

    @property
    def seconds(self) -> float:
        return max(self.compute_s, self.memory_s)

    @property
    def bound_by(self) -> str:
        return "compute" if self.compute_s > self.memory_s else "memory bandwidth"


@dataclass(frozen=True)
class Roofline:
    model: ServedModel
    flops_per_s: float  # of all devices together, as is the next
    bytes_per_s: float
    parallelism: Parallelism

    def prefill(self, work: Work) -> StepTime:
        """Of one prompt in a pass of its own."""
        tokens = max(1, work.input_tokens - work.cached_tokens)
        flops = self._flops(tokens, context=work.input_tokens - tokens / 2, sampled=1)
        return StepTime(flops / self.flops_per_s, self.model.weight_bytes_read(tokens) / self.bytes_per_s)

    def decode(self, work: Work) -> StepTime:
        """Of one step, half-way through the answers."""
        context = work.input_tokens + work.output_tokens / 2
        flops = self._flops(work.batch, context, sampled=work.batch)
        # A prefix that the batch shares need be read only once.
        cache = self.model.kv_bytes_read(context)
        cache += (work.batch - 1) * self.model.kv_bytes_read(context - work.cached_tokens)
        traffic = self._weight_bytes_read(work.batch) + cache
        return StepTime(flops / self.flops_per_s, traffic / self.bytes_per_s)

    def total(self, work: Work) -> StepTime:
        """Prefills may ride along with decode steps, so they add compute and no traffic but the first's."""
        prefill, decode = self.prefill(work), self.decode(work)
        compute_s = work.requests * prefill.compute_s + work.decode_steps * decode.compute_s
        memory_s = self.model.weight_bytes_read(1) / self.bytes_per_s + work.decode_steps * decode.memory_s
        return StepTime(compute_s, memory_s)

    def output_tokens_per_s(self, work: Work) -> float:
        return work.requests * work.output_tokens / self.total(work).seconds

    def _weight_bytes_read(self, batch: float) -> float:
        """Each replica, and each of the batches that fill a pipeline, reads the weights for itself."""
        spread = self.parallelism
        shared_passes = spread.data * spread.pipeline
        routed_passes = spread.devices / spread.expert
        routed = self.model.routed_bytes_read(max(1, batch / routed_passes))
        return shared_passes * self.model.shared_bytes + routed_passes * routed

    def _flops(self, tokens: float, context: float, sampled: float) -> float:
        shape = self.model.shape
        per_token = 2 * (shape.shared + shape.routed * shape.routed_share)
        per_token += shape.attention_flops(context)
        return tokens * per_token + sampled * 2 * shape.head


def roofline_of(model: ServedModel, peaks: Peaks, parallelism: Parallelism) -> Roofline | None:
    if not (peaks.tflops and peaks.bandwidth_gb_s):
        return None
    tflops = {
        "16-bit": peaks.tflops,
        "fp8": peaks.fp8_tflops or peaks.tflops,  # emulated where the device has none
        "int8": 2 * peaks.tflops,
        "fp4": peaks.fp4_tflops or peaks.fp8_tflops or peaks.tflops,
    }[model.arithmetic]
    devices = parallelism.devices
    return Roofline(model, devices * tflops * 1e12, devices * peaks.bandwidth_gb_s * 1e9, parallelism)
