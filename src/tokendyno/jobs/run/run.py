"""A whole run. Work happens when a result is first asked for, so pytest can drive it test by test."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from tokendyno.analysis.diagnosis.phases import compare_phases
from tokendyno.analysis.gate.comparisons import judge_comparison
from tokendyno.analysis.gate.fault_summary import Claim
from tokendyno.analysis.gate.judge import needs_baseline, starts_of
from tokendyno.analysis.gate.known_faults import failed_claims, with_known_cases
from tokendyno.analysis.gate.memory import past_of
from tokendyno.analysis.gate.rules import alpha_for
from tokendyno.analysis.planner import Event
from tokendyno.common.errors import Exit, InputError, RunnerError
from tokendyno.common.formatting import counted
from tokendyno.common.progress import Progress
from tokendyno.data.nights import Plan
from tokendyno.data.options import RunOptions
from tokendyno.data.specs import Case, Comparison, Matrix, Target
from tokendyno.data.store.finished_starts import write_request
from tokendyno.data.store.history import append_night, read_recent
from tokendyno.data.store.results import read_record
from tokendyno.data.store.runs import RunFile
from tokendyno.data.verdicts import CaseResult, ComparisonResult, FailedTest, Outcome, Sample, Summary
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.executor import Executor
from tokendyno.jobs.run.journal import Journal
from tokendyno.jobs.run.known_cases import KnownCases
from tokendyno.jobs.run.next_steps import Commands, shown_path
from tokendyno.jobs.run.prepare import RunContext
from tokendyno.jobs.run.resuming import open_run
from tokendyno.jobs.run.screening import Screening
from tokendyno.jobs.run.selection import (
    by_target,
    comparisons_among,
    hardware_asked_for,
    read_plan,
    with_pull_request,
    with_seed,
)
from tokendyno.jobs.run.target_run import TargetRun
from tokendyno.jobs.run.variants import Side, check_overrides
from tokendyno.launch.runtimes import runtime_of


def _alpha_of_the_night(matrix: Matrix, cases: Sequence[Case], plan: Plan | None) -> float:
    """A shard is one part of a night, and the night as a whole has to stay quiet."""
    in_plan = {name for shard in plan.shards for name in shard.cases} if plan else set()
    whole = [case for case in matrix.cases if case.id in in_plan] or cases
    return alpha_for(sum(len(case.policy.metrics) for case in filter(needs_baseline, whole)))


def _target_runs(
    context: RunContext, cases: Sequence[Case], served: Sequence[Target], plan: Plan | None
) -> dict[str, TargetRun]:
    """By target id. Each has options of its own, since a pull request builds only some targets."""
    groups: dict[str, tuple[Target, list[Case]]] = {target.id: (target, []) for target in served}
    groups |= {target.id: (target, own) for target, own in by_target(cases)}
    runs = {}
    for number, (target, own) in enumerate(groups.values(), 1):
        options = with_pull_request(context.options, target, plan)
        its_context = context._replace(options=options, commands=replace(context.commands, options=options))
        runs[target.id] = TargetRun(its_context, target, own, f"target {number} of {len(groups)}")
    return runs


class Run:
    """Inside its `with` block, summary.json always holds every verdict reached so far."""

    def __init__(
        self,
        matrix: Matrix,
        cases: Sequence[Case],
        options: RunOptions,
        progress: Progress,
        commands: Commands,
        served: Sequence[Target] = (),
    ) -> None:
        """`served` are further targets whose engine is wanted, though none of their cases is."""
        self._matrix, self._options, self._commands = matrix, options, commands
        self._slot = EngineSlot(options.results, progress)
        targets = [*served, *(case.target for case in cases)]
        plan = read_plan(options)
        self._name, self._request = open_run(options, cases, hardware_asked_for(targets, options), progress)
        self._journal = journal = Journal(
            options.results, self._name, self._request.started_at, self._slot, progress
        )
        pinned = journal.builds | (plan.builds if plan else {})
        asked = set(self._request.hardware_asked_for)
        earlier = read_recent(options.history, [case.id for case in cases], without=self._request.started_at)
        past = (plan.past if plan else {}) | past_of(cases, earlier)
        cases = [with_seed(case, options, self._name, past.get(case.id, ())) for case in cases]
        self._cases = {case.id: case for case in cases}
        alpha = _alpha_of_the_night(matrix, cases, plan)
        self._executor = Executor(self._slot, progress, journal)
        self._known = KnownCases(matrix.known, past, options.results)
        context = RunContext(
            options, self._executor, journal, progress, commands, asked, pinned, past, alpha, self._known
        )
        self._targets = _target_runs(context, cases, served, plan)
        check_overrides(targets, options)
        for comparison in comparisons_among(matrix, cases):
            one, other = (self._cases[name].target for name in (comparison.case, comparison.against))
            runtime_of(one).keep_together(one, other)
        self._results: dict[str, CaseResult] = {}
        self._comparisons: dict[str, ComparisonResult] = {}
        self._measured_only: set[str] = set()  # by a test that wants no verdict
        self._finished = False
        self.failed_tests: list[FailedTest] = []

    def __enter__(self) -> Self:
        self._file = RunFile(self._options.results, self._name, self.summary())
        write_request(self._journal.folder, self._request)
        return self

    def __exit__(self, interruption: object = None, *_: object) -> None:
        try:
            self._slot.stop()
        finally:
            self._add_unjudged(interrupted=bool(interruption))
        self._finished = not interruption and self._cases.keys() <= self._results.keys() | self._measured_only
        self._save()
        measured = any(one.starts for one in self._results.values())
        if not (measured or self._options.resume) and self.exit_status() is Exit.BAD_INPUT:
            self._file.withdraw()
            shutil.rmtree(self._journal.folder, ignore_errors=True)
        elif self._finished and self._options.history and not self._options.tries_another_build:
            append_night(self._options.history, self.summary())

    def _add_unjudged(self, *, interrupted: bool) -> None:
        """What was measured and never judged is not lost, and a crash is red though no test asked."""
        why = "the run was interrupted" if interrupted else "no test asked for a verdict"
        for run in self._targets.values():
            if not any(case.id in self._results for case in run.cases):
                for name, result in run.results_so_far(why).items():
                    if interrupted and result.outcome.undecided:
                        self._results[name] = self._cut_short(result)
                    elif interrupted or any(sample.broken for sample in result.samples):
                        self._results[name] = result
                    else:
                        self._measured_only.add(name)
            if idle := run.idle_result():
                self._results[idle.id] = idle

    def _cut_short(self, result: CaseResult) -> CaseResult:
        """The usual next step is a new run, which would pay for the finished starts again."""
        steps = [self._commands.resume()]
        if self._options.accept:
            steps.append(f"or store the starts so far: {self._commands.accept(result.id)}")
            result = result.replace(reason=f"the run was interrupted after {counted(result.starts, 'start')}")
        return result.replace(next_steps=steps)

    def screening(self, case: Case) -> Screening:
        return self._targets[case.target.id].screening

    def result(self, case: Case) -> CaseResult:
        if case.id not in self._results:
            target = self._targets[case.target.id]
            results = target.results()
            self._results |= results
            if any(result.outcome is not Outcome.SKIPPED for result in results.values()):
                self._save()
            if self._options.profile:  # only now, so that no verdict is lost with it
                for profiled in target.profiled(results):
                    self._results[profiled.id] = profiled
                    self._save()
        return self._with_known(self._results[case.id])

    def _with_known(self, result: CaseResult, claims: Sequence[Claim] = ()) -> CaseResult:
        options = self._targets[result.case.target.id].options if result.case else self._options
        return self._known.applied(result, claims, options)

    def comparison(self, comparison: Comparison) -> ComparisonResult:
        if comparison.name not in self._comparisons:
            self._comparisons[comparison.name] = self._compare(comparison)
            self._save()
        return next(one for one in self.summary().comparisons if one.comparison.name == comparison.name)

    def _compare(self, comparison: Comparison) -> ComparisonResult:
        cases = [self._cases[comparison.case], self._cases[comparison.against]]
        results = [self.result(case) for case in cases]
        before = len(self._journal.events)
        try:
            judged = self._executor.follow(judge_comparison(comparison, *results), self._sides_of_cases)
        finally:
            self._judge_again(cases, self._journal.events[before:])
        if judged.outcome is Outcome.SKIPPED:
            return judged
        records = [
            read_record(self._options.results, one.candidate_samples[0].record or "") for one in results
        ]
        return judged.replace(notes=(*judged.notes, *compare_phases(*records)))

    def _sides_of_cases(self, ids: Sequence[str]) -> list[Side]:
        cases = [self._cases[name] for name in ids]
        if cases[0].workload != cases[-1].workload:
            raise RunnerError("the two cases have different workloads")
        self._targets[cases[-1].target.id].announce()
        return [
            Side(self.screening(case).candidate, name=case.target.id if ids[1:] else "") for case in cases
        ]

    def _judge_again(self, cases: Sequence[Case], events: Sequence[Event]) -> None:
        """A broken start is the case's own fault, though a comparison asked for it."""
        for case in cases:
            if any(isinstance(one, Sample) and one.broken for one in starts_of(case, events)):
                self._results[case.id] = self._targets[case.target.id].results_so_far("a start broke")[
                    case.id
                ]

    def summary(self) -> Summary:
        results = {name: self._results[name] for name in self._cases if name in self._results}
        results |= self._results
        judged = list(self._comparisons.values())
        results = {
            name: self._with_known(one, failed_claims(name, judged, results)) for name, one in results.items()
        }
        comparisons = [with_known_cases(one, results) for one in judged]
        return Summary(
            started_at=self._request.started_at,
            finished=self._finished,
            matrix=shown_path(self._matrix.path),
            cases=tuple(results.values()),
            comparisons=tuple(comparisons),
            failed_tests=tuple(self.failed_tests),
        )

    def exit_status(self) -> Exit:
        status = self.summary().exit_status(self._options.is_strict)
        bad_input = any(isinstance(run.screening.fault, InputError) for run in self._targets.values())
        return Exit.BAD_INPUT if bad_input and status is Exit.RUNNER_FAULT else status

    def _save(self) -> None:
        self._file.save(self.summary())
