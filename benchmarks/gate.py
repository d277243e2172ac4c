"""Drives the product's gate on simulated runners, and charges it minutes.

    python -m benchmarks.gate [--clean 20000] [--slowed 1000] [--seed 0] [--only TEXT]

A start takes 5 minutes and a round half a minute. Unless a row says otherwise, the baseline holds five starts
of one night, there is a reference build, and one metric is gated at 5%. Exits 1 if a target is missed.
"""

import argparse
import math
import random
import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.gate_simulation import LUCKY, METRIC, NOISY, QUIET, STRAY, Night, Runner, case_with, nights
from tokendyno.data.verdicts import Outcome

SLOWDOWNS = (0, 0.05, 0.10, 0.30)
BATCH = 50


class Setting(NamedTuple):
    runner: Runner
    side_by_side: bool = False
    baseline_starts: int = 5  # none makes it a pull request
    reference: bool = True
    rougher_tonight: float = 1
    metrics_in_run: int = 1


SETTINGS = {
    "Quiet GPU": Setting(QUIET),
    "Noisy host": Setting(NOISY),
    "Noisy host, side by side": Setting(NOISY, side_by_side=True),
    "Lucky starts": Setting(LUCKY),
    "Lucky starts, side by side": Setting(LUCKY, side_by_side=True),
    "Stray slow starts": Setting(STRAY),
    "Quiet GPU, a pull request": Setting(QUIET, baseline_starts=0),
    "Quiet GPU, a baseline of one start": Setting(QUIET, baseline_starts=1),
    "Quiet GPU, tonight three times as noisy": Setting(QUIET, rougher_tonight=3),
    "Quiet GPU, no reference build": Setting(QUIET, reference=False),
    "Noisy host, no reference build": Setting(NOISY, reference=False),
    "Quiet GPU, in a run of 300 metrics": Setting(QUIET, metrics_in_run=300),
    "Noisy host, in a run of 300 metrics": Setting(NOISY, metrics_in_run=300),
}
# A setting, a slowdown, a figure, and the least and the most that it may be.
TARGETS = [
    ("Quiet GPU", 0, "regressed", 0, 0.1),
    ("Noisy host", 0, "regressed", 0, 0.1),
    ("Noisy host, side by side", 0, "regressed", 0, 0.1),
    ("Lucky starts", 0, "regressed", 0, 0.2),
    ("Quiet GPU", 0.05, "regressed", 88, 100),
    ("Quiet GPU", 0.05, "minutes", 0, 32),
    ("Quiet GPU", 0, "starts", 0, 1.1),
    ("Noisy host", 0.10, "regressed", 50, 100),
    ("Noisy host, side by side", 0.10, "regressed", 80, 100),
    ("Lucky starts", 0.30, "regressed", 40, 100),
]


def simulate(name, slowdown, seed):
    setting, rng, tally = SETTINGS[name], random.Random(repr((name, slowdown, seed))), Counter()
    case = case_with(side_by_side=setting.side_by_side)
    for _ in range(BATCH):
        stored = setting.baseline_starts
        baseline = Night(rng, setting.runner, case).accept(stored) if stored else None
        night = Night(rng, setting.runner.rougher(setting.rougher_tonight), case, slowdown, 1)
        result = night.run(baseline, reference=setting.reference, metrics_in_run=setting.metrics_in_run)
        (verdict,) = result.verdicts
        low, high = verdict.interval
        tally.update({"trials": 1, result.outcome.value: 1, "starts": result.starts})
        tally["minutes"] += night.seconds / 60
        if result.outcome is not Outcome.ENVIRONMENT_SHIFTED:  # whose interval is of the runner's change
            tally.update({"intervals": 1, "covered": int(low <= 1 / (1 + slowdown) - 1 <= high)})
        if baseline:
            first = result.samples[0].rounds[0] if result.samples[0].rounds else result.samples[0].values
            tally["fixed rule"] += first[METRIC] < 0.95 * statistics.median(baseline.values_of(METRIC))
    return tally


def figures(name, slowdown, trials, seed=0, spread=map):
    """Percentages, but for the mean starts and minutes."""
    batches = math.ceil(trials / BATCH)
    seeds = [(seed, batch) for batch in range(batches)]
    total = sum(spread(simulate, [name] * batches, [slowdown] * batches, seeds), Counter())
    found = Counter({key: 100 * count / total["trials"] for key, count in total.items()})
    found["covered"] = 100 * total["covered"] / total["intervals"]
    for mean in ("starts", "minutes"):
        found[mean] = total[mean] / total["trials"]
    return found


