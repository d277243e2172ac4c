"""Drives the product's gate through whole nights on simulated runners, and charges it device minutes.

    python -m benchmarks.gate [--scale 1] [--seed 0] [--only TEXT]

A night has 4 targets, 4 workloads and 3 metrics, at the defaults. A start takes 5 minutes and a round half a
minute. Targets share nothing but the run's demand for proof, so each is simulated by itself. Unless a row
says otherwise, the baseline holds five starts of one night, there is a reference build, and there is no
history. Exits 1 if a target is missed.
"""

import argparse
import math
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import gate_simulation as simulation
from benchmarks.gate_simulation import (
    COST,
    NO_LOSS,
    RATE,
    TPOT,
    TTFT,
    WORKLOADS,
    Loss,
    Night,
    Setting,
    nights,
)
from benchmarks.targets import at_least, at_most, report
from tokendyno.analysis.gate.case_state import state_after
from tokendyno.data.verdicts import Outcome

BATCH = 10  # nights that share a baseline
LEAST_MINUTES = simulation.TARGETS * (COST.start_s + WORKLOADS * COST.round_s) / 60
SETTINGS = {
    "Quiet GPU": Setting(simulation.QUIET),
    "Quiet GPU, two devices": Setting(simulation.QUIET, two_devices=True),
    "Quiet GPU, 300 cases": Setting(simulation.QUIET, cases_in_run=300),
    "Quiet GPU, a pull request": Setting(simulation.QUIET, baseline_starts=0),
    "Quiet GPU, a baseline of one start": Setting(simulation.QUIET, baseline_starts=1),
    "Quiet GPU, tonight three times as noisy": Setting(simulation.QUIET, rougher_tonight=3),
    "Quiet GPU, no reference": Setting(simulation.QUIET, reference=False),
    "Noisy host": Setting(simulation.NOISY),
    "Noisy host, two devices": Setting(simulation.NOISY, two_devices=True),
    "Noisy host, no reference": Setting(simulation.NOISY, reference=False),
    "Lucky starts": Setting(simulation.LUCKY),
    "Stray slow starts": Setting(simulation.STRAY),
    "Two speeds": Setting(simulation.TWO_SPEEDS),
}
CURVE = {f"{one:.0%}": Loss(one) for one in (0.03, 0.04, 0.06, 0.10, 0.30)} | {
    "6% in TPOT": Loss(0.06, (TPOT,)),
    "15% in TTFT": Loss(0.15, (TTFT,)),
}


def single_nights(name, loss, seed):
    """Counts over one batch. What concerns a loss is counted on the first workload, which has it."""
    setting, rng, tally = SETTINGS[name], random.Random(repr((name, loss, seed))), Counter()
    baselines = simulation.baselines_of(rng, setting)
    for _ in range(BATCH):
        night = Night(rng, setting.runner.rougher(setting.rougher_tonight), loss, 1)
        results = night.run(setting, baselines)
        first, minutes = results[0], night.seconds / 60
        tally.update(trials=1, minutes=minutes, starts=night.starts, red=first.outcome.red)
        tally["any red"] += any(result.outcome.red for result in results)
        tally["any undecided"] += any(result.outcome.undecided for result in results)
        tally["undecided"] += sum(result.outcome.undecided for result in results) / WORKLOADS
        own_s = sum(COST.start_s + COST.round_s * max(1, len(one.rounds)) for one in first.samples)
        tally["red within 18 minutes"] += first.outcome.red and own_s <= 18 * 60
        tally["shown"] += first.outcome is Outcome.PASS and any(one.proved for one in first.verdicts)
        rate, truth = first.verdicts[0], 1 / (1 + loss.slowdown * (RATE in loss.metrics)) - 1
        of_the_runner = rate.outcome is Outcome.ENVIRONMENT_SHIFTED
        tally["covered"] += of_the_runner or rate.interval[0] <= truth <= rate.interval[1]
    return tally


def fortnight(name, loss, seed):
    """Counts over one target's 14 nights, with a history."""
    rng, tally = random.Random(repr((name, loss, seed))), Counter(trials=1)
    red, due, decided = set(), set(), []
    for number, (night, results, history) in enumerate(nights(rng, SETTINGS[name], [loss] * 14), 1):
        red |= {
            (one.id, verdict.metric) for one in results for verdict in one.verdicts if verdict.outcome.red
        }
        due |= {one.id for one in results if one.outcome.red or state_after(history[one.id]).stays_undecided}
        decided += [] if results[0].outcome.undecided else [results[0].outcome]
        tally["minutes"] += night.seconds / 60 / 14
        tally["later starts"] += night.starts / 7 if number > 7 else 0
        tally["any undecided"] += any(one.outcome.undecided for one in results) / 14
        tally[f"red by night {number}"] += Outcome.REGRESSED in decided
    tally["red metrics"] += len(red) / (WORKLOADS * len(simulation.NOISINESS))
    tally["issues"] += len(due) / WORKLOADS
    tally["any issue"] += bool(due)
    tally["shown"] += any(one.proved for one in results[0].verdicts)
    tally["returns to green"] += sum(old.red and not new.red for old, new in pairwise(decided))
    return tally


def figures(simulate, name, loss, batches, seed=0, spread=map):
    """The mean of each count, for one target."""
    seeds = [(seed, batch) for batch in range(math.ceil(batches))]
    total = sum(spread(partial(simulate, name, loss), seeds), Counter())
    return Counter({key: count / total["trials"] for key, count in total.items()})


