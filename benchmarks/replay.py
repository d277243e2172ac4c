"""Recorded traffic against a server whose timing is known. Needs `cc` and two idle cores.

    python -m benchmarks.replay traces MOONCAKE.jsonl AZURE.csv   # their first thousand lines, in real time
    python -m benchmarks.replay growth                            # 100,000 lines, and a million

The traces are FAST25-release/traces/conversation_trace.jsonl of github.com/kvcache-ai/Mooncake, and
data/AzureLLMInferenceTrace_conv.csv of github.com/Azure/AzurePublicDataset. Exits 1 if a target is missed.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks.load import CLIENT_CORE, OURS, metronome, on_core, tokenizer_folder, truth
from benchmarks.targets import at_most, report

LINES = 1000


def replay(url, tokenizer, file, *options):
    """The result of `tokendyno bench`, its use of resources, and what the server really sent."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.json")
        command = [OURS[1], "bench", "--url", url, "--model=metronome", "--tokenizer", tokenizer]
        command += ["--replay", file, "--json", out, *options]
        truth(url)
        began = time.monotonic()
        client = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=on_core(CLIENT_CORE)
        )
        usage = os.wait4(client.pid, 0)[2]
        cost = {"wall_s": time.monotonic() - began, "cpu_s": usage.ru_utime + usage.ru_stime}
        return json.loads(out.read_text()) | cost | {"peak_mb": usage.ru_maxrss * 1024 / 1e6}, truth(url)


def lengths_in(path):
    """Read here without tokendyno, which is what is being checked."""
    with path.open() as file:
        rows = csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file)
        keys = (
            ("ContextTokens", "GeneratedTokens")
            if path.suffix == ".csv"
            else ("input_length", "output_length")
        )
        return [[int(row[key]) for key in keys] for row in islice(rows, LINES)]


def traces(url, tokenizer, args):
    print("| Trace | Seconds | Tokens in | Tokens out | Late, p50 ms | Late, p99 ms |\n" + "|---" * 6 + "|")
    for path in args.files:
        found, real = replay(url, tokenizer, path, f"--prompts={LINES}", f"--replay-speed={args.speed}")
        inputs, outputs = map(sum, zip(*lengths_in(path), strict=True))
        late = found["late_ms"]
        print(
            f"| {path.name} | {found['duration_s']:.0f} | {found['input_tokens']:,} "
            f"| {found['output_tokens']:,} | {late['p50']:.2f} | {late['p99']:.2f} |"
        )
        yield f"{path.name}: requests not completed", LINES - found["completed"], 0
        yield f"{path.name}: input tokens off, as the server counts", abs(found["input_tokens"] - inputs), 0
        yield f"{path.name}: output tokens off, as the server sent", abs(real["tokens"] - outputs), 0
        yield f"{path.name}: p99 lateness, ms", late["p99"], 5


def growth(url, tokenizer, _args):
    """Prompts of 1,100 tokens that share their first block, at 5,000 a second."""
    print("| Lines | File, MB | CPU s | Wall s | Peak MB |\n" + "|---" * 5 + "|")
    runs = []
    for lines in (100_000, 1_000_000):
        with tempfile.NamedTemporaryFile("w") as file:
            for at in range(lines):
                row = {"timestamp": at / 5, "input_length": 1100, "output_length": 1}
                print(json.dumps(row | {"hash_ids": [0, 2 * at + 1, 2 * at + 2]}), file=file)
            file.flush()
            run, _ = replay(url, tokenizer, file.name, "--concurrency=1024", "--replay-time-unit=ms")
            size_mb = file.tell() / 1e6
        print(
            f"| {lines:,} | {size_mb:.0f} | {run['cpu_s']:.1f} | {run['wall_s']:.1f} | {run['peak_mb']:.0f} |"
        )
        yield f"requests of {lines:,} not completed", lines - run["completed"], 0
        runs.append(run)
    small, large = runs
    yield "CPU time, times", large["cpu_s"] / small["cpu_s"], 11
    yield "wall time, times", large["wall_s"] / small["wall_s"], 11
    # The record keeps every request's times. A prompt alone would be 6,000 bytes.
    yield "bytes for each further line", 1e6 * (large["peak_mb"] - small["peak_mb"]) / 900_000, 250


def main():
    parts = {part.__name__: part for part in (traces, growth)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--speed", type=float, default=1, help="of the traces")
    args = parser.parse_args()
    if (args.part == "traces") != bool(args.files):
        parser.error("`traces` takes the files, and `growth` none")
    tokenizer = tokenizer_folder()
    with metronome() as url:
        return report([at_most(*target) for target in parts[args.part](url, tokenizer, args)])


if __name__ == "__main__":
    sys.exit(main())
