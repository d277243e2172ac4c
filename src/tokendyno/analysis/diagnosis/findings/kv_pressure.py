"""The KV cache, not the device's speed, limits the batch."""

import math

from tokendyno.analysis.diagnosis.lookups import advice, share_of_time
from tokendyno.analysis.streams import streams_of
from tokendyno.common.formatting import percent
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines import ENGINES, parallelism_of

_FULL = 0.95
_OFTEN = 0.2  # of the load


def find(record: Record) -> Finding | None:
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
