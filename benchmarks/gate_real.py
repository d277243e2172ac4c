"""Tries the gate and `ab` on real engines, through the command line, at the defaults.

    python -m benchmarks.gate_real [--runs 10] [--only TEXT] [--keep DIR]

Needs Docker, llama.cpp and vLLM (see tests/support/real.py), two cores and an idle machine. The engines get
the last core. The exit status is 1 if a target is missed.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from itertools import product
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.targets import at_most, report
from tests.support import real
from tokendyno.data.store.results import read_summary

*OTHER_CORES, CORE = sorted(os.sched_getaffinity(0))
RATE = "output_tokens_per_s"
WORKLOAD = {"prompts": 4, "input_tokens": 16, "output_tokens": 16, "concurrency": 1}
THREADS = ["--threads", "1"]
# Two passes over the whole vocabulary for each token, which cost 10 to 12% of the throughput.
SLOWER = ["--samplers", "penalties;top_p;temperature", "--repeat-penalty", "1.0001"]
# Busy for 0.2 to 3 seconds, then idle for as long or short.
BURSTS = """
span() { echo "$((RANDOM % 3)).$((2 + RANDOM % 8))"; }
while :; do timeout "$(span)" sh -c 'while :; do :; done'; sleep "$(span)"; done
"""


class Project:
    """A folder with a matrix of one case, and its baseline."""

    def __init__(self, folder, target):
        self._folder, self._target = folder, target
        folder.mkdir(parents=True)

    def _tokendyno(self, command, name, keys, *options):
        """Gives the results folder, and the seconds that the whole command took."""
        content = {
            "hardware": {"cpu": {"accelerator": "cpu"}},
            "workloads": {"short": WORKLOAD},
            "targets": {"engine": self._target | {"hardware": "cpu", "workloads": ["short"]} | keys},
        }
        matrix, results = self._folder / "matrix.yaml", self._folder / name
        matrix.write_text(yaml.safe_dump(content))
        line = [sys.executable, "-m", "tokendyno", command, f"--matrix={matrix}", f"--results={results}"]
        began = time.monotonic()
        finished = subprocess.run([*line, *options], capture_output=True, text=True)
        if finished.returncode not in (0, 1) or "Traceback" in finished.stderr:
            sys.exit(f"{name}: exit status {finished.returncode}\n{finished.stderr}{finished.stdout}")
        (self._folder / f"{name}.txt").write_text(finished.stderr + finished.stdout)
        return results, time.monotonic() - began

    def run(self, name, *options, **keys):
        baselines = f"--baselines={self._folder / 'baselines'}"
        results, seconds = self._tokendyno("run", name, keys, baselines, *options)
        return read_summary(results).cases[0], seconds

    def ab(self, name, *options, **keys):
        ranking = self._folder / f"{name}.json"
        _, seconds = self._tokendyno("ab", name, keys, f"--json={ranking}", *options)
        return json.loads(ranking.read_text()), seconds


def llamacpp():
    return {
        "engine": "llamacpp",
        "image": real.llamacpp_image(),
        "model": str(real.gguf_model("Q8_0", layers=2)),
        "tokenizer": str(real.hub_files("tokenizer.json") / "tokenizer.json"),
        "args": THREADS,
        "limits": {"cpuset": str(CORE)},
    }


@contextmanager
def neighbour():
    """In a container, because the kernel shares a core between control groups before it does processes."""
    command = ["timeout", "7200", "bash", "-c", BURSTS]
    container = real.docker_client().containers.run(
        real.llamacpp_image(), entrypoint=command, cpuset_cpus=str(CORE), network_mode="none", detach=True
    )
    try:
        yield
    finally:
        container.remove(force=True)


def series(project, name, runs, *options, **keys):
    """Prints one row. Gives the count of each outcome."""
    return outcomes_of(name, [project.run(f"{name} {number}", *options, **keys) for number in range(runs)])


def outcomes_of(name, made):
    results, seconds = zip(*made, strict=True)
    outcomes = Counter(result.outcome.value for result in results)
    verdicts = [verdict for result in results for verdict in result.verdicts if verdict.metric == RATE]
    low, *_, high = changes = sorted(100 * verdict.change for verdict in verdicts * 2)
    cells = [
        name,
        ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()),
        f"{statistics.median(changes):+.1f}% ({low:+.1f} to {high:+.1f})",
        f"{statistics.mean(result.starts for result in results):.1f}",
        f"{statistics.mean(seconds):.0f} ({max(seconds):.0f})",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return outcomes


def gate_on_llamacpp(folder, runs, only):
    """Yields each target, and whether it was met."""
    project = None
    for machine, code in product(("idle", "a neighbour"), ("unchanged", "slower")):
        name = f"llama.cpp, {machine}, {code}"
        if only not in name:
            continue
        if not project:
            project = Project(folder, llamacpp())
            project.run("baseline", "--accept")
        args = [*THREADS, *SLOWER] if code == "slower" else THREADS
        with nullcontext() if machine == "idle" else neighbour():
            outcomes = series(project, name, runs, args=args)
        if code == "slower":
            yield f"{name}: nine in ten regressed", outcomes["regressed"] >= 0.9 * runs
        else:
            yield f"{name}: nine in ten pass", outcomes["pass"] >= 0.9 * runs
            yield f"{name}: none regressed or improved", not outcomes["regressed"] + outcomes["improved"]


def gate_on_processes(folder, runs):
    """A scripted server whose pace varies by 2% between starts, with no reference. Four runs a baseline."""
    command = [
        sys.executable,
        str(real.ROOT / "tests/support/scripted_engine.py"),
        "--port={port}",
        "--vary=0.02",
    ]
    tokenizer = str(real.hub_files("tokenizer.json") / "tokenizer.json")
    target = {"engine": "openai", "command": command, "model": "m", "tokenizer": tokenizer}
    name, made = "A scripted process, unchanged", []
    for number in range(runs):
        project = Project(folder / str(number), target | {"answers": False, "linger_s": 0})
        project.run("baseline", "--accept")
        made += [project.run(f"run {again}") for again in range(4)]
    outcomes = outcomes_of(name, made)
    yield at_most(f"{name}: starts", statistics.mean(result.starts for result, _ in made), 4)
    yield f"{name}: none regressed", not outcomes["regressed"]


def gate_on_vllm(folder):
    """Local processes, set against a named reference. The slower one has a third layer."""
    args = [*real.VLLM_ARGS, *real.VLLM_TWO_LAYERS]
    target = {
        "engine": "vllm",
        "command": [str(real.vllm_program())],
        "dummy_weights": True,
        "model": real.MODEL,
        "context_length": 256,
        "env": real.VLLM_ENV | {"VLLM_CPU_OMP_THREADS_BIND": str(CORE)},
        "reference": {"args": args},
        "confirm_minutes": 10,
        "answers": False,  # of dummy weights
    }
    project = Project(folder, target)
    os.sched_setaffinity(0, [*OTHER_CORES, CORE])  # its start-up needs them; only its worker is bound
    three_layers = [*real.VLLM_ARGS, "--hf-overrides", '{"num_hidden_layers":3}']
    for code, own, expected in (("unchanged", args, "pass"), ("a third layer", three_layers, "regressed")):
        name = f"vLLM, idle, {code}"
        outcomes = series(project, name, 1, "--against=reference", args=own)
        yield f"{name}: {expected}", bool(outcomes[expected])


def ab_on_llamacpp(folder):
    """The target as it stands is one of the four, and a slow one."""
    project, best = Project(folder, llamacpp()), "--flash-attn on"
    others = [shlex.join(["--flash-attn", switch, *SLOWER]) for switch in ("on", "off")]
    contests = {
        "four settings": ([best, *others], [*THREADS, "--flash-attn", "off"], best),
        "four identical": (["", "", ""], THREADS, None),
    }
    for name, (variants, args, expected) in contests.items():
        ranking, seconds = project.ab(name, *(f"--args={variant}" for variant in variants), args=args)
        table = (folder / f"{name}.txt").read_text().partition("\nrank")[2]
        print(f"\nab, {name}, {seconds:.0f} s\nrank{table}", flush=True)
        yield f"ab, {name}: the winner is {expected or 'none'}", ranking["best"] == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=10, help="of each row of llama.cpp")
    parser.add_argument("--only", default="", help="the rows whose name holds this text, or `ab`")
    parser.add_argument("--keep", type=Path, help="an empty folder for the matrices, baselines and results")
    args = parser.parse_args()
    os.sched_setaffinity(0, OTHER_CORES or [CORE])

    print("| Run | Outcomes | Throughput: median change (range) | Starts | Seconds (most) |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        targets = list(gate_on_llamacpp(folder / "llamacpp", args.runs, args.only))
        if args.only in "scripted":
            targets += gate_on_processes(folder / "scripted", args.runs)
        if args.only in "vLLM":
            targets += gate_on_vllm(folder / "vllm")
        if args.only in "ab":
            os.sched_setaffinity(0, OTHER_CORES or [CORE])
            targets += ab_on_llamacpp(folder / "ab")
        if not any(folder.glob("*")):
            parser.error(f"no row's name holds {args.only!r}")
    return report(targets)


if __name__ == "__main__":
    sys.exit(main())
