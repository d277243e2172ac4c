"""Simulated runners for the product's own gate, with a clock. Everything is in logarithms and seconds.

A slowdown of 5% takes 1.05 times as long. Every policy is the default unless a setting says otherwise.
Each metric of each workload has noise of its own, so a whole night has as many chances to go wrong as it can.
"""

import math
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.accept import accepted
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import judge, rounds_of_a_baseline, rounds_of_the_screen
from tokendyno.analysis.gate.memory import Tested, past_of
from tokendyno.analysis.gate.rounds import as_samples
from tokendyno.analysis.planner import Budget, Event, Order, follow
from tokendyno.data.catalog import GATED_BY_DEFAULT
from tokendyno.data.measurement_key import settings_digest
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Case, Hardware, Policy, Target
from tokendyno.data.store.history import read_history
from tokendyno.data.verdicts import CaseResult, Cost, Outcome, Sample, Summary
from tokendyno.data.workload import Workload

RATE, TTFT, TPOT = GATED_BY_DEFAULT
NOISINESS = {RATE: 1, TTFT: 2.5, TPOT: 1}
TARGETS, WORKLOADS = 4, 4  # of a whole night
COST = Cost(start_s=300, round_s=30)
DRIFT_MEMORY_S = 1200
FIRST_NIGHT = datetime(2026, 1, 1, tzinfo=UTC)
TARGET = Target(id="t", name="t", engine="openai", model="m", hardware=Hardware(name="h", accelerator="cpu"))
WORKLOAD = Workload(prompts=1, input_tokens=1, output_tokens=1)
PROVENANCE = Provenance(target=TARGET, device="simulated")
SETTINGS = settings_digest(PROVENANCE)


class Runner(NamedTuple):
    """Deviations. A share of the starts is also slower by a factor between the two of `slow_by`."""

    luck: float
    round: float
    drift: float
    night: float
    slow_share: float = 0
    slow_by: tuple[float, float] = (1, 1)

    def rougher(self, times):
        return self._replace(luck=times * self.luck, round=times * self.round, drift=times * self.drift)


QUIET = Runner(0.003, 0.01, 0, 0.003)
NOISY = Runner(0.01, 0.04, 0.03, 0.04)
LUCKY = Runner(0.04, 0.01, 0, 0.02, slow_share=0.2, slow_by=(1.27, 1.27))
STRAY = Runner(0.02, 0.005, 0, 0.02, slow_share=0.03, slow_by=(1.05, 1.25))
TWO_SPEEDS = QUIET._replace(slow_share=0.2, slow_by=(1.27, 1.27))


class Setting(NamedTuple):
    runner: Runner
    two_devices: bool = False  # so that builds can run side by side
    baseline_starts: int = 5  # none makes it a pull request
    reference: bool = True
    rougher_tonight: float = 1
    cases_in_run: int = TARGETS * WORKLOADS


class Loss(NamedTuple):
    """Of some metrics, in the target's first few workloads."""

    slowdown: float = 0
    metrics: tuple[str, ...] = GATED_BY_DEFAULT
    workloads: int = 1


NO_LOSS = Loss()
CASES = [
    Case(target=TARGET, workload_name=f"w{at}", workload=WORKLOAD, policy=Policy()) for at in range(WORKLOADS)
]


