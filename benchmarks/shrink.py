"""The shrinker against classic delta debugging, on simulated faults.

    python benchmarks/shrink.py [--faults N]

Each load has 2,000 requests over three minutes, and a start takes five. A fault needs one to four things at
once, each a request with some feature, and then shows in 30 to 100% of the sends. Both searches keep an
engine for as long as it has not failed, so only a load that shows the fault costs a start.
"""

import argparse
import sys
from pathlib import Path
from random import Random
from statistics import mean

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.targets import at_most, report
from tests.support.simulated_faults import Simulation, draw_fault
from tokendyno.jobs.shrink.search import LINE, Load, Try

REPEATS = 7  # as the shrinker has


def ddmin(atoms, fails):
    """After Zeller and Hildebrandt, 2002."""
    pieces = 2
    while len(atoms) > 1:
        edges = [len(atoms) * at // pieces for at in range(pieces + 1)]
        spans = list(zip(edges, edges[1:], strict=False))  # noqa: RUF007
        if part := next(filter(fails, (atoms[begin:end] for begin, end in spans)), None):
            atoms, pieces = part, 2
        elif pieces > 2 and (rest := next(filter(fails, (atoms[:a] + atoms[b:] for a, b in spans)), None)):
            atoms, pieces = rest, pieces - 1
        elif pieces < len(atoms):
            pieces = min(len(atoms), 2 * pieces)
        else:
            break
    return atoms


def classic(simulation):
    """Requests first, and then their features."""
    requests = simulation.requests

    def shows(kept):
        asked = Try(Load(frozenset(kept)))
        return any(simulation.send(asked).shown for _ in range(REPEATS))

    def whole(lines):
        return [(line, part) for line in lines for part in (LINE, *sorted(requests[line].parts))]

    lines = list(range(len(requests)))
    if not shows(whole(lines)):
        return None
    lines = ddmin(lines, lambda some: shows(whole(some)))
    bare = [(line, LINE) for line in lines]
    parts = ddmin([one for one in whole(lines) if one[1] != LINE], lambda some: shows(bare + some))
    return Load(frozenset(bare + parts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.faults)
    rows = []
    for seed in seeds:
        fault = draw_fault(Random(seed))
        ours, theirs = Simulation(fault, seed), Simulation(fault, seed)
        _, search = ours.shrink()
        rows.append((fault, (fault.is_near(search.best), ours), (fault.is_near(classic(theirs)), theirs)))

    print(f"{'':24}{'within twice the least':>24}{'starts':>8}{'minutes':>9}")
    for things in (1, 2, 3, 4, None):
        own = [row for row in rows if things in (None, len(row[0].things))]
        for column, name in ((1, "shrink"), (2, "classic")):
            near = mean(row[column][0] for row in own)
            starts = mean(row[column][1].starts for row in own)
            minutes = mean(row[column][1].seconds for row in own) / 60
            print(f"{things or 'all':<5}{name:<19}{near:>24.1%}{starts:>8.1f}{minutes:>9.0f}")

    good = mean(near and 2 * ours.starts <= theirs.starts for _, (near, ours), (_, theirs) in rows)
    ratio = sum(row[1][1].starts for row in rows) / sum(row[2][1].starts for row in rows)
    gone = [Simulation(draw_fault(Random(seed))._replace(rate=0), seed).shrink()[0] for seed in seeds[:20]]
    return report(
        [
            (f"{good:.1%} are within twice the least in half the starts (nine in ten)", good >= 0.9),
            at_most("all its starts, against the classic way's", ratio, 0.5),
            ("a fault that does not come again is said to be so", set(gone) == {"does_not_reproduce"}),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
