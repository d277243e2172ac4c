"""Drives tokendyno's own search, git bisect and git-bayesect over the same simulated histories.

    uv run --with git-bayesect==1.2 python benchmarks/bisect_search.py

A start's logarithm is normal, and 3% of starts are 5 to 25% slower besides. A build costs three starts.
The peers are told the true levels and cut halfway between them; tokendyno has to measure the ends and
choose between crash and metric, and "does not reproduce" counts as not right.
A two-level runner switches between its levels by chance before each start, as a Markov chain.
Starts and builds are means, without the ends.
Exits 1 if a target is missed.
"""

import argparse
import importlib.util
import math
import random
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from statistics import mean, median
from typing import NamedTuple

from tokendyno.analysis.planner import follow
from tokendyno.data.bisection import CRASH, Probe, Revision
from tokendyno.data.evidence import Crash
from tokendyno.jobs.bisect.search import Search

METRIC = "tpot_ms.p50"
BUDGET = 200  # starts, as `tokendyno bisect` has by default
START_S, BUILD_S = 60, 180
NOW = datetime(2026, 1, 1, tzinfo=UTC)
MOST_WRONG = 0.06
MOST_WRONG_ON_TWO_LEVELS = 0.05
LEAST_RIGHT_IF_LARGE = 0.95  # for a slowdown of 30% on two levels: naming nobody is no way out


@dataclass(frozen=True)
class Setting:
    commits: int
    noise: float = 0
    slowdown: float = 0
    crash_rates: tuple[float, float] | None = None
    unbuildable: float = 0
    culprits: int = 1  # they share the slowdown equally
    drift: float = 0  # the runner slows by this much at some point of the search
    level_gap: float = 0  # the runner moves between two levels that are this far apart
    stay: float = 0  # the mean number of starts before it moves again
    target: tuple[float, float, float] | None = None  # least right, most starts, most builds


SETTINGS = {
    "64, 1% noise, 3% slower": Setting(64, 0.01, 0.03, target=(0.95, 20, 7)),
    "64, 2% noise, 5% slower": Setting(64, 0.02, 0.05, target=(0.95, 20, 7)),
    "256, 2% noise, 5% slower": Setting(256, 0.02, 0.05, target=(0.95, 26, 9)),
    "256, 5% noise, 12.5% slower": Setting(256, 0.05, 0.125, target=(0.95, 26, 9)),
    "64, 2% noise, 30% slower": Setting(64, 0.02, 0.30, target=(0.95, 20, 7)),
    "64, crashes 0 to 30%": Setting(64, crash_rates=(0, 0.3), target=(0.93, 70, 8)),
    "64, crashes 0 to 100%": Setting(64, crash_rates=(0, 1)),
    "64, crashes 10 to 50%": Setting(64, crash_rates=(0.1, 0.5)),
    "64, crashes 30% throughout": Setting(64, crash_rates=(0.3, 0.3), culprits=0),
    "256, 5% noise, 10% slower": Setting(256, 0.05, 0.10),
    "64, 2% noise, 2% slower": Setting(64, 0.02, 0.02),
    "64, 5% noise, 2% slower": Setting(64, 0.05, 0.02),
    "64, 2% noise, no change": Setting(64, 0.02, culprits=0),
    "64, 2% noise, 5% slower, 10% unbuildable": Setting(64, 0.02, 0.05, unbuildable=0.1),
    "64, 2% noise, two of 2.5%": Setting(64, 0.02, 0.05, culprits=2),
    "64, 2% noise, two of 5%": Setting(64, 0.02, 0.10, culprits=2),
    "64, 2% noise, two of 15%": Setting(64, 0.02, 0.30, culprits=2),
    "64, 2% noise, 5% slower, runner drifts 5%": Setting(64, 0.02, 0.05, drift=0.05),
}
TWO_LEVELS = {
    f"levels {gap:.0%} apart, stay {stay}, {slowdown:.0%} slower": Setting(
        commits=64,
        noise=0.02,
        slowdown=slowdown,
        culprits=1 if slowdown else 0,
        level_gap=gap,
        stay=stay,
        target=(LEAST_RIGHT_IF_LARGE, 20, 7) if slowdown == 0.30 else None,
    )
    for gap in (0.05, 0.12)
    for stay in (3, 6, 15)
    for slowdown in (0, 0.05, 0.10, 0.30)
}
AGAINST_PEERS = (
    "64, 2% noise, 5% slower",
    "256, 5% noise, 12.5% slower",
    "64, 2% noise, 30% slower",
    "64, 2% noise, 2% slower",
    "64, crashes 0 to 30%",
    "64, crashes 10 to 50%",
    "64, 2% noise, two of 5%",
    "64, 2% noise, 5% slower, runner drifts 5%",
)


