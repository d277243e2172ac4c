"""How well steps are found: `python benchmarks/steps.py [FOLDER]`.

FOLDER holds a real series with marked steps: `tigerbeetle.json`, TigerBeetle's results in Nyrkiö's format,
and `labels.json` with `metric`, `hand_marked`, `single_point_outlier` and `tolerance`.
Without FOLDER, simulated series are used.
"""

import json
import sys
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from tokendyno.analysis.steps import find_steps
from tokendyno.data.launch import Build
from tokendyno.data.nights import Point
from tokendyno.data.verdicts import Outcome

METRIC = "output_tokens_per_s"
FIRST_NIGHT = datetime(2026, 1, 1, tzinfo=UTC)
TRIALS = 200


def steps_of(values: Iterable[float]) -> dict[int, float]:
    """The size of each step, by the position of the first value after it."""
    points = [
        Point(FIRST_NIGHT + timedelta(days=night), Outcome.PASS, {METRIC: value}, Build(), 0, "")
        for night, value in enumerate(values)
    ]
    return {(s.first_after.at - FIRST_NIGHT).days: s.after / s.before - 1 for s in find_steps(points, METRIC)}


def simulate() -> None:
    """A night's and a start's deviation are both `noise`, and 3% of starts are 5 to 25% slower."""
    random = np.random.default_rng(1)
    print("nights  noise  flat series with a step  10% step found after 5 nights  after 20")
    for nights, noise in [(nights, noise) for nights in (60, 365) for noise in (0.01, 0.02, 0.05)]:
        shape = (TRIALS, nights)
        slow = np.where(random.random(shape) < 0.03, random.uniform(0.75, 0.95, shape), 1)
        flat = np.exp(random.normal(0, noise * 2**0.5, shape)) * slow
        false = np.mean([bool(steps_of(series)) for series in flat.tolist()])
        found = []
        for at in (nights - 5, nights - 20):
            stepped = (flat * np.where(np.arange(nights) >= at, 0.9, 1)).tolist()
            found.append(np.mean([any(abs(step - at) <= 2 for step in steps_of(one)) for one in stepped]))
        print(f"{nights:6} {noise:6.0%} {false:24.1%} {found[0]:30.0%} {found[1]:9.0%}", flush=True)


def simulate_two_speeds(nights: int = 300) -> None:
    """Each night comes up at 33 or at 26 tokens/s by chance, and varies by `noise` besides."""
    random = np.random.default_rng(2)
    print("\nslow nights  noise  flat series with a step  steps a series  10% step found after 20 nights")
    for share, noise in [(share, noise) for share in (0.2, 0.5) for noise in (0.01, 0.02, 0.04)]:
        shape = (TRIALS, nights)
        flat = np.where(random.random(shape) < share, 26, 33) * np.exp(random.normal(0, noise, shape))
        false = np.array([len(steps_of(series)) for series in flat.tolist()])
        at = nights - 20
        stepped = (flat * np.where(np.arange(nights) >= at, 0.9, 1)).tolist()
        found = np.mean([any(abs(step - at) <= 2 for step in steps_of(one)) for one in stepped])
        print(f"{share:11.0%} {noise:6.0%} {np.mean(false > 0):24.1%} {false.mean():15.2f} {found:31.0%}")


def check_marked(folder: Path) -> bool:
    labels = json.loads((folder / "labels.json").read_text())
    runs = sorted(json.loads((folder / "tigerbeetle.json").read_text()), key=lambda run: run["timestamp"])
    found = steps_of(m["value"] for run in runs for m in run["metrics"] if m["name"] == labels["metric"])
    print(f"steps in {len(runs)} runs:", ", ".join(f"{at} ({size:+.1%})" for at, size in found.items()))
    right = True
    for mark in labels["hand_marked"]:
        spike = mark in labels["single_point_outlier"]
        reported = any(abs(at - mark) <= labels["tolerance"] for at in found)
        print(f"{'spike' if spike else 'step'} at {mark}: {'reported' if reported else 'not reported'}")
        right &= reported != spike
    return right


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(0 if check_marked(Path(sys.argv[1])) else 1)
    simulate()
    simulate_two_speeds()