def creep(seed):
    """The week of the first red night, while 1% is lost each week and every green night is accepted."""
    losses = [Loss(1.01 ** (night // 7 + 1) - 1) for night in range(7 * 13)]
    made = nights(random.Random(repr(seed)), SETTINGS["Quiet GPU"], losses, accept_green=True)
    return next((at // 7 + 1 for at, (_, results, _) in enumerate(made) if results[0].outcome.red), math.inf)


def of_a_night(share, name):
    """The chance that at least one of a night's targets shows what this share of targets does."""
    return 1 - (1 - share) ** (SETTINGS[name].cases_in_run / WORKLOADS)


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def unchanged_nights(measure, names):
    heading(
        "Unchanged",
        "Minutes",
        "Nights with a red case",
        "With an undecided one",
        "Cases undecided",
        "Covered",
    )
    for name in names:
        large = SETTINGS[name].cases_in_run == 300
        held = name in ("Quiet GPU", "Quiet GPU, two devices") or large
        found = measure(single_nights, name, NO_LOSS, 8000 if large else 1200 if held else 200)
        minutes = found["minutes"] * SETTINGS[name].cases_in_run / WORKLOADS
        red, undecided = (of_a_night(found[key], name) for key in ("any red", "any undecided"))
        shares = f"{red:.2%}", f"{undecided:.1%}", f"{found['undecided']:.1%}", f"{found['covered']:.0%}"
        row(name, f"{minutes:.0f}", *shares)
        if held:
            times = simulation.TARGETS * found["minutes"] / LEAST_MINUTES
            yield at_most(f"{name}: times the least cost", times, 1.3)
            yield at_most(f"{name}: % of nights undecided", 100 * undecided, 2)
            yield at_most(f"{name}: red nights in 300", 300 * red, 1)


def curves(measure, names):
    heading("Red (the target's minutes)", *CURVE, "Covered")
    for name in names:
        held = name in ("Quiet GPU", "Quiet GPU, two devices")
        found = {key: measure(single_nights, name, loss, 100 if held else 30) for key, loss in CURVE.items()}
        covered = sum(one["covered"] for one in found.values()) / len(found)
        row(name, *(f"{one['red']:.0%} ({one['minutes']:.0f})" for one in found.values()), f"{covered:.0%}")
        if not held:
            continue
        everywhere = measure(single_nights, name, Loss(0.03, workloads=WORKLOADS), 200)["any red"]
        yield at_most(f"{name}: % red at 3%", 100 * found["3%"]["red"], 1)
        yield at_most(f"{name}: % of nights red at 3% in every case", 100 * of_a_night(everywhere, name), 1)
        yield at_least(f"{name}: % red at 6%", 100 * found["6%"]["red"], 90)
        yield at_least(f"{name}: % red at 15% in TTFT alone", 100 * found["15% in TTFT"]["red"], 95)
        yield at_least(
            f"{name}: % red at 30% within 18 minutes", 100 * found["30%"]["red within 18 minutes"], 90
        )


def fortnights(measure, names):
    losses = {"unchanged": NO_LOSS, "3%": Loss(0.03), "8%": Loss(0.08)}
    heading(
        "A fortnight",
        "Loss",
        "Red by night 1, 7, 14",
        "Minutes",
        "Starts in week 2",
        "Back to green",
        "Shown",
    )
    for name in names:
        found = {
            key: measure(fortnight, name, loss, 200 if loss == NO_LOSS else 100)
            for key, loss in losses.items()
        }
        for key, one in found.items():
            red = ", ".join(f"{one[f'red by night {night}']:.0%}" for night in (1, 7, 14))
            means = (f"{one[mean]:.2f}" for mean in ("later starts", "returns to green"))
            row(name, key, red, f"{one['minutes']:.0f}", *means, f"{one['shown']:.0%}")
        same = found["unchanged"]
        yield at_least(f"{name}: % red within 14 nights at 8%", 100 * found["8%"]["red by night 14"], 95)
        yield at_most(f"{name}: % of unchanged fortnights red, a metric", 100 * same["red metrics"], 2)
        yield at_most(f"{name}: % with an issue, a case", 100 * same["issues"], 5)
        yield at_most(f"{name}: % with an issue, all cases", 100 * of_a_night(same["any issue"], name), 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="so many times the usual trials")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--only", default="", help="the rows whose table and name hold this, as in `curve Noisy`"
    )
    args = parser.parse_args()
    lasting = ["Quiet GPU", "Noisy host", "Noisy host, two devices"]
    tables = {
        "unchanged": (unchanged_nights, SETTINGS),
        "curve": (curves, SETTINGS),
        "fortnight": (fortnights, lasting),
    }
    targets = []
    with ProcessPoolExecutor() as pool:

        def measure(simulate, name, loss, batches):
            return figures(
                simulate, name, loss, args.scale * batches, args.seed, partial(pool.map, chunksize=4)
            )

        for title, (table, names) in tables.items():
            if chosen := [name for name in names if args.only in f"{title} {name}."]:
                targets += table(measure, chosen)
        if args.only in "creep":
            weeks = pool.map(creep, [(args.seed, trial) for trial in range(math.ceil(40 * args.scale))])
            targets.append(
                at_most("A creep of 1% a week: the latest week in which it went red", max(weeks), 8)
            )
    return report(targets)


if __name__ == "__main__":
    sys.exit(main())
