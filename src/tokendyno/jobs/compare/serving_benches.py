"""The results of vLLM's and SGLang's load generators, which are much alike: one grew out of the other."""

from tokendyno.data.verdicts import Values
from tokendyno.jobs.compare.reading import Document, ToolRun, device_count, load_name, per_request

_NO_DETAILS = (
    "without --output-details, SGLang's results show neither failed requests nor single empty answers"
)

_STATISTICS = {"mean": "mean", "p50": "median", "p90": "p90", "p99": "p99"}
_IN_SECONDS = "latencies with no `_ms` in their names were read as seconds"


def read_vllm(result: Document) -> list[ToolRun]:
    """`vllm bench serve --save-result`."""
    if not result.has("num_prompts", "completed", "output_throughput"):
        return []
    requests, completed = result.count("num_prompts"), result.count("completed")
    # Older versions do not count failures.
    failed = result.count("failed") if result.has("failed") else max(0, requests - completed)
    run = _serving_run("vllm bench", result, "e2el", failed)._replace(
        load=load_name(requests, result.number("max_concurrency"), result.number("request_rate")),
        model=result.text("model_id"),
        devices=device_count(result),  # `--metadata tp=4` becomes a key of the result
    )
    return [run]


def read_sglang(result: Document) -> list[ToolRun]:
    """SGLang's `bench_serving`, which appends one line a run to a `.jsonl` file."""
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
    run = _serving_run("sglang bench", result, "e2e_latency", failed)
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


def _serving_run(tool: str, result: Document, end_to_end: str, failed: int) -> ToolRun:
    """`end_to_end` is the tool's name for that latency. TTFT, TPOT and ITL have our names and formulas."""
    values: Values = {
        "output_tokens_per_s": result.measured("output_throughput"),
        "requests_per_s": result.measured("request_throughput"),
    }
    in_seconds = False
    for name, theirs in {"ttft_ms": "ttft", "tpot_ms": "tpot", "itl_ms": "itl", "e2e_ms": end_to_end}.items():
        for statistic, prefix in _STATISTICS.items():
            key = f"{prefix}_{theirs}"
            if result.has(key) and not result.has(f"{key}_ms"):
                values[f"{name}.{statistic}"] = _from_seconds(result, key)
                in_seconds = True
            else:
                values[f"{name}.{statistic}"] = result.measured(f"{key}_ms")
    completed = result.count("completed")
    return ToolRun(
        tool,
        result.file,
        values,
        completed,
        failed,
        fault=_empty_answers(result, completed, failed),
        caveats=(_IN_SECONDS,) if in_seconds else (),
        input_tokens=per_request(result.number("total_input_tokens"), completed),
        output_tokens=per_request(result.number("total_output_tokens"), completed),
    )


def _from_seconds(result: Document, key: str) -> float | None:
    """Scripts that pass these results on, such as InferenceMAX's, drop the `_ms` and divide by 1000."""
    seconds, duration = result.number(key), result.number("duration")
    if seconds and duration and seconds > duration:
        problem = f"names no unit, and {seconds:g} seconds do not fit in a run of {duration:g}"
        raise result.fault(key, problem, f"if it is in milliseconds, call it `{key}_ms`")
    return result.measured(key, 1000)


def _empty_answers(result: Document, completed: int, failed: int) -> str | None:
    """An answer with no token can count as a success with a TTFT of 0. Only detailed results show which."""
    zeros = max(result.numbers(key).count(0) for key in ("ttfts", "output_lens"))
    empty = zeros - failed  # failed requests are listed with zeros too
    return f"{empty:,} of {completed:,} answers were empty" if empty > 0 else None
