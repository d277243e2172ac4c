"""SGLang's `bench_serving`, which appends one line a run to a `.jsonl` file."""

from tokendyno.jobs.compare.devices import device_count
from tokendyno.jobs.compare.reading import Document, ToolRun, load_name, per_request
from tokendyno.jobs.compare.serving_result import serving_run

_NO_DETAILS = (
    "without --output-details, SGLang's results show neither failed requests nor single empty answers"
)


def read(result: Document) -> list[ToolRun]:
    if not result.has("completed", "output_throughput", "total_output_tokens_retokenized"):
        return []
    completed = result.count("completed")
    listed = len(result.numbers("output_lens"))  # one for each request sent
    failed = max(0, listed - completed)
    if result.text("request_rate") == "trace":
        load: str | None = "a trace"
    else:
        load = load_name(completed + failed, result.number("max_concurrency"), result.number("request_rate"))
    info = result.part("server_info")
    servers = [*info.parts("prefill"), *info.parts("decode")] or [info]  # a router lists its workers
    run = serving_run("sglang bench", result, "e2e_latency", failed)
    run = run._replace(
        load=load,
        model=servers[0].text("model_path"),
        devices=sum(device_count(server) or 0 for server in servers) or None,
        # Where a server reports no usage, `total_output_tokens` is only what was asked for.
        retokenized=per_request(result.number("total_output_tokens_retokenized"), completed),
    )
    if not listed:
        run = run._replace(counts_failures=False, caveats=(*run.caveats, _NO_DETAILS))
    return [run]
