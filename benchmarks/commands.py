"""Times every command that ends by itself, and pytest, on a small and a large project.

    python -m benchmarks.commands [--only TEXT] [--keep DIR]

The small project has 6 cases and a week of history, and the large one 300 cases and three years. Their
results are made up. Commands that start an engine get a scripted server, which is up at once, and one case of
the matrix, so that nearly all of their time is our own. `bench`, `explain` and `profile` have benchmarks of
their own, and `shrink` and `bisect` wait for engines. Exits 1 if a target is missed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from benchmarks.load import tokenizer_folder
from benchmarks.targets import at_most, report

ROOT = Path(__file__).resolve().parents[1]
SIZES = {"small": (6, 7), "large": (300, 3 * 365)}  # cases and nights
CASE = "model-0/fp8/h100/workload-0"
COMMANDS = {
    "--help": "tokendyno --help",
    "init": "tokendyno init new",
    "list": "tokendyno list",
    "list --history": "tokendyno list --history=history",
    "doctor": "tokendyno doctor -m cpu",
    "run --accept": "tokendyno run -m cpu --accept",
    "run": "tokendyno run -m cpu",
    "run --history": "tokendyno run -m cpu --history=own-history",
    "ab": "tokendyno ab --case=scripted --args=--itl-ms=5",
    "expect": "tokendyno expect --model={model} --device=L4",
    "pytest": "pytest perf_tests -m cpu -q",
    "accept": "tokendyno accept results",
    "nightly plan": "tokendyno nightly plan",
    "report": "tokendyno report made",
    "report --html": "tokendyno report made --html=page.html",
    "report --html --history": "tokendyno report made --history=history --html=page.html",
    "compare": "tokendyno compare made made",
    "bundle": f"tokendyno bundle made --case={CASE}",
    "prune": "tokendyno prune --days=30 --dry-run",
    "clean": "tokendyno clean --dry-run",
}
MOST_GROWTH = {"list --history": 2, "run --history": 2}  # in time, over the same command without a history


def prepare(folder, cases, nights):
    # In a child, since Linux counts this process's memory into the peak of every program that it starts.
    made = f"from benchmarks.report import *; prepare(Path({str(folder / 'made')!r}), {cases}, {nights})"
    subprocess.run([sys.executable, "-c", made], check=True, cwd=ROOT)
    (folder / "made/history").rename(folder / "history")
    shutil.copytree(ROOT / "perf_tests", folder / "perf_tests")
    server = [sys.executable, str(ROOT / "tests/support/scripted_engine.py"), "--port={port}"]
    scripted = {"engine": "openai", "command": server, "model": "m", "tokenizer": tokenizer_folder()}
    scripted |= {
        "hardware": "cpu",
        "workloads": ["short"],
        "answers": False,
        "linger_s": 0,
        "tolerance": "50%",
    }
    workloads = {f"workload-{at}": {"prompts": 256, "lengths": f"128/{128 + at}"} for at in range(6)}
    served = {"engine": "vllm", "image": "vllm", "quantization": ["fp8"], "hardware": "h100"}
    targets = {
        f"model-{at}": served | {"model": "m", "workloads": list(workloads)} for at in range(cases // 6)
    }
    matrix = {
        "hardware": {"cpu": {"accelerator": "cpu"}, "h100": {"accelerator": "nvidia", "device": "H100"}},
        "workloads": workloads | {"short": {"prompts": 4, "lengths": "8/4"}},
        "targets": targets | {"scripted": scripted},
    }
    (folder / "perf_tests/matrix.yaml").write_text(yaml.safe_dump(matrix))


def measure(folder, command):
    """Seconds, and the megabytes of its largest process."""
    shutil.rmtree(folder / "new", ignore_errors=True)
    if "own-history" in command:  # a run adds its night
        shutil.copytree(folder / "history", folder / "own-history", dirs_exist_ok=True)
    with (folder / "log").open("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-m", *command.split()], cwd=folder, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - began
    if os.waitstatus_to_exitcode(status) not in (0, 1, 3):  # a verdict of any colour is as good
        sys.exit(f"{command} failed:\n{(folder / 'log').read_text()[-2000:]}")
    return seconds, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="the commands whose name holds this text")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the two projects, which take a minute to make"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folders = [(args.keep or Path(temporary)).resolve() / name for name in SIZES]
        for folder, size in zip(folders, SIZES.values(), strict=True):
            if not folder.exists():
                prepare(folder, *size)
        print("| Command | Small: seconds | MB | Large: seconds | MB |\n" + "|---" * 5 + "|")
        large_s = {}
        for name in (name for name in COMMANDS if args.only in name):
            figures = [measure(folder, COMMANDS[name].format(model=tokenizer_folder())) for folder in folders]
            large_s[name] = figures[-1][0]
            print(
                f"| `{name}` | {' | '.join(f'{seconds:.2f} | {mb:.0f}' for seconds, mb in figures)} |",
                flush=True,
            )
    return report(
        [
            at_most(f"{name}: times as long as without", large_s[name] / large_s[plain], most)
            for name, most in MOST_GROWTH.items()
            if name in large_s and (plain := name.removesuffix(" --history")) in large_s
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
