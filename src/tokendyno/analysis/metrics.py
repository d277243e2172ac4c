"""Every value, derived from a record. The definitions are in docs/metrics.md."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokendyno.analysis import shares
from tokendyno.analysis.client_error import ITL, ClientError
from tokendyno.analysis.delivery import choices, is_buffered, is_miscounted
from tokendyno.data.catalog import METRICS, STATISTICS
from tokendyno.data.evidence import Counter, DeviceSample
from tokendyno.data.records import Record
from tokendyno.data.specs import Goodput
from tokendyno.data.timings import Flags, Times, Timings
from tokendyno.data.verdicts import Values

# From the first reading within a load to the last. An H100's energy counter moves only ten times a second.
SHORTEST_METERED_S = 1


def values(record: Record) -> Values:
    """Every name of the catalog; None where it was not measured."""
    evidence, workload = record.evidence, record.case.workload
    found: Values = dict.fromkeys(METRICS)
    if record.loads:
        found |= load_values(heaviest(record.loads), workload.goodput, record.case.policy.judged)
        found["cached_share"] = shares.cached_share(record, sum(map(input_tokens, record.loads)))
        found["draft_acceptance"] = shares.draft_acceptance(record)
        found["valid_share"] = shares.valid_share(record.loads)
        if workload.sweep and workload.goodput:
            found["highest_good_load"] = highest_good_load(record.loads, workload.goodput)
    elif record.offline and record.offline.seconds > 0:
        found["output_tokens_per_s"] = record.offline.output_tokens / record.offline.seconds
        found["requests_per_s"] = record.offline.requests / record.offline.seconds
    memory = [sample.memory_bytes for sample in evidence.usage if sample.memory_bytes]
    logged_queue = float(np.mean(evidence.queue_ms)) if evidence.queue_ms else None
    queue = _mean_ms(evidence.counters, "queue_s", "queue_count")
    return found | {
        "startup_s": record.start.startup_s,
        "kv_capacity_tokens": record.start.provenance.facts.kv_capacity_tokens,
        "joules_per_token": joules_per_token(record),
        "queue_ms": logged_queue if queue is None else queue,
        "prefill_ms": _mean_ms(evidence.counters, "prefill_s", "prefill_count"),
        "decode_ms": _mean_ms(evidence.counters, "decode_s", "decode_count"),
        "peak_memory_mb": max(memory) / 1e6 if memory else None,
    }


def load_values(timings: Timings, goodput: Goodput | None = None, gated: Sequence[str] = ()) -> Values:
    """ITL is left out where the client blurred it. If it is `gated`, the whole start is set aside instead."""
    seconds = duration_s(timings)
    counts = {
        "output_tokens_per_s": None if is_miscounted(timings) else output_tokens(timings),
        "requests_per_s": timings.ok.sum(),
        "goodput_per_s": _good(timings, goodput).sum() if goodput else None,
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


def ttft_ms(timings: Timings) -> Times:
    """By request, like the next two; NaN where it failed or the value is undefined."""
    return np.where(timings.ok & (timings.hidden_tokens == 0), 1e3 * (timings.first - timings.sent), np.nan)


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


def input_tokens(timings: Timings) -> int:
    """Of successful requests, like the next. Where the server gave no count, the length that was sent."""
    counts = np.where(timings.input_tokens >= 0, timings.input_tokens, timings.asked_input)
    return int(counts[timings.ok].sum())


def output_tokens(timings: Timings) -> int:
    return int(timings.output_tokens[timings.ok].clip(0).sum())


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


def heaviest(loads: Sequence[Timings]) -> Timings:
    """Stands for a sweep. The fastest step would change from start to start, and its latency with it."""
    return max(loads, key=lambda load: (load.info.rate or 0, load.info.concurrency or 0))


def highest_good_load(loads: Sequence[Timings], goodput: Goodput) -> float:
    """The highest concurrency or rate at which enough requests were good; 0 if there is none."""
    by_rate = len({load.info.rate for load in loads}) > 1 or not loads[0].info.concurrency
    good = [load.info for load in loads if load.ok.size and _good(load, goodput).mean() >= goodput.share]
    return float(max(((info.rate if by_rate else info.concurrency) or 0 for info in good), default=0))


def _good(timings: Timings, goodput: Goodput) -> Flags:
    """A reader also waits through hidden reasoning, so the limit on TTFT applies to the first token seen."""
    too_slow = 1e3 * (timings.first - timings.sent) > (goodput.ttft_ms or np.inf)
    too_slow |= tpot_ms(timings) > (goodput.tpot_ms or np.inf)
    answered: Flags = timings.ok & ~np.isnan(timings.first)
    return answered & ~too_slow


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
    tokens = sum(map(output_tokens, record.loads))
    seconds = [duration_s(load) or 0 for load in record.loads]
    if not (tokens and all(seconds)) or any(map(is_miscounted, record.loads)):
        return None
    began, ended = record.loads[0].info.started_at, record.loads[-1].info.started_at + seconds[-1]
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
