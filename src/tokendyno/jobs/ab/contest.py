"""The planner of `ab`: which variants of one case start next, until the race is decided."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokendyno.analysis.gate.company import crash_in_company
from tokendyno.analysis.gate.race import Race
from tokendyno.analysis.gate.rules import Need
from tokendyno.analysis.metrics import load_values
from tokendyno.analysis.planner import Budget, Event, Measure, Order, Planner, Result
from tokendyno.analysis.sample import unmet_requirement
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.capacity import steps_in
from tokendyno.data.catalog import HIGHEST_GOOD_LOAD
from tokendyno.data.options import RunOptions
from tokendyno.data.ranking import CURRENT, RankedVariant, Ranking
from tokendyno.data.specs import Case
from tokendyno.data.store.results import read_record
from tokendyno.data.verdicts import Outcome, Sample, medians
from tokendyno.engines import ENGINES
from tokendyno.jobs.ab.changes import Change, names_of
from tokendyno.jobs.run import variants
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.executor import Executor
from tokendyno.jobs.run.next_steps import shown_path
from tokendyno.jobs.run.prepare import HardwareAbsent, device_for
from tokendyno.jobs.run.variants import Side
from tokendyno.launch.runtimes import runtime_of
from tokendyno.matrix.secrets import hide_secrets_of
from tokendyno.measure.side_by_side import obstacle


def sides_of(case: Case, changes: list[Change], progress: Progress) -> dict[str, Side]:
    """By name, the target as it stands first. Whatever can fail without a start fails here."""
    target = case.target
    if not runtime_of(target).launches:
        raise InputError(f"{target.id} is a running server, so it cannot be varied", "choose another --case")
    targets = [change.applied_to(target) for change in changes]
    hide_secrets_of([case.replace(target=one) for one in targets])
    for one in targets:
        ENGINES[one.engine].check(one, [case.workload])
    try:
        device_for(target, asked=True)
    except HardwareAbsent as absent:
        raise RunnerError(f"{case.id} {absent}", "run this where the case can run") from None
    current = variants.candidate(target, RunOptions(), None, progress)
    sides = {CURRENT: Side(current, name=CURRENT)}
    for name, change, one in zip(names_of(changes, CURRENT), changes, targets, strict=True):
        variant = current._replace(target=one)
        if change.kind == "image":
            variant = variants.candidate(one, RunOptions(), None, progress)
        sides[name] = Side(variant, name=name)
    return sides


class Contest:
    """`ranking` holds whatever is known so far, also after an interrupt."""

    def __init__(
        self, case: Case, metric: str, sides: Mapping[str, Side], results: Path, progress: Progress
    ) -> None:
        policy = case.policy.replace(metrics=tuple(dict.fromkeys((metric, *case.policy.metrics))))
        self._case, self._metric = case.replace(policy=policy), metric
        self._sides, self._results = sides, results
        self._race = Race(case, metric, [name for name in sides if name != CURRENT])
        self._executor = Executor(EngineSlot(results, progress), progress)
        self._logs: dict[str, str | None] = {}
        self._seconds = 0.0
        self._stopped = "it was interrupted"

    def run(self) -> None:
        policy, targets = self._case.policy, [side.variant.target for side in self._sides.values()]
        why_not = obstacle(self._case, targets, None) if policy.allows_pairs else ""
        if why_not and policy.side_by_side:
            self._race.go_one_by_one(why_not)
        elif policy.allows_pairs and not why_not:
            self._follow(self._one_by_one([CURRENT], timed=False))  # shows how much memory an engine takes
            memory_mb = self._race.ranked(CURRENT).metrics.get("peak_memory_mb")
            self._race.go_side_by_side(obstacle(self._case, targets, memory_mb))
        self._stopped = self._follow(self._passes())

    def _follow(self, planner: Planner[Result]) -> Result:
        return self._executor.follow(planner, lambda names: [self._sides[name] for name in names])

    def ranking(self) -> Ranking:
        race = self._race
        best, reason, unsure = race.winner()
        ranked = [self._ranked(name) for name in self._sides]
        steps = []
        if unsure and not self._case.policy.allows_pairs:
            steps.append("add --side-by-side, so that the runner's noise falls on all variants alike")
        if self._metric == HIGHEST_GOOD_LOAD and not best and len(race.running) > 1:
            steps.append("choose among them by their throughput, with --metric good_tokens_per_s")
        return Ranking(
            case=self._case.id,
            metric=self._metric,
            tolerance=self._case.policy.tolerance_of(self._metric),
            best=best,
            reason=f"{reason}; {self._stopped}" if unsure and self._stopped else reason,
            current=ranked[0],
            variants=ranked[1:],
            headline=self._case.headline,
            side_by_side=race.side_by_side,
            caveats=tuple(dict.fromkeys(race.caveats)),
            next_steps=steps,
        )

    def _ranked(self, name: str) -> RankedVariant:
        """Ranked by its highest good load, a variant has the other figures of that step, and none at 0."""
        ranked = self._race.ranked(name).replace(log=self._logs.get(name))
        workload = self._case.workload
        if self._metric != HIGHEST_GOOD_LOAD or workload.searches:  # a search reports that step anyway
            return ranked
        records = (read_record(self._results, one.record or "") for one in self._race.comparable(name))
        found = (step for record in records for step in steps_in(record.loads, workload))
        steps = [(step.size, load_values(step.load, workload.goodput)) for step in found]
        own = medians([values for load, values in steps if math.isclose(load, ranked.value or 0)])
        of_a_step = {metric: own.get(metric) for _, values in steps for metric in values}
        return ranked.replace(metrics=ranked.metrics | of_a_step | {HIGHEST_GOOD_LOAD: ranked.value})

    def _passes(self) -> Planner[str]:
        """Returns why it stopped, unless the race is decided."""
        race, policy = self._race, self._case.policy
        # The budgets are for two builds, and each further pair of variants adds as much.
        share = max(1, len(self._sides) / 2)
        budget = Budget(int(share * policy.confirm_starts), share * policy.confirm_minutes)
        while True:
            if race.side_by_side and race.too_disturbed:  # one engine at a time is less work for the client
                race.go_one_by_one(race.too_disturbed)
            if race.side_by_side and (names := race.wanted_alone()):
                yield from self._one_by_one(names, timed=False)
                continue
            need, names = race.need(), race.running
            if not need and race.wanted_alone():
                need = Need.HELPFUL
            shortage = budget.shortage(len(names)) if need is Need.HELPFUL else None
            if shortage or not need:
                return shortage or race.too_disturbed
            before_s = self._seconds
            if race.side_by_side:
                yield from self._together(names)
            else:  # there and back, so that a steady drift favours none
                yield from self._one_by_one(names[::-1] if race.passes % 2 else names, timed=True)
            budget.spend(len(names), self._seconds - before_s)

    def _one_by_one(self, names: Sequence[str], *, timed: bool) -> Planner[None]:
        samples: dict[str, Sample] = {}
        for name in names:
            event = yield from self._measure([name])
            if not (error := event.error):
                samples |= self._samples(event)
            elif name == CURRENT:
                raise error
            else:
                reason = "; ".join(filter(None, (error.problem, error.remedy)))
                self._race.put_out(name, Outcome.ERROR, reason)
        self._race.add(samples, timed=timed)

    def _together(self, names: Sequence[str]) -> Planner[None]:
        event = yield from self._measure(names, side_by_side=True)
        if event.error:  # if it is more than the company, a lone start will meet it again
            self._race.go_one_by_one(event.error.problem)
            return
        (samples,) = event.samples.values()
        if not (crowded := crash_in_company(samples)):
            self._race.add(self._samples(event))
            return
        # A variant that cannot run at all must not cost the others their pairs.
        crashed = [name for name, sample in zip(names, samples, strict=True) if sample.crash]
        yield from self._one_by_one(crashed, timed=False)
        if survivors := [name for name in crashed if name in self._race.running]:
            self._race.go_one_by_one(f"{crowded}; {', '.join(survivors)} crashed only in company")

    def _measure(self, names: Sequence[str], *, side_by_side: bool = False) -> Planner[Event]:
        order = Order(self._case, self._race.rounds_wanted)
        answered = all(map(self._race.has_answered, names))
        event = yield Measure(tuple(names), [order.without_questions() if answered else order], side_by_side)
        self._seconds += event.seconds
        return event

    def _samples(self, event: Event) -> dict[str, Sample]:
        samples = {}
        for name, sample in zip(event.sides, *event.samples.values(), strict=True):
            start = event.starts[sample.start]
            self._logs[name] = start.log and shown_path(self._results / start.log)
            if unmet := None if sample.crash else unmet_requirement(start.provenance):
                self._race.put_out(name, Outcome.FAILED, unmet)
            else:
                samples[name] = sample
        return samples
