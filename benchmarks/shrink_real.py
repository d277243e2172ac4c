"""llama.cpp's bug of slots that share a cache, from the default stress load to a script on a plain server.

    python benchmarks/shrink_real.py [--keep FOLDER] [SEED...]

A folder that `stress_real.py --keep` has filled saves the stress loads.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.targets import at_most, report
from tests.support import stressed


def shrink(folder, seed):
    if not (folder / "results").exists():
        stressed.run(folder, stressed.shared_cache(), seed=seed)
    began = time.monotonic()
    options = ["--fault=Invalid input batch", "--max-minutes=15", "--fresh", "--json=small.json"]
    done = stressed.tokendyno(folder, "shrink", "results", *options)
    assert done.returncode in (0, 3), done.stdout
    minutes, small = (time.monotonic() - began) / 60, json.loads((folder / "small.json").read_text())
    shown = (
        sum(stressed.script_on_plain_llamacpp(folder / small["script"]) for _ in range(10))
        if small["script"]
        else 0
    )
    print(
        f"seed {seed}: {small['outcome']}, {small['requests']} of {small['original_requests']:,} requests in "
        f"{minutes:.1f} min; needs {', '.join(small['needs'])}; the script shows it {shown} times in 10",
        flush=True,
    )
    return small["requests"] or float("inf"), minutes, 10 - shown


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=[1, 2, 3, 4, 5])
    parser.add_argument("--keep", type=Path, help="a folder for the results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows = [shrink((options.keep or Path(scratch)) / f"shared-{seed}", seed) for seed in options.seeds]
    requests, minutes, misses = map(max, zip(*rows, strict=True))
    return report(
        [
            at_most("the most requests", requests, 8),
            at_most("the most minutes", minutes, 15),
            at_most("the most runs of ten in which a script did not show it", misses, 2),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
