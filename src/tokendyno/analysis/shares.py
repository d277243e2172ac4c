"""The three shares of a record: of prompt tokens cached, of draft tokens accepted, and of answers valid."""

import math
from collections.abc import Sequence

from tokendyno.data.records import Record
from tokendyno.data.timings import Timings

_SLACK = 0.02  # between the engine's count of output tokens and ours


def own_counters(record: Record) -> dict[str, float]:
    """Empty if they count other users' requests too, or are those of only one replica."""
    counters = record.evidence.counters
    ours = sum(int(load.output_tokens.clip(0).sum()) for load in record.loads)
    return counters if abs(counters.get("output_tokens", math.inf) - ours) <= _SLACK * ours else {}


def cached_tokens(loads: Sequence[Timings]) -> int | None:
    """As the answers tell it. Once one does, the others have none: some engines leave a 0 out."""
    if not any((load.cached_tokens[load.ok] >= 0).any() for load in loads):
        return None
    return sum(int(load.cached_tokens[load.ok].clip(0).sum()) for load in loads)


def cached_share(record: Record, prompt_tokens: int) -> float | None:
    """Of all its loads, whose successful requests had so many `prompt_tokens`."""
    cached: float | None = cached_tokens(record.loads)
    counters = own_counters(record)
    # A preempted request finds its own blocks again, which the engine's counter may take for hits.
    if cached is None and not counters.get("preemptions") and all(load.ok.all() for load in record.loads):
        cached = counters.get("cache_hit_tokens")
    if cached is None and record.start.provenance.facts.choices.get("prefix_caching") == "off":
        cached = 0
    return _share(cached, prompt_tokens)


def draft_acceptance(record: Record) -> float | None:
    if drafts := sum(load.info.draft_tokens for load in record.loads):
        return _share(sum(load.info.accepted_draft_tokens for load in record.loads), drafts)
    counters = own_counters(record)
    return _share(counters.get("accepted_draft_tokens"), counters.get("draft_tokens", 0))


def valid_share(loads: Sequence[Timings]) -> float | None:
    checked = [load.info.validity for load in loads if load.info.validity]
    valid = sum(one.valid for one in checked)
    return _share(valid, valid + sum(count for one in checked for count in one.invalid.values()))


def _share(part: float | None, whole: float) -> float | None:
    """More than the whole cannot be true."""
    return part / whole if part is not None and 0 < whole >= part else None