class History:
    """Commit 0 is good and the last is bad. Counts what a method spends."""

    def __init__(self, setting, seed):
        self.setting, self.random = setting, random.Random(seed)
        self.last = setting.commits
        self.culprits = self.random.sample(range(1, self.last + 1), setting.culprits)
        self.broken = {one for one in range(1, self.last) if self.random.random() < setting.unbuildable}
        self.drifts_after = self.random.randint(1, 15)
        self.runner_slow = bool(setting.stay) and self.random.random() < 0.5
        self.built, self.starts, self.end_starts = set(), 0, 0
        self.confidence = 0  # that tokendyno stated for the commit it named

    def start(self, commit):
        """The logarithm of the slowdown, or whether it crashed. None if the commit cannot be built."""
        setting, inner = self.setting, 0 < commit < self.last
        if inner:
            self.built.add(commit)
        if commit in self.broken:
            return None
        self.starts += inner
        self.end_starts += not inner
        share = sum(commit >= culprit for culprit in self.culprits) / max(setting.culprits, 1)
        if setting.crash_rates:
            return self.random.random() < setting.crash_rates[share > 0]
        wild = self.random.uniform(0.05, 0.25) if self.random.random() < 0.03 else 0
        drift = setting.drift if self.starts > self.drifts_after else 0
        if setting.stay and self.random.random() < 1 / setting.stay:
            self.runner_slow = not self.runner_slow
        level = setting.level_gap if self.runner_slow else 0
        return share * setting.slowdown + self.random.gauss(0, setting.noise) + wild + drift + level

    def steady(self):
        """What a start that survives measures, where the change is a crash."""
        return {METRIC: math.exp(self.random.gauss(0, 0.02))}

    def looks_bad(self, commit, repeats):
        if commit in self.broken:
            return self.start(commit)
        if self.setting.crash_rates:
            return any(self.start(commit) for _ in range(repeats))
        return median(self.start(commit) for _ in range(repeats)) > self.setting.slowdown / 2


def tokendyno(history):
    def measure(wanted):
        revision = wanted.revision.name
        if history.starts + history.end_starts >= BUDGET:
            return None
        result = history.start(int(revision))
        if result is None:
            return Probe(revision=revision, at=NOW, skipped="does not build")
        if history.setting.crash_rates:
            seen = {"crash": Crash(kind="engine_death", line="")} if result else {"values": history.steady()}
        else:
            seen = {"values": {METRIC: math.exp(result)}}
        return Probe(revision=revision, at=NOW, start_s=START_S, build_s=BUILD_S, **seen)

    line = [Revision(name=str(commit)) for commit in range(history.last + 1)]
    result = follow(Search(line, [CRASH, METRIC]).plan(), measure)
    if result.ending != "found":
        return None
    history.confidence = result.confidence
    return result.candidates[0]


def git_bisect(history, repeats):
    """What `git bisect run` does on a linear history, with the median of some repeats, or any crash."""
    good, bad, skipped = 0, history.last, set()
    while left := [commit for commit in range(good + 1, bad) if commit not in skipped]:
        commit = min(left, key=lambda one: abs(one - (good + bad) / 2))
        verdict = history.looks_bad(commit, repeats)
        if verdict is None:
            skipped.add(commit)
        else:
            good, bad = (good, commit) if verdict else (commit, bad)
    return bad if bad - good == 1 else None


