"""tokendyno's own files: a run's summary, a baseline, and what `tokendyno bench --json` writes."""

from pathlib import Path

from tokendyno.common.errors import InputError
from tokendyno.data.catalog import COST, DEFINITIONS_VERSION, LATENCIES, OF_A_SEARCH, OF_POOLING, STATISTICS
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.store.files import read_model
from tokendyno.data.verdicts import Baseline, Outcome, Sample, Summary
from tokendyno.data.workload import AUTO, POOLING, mean_length
from tokendyno.jobs.bench.result import BenchResult
from tokendyno.jobs.compare.reading import Document, ToolRun, load_name, per_request

_TOOL = "tokendyno"
_LATENCY_METRICS = frozenset(f"{name}.{statistic}" for name in LATENCIES for statistic in STATISTICS)


def read(document: Document) -> list[ToolRun]:
    # A run to resume begins like a summary, and a bisect's answer like a baseline.
    if document.has("format", "options") or document.has("format", "outcome"):
        return []
    if document.has("format", "cases", "started_at"):
        return _summary(read_model(Path(document.file), Summary, "summary"), document.file)
    if document.has("format", "case", "starts"):
        return _baseline(read_model(Path(document.file), Baseline, "baseline"), document.file)
    # By either set of keys, since a later format may have renamed some.
    has_figures = document.has("completed", "failed", "output_tokens_per_s")
    if has_figures or document.has("format", "api", "workload"):
        _check_bench_format(document)
        steps = [] if _searched_for(document) else document.parts("steps")
        return [_bench(step, document) for step in steps or [document]]
    return []


def _summary(summary: Summary, file: str) -> list[ToolRun]:
    runs = []
    for result in summary.cases:
        if result.outcome is Outcome.ERROR:  # the runner's fault says nothing about the engine
            continue
        key = None
        if result.case and result.provenance:
            key = MeasurementKey(result.provenance, result.case.workload, result.prompt_file_sha256)
        candidates = (sample for sample in result.candidate_samples if sample.counts_alone)
        runs += [_placed(_start(sample, result.id, file), key) for sample in candidates]
    if not runs:
        raise InputError(f"{file}: this run measured nothing", "leave it out")
    return runs


def _start(sample: Sample, case: str, file: str) -> ToolRun:
    return ToolRun(
        _TOOL,
        file,
        sample.values,
        sample.completed,
        sample.failed,
        crash=sample.crash,
        fault=sample.fault.message if sample.fault else None,
        disturbed=sample.disturbed,
        case=case,
    )


def _baseline(baseline: Baseline, file: str) -> list[ToolRun]:
    if baseline.definitions != DEFINITIONS_VERSION:
        raise InputError(f"{file}: the baseline has other metric definitions", "accept it again")
    requests = baseline.workload.prompts or 1
    runs = (ToolRun(_TOOL, file, dict(one.values), requests, case=baseline.case) for one in baseline.starts)
    return [_placed(run, baseline.key) for run in runs]


def _placed(run: ToolRun, key: MeasurementKey | None) -> ToolRun:
    tokens_per_s, requests_per_s = run.values.get("output_tokens_per_s"), run.values.get("requests_per_s")
    if tokens_per_s is not None and requests_per_s:
        run = run._replace(answer_tokens=tokens_per_s / requests_per_s)
    if key is None:
        return run
    target, workload = key.provenance.target, key.workload
    load = load_name(workload.prompts, workload.concurrency, workload.rate)
    if workload.sweep:
        load = str(workload.sweep)
    if workload.replay:
        load = f"a replay of {workload.replay.name}"
    elif workload.turns:
        load = f"{load}, {workload.turns} turns each"
    price = target.hardware.price_per_hour
    lengths_hold = not workload.shares_prefixes  # there they are limits, or those of one message
    return run._replace(
        undefined=_LATENCY_METRICS if workload.offline else frozenset(),
        headline=workload.headline,
        load=load,
        model=target.model,
        key=key,
        devices=None if target.url else target.devices,  # what serves behind an address is not known
        price_per_hour=f"{price:g}" if price else None,
        input_tokens=(lengths_hold and mean_length(workload.input_tokens)) or None,
        output_tokens=(lengths_hold and mean_length(workload.output_tokens)) or None,
    )


def _check_bench_format(document: Document) -> None:
    """`read_model` cannot do this: it takes one result a file, and these may be appended to one another."""
    newest = BenchResult.newest_format()
    if document.has("format") and document.count("format") > newest:
        found = f"the bench result has format {document.count('format')}"
        raise InputError(
            f"{document.file}: {found}, and this tokendyno reads up to {newest}", "upgrade tokendyno"
        )


def _bench(result: Document, whole: Document) -> ToolRun:
    """Each step of a sweep is a load of its own, as in guidellm's report."""
    completed, failed = result.count("completed"), result.count("failed")
    rates = ("output_tokens_per_s", "input_tokens_per_s", "requests_per_s", "goodput_per_s")
    values = {name: result.measured(name) for name in (*rates, *OF_A_SEARCH, COST)}
    values |= {f"{name}.{key}": result.part(name).measured(key) for name in LATENCIES for key in STATISTICS}
    run = ToolRun(
        _TOOL,
        result.file,
        values,
        completed,
        failed,
        disturbed=any(finding.content.get("disturbs") is True for finding in whole.parts("findings")),
        load=load_name(completed + failed, result.number("concurrency"), result.number("rate")),
        model=whole.text("model"),
        input_tokens=per_request(result.number("input_tokens"), completed),
        output_tokens=per_request(result.number("output_tokens"), completed),
    )
    if axis := _searched_for(whole):
        failed = sum(step.count("failed") for step in whole.parts("steps"))
        goodput = whole.part("workload").part("goodput").content
        limits = ", ".join(f"{name} {limit}" for name, limit in goodput.items() if limit)
        return run._replace(headline=OF_A_SEARCH, load=f"a search of the {axis} with {limits}", failed=failed)
    return run._replace(headline=OF_POOLING) if whole.text("api") in POOLING else run


def _searched_for(bench: Document) -> str | None:
    sweep = bench.part("workload").part("sweep").content
    return next((axis for axis, steps in sweep.items() if steps == AUTO), None)
