"""Each request's latencies, and whether its counts and chunk times can be believed. What cannot has none."""

from typing import NamedTuple

import numpy as np

from tokendyno.data.timings import Counts, Flags, Times, Timings

# Engines differ by a token or two on whether an end token counts, and a proxy may split a few.
_SLACK_TOKENS, _SLACK_SHARE = 2, 0.1
# No engine makes a token in this time. Speculative decoding has bursts too, but its first token is alone.
SHORTEST_STEP_S = 2.5e-4
_FEWEST_HELD, _MOST_HELD = 4, 10  # chunks at the head of an answer


class Choices(NamedTuple):
    """One entry for each choice that had a chunk. Most requests have one choice."""

    request: Counts
    begin: Counts  # its chunks are those from `begin` up to `end`
    end: Counts
    first: Times
    last: Times


def choices(timings: Timings) -> Choices:
    edges = np.union1d(timings.chunk_offsets, timings.later_choices)
    begin, end = edges[:-1], edges[1:]
    request = np.searchsorted(timings.chunk_offsets, begin, side="right") - 1
    return Choices(request, begin, end, timings.chunk_times[begin], timings.chunk_times[end - 1])


def chunks(timings: Timings) -> Counts:
    return np.diff(timings.chunk_offsets)


def read_to_the_end(timings: Timings) -> Flags:
    """By request, like the rest. A replay's reader may have cancelled one, which then has no count."""
    return timings.ok & (timings.output_tokens >= 0)


def empty(timings: Timings) -> Flags:
    """An end token may be counted, and has no text."""
    return read_to_the_end(timings) & (chunks(timings) < 1) & (timings.output_tokens <= 1)


def above_limit(timings: Timings) -> Flags:
    limited = timings.ok & (timings.asked_output > 0)
    return limited & (timings.output_tokens > _with_slack(timings.asked_output))


def below_chunks(timings: Timings) -> Flags:
    return read_to_the_end(timings) & (chunks(timings) > _with_slack(timings.output_tokens))


def is_miscounted(timings: Timings) -> bool:
    return bool((above_limit(timings) | below_chunks(timings)).any())


def held_back(timings: Timings) -> Flags:
    """The first token came together with the next ones, so something on the way had kept it."""
    each = choices(timings)
    steps = np.minimum(each.end - each.begin, _MOST_HELD) - 1
    together = timings.chunk_times[each.begin + steps] - each.first < steps * SHORTEST_STEP_S
    held = np.zeros_like(timings.ok)
    held[each.request[together & (steps + 1 >= _FEWEST_HELD)]] = True
    return held & timings.ok


def is_buffered(timings: Timings) -> bool:
    return bool(2 * held_back(timings).sum() > timings.ok.sum())


def ttft_ms(timings: Timings) -> Times:
    """NaN where the request failed or the value is undefined, as in the next two."""
    defined = timings.ok & (timings.hidden_tokens == 0) & (not timings.info.pools)
    return np.where(defined, 1e3 * (timings.first - timings.sent), np.nan)


def e2e_ms(timings: Timings) -> Times:
    return np.where(timings.ok, 1e3 * (timings.last - timings.sent), np.nan)


def tpot_ms(timings: Timings) -> Times:
    """Each choice is timed from its own first token to its own last, and a request's choices are pooled."""
    each, requests = choices(timings), timings.ok.size
    decode_s = np.bincount(each.request, each.last - each.first, requests)
    gaps = timings.output_tokens - timings.hidden_tokens - np.bincount(each.request, minlength=requests)
    defined = timings.ok & (gaps > 0) & (decode_s > 0)
    defined &= not (is_miscounted(timings) or is_buffered(timings))
    return np.where(defined, 1e3 * decode_s / np.maximum(gaps, 1), np.nan)


def _with_slack(tokens: Counts) -> Counts:
    slack: Counts = np.maximum(_SLACK_TOKENS, (tokens * _SLACK_SHARE).astype(np.int64))
    return tokens + slack