class Night:
    """One target's run. It makes the starts that the gate asks for, and counts their time on each device."""

    def __init__(self, rng, runner, loss=NO_LOSS, number=0):
        self._rng, self._runner = rng, runner
        series = [(case.id, metric) for case in CASES for metric in NOISINESS]
        slowed = [(case.id, metric) for case in CASES[: loss.workloads] for metric in loss.metrics]
        self._losses = dict.fromkeys(slowed, math.log1p(loss.slowdown))
        self._shifts = {one: rng.gauss(0, runner.night) for one in series}
        self._drifts = {one: (0.0, rng.gauss(0, runner.drift)) for one in series}  # as last seen, and when
        self._names, self._clock = (f"{number}-{start}" for start in count()), 0.0
        self.at, self.seconds, self.starts = FIRST_NIGHT + timedelta(days=number), 0.0, 0

    def _wait(self, seconds, devices):
        self._clock += seconds
        self.seconds += seconds * devices

    def _level_now(self, series):
        then, drift = self._drifts[series]
        kept = math.exp((then - self._clock) / DRIFT_MEMORY_S)
        drift = kept * drift + self._rng.gauss(0, self._runner.drift * math.sqrt(1 - kept**2))
        self._drifts[series] = self._clock, drift
        return self._shifts[series] + drift

    def _slowness(self):
        slow = self._rng.random() < self._runner.slow_share
        return math.log(self._rng.uniform(*self._runner.slow_by)) if slow else 0

    def start(self, arms, orders):
        """Gives each case's samples, one for each arm."""
        self._wait(COST.start_s, len(arms))
        self.starts += len(arms)
        engines = [(next(self._names), arm, self._slowness()) for arm in arms]
        return {order.case.id: self._rounds(engines, order) for order in orders}

    def _rounds(self, engines, order):
        """Side by side, engines share the drift, and a round is a quarter as noisy."""
        gauss, runner, together, name = self._rng.gauss, self._runner, len(engines) > 1, order.case.id
        noise = runner.round / (4 if together else 1)
        lucks = [{metric: gauss(0, runner.luck) for metric in NOISINESS} for _ in engines]
        made = [[] for _ in engines]
        while True:
            self._wait(COST.round_s, len(engines))
            levels = {metric: self._level_now((name, metric)) for metric in NOISINESS}
            for (start, arm, slowness), luck, rounds in zip(engines, lucks, made, strict=True):
                values = {}
                for metric, times in NOISINESS.items():
                    loss = slowness + times * (levels[metric] + luck[metric] + gauss(0, noise))
                    loss += self._losses.get((name, metric), 0) if arm == "candidate" else 0
                    values[metric] = 100 * math.exp(-loss if metric == RATE else loss)
                rounds.append(Sample(start=start, at=self.at, arm=arm, values=values, side_by_side=together))
            samples = as_samples(made, GATED_BY_DEFAULT, COST)
            if len(made[0]) >= order.rounds(samples):
                return samples

    def _carry_out(self, request):
        began = self._clock
        samples = self.start(request.sides, request.orders)
        return Event(request.sides, samples, seconds=self._clock - began)

    def accept(self, starts):
        """Gives the baselines, by case id."""
        orders = [Order(case, rounds_of_a_baseline(case)) for case in CASES]
        made = [self.start(["candidate"], orders) for _ in range(starts)]
        results = (_result(case, Outcome.ACCEPTED, [one[case.id][0] for one in made]) for case in CASES)
        return {result.id: accepted(None, result, None, replace=False) for result in results}

    def run(self, setting, baselines, history=None):
        """Gives a result for each case. With no baselines it is a pull request."""
        how = {"reference": setting.reference, "pull_request": not baselines}
        past, obstacle = past_of(CASES, history or {}), "" if setting.two_devices else "there is one device"
        known = {"tested": Tested(settings=SETTINGS), "obstacle": obstacle}
        blanks = [
            ScreenedCase(case, None, baselines.get(case.id), past=past.get(case.id, ()), **known)
            for case in CASES
        ]
        screens = self.start(
            ["candidate"], [Order(one.case, rounds_of_the_screen(one, **how)) for one in blanks]
        )
        screened = [one._replace(screen=screens[one.case.id][0]) for one in blanks]
        policy, alpha = CASES[0].policy, rules.alpha_for(setting.cases_in_run * len(NOISINESS))
        planner = judge(screened, Budget(policy.confirm_starts, policy.confirm_minutes), alpha=alpha, **how)
        judged = follow(planner, self._carry_out).values()
        return [
            _result(case, one.outcome, one.samples, verdicts=one.verdicts, metrics=one.metrics, baseline=old)
            for (case, _, old, *_), one in zip(screened, judged, strict=True)
        ]


def _result(case, outcome, samples, **more):
    return CaseResult(id=case.id, outcome=outcome, case=case, provenance=PROVENANCE, samples=samples, **more)


def baselines_of(rng, setting):
    return Night(rng, setting.runner).accept(setting.baseline_starts) if setting.baseline_starts else {}


def nights(rng, setting, losses, *, accept_green=False):
    """Makes the baselines, and then yields for each loss its night, the results and the history so far."""
    baselines, history = baselines_of(rng, setting), {}
    for number, loss in enumerate(losses, 1):
        night = Night(rng, setting.runner, loss, number)
        results = night.run(setting, baselines, history)
        for name, points in read_history(None, [Summary(started_at=night.at, cases=results)]).items():
            history.setdefault(name, []).extend(points)
        for result in results:
            if accept_green and result.outcome is Outcome.PASS:
                baselines[result.id] = accepted(baselines[result.id], result, None, replace=False)
        yield night, results, history
