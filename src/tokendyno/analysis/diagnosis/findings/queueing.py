"""Why requests wait while the engine could serve them."""

import math

import numpy as np

from tokendyno.analysis.diagnosis.lookups import advice, share_of_time
from tokendyno.analysis.roofline.efficiency import efficiency
from tokendyno.analysis.streams import Streams, streams_of
from tokendyno.common.formatting import number, percent
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines import ENGINES, parallelism_of
from tokendyno.engines.options import given_number

_FULL = 0.95
_OFTEN = 0.2  # of the load

_FEW = 0.4  # of the streams that could be decoding
_ONE_AT_A_TIME = 1.2
_QUEUED = 1.5  # times the best TTFT; less may be jitter
_FULL_BATCH = 32  # an engine that decodes this many does batch; it is only offered more than it admits
_USUAL_PREFILL_BUDGET = 1024  # tokens a step
_COMPUTE_SATURATED = 0.3  # of peak FLOPS: requests then wait for the device, not for the scheduler
_FIRST_REQUESTS = range(5, 17)
_SLOW_ADMISSION_MS = 50
_PREFILL_BUDGETS = (
    "--max-batch-prefill-tokens MAX_BATCH_PREFILL_TOKENS",
    "--max-num-batched-tokens",
    "--chunked-prefill-size",
    "--max-prefill-tokens",
    "--cb-max-batch-tokens",
)


def kv_pressure(record: Record) -> Finding | None:
    """The KV cache, not the device's speed, limits the batch."""
    if record.stress:  # it fills the cache on purpose
        return None
    evidence = []
    preemptions = record.evidence.counters.get("preemptions", 0)
    if preemptions >= 1:
        evidence.append(f"the engine ran out of KV cache and preempted a request {preemptions:,.0f} times")
    if waiting := waiting_for_the_cache(record):
        evidence.append(waiting)
    if not evidence:
        return None
    if capacity := record.start.provenance.facts.kv_capacity_tokens:
        evidence.append(f"it holds {capacity:,} tokens")
    in_general = "give the cache more memory or a smaller type, or admit fewer requests"
    remedy = advice(record, "kv_capacity", in_general)
    return Finding(kind="kv_pressure", message="; ".join(evidence), advice=remedy)


def waiting_for_the_cache(record: Record) -> str | None:
    """The evidence, if requests often waited because the cache had no room for another."""
    samples, room = record.evidence.server, _requests_that_fit(record)
    blocked = []
    for gauges in (sample.gauges for sample in samples):
        full = gauges.get("kv_used", 0) >= _FULL or gauges.get("running", 0) >= room
        blocked.append(gauges.get("waiting", 0) if full else 0)
    share = share_of_time(samples, [count >= 1 for count in blocked])
    if share < _OFTEN:
        return None
    state = "full" if room == math.inf else "full or reserved for running answers"
    waiting = f"with up to {max(blocked):,.0f} requests waiting"
    return f"the KV cache was {state} for {percent(share)} of the load, {waiting}"


def _requests_that_fit(record: Record) -> float:
    """An engine that reserves whole answers admits no more, while its gauge shows only the tokens so far."""
    target, streams = record.case.target, streams_of(record)
    engine, capacity = ENGINES.get(target.engine), record.start.provenance.facts.kv_capacity_tokens
    if not (engine and engine.reserves_answers and capacity and streams):
        return math.inf
    tokens = max(0, streams.input_tokens - streams.cached_tokens) + streams.output_tokens
    return parallelism_of(target).caches * max(1, _FULL * capacity // tokens)


def no_batching(record: Record) -> Finding | None:
    """Requests wait in a queue while the engine decodes only a few of them."""
    streams = streams_of(record)
    signs = (streams and _few_decoding(streams), _queue_climbing(record, streams))
    evidence = [text for text in signs if text]
    if not evidence or ((found := efficiency(record)) and found.flops_share >= _COMPUTE_SATURATED):
        return None
    if waiting_for_the_cache(record):  # no limit on the batch would let more in
        return None
    if budget := _tight_budget(record, streams):
        evidence.append(budget)
        remedy = advice(record, "prefill_budget", "raise the prefill budget to hold several prompts")
    else:
        in_general = "turn on continuous batching, or raise the limit on running requests"
        remedy = advice(record, "batching", in_general)
    return Finding(kind="no_batching", message="; ".join(evidence), advice=remedy)


def _few_decoding(streams: Streams) -> str | None:
    if streams.decoding is None or streams.decoding >= _FULL_BATCH:
        return None
    # Long prompts with short answers leave few streams decoding on any engine.
    sustainable = (streams.output_tokens - 1) * _USUAL_PREFILL_BUDGET / max(1, streams.input_tokens)
    could = min(streams.open, streams.decoding + streams.waiting, sustainable)
    serial = streams.decoding < _ONE_AT_A_TIME and could >= 1.75 * streams.decoding
    typical, best = 1000 * float(np.median(streams.ttft_s)), 1000 * float(streams.ttft_s.min())
    if typical < _QUEUED * best or not (serial or streams.decoding < _FEW * could):
        return None
    few = f"about {streams.decoding:.0f} of {streams.most_open:,} streams were decoding at a time"
    return f"{few} while the rest waited (median TTFT {number(typical)} ms, best {number(best)} ms)"


def _queue_climbing(record: Record, streams: Streams | None) -> str | None:
    """Requests admitted singly each wait a step longer than the last; those admitted together wait alike."""
    queued = record.evidence.queue_ms[: _FIRST_REQUESTS[-1]]
    if len(queued) not in _FIRST_REQUESTS or (streams and streams.input_tokens > _USUAL_PREFILL_BUDGET):
        return None
    steps = np.diff(queued)
    step = float(np.median(steps))
    if step < _SLOW_ADMISSION_MS or steps.min() < step / 3:
        return None
    span = f"from {number(queued[0])} to {number(queued[-1])} ms over the first {len(queued)}"
    return f"queue time climbs by about {number(step)} ms a request, {span}"


def _tight_budget(record: Record, streams: Streams | None) -> str | None:
    target = record.case.target
    prompt = round(streams.input_tokens) if streams else 0
    if target.engine == "tgi-gaudi":  # its router charges every prompt the longest allowed length
        prompt = given_number(target, "--max-input-tokens --max-input-length MAX_INPUT_TOKENS") or prompt
    for option in _PREFILL_BUDGETS:
        budget = given_number(target, option)
        if budget and budget < 2 * prompt:
            setting = f"{option.split()[0]} {budget}"
            return f"the prefill budget ({setting}) cannot hold two prompts of {prompt:,} tokens"
    return None
