"""Charts of one record: what each request saw, and what the engine did meanwhile."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean

import numpy as np

from tokendyno.analysis.metrics import load_values, tokens_per_s
from tokendyno.data.catalog import LATENCIES, SHARE, label
from tokendyno.data.delivery import e2e_ms, tpot_ms, ttft_ms
from tokendyno.data.evidence import Evidence, Gauge
from tokendyno.data.records import Record
from tokendyno.data.timings import Timings
from tokendyno.report.charts import Chart, Figure, Mark, Style, Trace, rounded

_PERCENTILES = [*range(0, 90, 5), *range(90, 101)]
_MOST_REQUESTS = 96
_MOST_SAMPLES = 120

Samples = Iterable[tuple[float, float | None]]  # Unix time and value


def distributions(record: Record, reference: Record | None) -> Figure:
    arms: dict[str, tuple[Style, Record | None]] = {
        "reference": ("reference", reference),
        "this build": ("main", record),
    }
    charts = []
    for metric, by_request in {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms, "e2e_ms": e2e_ms}.items():
        traces = []
        for name, (style, arm) in arms.items():
            values = by_request(arm.main_load) if arm and arm.loads else np.empty(0)
            if np.isfinite(values).sum() > 1:
                percentiles = rounded(np.nanpercentile(values, _PERCENTILES))
                traces.append(Trace(name, style, _PERCENTILES, percentiles))
        if traces and traces[-1].style == "main":
            charts.append(Chart(LATENCIES[metric], "ms", traces, "percentile"))
    step = ", at the sweep's heaviest step" if len(record.loads) > 1 else ""
    step = ", at its highest good load" if record.case.workload.searches and record.capacity.best else step
    return Figure("Latency distributions", f"The successful requests of one start{step}.", charts)


def sweep(record: Record) -> Figure:
    workload = record.case.workload
    loads = sorted(record.loads, key=lambda load: (load.info.rate or 0, load.info.concurrency or 0))
    steps = [load_values(load) for load in loads] if len(loads) > 1 else []
    rates = rounded(map(tokens_per_s, loads)) if steps else []
    infos = [load.info for load in loads]
    limits = workload.goodput.limits if workload.goodput else {}
    names = dict.fromkeys((*(["e2e_ms"] if workload.pools else ["ttft_ms", "tpot_ms"]), *limits))
    notes = [f"{one.rate:g} requests/s" if one.rate else f"{one.concurrency} at once" for one in infos]
    styles: dict[str, Style] = {"p50": "trend", "p99": "second"}
    charts = []
    for name in names if any(rates) else ():
        traces = []
        for statistic, style in styles.items():
            latencies = rounded(values.get(f"{name}.{statistic}") for values in steps)
            traces.append(Trace(statistic, style, rates, latencies, notes))
        if name in limits:
            ends = [0, max(filter(None, rates))]
            traces.append(Trace("limit", "reference", ends, [limits[name]] * 2))
        x_title = label("input_tokens_per_s" if workload.pools else "output_tokens_per_s")
        charts.append(Chart(LATENCIES[name], "ms", traces, x_title=x_title))
    return Figure("Throughput against latency", f"One mark for each step: {', '.join(notes)}.", charts)


def timeline(record: Record) -> Figure:
    requests = sum(len(load.ok) for load in record.loads)
    if not requests:
        return Figure("Timeline", "", [])
    zero = record.loads[0].info.started_at
    crash = None
    if record.crash and record.crash.after_s is not None:
        crash = round(record.loads[-1].info.started_at - zero + record.crash.after_s, 3)
    bars, drawn, sent = _requests(record.loads, zero, crash)
    panels = [("requests", "request", bars), *_engine_panels(record.evidence, zero)]
    times = [x for *_, traces in panels for trace in traces for x in trace.x if isinstance(x, float)]
    span = (0.0, 1.02 * max([*times, crash or 0, 0.001]))
    marks = [] if crash is None else [Mark(crash, "crash", "crash")]
    shown = [panel for panel in panels if any(trace.x for trace in panel[2])]
    charts = [Chart(*panel, "seconds", x_range=span, marks=marks) for panel in shown]
    some = f"{drawn} of {sent:,} requests, evenly chosen" if drawn < sent else f"All {sent} requests"
    unsent = f" Another {requests - sent:,} were never sent." if sent < requests else ""
    caption = f"{some}, from being sent to the last token, in one start.{unsent}"
    return Figure("Timeline", caption, charts, stacked=True, linked=True)


def _requests(loads: Sequence[Timings], zero: float, crash: float | None) -> tuple[list[Trace], int, int]:
    """The traces, how many requests they show, and how many were sent."""
    sent, first, last = (
        np.concatenate([getattr(load, name) + (load.info.started_at - zero) for load in loads])
        for name in ("sent", "first", "last")
    )
    ok = np.concatenate([load.ok for load in loads])
    chosen = _evenly(np.flatnonzero(np.isfinite(sent)), _MOST_REQUESTS)
    failures = np.flatnonzero(~ok & np.isfinite(sent))
    chosen = np.union1d(chosen, failures[:1])  # the first failure is never left out
    # A request that saw no token waited until the crash, if there was one. Otherwise it is a dot.
    waited = np.where(np.isfinite(first), first, np.fmax(sent, np.nan if crash is None else crash))

    def bars(name: str, style: Style, begin: np.ndarray, end: np.ndarray) -> Trace:
        rows = [int(row) for row in chosen if np.isfinite(begin[row] + end[row])]
        x = rounded((time for row in rows for time in (begin[row], end[row], None)), 5)
        return Trace(name, style, x, [y for row in rows for y in (row + 1, row + 1, None)])

    failed = chosen[~ok[chosen]]
    traces = [
        bars("waiting" if loads[0].info.pools else "waiting for the first token", "waiting", sent, waited),
        *([] if loads[0].info.pools else [bars("generating", "generating", first, last)]),
        Trace("failed", "bad", rounded(np.fmax(last, waited)[failed], 5), (failed + 1).tolist()),
    ]
    return traces, len(chosen), int(np.isfinite(sent).sum())


def _engine_panels(evidence: Evidence, zero: float) -> Iterator[tuple[str, str, list[Trace]]]:
    def line(name: str, style: Style, samples: Samples) -> Trace:
        known = [(at - zero, value) for at, value in samples if value is not None and at >= zero]
        kept = [known[position] for position in _evenly(np.arange(len(known)), _MOST_SAMPLES)]
        return Trace(name, style, rounded(at for at, _ in kept), rounded((value for _, value in kept), 3))

    def gauge(name: Gauge) -> Samples:
        return ((sample.at, sample.gauges.get(name)) for sample in evidence.server)

    busy = defaultdict(list)
    for sample in evidence.devices:
        if sample.utilization is not None:
            busy[sample.device].append((sample.at, sample.utilization))
    mean_busy = ((at[0][0], fmean(value for _, value in at)) for at in zip(*busy.values(), strict=False))
    devices = "device busy" if len(busy) == 1 else "devices busy, mean"
    queue = [line("running", "main", gauge("running")), line("waiting", "reference", gauge("waiting"))]
    yield "engine's queue", "requests", queue
    use = [line(devices, "main", mean_busy), line("KV cache", "reference", gauge("kv_used"))]
    yield "use", SHARE, use
    yield "CPU in use", "cores", [line("", "main", ((sample.at, sample.cores) for sample in evidence.usage))]


def _evenly(positions: np.ndarray, most: int) -> np.ndarray:
    if len(positions) <= most:
        return positions
    return np.asarray(positions[np.linspace(0, len(positions) - 1, most).round().astype(int)])
