"""What `tokendyno bench` writes and prints."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from tokendyno.analysis import metrics
from tokendyno.analysis.diagnosis import diagnose
from tokendyno.analysis.diagnosis.findings.capacity import standing
from tokendyno.analysis.shares import cached_tokens
from tokendyno.common.formatting import number
from tokendyno.data.base import Spec, Stored
from tokendyno.data.capacity import steps_in
from tokendyno.data.catalog import (
    COST,
    LATENCIES,
    METRICS,
    OF_A_SEARCH,
    STATISTICS,
    format_value,
    is_share,
    label,
)
from tokendyno.data.delivery import is_miscounted
from tokendyno.data.records import Record
from tokendyno.data.timings import ClientLag, Flags, Timings
from tokendyno.data.verdicts import Finding, Values
from tokendyno.data.workload import Api, Goodput, Workload

_MOST_ERRORS = 20  # kinds; a server may put a request id in each message
_ERRORS_SHOWN = 3
_OF_ALL_STEPS = (*OF_A_SEARCH, COST, "cached_share", "draft_acceptance", "valid_share")


class TurnsResult(Spec):
    """Of the first turns of a load's conversations, or of all later ones."""

    completed: int
    input_tokens: int
    cached_tokens: int | None
    ttft_ms: Values
    tpot_ms: Values
    e2e_ms: Values


class LoadResult(Spec):
    """The figures of one load. Counts and latencies are those of successful requests."""

    concurrency: int | None
    rate: float | None
    completed: int
    failed: int
    errors: dict[str, int]
    stopped: str | None
    input_tokens: int
    output_tokens: int | None  # None where the server's count cannot be true
    output_tokens_estimated: bool
    duration_s: float | None
    output_tokens_per_s: float | None
    requests_per_s: float | None
    goodput_per_s: float | None
    ttft_ms: Values
    tpot_ms: Values
    itl_ms: Values
    e2e_ms: Values
    late_ms: Values  # from when a request was due to when it was written
    resent: int
    client: ClientLag
    cached_tokens: int | None = None  # where the answers tell it
    first_turns: TurnsResult | None = None
    later_turns: TurnsResult | None = None
    input_tokens_per_s: float | None = None
    turned_away: int = 0  # in a search: shed or timed out under overload. They are not among the `failed`


class BenchResult(LoadResult, Stored):
    """The figures of a search's highest good load, or a sweep's heaviest step. All are in `steps`."""

    at: datetime
    url: str | None
    model: str
    engine: str
    api: Api
    workload: Workload
    findings: tuple[Finding, ...]
    steps: tuple[LoadResult, ...]
    highest_good_load: float | None
    good_tokens_per_s: float | None = None
    cost_per_million_tokens: float | None = None
    cached_share: float | None = None  # this and the next two are of all steps
    draft_acceptance: float | None = None
    valid_share: float | None = None

    @property
    def any_failed(self) -> bool:
        return any(step.failed for step in (self, *self.steps))


def result_of(record: Record) -> BenchResult:
    target, workload = record.case.target, record.case.workload
    main, goodput = record.main_load, workload.goodput
    values = metrics.values(record)
    return BenchResult(
        **dict(_step(main, goodput)),
        **{name: values[name] for name in _OF_ALL_STEPS},
        at=record.start.at,
        url=target.url,
        model=target.model,
        engine=target.engine,
        api=main.info.api,
        workload=workload,
        findings=diagnose(record),
        steps=tuple(_step(load, goodput) for load in record.loads if workload.sweep),
    )


def _step(load: Timings, goodput: Goodput | None) -> LoadResult:
    info, values = load.info, metrics.load_values(load, goodput)
    late_s = load.sent - load.due
    return LoadResult(
        concurrency=info.concurrency,
        rate=info.rate,
        completed=int(load.ok.sum()),
        failed=len(info.faults),
        turned_away=len(info.turned_away),
        errors=dict(Counter(info.errors.values()).most_common(_MOST_ERRORS)),
        stopped=info.stopped,
        input_tokens=metrics.input_tokens(load),
        output_tokens=None if is_miscounted(load) or info.pools else metrics.output_tokens(load),
        output_tokens_estimated=info.estimated > 0,
        duration_s=metrics.duration_s(load),
        output_tokens_per_s=values["output_tokens_per_s"],
        input_tokens_per_s=values["input_tokens_per_s"],
        requests_per_s=values["requests_per_s"],
        goodput_per_s=values["goodput_per_s"],
        **_latencies(values, *LATENCIES),
        late_ms=metrics.summarize(1e3 * late_s[~np.isnan(late_s)]),
        resent=info.resent,
        client=info.client,
        cached_tokens=cached_tokens([load]),
        first_turns=_turns(load, load.turn == 0),
        later_turns=_turns(load, load.turn > 0),
    )


