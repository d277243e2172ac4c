"""Every value, derived from a record. The definitions are in docs/metrics.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendyno.analysis import shares
from tokendyno.analysis.client_error import ITL, ClientError
from tokendyno.analysis.engine_metrics import engine_value
from tokendyno.data.capacity import broke_off, good_requests
from tokendyno.data.catalog import COST, METRICS, OF_A_SEARCH, STATISTICS
from tokendyno.data.delivery import choices, e2e_ms, is_buffered, is_miscounted, tpot_ms, ttft_ms
from tokendyno.data.evidence import Counter, DeviceSample, Evidence
from tokendyno.data.records import Record
from tokendyno.data.timings import Counts, Times, Timings
from tokendyno.data.verdicts import Values
from tokendyno.data.workload import Goodput

# From the first reading within a load to the last. An H100's energy counter moves only ten times a second.
SHORTEST_METERED_S = 1


def values(record: Record) -> Values:
    """Every name of the catalog; None where it was not measured."""
    evidence, workload = record.evidence, record.case.workload
    found: Values = dict.fromkeys(METRICS)
    if record.loads:
        found |= load_values(record.main_load, workload.goodput, record.case.policy.judged)
        found["cached_share"] = shares.cached_share(record, sum(map(input_tokens, record.loads)))
        found["draft_acceptance"] = shares.draft_acceptance(record)
        found["valid_share"] = shares.valid_share(record.loads)
        if workload.sweep and workload.goodput:
            found |= _capacity_values(record)
    elif record.offline and record.offline.seconds > 0:
        found["output_tokens_per_s"] = record.offline.output_tokens / record.offline.seconds
        found["requests_per_s"] = record.offline.requests / record.offline.seconds
    for metric in record.case.policy.engine_metrics:
        value = engine_value(record, metric)
        found[metric] = None if isinstance(value, str) else value
    memory = [sample.memory_bytes for sample in evidence.usage if sample.memory_bytes]
    found |= {} if workload.searches else _engine_times(evidence)  # those would mix in its overloads
    return found | {
        COST: _cost(record, found),
        "startup_s": record.start.startup_s,
        "kv_capacity_tokens": record.start.provenance.facts.kv_capacity_tokens,
        "joules_per_token": joules_per_token(record),
        "peak_memory_mb": max(memory) / 1e6 if memory else None,
    }


def _capacity_values(record: Record) -> Values:
    best, searches = record.capacity.best, record.case.workload.searches
    if searches and (broke_off(record.loads) or (best and not best.strain)):  # or no limit could be checked
        return {}
    if not best:
        return dict.fromkeys(OF_A_SEARCH, 0.0)
    speed = steady_tokens_per_s(best.load) if searches else tokens_per_s(best.load)
    return {"highest_good_load": float(best.size), "good_tokens_per_s": speed}


def _cost(record: Record, found: Values) -> float | None:
    """At the throughput that the limits allow, where a sweep has sought that."""
    workload, price = record.case.workload, record.case.target.price_per_hour
    speed = found["good_tokens_per_s" if workload.sweep and workload.goodput else workload.headline[0]]
    return 1e6 * price / (3600 * speed) if price and speed else None


def _engine_times(evidence: Evidence) -> Values:
    logged_queue = float(np.mean(evidence.queue_ms)) if evidence.queue_ms else None
    queue = _mean_ms(evidence.counters, "queue_s", "queue_count")
    return {
        "queue_ms": logged_queue if queue is None else queue,
        "prefill_ms": _mean_ms(evidence.counters, "prefill_s", "prefill_count"),
        "decode_ms": _mean_ms(evidence.counters, "decode_s", "decode_count"),
    }


def load_values(timings: Timings, goodput: Goodput | None = None, gated: Sequence[str] = ()) -> Values:
    """ITL is left out where the client blurred it. If it is `gated`, the whole start is set aside instead."""
    seconds = duration_s(timings)
    counts = {
        "output_tokens_per_s": None
        if is_miscounted(timings) or timings.info.pools
        else output_tokens(timings),
        "input_tokens_per_s": input_tokens(timings),
        "requests_per_s": timings.ok.sum(),
        "goodput_per_s": good_requests(timings, goodput).sum() if goodput else None,
    }
    found: Values = {}
    for name, count in counts.items():
        found[name] = float(count / seconds) if seconds and count is not None else None
    blurred = ClientError(timings).of(ITL) and not any(metric.startswith(ITL) for metric in gated)
    has_turns = timings.turn.any()
    for name, latencies in (
        ("first_turn_ttft_ms", _known(ttft_ms(timings)[(timings.turn == 0) & has_turns])),
        ("later_turn_ttft_ms", _known(ttft_ms(timings)[timings.turn > 0])),
        ("ttft_ms", _known(ttft_ms(timings))),
        ("tpot_ms", _known(tpot_ms(timings))),
        (ITL, np.empty(0) if blurred else _gaps_ms(timings)),
        ("e2e_ms", _known(e2e_ms(timings))),
    ):
        found |= {f"{name}.{statistic}": value for statistic, value in summarize(latencies).items()}
    return found


def input_tokens(timings: Timings) -> int:
    """Of successful requests, like the next."""
    return int(_input_counts(timings)[timings.ok].sum())


def output_tokens(timings: Timings) -> int:
    return int(timings.output_tokens[timings.ok].clip(0).sum())


def served_tokens(timings: Timings) -> int:
    """Those by which its work is counted: the tokens that it wrote, or if it writes none, that it read."""
    return input_tokens(timings) if timings.info.pools else output_tokens(timings)


def tokens_per_s(timings: Timings) -> float | None:
    seconds = duration_s(timings)
    return served_tokens(timings) / seconds if seconds and not is_miscounted(timings) else None


def steady_tokens_per_s(timings: Timings) -> float | None:
    """From the first answer to the last request. Much of a short load is filling and draining."""
    whole, served = tokens_per_s(timings), timings.ok & (timings.last > timings.sent)
    if not (whole and served.any()):
        return whole
    sent, last = timings.sent[served], timings.last[served]
    begin, end = last.min(), np.nanmax(timings.sent)
    if end - begin < np.median(last - sent) / 2:
        return whole
    counts = _input_counts(timings) if timings.info.pools else timings.output_tokens
    within = (np.clip(last, begin, end) - np.clip(sent, begin, end)) / (last - sent)
    return float((counts[served] * within).sum() / (end - begin))


def duration_s(timings: Timings) -> float | None:
    """From the first write to the last token. None unless a successful request had a token."""
    if not _known(timings.last[timings.ok]).size:
        return None
    return float(np.nanmax(timings.last) - np.nanmin(timings.sent)) or None


def summarize(latencies: NDArray[np.floating[Any]]) -> Values:
    """Reorders its argument: a copy of every gap of a long load would double its memory."""
    if not latencies.size:
        return dict.fromkeys(STATISTICS)
    mean = latencies.mean(dtype=np.float64)
    percentiles = np.percentile(latencies, [int(name[1:]) for name in STATISTICS[1:]], overwrite_input=True)
    return dict(zip(STATISTICS, map(float, (mean, *percentiles)), strict=True))


def _input_counts(timings: Timings) -> Counts:
    """Where the server gave no count, the length that was sent."""
    return np.where(timings.input_tokens >= 0, timings.input_tokens, timings.asked_input)


def _known(numbers: Times) -> Times:
    return np.extract(~np.isnan(numbers), numbers)


def _gaps_ms(timings: Timings) -> NDArray[np.float32]:
    """In single precision, which is ample for a difference and halves the largest array of all."""
    each = choices(timings)
    starts, ends = each.begin, each.end
    wanted = timings.ok[each.request] & (ends - starts > 1) & (not is_buffered(timings))
    gaps = np.empty((ends - starts - 1)[wanted].sum(), np.float32)
    at = 0
    for start, end in zip(starts[wanted], ends[wanted], strict=True):
        times = timings.chunk_times[start:end]
        gaps[at : at + len(times) - 1] = 1e3 * (times[1:] - times[:-1])
        at += len(times) - 1
    return gaps


def _mean_ms(counters: dict[str, float], seconds: Counter, count: Counter) -> float | None:
    return 1e3 * counters[seconds] / counters[count] if seconds in counters and counters.get(count) else None


def joules_per_token(record: Record) -> float | None:
    """Mean power times the loads' duration. Samples from before and after would mix in the idle device."""
    loads = record.telling_loads[:1] if record.case.workload.searches else record.loads
    tokens = sum(map(served_tokens, loads))
    seconds = [duration_s(load) or 0 for load in loads]
    if not (tokens and all(seconds)) or any(map(is_miscounted, loads)):
        return None
    began, ended = loads[0].info.started_at, loads[-1].info.started_at + seconds[-1]
    watts = 0.0
    for device in {sample.device for sample in record.evidence.devices}:
        samples = [sample for sample in record.evidence.devices if sample.device == device]
        power = _mean_watts([sample for sample in samples if began <= sample.at <= ended])
        if not power:
            return None
        watts += power
    return watts * sum(seconds) / tokens or None


def _mean_watts(samples: Sequence[DeviceSample]) -> float | None:
    """From the energy counter, or else from the power readings."""
    metered = [(sample.at, sample.energy_j) for sample in samples if sample.energy_j is not None]
    if _span_s(metered) >= SHORTEST_METERED_S and metered[-1][1] > metered[0][1]:
        return (metered[-1][1] - metered[0][1]) / _span_s(metered)
    readings = [(sample.at, sample.power_w) for sample in samples if sample.power_w is not None]
    if _span_s(readings) >= SHORTEST_METERED_S:
        return float(np.mean([watts for _, watts in readings]))
    return None


def _span_s(readings: Sequence[tuple[float, float]]) -> float:
    return readings[-1][0] - readings[0][0] if readings else 0
