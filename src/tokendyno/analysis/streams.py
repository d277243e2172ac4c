"""How many streams an engine was offered and how many it decoded at once, from request timings alone."""

from typing import NamedTuple

import numpy as np

from tokendyno.data.delivery import SHORTEST_STEP_S, choices, chunks, is_buffered, is_miscounted
from tokendyno.data.records import Record
from tokendyno.data.timings import Counts, Times, Timings

_LEAST_COMPLETED = 0.9  # with more failures, the finished requests are not what the engine worked on
_MOST_GAPS = 100_000  # between chunks; so many of them tell the batch size as well as all


class Streams(NamedTuple):
    """Of the successful requests, whose every choice counts as a request and a stream of its own.

    Lengths are means, and so are counts of streams, over the busy time.
    """

    requests: int
    input_tokens: float
    output_tokens: float
    cached_tokens: float
    busy_s: float  # with a request open
    most_open: int
    open: float
    decoding: float | None  # None where the answers did not arrive token by token
    waiting: float  # for a first token, beyond the time that the quickest one took
    ttft_s: Times


def _covered_s(begins: Times, ends: Times) -> float:
    """The length of the union of intervals."""
    begins, ends = np.sort(begins), np.sort(ends)
    return float(ends[-1] - begins[0] - np.maximum(0, begins[1:] - ends[:-1]).sum())


def _per_step(load: Timings, begins: Counts, ends: Counts) -> float:
    """Streams in a step, on average. A token that comes while n streams decode stands for 1/n of a step."""
    times = load.chunk_times
    firsts, lasts = np.sort(times[begins]), np.sort(times[ends - 1])
    gaps = ends - begins - 1
    chosen = np.arange(0, gaps.sum(), 1 + gaps.sum() // _MOST_GAPS)
    stream = np.searchsorted(gaps.cumsum(), chosen, side="right")
    closing = chosen + (ends - gaps.cumsum())[stream]  # the chunks with which the chosen gaps end
    # At the middle of a gap, since the chunks of one step come one after another.
    middles = (times[closing - 1] + times[closing]) / 2
    decoding = np.searchsorted(firsts, middles, side="right") - np.searchsorted(lasts, middles)
    return float(1 / np.mean(1 / decoding))


def _streams(load: Timings) -> Streams | None:
    good = load.ok & np.isfinite(load.sent + load.first + load.last) & (load.output_tokens > 0)
    if not good.any() or good.sum() < _LEAST_COMPLETED * np.isfinite(load.sent).sum():
        return None
    if is_miscounted(load) or load.hidden_tokens[good].any():
        return None
    each = choices(load)
    kept = good[each.request]
    request = each.request[kept]
    sent, first, last = load.sent[request], each.first[kept], each.last[kept]
    busy_s = _covered_s(sent, last)
    if busy_s <= 0:
        return None
    inputs = np.where(load.input_tokens > 0, load.input_tokens, load.asked_input)[request]
    outputs = load.output_tokens[request] * (each.end - each.begin)[kept] / chunks(load)[request]
    # An engine reads a prompt once for all its choices.
    cached = np.where(np.isin(each.begin[kept], load.later_choices), inputs, load.cached_tokens[request])
    decode_s = float((last - first).sum())
    streamed = (
        decode_s > SHORTEST_STEP_S * (outputs - 1).sum() and outputs.max() > 1 and not is_buffered(load)
    )
    decoding = None
    if streamed:
        # Over time, one stream that waits through the others' long prefill outweighs their batch. Over
        # steps, a lone stream's quick steps outweigh a batch's slow ones. An engine gets the better figure.
        decoding = max(decode_s / _covered_s(first, last), _per_step(load, each.begin[kept], each.end[kept]))
    finished_before = np.searchsorted(np.sort(last), np.sort(sent), side="right")
    ttft_s = first - sent
    return Streams(
        requests=len(sent),
        input_tokens=float(np.maximum(inputs, 0).mean()),
        output_tokens=float(outputs.mean()),
        cached_tokens=float(np.maximum(cached, 0).mean()),
        busy_s=busy_s,
        most_open=int((np.arange(1, len(sent) + 1) - finished_before).max()),
        open=float((last - sent).sum()) / busy_s,
        decoding=decoding,
        waiting=float((ttft_s - ttft_s.min()).sum()) / busy_s,
        ttft_s=ttft_s,
    )


def streams_of(record: Record) -> Streams | None:
    """Of its main load. None where the engine crashed or its requests cannot be trusted."""
    return _streams(record.main_load) if record.loads and not record.crash else None
