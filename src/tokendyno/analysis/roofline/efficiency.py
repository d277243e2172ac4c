"""How close a record came to its roofline, at the batch size that it really reached."""

import re
from dataclasses import dataclass

from tokendyno.analysis.roofline.ceiling import Roofline, Work, roofline_of
from tokendyno.analysis.roofline.peaks import peaks_in
from tokendyno.analysis.roofline.served_model import served_model
from tokendyno.analysis.streams import streams_of
from tokendyno.data.records import Record
from tokendyno.engines import parallelism_of
from tokendyno.engines.parallelism import Parallelism

# With speculative decoding a pass yields several tokens, and how many is not known.
_SPECULATION = re.compile(r"--(\w+[-_])*(speculat|spec-|draft)|-(md|hfd|sc)$|SPECULATE$")

# On a CPU, whose peaks are those of tuned kernels on all cores, healthy engines reach a few percent.
_FAR_BELOW = 0.2
_FAR_BELOW_ON_CPU = 0.01
# Launching a layer's kernels takes time however little they read, which keeps a small model on a large
# device far from its ceiling. So the time lost per step must be large as well.
_LAYER_OVERHEAD_S = 250e-6


@dataclass(frozen=True)
class Efficiency:
    """Shares are fractions of the peaks of all the target's devices."""

    roofline: Roofline
    work: Work
    seconds: float
    on_cpu: bool

    @property
    def flops_share(self) -> float:
        return self.roofline.total(self.work).compute_s / self.seconds

    @property
    def bandwidth_share(self) -> float:
        return self.roofline.total(self.work).memory_s / self.seconds

    @property
    def share(self) -> float:
        return max(self.flops_share, self.bandwidth_share)

    @property
    def ceiling_tokens_per_s(self) -> float:
        return self.roofline.output_tokens_per_s(self.work)

    @property
    def far_below(self) -> bool:
        passes = max(self.work.decode_steps + 1, self.work.requests / self.work.batch)
        overhead_s = passes * self.roofline.model.shape.layers * _LAYER_OVERHEAD_S
        limit = _FAR_BELOW_ON_CPU if self.on_cpu else _FAR_BELOW
        return self.share < limit and self.seconds * (1 - self.share) > overhead_s


def efficiency(record: Record) -> Efficiency | None:
    """None where no ceiling is known, or where the run beat it and so proved an assumption wrong."""
    found = unchecked_efficiency(record)
    return found if found and found.share <= 1 else None


def unchecked_efficiency(record: Record) -> Efficiency | None:
    """For testing the roofline itself: its share may be above 1."""
    target, start = record.case.target, record.start
    on_cpu = target.hardware.accelerator == "cpu"
    # `cpu` is also what users write for a server that runs elsewhere, or only passes requests on.
    elsewhere = on_cpu and (target.url or target.engine == "openai") and not target.hardware.peaks
    if record.case.workload.images:  # the roofline knows nothing of a vision encoder
        return None
    if elsewhere or any(map(_SPECULATION.match, (*target.command, *target.args, *target.env))):
        return None
    model = served_model(target, start.model, start.provenance.facts)
    # The ranks of an engine on a CPU all share the one that was measured.
    parallelism = Parallelism(tensor=target.devices) if on_cpu else parallelism_of(target)
    roofline = model and roofline_of(model, peaks_in(record), parallelism)
    done = work_done(record)
    return Efficiency(roofline, *done, on_cpu) if roofline and done else None


def work_done(record: Record) -> tuple[Work, float] | None:
    """What the engine did, and in how many busy seconds."""
    workload, offline = record.case.workload, record.offline
    if offline and not record.crash and min(offline.requests, offline.output_tokens, offline.seconds) > 0:
        count = offline.requests
        batch = min(count, workload.concurrency or count)
        work = Work(count, offline.input_tokens / count, offline.output_tokens / count, batch)
        return work, offline.seconds
    streams = streams_of(record)
    if streams is None or not streams.input_tokens:
        return None
    counters = record.evidence.counters
    hit_rate = counters.get("cache_hit_tokens", 0) / (counters.get("cache_query_tokens") or float("inf"))
    cached = max(streams.cached_tokens, hit_rate * streams.input_tokens, workload.shared_prefix_tokens)
    lengths = streams.input_tokens, streams.output_tokens
    reached = streams.decoding or streams.open
    work = Work(streams.requests, *lengths, reached, min(cached, streams.input_tokens))
    return work, streams.busy_s
