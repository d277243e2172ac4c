"""guidellm's JSON report: one benchmark for each load of its profile."""

from tokendyno.jobs.compare.reading import Document, ToolRun, device_count, load_name

# Its inter-token latency is a mean per request, which is our TPOT. Its own TPOT includes the first token,
# and it keeps no single gaps, so neither that nor our ITL has a counterpart.
_LATENCIES = {
    "ttft_ms": ("time_to_first_token_ms", 1),
    "tpot_ms": ("inter_token_latency_ms", 1),
    "e2e_ms": ("request_latency", 1000),
}


def read(report: Document) -> list[ToolRun]:
    if not report.has("benchmarks"):
        return []
    benchmarks = report.parts("benchmarks")
    if not any(one.part("metrics").has("requests_per_second") for one in benchmarks):
        return []
    labels = report.part("config").part("metadata").part("labels")
    return [_run(one, labels) for one in benchmarks]


def _run(benchmark: Document, labels: Document) -> ToolRun:
    metrics, config = benchmark.part("metrics"), benchmark.part("config")

    def successful(name: str) -> Document:
        return metrics.part(name).part("successful")

    values = {
        "output_tokens_per_s": successful("output_tokens_per_second").measured("mean"),
        "requests_per_s": successful("requests_per_second").measured("mean"),
    }
    for name, (theirs, scale) in _LATENCIES.items():
        latency = successful(theirs)
        values[f"{name}.mean"] = latency.measured("mean", scale)
        for percentile in ("p50", "p90", "p99"):
            values[f"{name}.{percentile}"] = latency.part("percentiles").measured(percentile, scale)
        if not values[f"{name}.p50"]:  # the oldest versions have it only by this name
            values[f"{name}.p50"] = latency.measured("median", scale)
    if benchmark.has("request_totals"):  # versions 0.2 and 0.3
        totals, strategy = benchmark.part("request_totals"), benchmark.part("args").part("strategy")
        model, labels = benchmark.part("worker").text("backend_model"), benchmark.part("extras")
    else:
        totals, strategy = metrics.part("request_totals"), config.part("strategy")
        model = config.part("backend").text("model")
    lengths = successful("output_token_count")
    streams = 1 if strategy.text("type_") == "synchronous" else strategy.number("streams")
    concurrency = streams or strategy.number("max_concurrency")
    load = load_name(totals.count("total"), concurrency, strategy.number("rate"))
    return ToolRun(
        "guidellm",
        benchmark.file,
        values,
        totals.count("successful"),
        failed=totals.count("errored"),  # `incomplete` ones were only cut off by the time limit
        fault="some answers were empty" if _any_empty(lengths, totals.count("successful")) else None,
        load=load if strategy.content else None,
        model=model,
        devices=device_count(labels),
        input_tokens=successful("prompt_token_count").measured("mean"),
        output_tokens=lengths.measured("mean"),
    )


def _any_empty(lengths: Document, successful: int) -> bool:
    """Later versions count an empty answer's length as 0. Versions 0.2 and 0.3 leave it out."""
    counted = lengths.number("count")
    return counted is not None and (counted < successful or lengths.number("min") == 0)
