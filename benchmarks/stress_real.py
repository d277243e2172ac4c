"""The default stress load on real engines, on the CPU.

    python benchmarks/stress_real.py [--seeds N] [PART...]

`shared` is llama.cpp with one cache for its slots, which has a bug. `late`, `cached`, `cancelled` and `leak`
plant a fault in a proxy before llama.cpp, and `none` is that proxy alone. The other parts are engines as they
are. CONTRIBUTING.md says how to install them.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.targets import report
from tests.support import stressed

# Each was also reproduced by a plain script. benchmarks/README.md and docs/engines.md describe them.
OWN_BUGS = {
    "ollama": ("leaks open files", "without a finish reason"),
    "llamacpp": ("Failed to parse input", "not what the idle engine goes on with"),
}


class Part(NamedTuple):
    target: Callable
    seeds: int
    what: str
    holds: Callable
    least_share: float = 1


def finds_the_bug(run):
    return any("Invalid input batch" in error for error in run.errors)


def fails_with(kind, run):
    return run.case["outcome"] == "failed" and kind in run.kinds


def raises_only(bugs, run):
    raised = [*run.errors, *(finding["message"] for finding in run.case["findings"] if finding["fails"])]
    explained = all(any(bug in message for bug in bugs) for message in raised)
    return run.case["outcome"] == "pass" or (run.case["outcome"] == "failed" and raised and explained)


PARTS = {"shared": Part(stressed.shared_cache, 10, "find 'Invalid input batch'", finds_the_bug, 0.9)}
for fault in ("late", "cached", "cancelled", "leak"):
    kind = "memory_leak" if fault == "leak" else "wrong_answers"
    PARTS[fault] = Part(partial(stressed.behind_a_proxy, fault), 1, f"have {kind}", partial(fails_with, kind))
PARTS["none"] = Part(partial(stressed.behind_a_proxy, "none"), 1, "pass", partial(raises_only, ()))
for name, target in stressed.HEALTHY.items():
    bugs = OWN_BUGS.get(name, ())
    PARTS[name] = Part(target, 5, "raise nothing but the engine's known bugs", partial(raises_only, bugs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--seeds", type=int, help="for each part")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=2, help="each engine takes one core")
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    options = parser.parse_args()
    seeds = {
        name: range(options.first_seed, 1 + (options.seeds or PARTS[name].seeds)) for name in options.parts
    }
    plan = [(name, seed) for name in options.parts for seed in seeds[name]]

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.at_once) as pool:

        def one(name, seed):
            folder = (options.keep or Path(scratch)) / f"{name}-{seed}"
            run = stressed.run(folder, PARTS[name].target(), seed=seed)
            print(f"{name:<13}seed {seed:<3}{run}", flush=True)
            return bool(PARTS[name].holds(run))

        held = dict(zip(plan, pool.map(one, *zip(*plan, strict=True)), strict=True))

    def target(name):
        part, count = PARTS[name], sum(held[name, seed] for seed in seeds[name])
        text = f"{name}: {count} of {len(seeds[name])} seeds {part.what}"
        return text, count >= part.least_share * len(seeds[name])

    return report(list(map(target, options.parts)))


if __name__ == "__main__":
    sys.exit(main())
