"""The work that was done is not the work that was asked for."""

from typing import NamedTuple

import numpy as np

from tokendyno.analysis.diagnosis.lookups import advice
from tokendyno.analysis.metrics import input_tokens, output_tokens
from tokendyno.analysis.shares import own_counters
from tokendyno.common.formatting import number, percent
from tokendyno.data.records import Record
from tokendyno.data.timings import completed_in
from tokendyno.data.verdicts import Finding
from tokendyno.data.workload import longest
from tokendyno.engines.base import TEMPLATE_ROOM
from tokendyno.engines.options import has_dummy_weights

_DEGENERATE_SHARE = 0.5  # a healthy model sometimes loops on a prompt of random words

_CACHED_SHARE = 0.05
_CHANCE_TOKENS = 2  # a start token, and a first word that some earlier prompt had too

_SLACK_TOKENS, _SLACK_SHARE = 1, 0.01  # engines disagree about adding a start token
_LONGEST_TEMPLATE = 128  # roles, markers and a default system prompt
_LEAST_KEPT = 0.95
_TEMPLATE_SPREAD = 2  # a template adds the same to every prompt, give or take a merge at each end

_LEAST_SHARE = 0.98


def not_as_written(record: Record) -> Finding | None:
    """The requests differ from the file that they were read from."""
    notes = dict.fromkeys(note for load in record.loads for note in load.info.not_as_written)
    workload = record.case.workload
    if not (notes and workload.file):
        return None
    advice = "a `prompt_file` gives one user message an entry; `replay` sends a file as it is written"
    return Finding(
        kind="not_as_written",
        message="; ".join(notes),
        advice="the figures are those of what was sent" if workload.replay else advice,
    )


def degenerate_output(record: Record) -> Finding | None:
    """The engine is generating, but not language: a broken kernel can be very fast."""
    requests = completed_in(record.loads)
    degenerate = sum(load.info.degenerate for load in record.loads)
    if has_dummy_weights(record.case.target) or not degenerate or degenerate < _DEGENERATE_SHARE * requests:
        return None
    example = next(load.info.degenerate_example for load in record.loads if load.info.degenerate)
    return Finding(
        kind="degenerate_output",
        message=f"{degenerate:,} of {requests:,} answers were blank, all symbols or one token repeated, "
        f"such as {example!r}",
        advice="ask the engine a real question; if the answer is nonsense too, "
        "suspect the quantization, the dtype or a kernel",
    )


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


def prefix_cache_hits(record: Record) -> Finding | None:
    """More of the prompts came from a prefix cache than the workload shares on purpose."""
    if record.case.workload.shares_prefixes:
        return _from_earlier_loads(record)
    shares = cached_shares(record)
    if not shares or shares.found <= shares.expected + _CACHED_SHARE:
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


def prompt_length_mismatch(record: Record) -> Finding | None:
    """The engine counts another prompt length than the one asked for."""
    offline = record.offline
    if offline and offline.requests and offline.input_tokens:
        advice = "compare with other figures at the length that was counted, not at the nominal one"
        per_request = offline.input_tokens / offline.requests
        return _judge(longest(record.case.workload.input_tokens), per_request, advice)
    for load in record.loads:
        known = load.ok & (load.input_tokens >= 0)
        asked, counted = load.asked_input[known], load.input_tokens[known]
        has_more = load.info.recorded_text or bool(record.case.workload.images)
        if (has_more or load.turn.any()) and counted.sum() < _LEAST_KEPT * asked.sum():
            advice = "check `tokenizer`, and that the server cuts no prompt to fit its context"
            return _judge(asked.mean(), counted.mean(), advice)
        # Tools, images and each further turn add to a prompt what only the server can count.
        plain = (load.turn[known] == 0) & (not has_more)
        asked, counted = asked[plain], counted[plain]
        if not plain.any():
            continue
        extra = counted - asked
        templated = load.info.api == "chat" and extra.min() > 0
        if templated and extra.max() <= _LONGEST_TEMPLATE and np.ptp(extra) <= _TEMPLATE_SPREAD:
            continue
        other_cause = "the chat template is a long one" if templated else "the server alters prompts"
        advice = f"check that `tokenizer` is the served model's; if it is, {other_cause}"
        if finding := _judge(asked.mean(), counted.mean(), advice, record.case.workload.batch or 1):
            return finding
    return None


def _judge(asked: float, counted: float, advice: str, texts: int = 1) -> Finding | None:
    """`texts` is how many inputs a request holds."""
    if abs(counted - asked) <= max(_SLACK_TOKENS * texts, _SLACK_SHARE * asked) + 1e-9:
        return None
    message = f"prompts of {number(asked)} tokens were asked for, and the engine counted {number(counted)}"
    return Finding(kind="prompt_length_mismatch", message=message, advice=advice)


def short_outputs(record: Record) -> Finding | None:
    """Answers stopped before the length that was asked for, so the work done is not the work described."""
    if any(load.info.recorded_text for load in record.loads):  # its limits are not lengths
        return None
    if record.offline:
        requests, given = record.offline.requests, record.offline.output_tokens
        asked = requests * longest(record.case.workload.output_tokens)
    else:
        requests = completed_in(record.loads)
        given = sum(map(output_tokens, record.loads))
        asked = sum(int(load.asked_output[load.ok].sum()) for load in record.loads)
    if given >= _LEAST_SHARE * asked:
        return None
    return Finding(
        kind="short_outputs",
        message=f"answers of {number(asked / requests)} tokens were asked for, and they stopped after "
        f"{number(given / requests)} on average; the figures count what was generated",
        advice="check that prompt and answer fit the context length; an engine without `ignore_eos`, "
        "such as TGI, stops where the model does, so ask it for fewer tokens",
    )
