"""Planted faults under the default stress load: each is a scripted batching server with one fault.

    python benchmarks/stress.py [--seed N] [FAULT...]

The faults follow public reports, and were written without sight of the load. The server only sleeps, so
several run at once.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.targets import at_most, report
from tests.support import stressed
from tests.support.batching_server.faults import FAULTS

LIMIT_S = 180


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument(
        "--seed", type=int, default=1, help="of the first run; each further one takes the next"
    )
    parser.add_argument("--twins", type=int, help="runs without a fault; default: one for each fault")
    parser.add_argument("--at-once", type=int, default=6)
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    options = parser.parse_args()
    twins = len(options.faults) if options.twins is None else options.twins
    plan = [*enumerate(options.faults, options.seed), *enumerate([None] * twins, options.seed)]

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.at_once) as pool:

        def one(seed, fault):
            folder = (options.keep or Path(scratch)) / f"{fault or 'healthy'}-{seed}"
            run = stressed.run(folder, stressed.scripted(fault), seed=seed)
            symptom = FAULTS[fault][0] if fault else "healthy"
            print(f"{symptom:<8}{fault or '':<34}{run}", flush=True)
            return run.case["outcome"] in ("crashed", "failed"), run.seconds

        results = list(pool.map(one, *zip(*plan, strict=True)))
    planted, healthy = results[: len(options.faults)], results[len(options.faults) :]
    in_time = sum(red and seconds <= LIMIT_S for red, seconds in planted)
    return report(
        [
            (
                f"{in_time} of {len(planted)} faults are red in {LIMIT_S} s (nine in ten)",
                in_time >= 0.9 * len(planted),
            ),
            at_most(f"red runs among {len(healthy)} healthy twins", sum(red for red, _ in healthy), 0),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
