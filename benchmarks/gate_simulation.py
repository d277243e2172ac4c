"""Simulated runners for the product's own gate, with a clock. Everything is in logarithms and seconds.

A slowdown of 5% takes 1.05 times as long. Every policy is the default unless a setting says otherwise.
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
from tokendyno.analysis.planner import Budget, Event, follow
from tokendyno.data.measurement_key import settings_digest
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Case, Hardware, Policy, Target, Workload
from tokendyno.data.store.history import read_history
from tokendyno.data.verdicts import CaseResult, Cost, Outcome, Sample, Summary

METRIC = "output_tokens_per_s"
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


class Night:
    """One run on a runner. It makes the starts that the gate asks for, and counts their time."""

    def __init__(self, rng, runner, case, slowdown=0.0, number=0):
        self._rng, self._runner, self._case = rng, runner, case
        self._losses = {"reference": 0.0, "candidate": math.log1p(slowdown)}
        self._shift, self._drift = rng.gauss(0, runner.night), rng.gauss(0, runner.drift)
        self._names = (f"{number}-{start}" for start in count())
        self.at, self.seconds = FIRST_NIGHT + timedelta(days=number), 0.0

    def _wait(self, seconds):
        kept = math.exp(-seconds / DRIFT_MEMORY_S)
        self._drift = kept * self._drift + self._rng.gauss(0, self._runner.drift * math.sqrt(1 - kept**2))
        self.seconds += seconds

    def _luck(self):
        runner, luck = self._runner, self._rng.gauss(0, self._runner.luck)
        slow = self._rng.random() < runner.slow_share
        return luck + math.log(self._rng.uniform(*runner.slow_by)) if slow else luck

    def start(self, arms, rounds_wanted):
        """Side by side, engines start at once and share the drift, and a round is a quarter as noisy."""
        self._wait(COST.start_s)
        together = len(arms) > 1
        noise = self._runner.round / (4 if together else 1)
        engines = [(next(self._names), arm, self._losses[arm] + self._luck(), []) for arm in arms]
        while True:
            self._wait(COST.round_s)
            for name, arm, level, rounds in engines:
                loss = level + self._shift + self._drift + self._rng.gauss(0, noise)
                values = {METRIC: 100 * math.exp(-loss)}
                rounds.append(Sample(start=name, at=self.at, arm=arm, values=values, side_by_side=together))
            samples = as_samples([rounds for *_, rounds in engines], [METRIC], COST)
            if len(rounds) >= rounds_wanted(samples):
                return samples

    def _carry_out(self, request):
        began = self.seconds
        samples = self.start(request.sides, request.orders[0].rounds)
        return Event(request.sides, {self._case.id: samples}, seconds=self.seconds - began)

    def _result(self, outcome, samples, **more):
        case = self._case
        return CaseResult(
            id=case.id, outcome=outcome, case=case, provenance=PROVENANCE, samples=samples, **more
        )

    def accept(self, starts):
        wanted = rounds_of_a_baseline(self._case)
        samples = [self.start(["candidate"], wanted)[0] for _ in range(starts)]
        return accepted(None, self._result(Outcome.ACCEPTED, samples), None, replace=False)

    def run(self, baseline, *, reference=True, history=None, metrics_in_run=1):
        """With no baseline it is a pull request."""
        case, how = self._case, {"reference": reference, "pull_request": baseline is None}
        past, plans = past_of([case], history or {}).get(case.id, ()), []
        known = {"past": past, "tested": Tested(settings=SETTINGS)}

        def screen_rounds(live):
            plans[:] = plans or [rounds_of_the_screen(ScreenedCase(case, live[0], baseline, **known), **how)]
            return plans[0](live)

        (screen,) = self.start(["candidate"], screen_rounds)
        budget = Budget(case.policy.confirm_starts, case.policy.confirm_minutes)
        screened = ScreenedCase(case, screen, baseline, **known)
        planner = judge([screened], budget, alpha=rules.alpha_for(metrics_in_run), **how)
        (judged,) = follow(planner, self._carry_out).values()
        found = {"verdicts": judged.verdicts, "metrics": judged.metrics, "baseline": baseline}
        return self._result(judged.outcome, judged.samples, starts=judged.starts, **found)


def case_with(**policy):
    return Case(
        target=TARGET, workload_name="w", workload=WORKLOAD, policy=Policy(metrics=[METRIC], **policy)
    )


def nights(rng, runner, slowdowns, *, baseline_starts=5, accept_green=False, keep_history=True):
    """Yields the result of one night for each slowdown, after a night that made the baseline."""
    case, history = case_with(), {}
    baseline = Night(rng, runner, case).accept(baseline_starts)
    for number, slowdown in enumerate(slowdowns, 1):
        night = Night(rng, runner, case, slowdown, number)
        result = night.run(baseline, history=history)
        if keep_history:
            tonight = read_history(None, [Summary(started_at=night.at, cases=[result])])
            history.setdefault(case.id, []).extend(tonight[case.id])
        if accept_green and result.outcome is Outcome.PASS:
            baseline = accepted(baseline, result, None, replace=False)
        yield result