def _turns(load: Timings, chosen: Flags) -> TurnsResult | None:
    if not load.turn.any():
        return None
    part = replace(load, ok=load.ok & chosen)
    told = cached_tokens([load]) is not None
    return TurnsResult(
        completed=int(part.ok.sum()),
        input_tokens=metrics.input_tokens(part),
        cached_tokens=(cached_tokens([part]) or 0) if told else None,
        **_latencies(metrics.load_values(part), "ttft_ms", "tpot_ms", "e2e_ms"),
    )


def _latencies(values: Values, *names: str) -> dict[str, Values]:
    return {name: {each: values[f"{name}.{each}"] for each in STATISTICS} for name in names}


def describe(result: BenchResult, record: Record) -> str:
    lines, loads = [f"{result.model} at {result.url} ({result.engine}, {result.api})"], record.loads
    steps = result.steps or (result,)
    if result.workload.searches and result.highest_good_load is not None:
        lines += ["", *_describe_search(record)]
        steps = (result,)
    for step in steps:
        lines += ["", *_describe_step(step, pools=result.workload.pools)]
    if result.highest_good_load is not None:
        speed = f", at {number(result.good_tokens_per_s)} tokens/s" if result.good_tokens_per_s else ""
        bound = "at least " if record.capacity.best and not record.capacity.beyond else ""
        lines += ["", f"highest good load: {bound}{result.highest_good_load:g}{speed}"]
    if cost := result.cost_per_million_tokens:
        lines.append(f"  {'cost':<17}{number(cost)} for a million tokens")
    for name in filter(is_share, METRICS):
        if (share := getattr(result, name)) is not None:
            lines.append(f"  {label(name):<17}{format_value(name, share)}")
    errors = [error for load in loads for error in load.info.error_kinds.values() if not result.completed]
    if any(error.of_the_form for error in errors):
        lines += ["", "No form of request was taken. Check --model; a gateway may need --route or --header."]
    elif any(error.kind == "connect" for error in errors):
        lines += ["", "Nothing answers at that address. Check --url, and that the server has started."]
    for finding in result.findings:
        lines += ["", f"{finding.kind}: {finding.message}", f"  next: {finding.advice}"]
    return "\n".join(lines)


def _describe_search(record: Record) -> Iterator[str]:
    workload = record.case.workload
    assert workload.sweep
    yield f"{workload.sweep.axis:>11}  {'tokens/s':>10}"
    for step in steps_in(record.loads, workload):
        figures = f"{number(step.size):>11}  {number(metrics.steady_tokens_per_s(step.load)):>10}"
        yield f"{figures}  {'good' if step.is_good else 'over':<4}  {standing(step, workload)}"


def _describe_step(step: LoadResult, *, pools: bool) -> Iterator[str]:
    rate = f"{number(step.rate)} requests/s" if step.rate else ""
    concurrency = f"concurrency {step.concurrency}" if step.concurrency else ""
    shape = ", ".join(filter(None, (rate, concurrency))) or "all at once"
    took = f" in {step.duration_s:.2f} s" if step.duration_s else ""
    yield f"{shape}: {step.completed:,} completed, {step.failed:,} failed{took}"
    for error, count in list(step.errors.items())[:_ERRORS_SHOWN]:
        yield f"  {count:,} x {error}"
    if not step.completed:
        return
    generated = "-" if step.output_tokens is None else f"{step.output_tokens:,}"
    estimated = " (estimated)" if step.output_tokens_estimated else ""
    if pools:
        yield f"  {'tokens':<17}{step.input_tokens:,} in"
        yield f"  {'input tokens/s':<17}{number(step.input_tokens_per_s)}"
    else:
        yield f"  {'tokens':<17}{step.input_tokens:,} in, {generated} out{estimated}"
        yield f"  {'output tokens/s':<17}{number(step.output_tokens_per_s)}"
    good = "" if step.goodput_per_s is None else f", {number(step.goodput_per_s)} good"
    yield f"  {'requests/s':<17}{number(step.requests_per_s)}{good}"
    yield _row("ms", STATISTICS)
    rows = {
        heading: getattr(step, name) for name, heading in LATENCIES.items() if name == "e2e_ms" or not pools
    }
    if step.first_turns and step.later_turns:
        rows |= {"first TTFT": step.first_turns.ttft_ms, "later TTFT": step.later_turns.ttft_ms}
    if step.rate:
        rows["sent late"] = step.late_ms
    for heading, values in rows.items():
        yield _row(heading, [number(value) for value in values.values()])


def _row(heading: str, cells: Sequence[str]) -> str:
    return f"  {heading:<12}" + "".join(f"{cell:>10}" for cell in cells)
