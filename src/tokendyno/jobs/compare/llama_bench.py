"""llama.cpp's `llama-bench -o json` or `-o jsonl`: one row a test.

A row is one run. Its repetitions share a process, so they say nothing of the spread from start to start.
"""

import re
from pathlib import PureWindowsPath
from statistics import fmean, median

from tokendyno.data.catalog import METRICS
from tokendyno.data.verdicts import Values
from tokendyno.jobs.compare.reading import Document, ToolRun

# How the names begin of the keys that are no setting: results, the test, the build, the model and the host.
_NO_SETTING = (
    *("avg_", "stddev_", "samples_", "test_time"),
    *("n_prompt", "n_gen", "n_depth"),
    *("build_", "model_", "cpu_info", "gpu_info"),
)

# Its list does not say which GPUs are integrated, so they are known by Intel's and AMD's names for them.
_INTEGRATED = re.compile(
    r"Intel (?:U?HD |Iris |Xe |Arc )?Graphics|Intel Iris (?:Xe|Plus|Pro) Graphics"
    r"|Intel Arc (?:\d{3}[TV]|B3\d0)|Radeon (?:Graphics|Vega \d{1,2} Graphics|\d{3}M|80\d0S)|Ryzen"
)


def read(row: Document) -> list[ToolRun]:
    if not row.has("n_prompt", "n_gen", "avg_ts"):
        return []
    prompt, generated = row.count("n_prompt"), row.count("n_gen")
    rates = row.numbers("samples_ts")
    if not (rates and all(rates)):
        raise row.fault("samples_ts", "must list a rate above 0 for each repetition")
    if not (prompt or generated):
        raise row.fault("n_gen", "is 0, and so is `n_prompt`")
    values = _values(prompt, generated, rates)
    # One call may sweep any of these, models included, so they tell its rows apart.
    settings = {key: str(value) for key, value in row.content.items() if not key.startswith(_NO_SETTING)}
    model = PureWindowsPath(row.text("model_filename") or "").name  # takes either kind of slash
    gpus = _gpus(row)
    cpu = (row.text("cpu_info") or "").split(", ")[-1]  # a BLAS library may be listed before it
    run = ToolRun(
        "llama-bench",
        row.file,
        values,
        completed=len(rates),
        undefined=frozenset(METRICS.keys() - values.keys()),
        load=_test_name(prompt, generated, row.number("n_depth")),
        device=", ".join(sorted(set(gpus))) or cpu or None,
        devices=_gpus_used(row, len(gpus)) if gpus else None,
        settings={"model": model or row.text("model_type") or "", **settings},
    )
    return [run]


def _values(prompt: int, generated: int, rates: list[float]) -> Values:
    """Its rate counts prompt and generated tokens alike, so it is a rate of output only with no prompt."""
    milliseconds = [1000 * (prompt + generated) / rate for rate in rates]
    values: Values = {}
    if not generated:
        latency, latencies = "ttft_ms", milliseconds
    elif not prompt:
        latency, latencies = "tpot_ms", [total / generated for total in milliseconds]
    else:
        latency, latencies = "e2e_ms", milliseconds
    if generated:
        values["output_tokens_per_s"] = fmean(rates) * generated / (prompt + generated)
    return values | {f"{latency}.mean": fmean(latencies), f"{latency}.p50": median(latencies)}


def _test_name(prompt: int, generated: int, depth: float | None) -> str:
    """As in its own table, such as `pp512`, `tg128 @ d512` or `pp512+tg128`."""
    name = "+".join(f"{kind}{tokens}" for kind, tokens in (("pp", prompt), ("tg", generated)) if tokens)
    return f"{name} @ d{depth:.0f}" if depth else name


def _gpus(row: Document) -> list[str]:
    """Unless devices are named, llama.cpp uses an integrated GPU only where there is no other."""
    listed = [name for name in (row.text("gpu_info") or "").split(", ") if name]
    if (row.text("devices") or "auto") != "auto":
        return listed
    discrete = [name for name in listed if not _INTEGRATED.search(re.sub(r"(?i)\((?:R|TM)\)", "", name))]
    return discrete or listed


def _gpus_used(row: Document, visible: int) -> int:
    if row.text("split_mode") == "none":
        return 1
    shares = (row.text("tensor_split") or "").split("/")
    with_a_share = [share for share in shares if share.strip("0.")]
    if with_a_share:
        return len(with_a_share)
    chosen = row.text("devices") or "auto"
    return visible if chosen == "auto" else len(chosen.split("/"))
