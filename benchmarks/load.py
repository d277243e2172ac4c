"""The load generator against its peers, on a server whose timing is known. Needs `cc` and two idle cores.

    python -m benchmarks.load [PART]... --rust PATH    # also --vllm, --aiperf, --guidellm

    fastest   8,192 requests on 4,096 streams at 3 ms a token, as completions and chat, beside the Rust client
    waves     the same with half and twice as many requests
    busy      1,024 streams at 10 ms, beside every peer that is given
    kinds     the fastest load with log-probabilities, with tools and over TLS, which needs OpenSSL's headers
    starved   a client that shares its core with busy loops must say `client_limited`
    growth    ten times the requests

The server has one core and the whole client the other. Exits 1 if a target is missed.
"""

import argparse
import json
import math
import os
import shutil
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.targets import at_least, at_most, report

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TTFT_MS, TOKENS = 50, 128
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[-2:]
TOOLS = {"tools": [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]}
LOGPROBS = {"logprobs": True, "top_logprobs": 5}


class Work(NamedTuple):
    requests: int
    streams: int
    itl_ms: float
    chat: bool = False
    extra: dict | None = None  # fields of each request
    tls: bool = False
    url: str = ""  # this and the next are filled in for each run
    tokenizer: str = ""


BUSY, FASTEST = Work(4096, 1024, 10), Work(8192, 4096, 3)


class Run(NamedTuple):
    ttft_error_ms: float
    tpot_error: float
    tokens_per_s: float
    of_ideal: float
    cpu_s: float
    wall_s: float
    peak_mb: float  # of the largest process
    limited: bool
    suspended: bool


# Each client is a command, and a reader of its out.json: mean TTFT, mean TPOT, tokens/s, requests completed.
def tokendyno(program, work):
    command = f"""bench --url {work.url} --model metronome --prompts {work.requests} --json out.json
        --concurrency {work.streams} --input-tokens {TOKENS} --output-tokens {TOKENS}
        --api {"chat" if work.chat else "completions"} --tokenizer"""
    extra = ["--sampling", json.dumps({"extra": work.extra})] if work.extra else []
    return [program, *command.split(), work.tokenizer, *extra], lambda out: (
        out["ttft_ms"]["mean"], out["tpot_ms"]["mean"], out["output_tokens_per_s"], out["completed"],
    )  # fmt: skip


def vllm(program, work):
    backend = "openai-chat --endpoint /v1/chat/completions" if work.chat else "openai"
    command = f"""bench serve --backend {backend}
        --base-url {work.url} --model metronome --dataset-name random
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


@cache
def tokenizer_folder():
    # In a child, since Linux counts this process's memory into the peak of every program that it starts.
    fetch = f"import huggingface_hub as h; print(h.snapshot_download({MODEL!r}, allow_patterns=['*.json']))"
    return subprocess.check_output([sys.executable, "-c", fetch], text=True).strip()


def on_core(core):
    return lambda: os.sched_setaffinity(0, {core})


def truth(url):
    trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context())
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting).open(f"{url}/truth") as reply:
        return json.load(reply)


def with_tls(folder):
    """Makes a certificate, has every client trust it, and gives the compiler's options."""
    pem = os.environ["SSL_CERT_FILE"] = f"{folder}/server.pem"
    command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=metronome
        -addext subjectAltName=IP:127.0.0.1 -keyout {pem} -out {pem}"""
    subprocess.run(command.split(), check=True, capture_output=True)
    return [f'-DPEM="{pem}"', "-lssl", "-lcrypto"]


@contextmanager
def metronome(itl_ms=BUSY.itl_ms, *, tls=False):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ):
        program, source = Path(folder, "metronome"), Path(__file__).with_name("metronome.c")
        subprocess.run(["cc", "-O2", "-o", program, source, *(with_tls(folder) if tls else ())], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        with running([program, *map(str, (port, TTFT_MS, itl_ms))], SERVER_CORE):
            time.sleep(0.3)
            yield f"{'https' if tls else 'http'}://127.0.0.1:{port}"


@contextmanager
def running(command, core):
    process = subprocess.Popen(command, preexec_fn=on_core(core))
    try:
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def busy_loops():
    """Three, on the client's core."""
    with ExitStack() as others:
        for _ in range(3):
            others.enter_context(running([sys.executable, "-c", "while True: pass"], CLIENT_CORE))
        yield


def measure(client, program, work):
    work = work._replace(tokenizer=tokenizer_folder())
    with (
        metronome(work.itl_ms, tls=work.tls) as url,
        tempfile.TemporaryDirectory() as folder,
        Path(folder, "log").open("w+") as log,
    ):
        command, read = client(program, work._replace(url=url))
        began = time.monotonic()
        process = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, preexec_fn=on_core(CLIENT_CORE)
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s, real = time.monotonic() - began, truth(url)
        if status:
            sys.exit(f"{program} failed:\n{Path(log.name).read_text()[-3000:]}")
        out = json.loads(Path(folder, "out.json").read_text())
    ttft_ms, tpot_ms, tokens_per_s, completed = read(out)
    if completed != work.requests:
        print(f"{program} completed {completed} of {work.requests} requests")
    ideal = work.streams * TOKENS / ((TTFT_MS + (TOKENS - 1) * work.itl_ms) / 1e3)
    kinds = {finding["kind"] for finding in out.get("findings", ())}
    return Run(
        ttft_error_ms=ttft_ms - real["mean_ttft_ms"],
        tpot_error=(tpot_ms or math.nan) / real["mean_itl_ms"] - 1,
        tokens_per_s=tokens_per_s,
        of_ideal=tokens_per_s / ideal,
        cpu_s=usage.ru_utime + usage.ru_stime,
        wall_s=wall_s,
        peak_mb=usage.ru_maxrss * 1024 / 1e6,
        limited="client_limited" in kinds,
        suspended="client_suspended" in kinds,
    )


