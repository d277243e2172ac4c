"""What measuring through a Pod's address adds to TTFT, and two shards at once on two nodes.

    python -m benchmarks.cluster [--runs 5]

Starts the tests' cluster (tests/support/cluster.py), so it needs root. The server is the scripted one, whose
first token is due after 40 ms. The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.targets import report
from tests.support import real
from tests.support.cluster import Cluster, hardware, scripted
from tests.support.project import Project

LOAD = {"prompts": 200, "input_tokens": 128, "output_tokens": 2, "concurrency": 1}
LONG = {"prompts": 4, "input_tokens": 8, "output_tokens": 1500, "concurrency": 4}  # 30 seconds
MOST_MS = 1
GPU = "NVIDIA-H100-80GB-HBM3"


def ttft(project, tokenizer, runs):
    """Each run starts the server once in each way."""
    entries = {"here": {"accelerator": "cpu"}, "cpu": hardware()["cpu"]}
    targets = {"process": project.scripted(hardware="here"), "pod": scripted(tokenizer)}
    project.write(targets, {"chat": LOAD}, hardware=entries, defaults={"metrics": []})
    seen = {"process/here/chat": [], "pod/cpu/chat": []}
    for _ in range(runs):
        project.tokendyno("run")
        for name, values in seen.items():
            values.append(project.cases[name]["metrics"]["ttft_ms.p50"])
    for name, values in seen.items():
        spread = f"{min(values):.2f} to {max(values):.2f}"
        print(f"{name:<20}median TTFT {statistics.median(values):.2f} ms ({spread})")
    local, pod = map(statistics.median, seen.values())
    yield f"a Pod adds {pod - local:+.2f} ms, within {MOST_MS}", abs(pod - local) <= MOST_MS


def shards(project, tokenizer, cluster):
    """Each node has one GPU, as far as the scheduler knows."""
    for node in ("node1", "node2"):
        cluster.give_gpus(node, 1, GPU)
    entries = {"h100": hardware()["h100"] | {"runners": 2}}
    targets = {name: scripted(tokenizer, hardware="h100", metrics=[]) for name in "ab"}
    project.write(targets, {"chat": LONG}, hardware=entries)
    began = time.monotonic()
    project.tokendyno("run")
    in_turn_s = time.monotonic() - began

    project.tokendyno("nightly", "plan")
    names = [shard["name"] for shard in json.loads((project.folder / "plan.json").read_text())["shards"]]
    began = time.monotonic()
    with ExitStack() as stack:
        for name in names:
            options = ["--plan=plan.json", f"--shard={name}", f"--results=shards/{name}"]
            stack.callback(project.begin("tokendyno", "run", *options).communicate)
    at_once_s = time.monotonic() - began
    project.tokendyno("nightly", "merge", "shards", "--results=results")
    hosts = sorted(case["provenance"]["host"] for case in project.cases.values())
    print(f"one run takes {in_turn_s:.0f} s, and its shards on {' and '.join(hosts)} {at_once_s:.0f} s")
    yield "the shards ran on two nodes", hosts == ["node1", "node2"]
    yield f"and at once, in {at_once_s / in_turn_s:.2f} of the time", at_once_s < 0.75 * in_turn_s


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=5, help="starts of each kind, for TTFT")
    args = parser.parse_args()
    tokenizer = real.hub_files("tokenizer.json") / "tokenizer.json"
    server = [sys.executable, str(real.ROOT / "tests/support/scripted_engine.py"), "--port", "{port}"]
    with tempfile.TemporaryDirectory() as folder, Cluster() as cluster:
        project = cluster.adopt(Project(Path(folder, "project"), server, tokenizer))
        targets = [*ttft(project, tokenizer, args.runs), *shards(project, tokenizer, cluster)]
    return report(targets)


if __name__ == "__main__":
    sys.exit(main())
