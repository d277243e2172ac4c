"""The client, or what lies between it and the engine, kept a figure from being read rightly."""

from collections.abc import Sequence

import numpy as np

from tokendyno.analysis.client_error import ITL, ClientError
from tokendyno.analysis.engine_metrics import engine_value
from tokendyno.common.formatting import duration, number, percent
from tokendyno.data.catalog import LATENCIES, label
from tokendyno.data.delivery import held_back, is_buffered
from tokendyno.data.records import Record
from tokendyno.data.timings import completed_in
from tokendyno.data.verdicts import Finding

_OWN_CORE = (
    "give tokendyno a core of its own (keep the engine off it with `limits: {cpuset: ...}`), "
    "or lower the load"
)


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
    """The load generator fell behind by enough to put off a number that is gated."""
    if message := _put_off(record, record.case.policy.judged):
        return Finding(kind="client_limited", message=message, advice=_OWN_CORE, disturbs=True)
    return None


def client_lag(record: Record) -> Finding | None:
    """It fell behind, but every gated number is right."""
    others = [f"{name}.p50" for name in LATENCIES]
    if client_limited(record) or not (
        message := _put_off(record, [record.case.workload.headline[0], *others])
    ):
        return None
    left_out = "ITL is left out, and " if _put_off(record, [f"{ITL}.p50"]) else ""
    return Finding(
        kind="client_lag", message=f"{message}; {left_out}no gated number is off", advice=_OWN_CORE
    )


def _put_off(record: Record, metrics: Sequence[str]) -> str | None:
    for load in record.telling_loads:
        error, tolerance_of = ClientError(load), record.case.policy.tolerance_of
        if evidence := {metric: why for metric in metrics if (why := error.of(metric, tolerance_of(metric)))}:
            busy = f"it used {percent(load.info.client.cores)} of a core"
            names, why = ", ".join(map(label, evidence)), next(iter(evidence.values()))
            return f"the load client's own delays distort {names}: {why} ({busy})"
    return None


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


def unread_metric(record: Record) -> Finding | None:
    """A number that the matrix names on the engine's own page could not be read."""
    found = {metric: engine_value(record, metric) for metric in record.case.policy.engine_metrics}
    reasons = [f"{label(metric)}: {why}" for metric, why in found.items() if isinstance(why, str)]
    if not (reasons and record.loads) or record.crash:
        return None
    return Finding(
        kind="unread_metric",
        message=f"the engine's /metrics page gave no value for {'; '.join(reasons)}",
        advice="check its name and type on that page, or take it out of this case's `metrics`",
    )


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