def creep(rng):
    """The week of the first red night, while 1% is lost each week and every green night is accepted."""
    slowdowns = [1.01 ** (night // 7 + 1) - 1 for night in range(7 * 13)]
    results = nights(rng, QUIET, slowdowns, accept_green=True, keep_history=rng.random() < 0.5)
    return next((night // 7 + 1 for night, result in enumerate(results) if result.outcome.red), math.inf)


def standing_loss(rng, slowdown):
    """Over 30 nights: the mean starts after the first, and how often a red night was followed by a pass."""
    results = list(nights(rng, QUIET, [slowdown] * 30))
    decided = [result.outcome for result in results if not result.outcome.undecided]
    flaps = sum(old.red and not new.red for old, new in pairwise(decided))
    return statistics.mean(result.starts for result in results[1:]), flaps


def thin_baseline(rng):
    """Whether a 5% loss is flagged with a baseline of one start, after two weeks of history."""
    *_, last = nights(rng, QUIET, [0] * 14 + [0.05], baseline_starts=1)
    return last.outcome is Outcome.REGRESSED


def lost_gain(rng):
    """Whether 10% is missed that was lost from a 15% gain which nobody accepted."""
    *_, last = nights(rng, QUIET, [1 / 1.15 - 1] * 3 + [1.10 / 1.15 - 1])
    return last.outcome is Outcome.REGRESSED


def over_many_nights(trials, seed=0):
    """Rows of what is measured, its value, and the least and the most that it may be."""
    rngs = [random.Random(repr((seed, trial))) for trial in range(trials)]
    yield "A creep of 1% a week: the latest week in which it went red", max(map(creep, rngs)), 0, 8
    for slowdown, most_starts in ((0.04, 2.5), (0.10, 1.2)):
        starts, flaps = zip(*(standing_loss(rng, slowdown) for rng in rngs), strict=True)
        yield f"A standing {slowdown:.0%} loss: starts a night", statistics.mean(starts), 0, most_starts
        yield f"A standing {slowdown:.0%} loss: returns to green in 30 nights", statistics.mean(flaps), 0, 0.2
    yield "A baseline of one start and a history: % flagged at 5%", _share(thin_baseline, rngs), 70, 100
    yield "10% lost from a gain of 15% that nobody accepted: % flagged", _share(lost_gain, rngs), 90, 100


def _share(flagged, rngs):
    return 100 * statistics.mean(map(flagged, rngs))


def _row(name, clean, *slowed):
    undecided = clean["inconclusive"] + clean["environment_shifted"]
    cells = [
        f"{clean['regressed']:.3f}%",
        f"{undecided:.0f}%",
        f"{clean['starts']:.2f}",
        f"{clean['minutes']:.0f}",
    ]
    cells += [f"{one['regressed']:.0f}% ({one['minutes']:.0f})" for one in slowed]
    covered = statistics.mean(one["covered"] for one in (clean, *slowed))
    return f"| {name} | {' | '.join(cells)} | {covered:.0f}% | {clean['fixed rule']:.1f}% |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clean", type=int, default=20_000, help="trials of unchanged code")
    parser.add_argument("--slowed", type=int, default=1000, help="trials of each slowdown")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the settings whose name holds this text")
    args = parser.parse_args()
    print(
        "| Runner | False alarms | Undecided | Starts | Minutes | 5% | 10% | 30% | Covered | Fixed 5% rule |"
    )
    print("|---" * 10 + "|")
    checks = []
    with ProcessPoolExecutor() as pool:
        for name in (name for name in SETTINGS if args.only in name):
            own = [target for target in TARGETS if target[0] == name]
            fewer = 1 if own else 4  # rows without a target get fewer trials
            trials = {one: (args.slowed if one else args.clean) // fewer for one in SLOWDOWNS}
            found = {one: figures(name, one, trials[one], args.seed, pool.map) for one in SLOWDOWNS}
            print(_row(name, *found.values()), flush=True)
            checks += [(f"{name}, {one:.0%}: {key}", found[one][key], *ends) for _, one, key, *ends in own]
    if args.only in "many nights":
        checks += over_many_nights(max(1, args.slowed // 10), args.seed)
    print("\nTargets")
    for what, value, least, most in checks:
        bound = f"at least {least}" if least else f"at most {most}"
        print(f"  {'met' if least <= value <= most else 'MISSED':<8}{what:<64}{value:8.4g}   {bound}")
    return any(not least <= value <= most for _, value, least, most in checks)


if __name__ == "__main__":
    sys.exit(main())
