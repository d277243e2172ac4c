"""The load generator against its peers, on a server whose timing is known. Needs `cc` and two idle cores.

    python -m benchmarks.load peers --rust PATH --vllm PATH --aiperf PATH --guidellm PATH
    python -m benchmarks.load limits    # `client_limited` at 256 and at 4096 streams
    python -m benchmarks.load growth    # ten times the requests

The server has one core and the whole client the other. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.targets import at_most, report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TTFT_MS, ITL_MS, TOKENS = 50, 10, 128
REQUESTS, STREAMS = 4096, 1024
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[-2:]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Work(NamedTuple):
    url: str
    tokenizer: str
    requests: int = REQUESTS
    streams: int = STREAMS


class Run(NamedTuple):
    ttft_error_ms: float
    tpot_error: float
    of_ideal: float
    cpu_s: float
    wall_s: float
    peak_mb: float  # of the largest process
    limited: bool


# Each client is a command, and a reader of its out.json: mean TTFT, mean TPOT, tokens/s, requests completed.
def tokendyno(program, work):
    command = f"""bench --url {work.url} --model metronome --prompts {work.requests} --json out.json
        --concurrency {work.streams} --input-tokens {TOKENS} --output-tokens {TOKENS} --tokenizer"""
    return [program, *command.split(), work.tokenizer], lambda out: (
        out["ttft_ms"]["mean"], out["tpot_ms"]["mean"], out["output_tokens_per_s"], out["completed"],
    )  # fmt: skip


def vllm(program, work):
    command = f"""bench serve --backend openai --base-url {work.url} --model metronome --dataset-name random
        --random-input-len {TOKENS} --random-output-len {TOKENS} --num-prompts {work.requests} --ignore-eos
        --max-concurrency {work.streams} --disable-tqdm --save-result --result-filename out.json
        --tokenizer"""
    return [program, *command.split(), work.tokenizer], lambda out: (
        out["mean_ttft_ms"], out["mean_tpot_ms"], out["output_throughput"], out["completed"],
    )  # fmt: skip


def aiperf(program, work):
    command = f"""profile --url {work.url} --model metronome --endpoint-type completions --streaming
        --isl {TOKENS} --osl {TOKENS} --request-count {work.requests} --concurrency {work.streams}
        --ui-type none --use-server-token-count --no-gpu-telemetry --no-server-metrics --artifact-dir .
        --profile-export-prefix out --tokenizer"""
    keys = ("time_to_first_token", "inter_token_latency", "output_token_throughput", "request_count")
    return [program, *command.split(), work.tokenizer], lambda out: [out[key]["avg"] for key in keys]


def guidellm(program, work):
    command = f"""run
        --backend kind=openai_http,target={work.url},model=metronome,request_format=/v1/completions
        --profile kind=concurrent,streams={work.streams} --constraint kind=max_requests,count={work.requests}
        --data kind=synthetic_text,prompt_tokens={TOKENS},output_tokens={TOKENS} --disable-console
        --output kind=json,path=out.json --tokenizer"""

    def read(out):
        found = out["benchmarks"][0]["metrics"]
        keys = ("time_to_first_token_ms", "inter_token_latency_ms", "output_tokens_per_second")
        return [*(found[key]["successful"]["mean"] for key in keys), found["request_totals"]["successful"]]

    return [program, *command.split(), f"kind=huggingface_auto,model={work.tokenizer}"], read


OURS = (tokendyno, str(Path(sys.executable).with_name("tokendyno")))
PEERS = {"rust": (vllm, "vllm-rs"), "vllm": (vllm, "vllm"), "aiperf": (aiperf, "aiperf")}
PEERS["guidellm"] = (guidellm, "guidellm")


def tokenizer_folder():
    # In a child, since Linux counts this process's memory into the peak of every program that it starts.
    fetch = f"import huggingface_hub as h; print(h.snapshot_download({MODEL!r}, allow_patterns=['*.json']))"
    return subprocess.check_output([sys.executable, "-c", fetch], text=True).strip()


def on_core(core):
    return lambda: os.sched_setaffinity(0, {core})


def truth(url):
    with DIRECT.open(f"{url}/truth") as reply:
        return json.load(reply)


@contextmanager
def metronome():
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "metronome")
        subprocess.run(["cc", "-O2", "-o", program, Path(__file__).with_name("metronome.c")], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        server = subprocess.Popen(
            [program, *map(str, (port, TTFT_MS, ITL_MS))], preexec_fn=on_core(SERVER_CORE)
        )
        try:
            time.sleep(0.3)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
            server.wait()


def measure(client, program, work):
    command, read = client(program, work)
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        truth(work.url)
        began = time.monotonic()
        process = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, preexec_fn=on_core(CLIENT_CORE)
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s, real = time.monotonic() - began, truth(work.url)
        if status:
            sys.exit(f"{program} failed:\n{Path(log.name).read_text()[-3000:]}")
        out = json.loads(Path(folder, "out.json").read_text())
    ttft_ms, tpot_ms, tokens_per_s, completed = read(out)
    if completed != work.requests:
        print(f"{program} completed {completed} of {work.requests} requests")
    ideal = work.streams * TOKENS / ((TTFT_MS + (TOKENS - 1) * ITL_MS) / 1e3)
    return Run(
        ttft_error_ms=ttft_ms - real["mean_ttft_ms"],
        tpot_error=tpot_ms / real["mean_itl_ms"] - 1,
        of_ideal=tokens_per_s / ideal,
        cpu_s=usage.ru_utime + usage.ru_stime,
        wall_s=wall_s,
        peak_mb=usage.ru_maxrss * 1024 / 1e6,
        limited=any(finding["kind"] == "client_limited" for finding in out.get("findings", ())),
    )


def table(entries, rounds):
    """Runs the entries in turn, so that drift hits all alike. Prints and returns their runs."""
    runs = {name: [] for name in entries}
    for _ in range(rounds):
        for name, entry in entries.items():
            runs[name].append(measure(*entry))
    print(
        "| | TTFT error, ms | (range) | TPOT error | Of ideal | CPU s | Wall s | Peak MB | `client_limited` |"
    )
    print("|---" * 9 + "|")
    for name, some in runs.items():
        run, errors = median(some), [run.ttft_error_ms for run in some]
        print(
            f"| {name} | {run.ttft_error_ms:.2f} | {min(errors):.2f} to {max(errors):.2f} "
            f"| {run.tpot_error:+.2%} | {run.of_ideal:.1%} | {run.cpu_s:.2f} | {run.wall_s:.1f} "
            f"| {run.peak_mb:.0f} | {sum(run.limited for run in some)} of {len(some)} |"
        )
    return runs


def median(runs):
    return Run(*map(statistics.median, zip(*runs, strict=True)))


def peers(work, args):
    found = {
        name: (client, getattr(args, name) or shutil.which(usual)) for name, (client, usual) in PEERS.items()
    }
    entries = {
        name: (client, str(Path(path).absolute()), work) for name, (client, path) in found.items() if path
    }
    runs = table({"tokendyno": (*OURS, work), **entries}, args.runs)
    ours = median(runs["tokendyno"])
    yield "TPOT error, %", abs(100 * ours.tpot_error), 1
    yield "throughput short of ideal, %", 100 * (1 - ours.of_ideal), 4
    yield "peak MB", ours.peak_mb, 200
    if "rust" in runs:
        rust = median(runs["rust"])
        yield "TTFT error over the Rust client's", abs(ours.ttft_error_ms / rust.ttft_error_ms), 0.1
        yield "CPU time over the Rust client's", ours.cpu_s / rust.cpu_s, 1.3


def limits(work, args):
    sizes = {"256 streams": (1024, 256), "4096 streams": (8192, 4096)}
    runs = table({name: (*OURS, Work(*work[:2], *size)) for name, size in sizes.items()}, args.runs)
    yield "runs that said client_limited at 256 streams", sum(run.limited for run in runs["256 streams"]), 0
    yield "runs that did not at 4096", sum(not run.limited for run in runs["4096 streams"]), 0


def growth(work, args):
    sizes = {
        f"{requests} requests": work._replace(requests=requests) for requests in (REQUESTS, 10 * REQUESTS)
    }
    small, large = map(
        median, table({name: (*OURS, size) for name, size in sizes.items()}, args.runs).values()
    )
    yield "CPU time, times", large.cpu_s / small.cpu_s, 10
    yield "wall time, times", large.wall_s / small.wall_s, 10
    yield "bytes for each further token", 1e6 * (large.peak_mb - small.peak_mb) / (9 * REQUESTS * TOKENS), 16


def main():
    parts = {part.__name__: part for part in (peers, limits, growth)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts, default="peers")
    parser.add_argument("--runs", type=int, default=3)
    for name, (_, usual) in PEERS.items():
        parser.add_argument(f"--{name}", metavar="PATH", help=f"default: {usual}, if it is on PATH")
    args = parser.parse_args()
    with metronome() as url:
        targets = list(parts[args.part](Work(url, tokenizer_folder()), args))
    return report([at_most(*target) for target in targets])


if __name__ == "__main__":
    sys.exit(main())