def git_bayesect(history):
    """Its own Bisector, to its default confidence. Index 0 is the newest commit."""
    import numpy as np
    from git_bayesect import Bisector

    bisector = Bisector(np.ones(history.last))
    with np.errstate(all="ignore"):
        for _ in range(BUDGET):
            index = bisector.select()
            bisector.record(index, history.looks_bad(history.last - index, 1))
            if bisector.distribution.max() >= 0.95:
                return history.last - int(bisector.distribution.argmax())
    return None


PEERS = {
    "git bisect": partial(git_bisect, repeats=1),
    "3 repeats": partial(git_bisect, repeats=3),
    "5 repeats": partial(git_bisect, repeats=5),
    "git-bayesect": git_bayesect,
}


class Score(NamedTuple):
    """Means over the histories of one setting."""

    right: float
    wrong: float
    starts: float
    builds: float
    end_starts: float
    confidence: float  # counts as 0 where no commit was named


def simulate(method, name, seed, trials):
    setting = (SETTINGS | TWO_LEVELS)[name]
    scores = []
    for trial in range(trials):
        history = History(setting, f"{seed} {name} {trial}")
        named = method(history)
        right = named in history.culprits
        wrong = named is not None and not right
        spent = history.starts, len(history.built), history.end_starts
        scores.append(Score(right, wrong, *spent, history.confidence))
    return Score(*map(mean, zip(*scores, strict=True)))


def meets_target(score, setting):
    least_right, most_starts, most_builds = setting.target or (0, math.inf, math.inf)
    most_wrong = MOST_WRONG_ON_TWO_LEVELS if setting.stay else MOST_WRONG
    accurate = score.right >= least_right and score.wrong <= most_wrong
    return accurate and score.starts <= most_starts and score.builds <= most_builds


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells):
    print()
    print_row(*cells)
    print("|---" + "|--:" * (len(cells) - 1) + "|")


def score_tokendyno(title, settings, args):
    """Prints a table, and gives the names of the settings that missed their target."""
    names = [name for name in settings if args.only in name]
    if not names:
        return []
    print_head(title, "Right", "Wrong", "Starts", "Builds", "Starts of the ends")
    scores = {}
    for name in names:
        score = scores[name] = simulate(tokendyno, name, args.seed, args.trials)
        costs = (f"{cost:.1f}" for cost in (score.starts, score.builds, score.end_starts))
        print_row(name, f"{score.right:.1%}", f"{score.wrong:.1%}", *costs)
    total = Score(*map(sum, zip(*scores.values(), strict=True)))
    named = total.right + total.wrong
    if named:
        right, stated = total.right / named, total.confidence / named
        print(f"\nOf the commits named, {right:.1%} were right, at a mean stated confidence of {stated:.1%}.")
    return [name for name in names if not meets_target(scores[name], settings[name])]


def score_peers(args):
    names = [name for name in AGAINST_PEERS if args.only in name]
    if not names:
        return
    peers = dict(PEERS)
    if not importlib.util.find_spec("git_bayesect"):
        print("\ngit-bayesect is not installed, so its column is left out.")
        del peers["git-bayesect"]
    print_head("Right (starts)", *peers)
    for name in names:
        scores = [simulate(peer, name, args.seed, args.trials) for peer in peers.values()]
        print_row(name, *(f"{score.right:.1%} ({score.starts:.0f})" for score in scores))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the settings whose name holds this text")
    args = parser.parse_args()

    missed = score_tokendyno("Commits and change", SETTINGS, args)
    missed += score_tokendyno("Two-level runner and change", TWO_LEVELS, args)
    score_peers(args)
    print(f"\nMissed: {'; '.join(missed)}" if missed else "\nEvery target is met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
