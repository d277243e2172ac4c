"""More of the prompts came from a prefix cache than the workload shares on purpose."""

from typing import NamedTuple

from tokendyno.analysis.diagnosis.lookups import advice
from tokendyno.analysis.metrics import input_tokens
from tokendyno.analysis.shares import own_counters
from tokendyno.common.formatting import percent
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines.base import TEMPLATE_ROOM

_NOTABLE_SHARE = 0.05
_CHANCE_TOKENS = 2  # a start token, and a first word that some earlier prompt had too


class CachedShares(NamedTuple):
    """Of the prompt tokens."""

    found: float
    intended: float  # by the workload and the chat template
    expected: float  # with what chance adds


def cached_shares(record: Record) -> CachedShares | None:
    """None where the engine does not tell, or the workload shares all that it can."""
    if record.case.workload.shares_prefixes or _has_choices(record):
        return None
    requests = prompt = cached = template = 0.0
    for load in record.loads:
        requests += load.ok.sum()
        prompt += input_tokens(load)
        cached += load.cached_tokens[load.ok].clip(0).sum()
        if load.info.api == "chat":  # a template opens every prompt alike
            template += (load.input_tokens - load.asked_input)[load.ok].clip(0).sum()
    counters = own_counters(record)
    told = "cache_hit_tokens" in counters or any((load.cached_tokens >= 0).any() for load in record.loads)
    if not (prompt and told):
        return None
    share = cached / prompt
    # A preempted request finds its own blocks again, which the engine's counter takes for hits.
    if "cache_hit_tokens" in counters and not counters.get("preemptions"):
        share = max(share, counters["cache_hit_tokens"] / (counters.get("cache_query_tokens") or prompt))
    intended = (template + requests * record.case.workload.shared_prefix_tokens) / prompt
    return CachedShares(share, intended, intended + requests * _CHANCE_TOKENS / prompt)


def find(record: Record) -> Finding | None:
    if record.case.workload.shares_prefixes:
        return _from_earlier_loads(record)
    shares = cached_shares(record)
    if not shares or shares.found <= shares.expected + _NOTABLE_SHARE:
        return None
    return Finding(
        kind="prefix_cache_hits",
        message=f"{percent(shares.found)} of the prompt tokens came from a prefix cache, where the workload "
        f"shares {percent(shares.intended)}; TTFT and throughput look better than with new prompts",
        advice=advice(record, "prefix_cache", "turn the engine's prefix cache off"),
    )


def _has_choices(record: Record) -> bool:
    """The choices of a request share its prompt through the cache, which engines count as hits."""
    return any(load.later_choices.size for load in record.loads)


def _from_earlier_loads(record: Record) -> Finding | None:
    """Whatever a load shares, some request of it must be the first to compute its prompt."""
    fewest = max(
        (int(load.cached_tokens.min()) for load in record.loads if load.cached_tokens.size), default=0
    )
    if fewest <= TEMPLATE_ROOM or _has_choices(record):
        return None
    return Finding(
        kind="prefix_cache_hits",
        message=f"even the first request had {fewest:,} tokens or more in the prefix cache, so the engine "
        "kept them from earlier loads; TTFT and the cached share look better than on a fresh one",
        advice="restart the engine, and check that no cache outside it ignores `cache_salt`",
    )
