"""The client, or what lies between it and the engine, kept a figure from being read rightly."""

import numpy as np

from tokendyno.analysis.delivery import held_back, is_buffered
from tokendyno.common.formatting import duration, number, percent
from tokendyno.data.records import Record
from tokendyno.data.timings import Times, Timings, completed_in
from tokendyno.data.verdicts import Finding

# Each error is judged against the size of what was measured. The floors are ordinary jitter.
_SHARE, _FLOOR_MS = 0.05, 3.0
_HELD_SHARE, _HELD_FLOOR_MS = 0.5, 100.0
_DECODE_LEEWAY = 5  # lag adds to TTFT, but moves both ends of a decode, and so only blurs TPOT


def client_suspended(record: Record) -> Finding | None:
    """The harness itself was stopped during the load, by Ctrl-Z, a debugger or a paused machine."""
    seconds = max((load.info.suspended_s for load in record.loads), default=0)
    if not seconds:
        return None
    return Finding(
        kind="client_suspended",
        message=f"tokendyno itself did not run for {duration(seconds)} during the load",
        advice="find what paused it: a signal, a frozen container or a host that is swapping",
        disturbs=True,
    )


def client_limited(record: Record) -> Finding | None:
    """The load generator fell behind by enough to show in the figures."""
    evidence = next(filter(None, map(_evidence, record.loads)), None)
    if evidence is None:
        return None
    message = f"these figures partly measure the client: {evidence}"
    core = "give tokendyno a core of its own (keep the engine off it with `limits: {cpuset: ...}`)"
    return Finding(kind="client_limited", message=message, advice=f"{core}, or lower the load", disturbs=True)


def _evidence(load: Timings) -> str | None:
    client = load.info.client
    ttft_ms = _median_ms(load, load.first - load.sent)
    if ttft_ms is None:
        return None
    decode_ms = _median_ms(load, load.last - load.first) or 0
    size_ms, against = ttft_ms, f"against a median TTFT of {number(ttft_ms)} ms"
    if decode_ms > _FLOOR_MS and _DECODE_LEEWAY * decode_ms < ttft_ms:
        size_ms, against = _DECODE_LEEWAY * decode_ms, f"against {number(decode_ms)} ms of decoding a request"
    if client.held_ms > max(_HELD_FLOOR_MS, _HELD_SHARE * size_ms):
        seen = f"its loop was held up for {number(client.held_ms)} ms, {against}"
    elif client.lag_ms > max(_FLOOR_MS, _SHARE * size_ms):
        seen = f"tokens waited about {number(client.lag_ms)} ms to be read, {against}"
    elif _sent_late(load, ttft_ms + decode_ms):
        seen = f"requests of {number(ttft_ms + decode_ms)} ms left {number(client.late_ms)} ms late"
    else:
        return None
    return f"{seen} (it used {percent(client.cores)} of a core)"


def _sent_late(load: Timings, request_ms: float) -> bool:
    """Only a rate has a timetable to miss. The writes of a burst cannot but follow one another."""
    return bool(load.info.rate) and load.info.client.late_ms > max(_FLOOR_MS, _SHARE * request_ms)


def _median_ms(load: Timings, spans: Times) -> float | None:
    known = spans[load.ok & ~np.isnan(spans)]
    return 1e3 * float(np.median(known)) if known.size else None


def buffered_stream(record: Record) -> Finding | None:
    """Something between the engine and the client holds tokens back, and releases them together."""
    load = next(filter(is_buffered, record.loads), None)
    if load is None:
        return None
    return Finding(
        kind="buffered_stream",
        message=f"in {held_back(load).sum():,} of {load.ok.sum():,} answers the first token came with "
        "the next ones, so the stream is buffered. TPOT and ITL are left out, and TTFT includes the wait",
        advice="measure the engine's own port, or turn the proxy's buffering and compression off",
    )


def hidden_reasoning(record: Record) -> Finding | None:
    """The server counts reasoning that it does not stream, so the first token is never seen."""
    for load in record.loads:
        hidden = load.ok & (load.hidden_tokens > 0)
        if hidden.any():
            waited = number(1e3 * float(np.median((load.first - load.sent)[hidden])))
            return Finding(
                kind="hidden_reasoning",
                message=f"{hidden.sum():,} of {load.ok.sum():,} answers had reasoning that the server "
                f"counted but did not stream, and showed nothing for a median of {waited} ms. They have "
                "no TTFT, and their TPOT is that of the streamed tokens, where the count of those is known",
                advice="have the server stream its reasoning, or judge the wait by `e2e_ms`",
            )
    return None


def estimated_tokens(record: Record) -> Finding | None:
    """The server gave no token counts, so they are an estimate."""
    estimated = sum(load.info.estimated for load in record.loads)
    if not estimated:
        return None
    requests = completed_in(record.loads)
    return Finding(
        kind="estimated_tokens",
        message=f"{estimated:,} of {requests:,} answers came with no usage, so their token counts are an "
        "estimate of one a chunk; if chunks hold more, throughput reads too low and TPOT too high",
        advice="choose an `api` on which this server reports usage",
    )