def table(title, entries, rounds):
    """Runs the entries in turn, so that drift hits all alike. Prints and returns their runs."""
    runs = {name: [] for name in entries}
    for _ in range(rounds):
        for name, entry in entries.items():
            runs[name].append(measure(*entry))
    print(f"\n| {title} | Tokens/s | Of ideal | TTFT error, ms | TPOT error | CPU s | Peak MB | Limited |")
    print("|---" * 8 + "|")
    for name, some in runs.items():
        run = median(some)
        print(
            f"| {name} | {run.tokens_per_s:,.0f} | {run.of_ideal:.1%} | {run.ttft_error_ms:.2f} "
            f"| {run.tpot_error:+.2%} | {run.cpu_s:.2f} | {run.peak_mb:.0f} "
            f"| {sum(run.limited for run in some)} of {len(some)} |",
            flush=True,
        )
    return runs


def median(runs):
    return Run(*map(statistics.median, zip(*runs, strict=True)))


def beside(work, args, names):
    """Ours, and those of the named peers that are at hand."""
    paths = {name: getattr(args, name) or shutil.which(PEERS[name][1]) for name in names}
    found = {name: (PEERS[name][0], str(Path(path).absolute()), work) for name, path in paths.items() if path}
    return {"tokendyno": (*OURS, work), **found}


def fastest(args):
    for api, work in (("completions", FASTEST), ("chat", FASTEST._replace(chat=True))):
        runs = table(f"4,096 streams, {api}", beside(work, args, ["rust"]), args.runs)
        ours = median(runs["tokendyno"])
        yield at_most(f"{api}: TPOT error, %", abs(100 * ours.tpot_error), 1)
        if "rust" not in runs:
            yield f"{api}: the Rust client ran", False
            continue
        rust = median(runs["rust"])
        yield at_least(f"{api}: times the Rust client's rate", ours.tokens_per_s / rust.tokens_per_s, 2.5)
        yield at_least(f"{api}: its TTFT error over ours", abs(rust.ttft_error_ms / ours.ttft_error_ms), 200)


def waves(args):
    for times in (1, 4):
        work = FASTEST._replace(requests=times * FASTEST.streams)
        table(f"4,096 streams, {work.requests:,} requests", beside(work, args, ["rust"]), args.runs)
    return ()


def busy(args):
    runs = table("1,024 streams", beside(BUSY, args, PEERS), args.runs)
    ours, complaints = (
        median(runs["tokendyno"]),
        sum(one.limited or one.suspended for one in runs["tokendyno"]),
    )
    yield at_most("busy: TPOT error, %", abs(100 * ours.tpot_error), 1)
    yield at_least("busy: % of the ideal", 100 * ours.of_ideal, 97)
    yield at_most("busy: peak MB", ours.peak_mb, 200)
    yield at_most("busy: runs that said client_limited or client_suspended", complaints, 0)
    if "rust" in runs:
        yield at_most("busy: CPU time over the Rust client's", ours.cpu_s / median(runs["rust"]).cpu_s, 1)


def kinds(args):
    chat = FASTEST._replace(chat=True)
    works = {
        "Five log-probabilities a token": chat._replace(extra=LOGPROBS),
        "Tool calls": chat._replace(extra=TOOLS),
        "TLS": chat._replace(tls=True),
    }
    table("4,096 streams, chat", {name: (*OURS, work) for name, work in works.items()}, args.runs)
    return ()


def starved(args):
    with busy_loops():
        (runs,) = table(
            "1,024 streams", {"starved": (*OURS, BUSY._replace(requests=2048))}, args.runs
        ).values()
    yield at_most("starved: runs that did not say client_limited", sum(not run.limited for run in runs), 0)


def growth(args):
    sizes = {f"{count:,} requests": BUSY._replace(requests=count) for count in (4096, 40_960)}
    runs = table("1,024 streams", {name: (*OURS, size) for name, size in sizes.items()}, 1)
    small, large = map(median, runs.values())
    yield at_most("growth: CPU time, times", large.cpu_s / small.cpu_s, 10)
    yield at_most("growth: wall time, times", large.wall_s / small.wall_s, 10)
    further_bytes = 1e6 * (large.peak_mb - small.peak_mb) / (9 * BUSY.requests * TOKENS)
    yield at_most("growth: bytes for each further token", further_bytes, 16)


def main():
    parts = {part.__name__: part for part in (fastest, waves, busy, kinds, starved, growth)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", type=parts.__getitem__, metavar="PART", help="default: all")
    parser.add_argument("--runs", type=int, default=3)
    for name, (_, usual) in PEERS.items():
        parser.add_argument(f"--{name}", metavar="PATH", help=f"default: {usual}, if it is on PATH")
    args = parser.parse_args()
    return report([target for part in args.parts or parts.values() for target in part(args)])


if __name__ == "__main__":
    sys.exit(main())
