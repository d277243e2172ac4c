"""One target's part of a run, from its first start to its stored results."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tokendyno.analysis.gate.accept import IF_INTENDED, NOT_ACCEPTED, Refusal
from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.judge import Judgements, collect, judge, judge_as_it_stands, needs_baseline
from tokendyno.analysis.gate.judgement import Judgement
from tokendyno.analysis.gate.samples import breakage
from tokendyno.analysis.planner import Budget
from tokendyno.common.errors import DynoError
from tokendyno.common.progress import Progress
from tokendyno.data.specs import Case, Target
from tokendyno.data.verdicts import CaseResult, Finding, Outcome, Sample
from tokendyno.jobs.run.accepting import keep_image, store_baseline
from tokendyno.jobs.run.conclude import conclude
from tokendyno.jobs.run.prepare import RunContext
from tokendyno.jobs.run.profiling import profile_results, wants_comparing, wants_profile_alone
from tokendyno.jobs.run.screening import MeasuredCase, Screening
from tokendyno.jobs.run.variants import PrepareVariant, Side, by_reference


class TargetRun:
    def __init__(self, context: RunContext, target: Target, cases: Sequence[Case], stage: str) -> None:
        self._context, self.options, self._target, self._stage = context, context.options, target, stage
        self.screening = Screening(context, target, cases, stage)
        self.cases = self.screening.cases
        self._references: dict[str, PrepareVariant | None] = {}  # by case id
        self._budget = Budget(
            max((case.policy.confirm_starts for case in cases), default=0),
            max((case.policy.confirm_minutes for case in cases), default=0),
        )

    def results(self) -> dict[str, CaseResult]:
        """The whole flow: screen, follow a planner, conclude and store. Call it once."""
        self.screening.finish()
        measured, began = self.screening.measured(), self._context.journal.clock()
        screened = [self.screening.for_the_gate(one) for one in measured]
        judgements = self._collected(screened) if self.options.accept else self._judged(screened)
        share_s = (self.screening.seconds + self._context.journal.clock() - began) / len(self.cases)
        results = {one.case.id: self._stored(one, judgements[one.case.id], share_s) for one in measured}
        return results | {case.id: self._unmeasured(case, share_s) for case in self.cases[len(measured) :]}

    def _collected(self, cases: Sequence[ScreenedCase]) -> Judgements:
        wanted = max((one.case.policy.baseline_starts for one in cases), default=0)
        return self._context.executor.follow(collect(cases, wanted), partial(self._sides, None))

    def _judged(self, cases: Sequence[ScreenedCase]) -> Judgements:
        context, against, judgements = self._context, self.options.against, Judgements()
        groups = by_reference(cases, self.screening.candidate, against, context.progress) if cases else []
        for group, reference in groups:
            self._references |= {one.case.id: reference for one in group}
            planner = judge(
                group,
                self._budget,
                reference=bool(reference),
                pull_request=bool(against),
                alpha=context.alpha,
            )
            judgements |= context.executor.follow(planner, partial(self._sides, reference))
        return judgements

    def _sides(self, reference: PrepareVariant | None, arms: Sequence[str]) -> list[Side]:
        self.announce()
        candidate = Side(self.screening.candidate)
        return [
            Side(reference(), "reference") if reference and arm == "reference" else candidate for arm in arms
        ]

    def announce(self) -> None:
        """Before a further start."""
        starts = self._context.journal.starts.values()
        made = sum(start.provenance.target.id == self._target.id for start in starts)
        self._context.progress.stage = f"{self._stage}, start {made + 1}"

    def _stored(self, measured: MeasuredCase, judgement: Judgement, seconds: float) -> CaseResult:
        options, context = self.options, self._context
        result = conclude(measured, judgement, seconds, context)
        if result.outcome is Outcome.ACCEPTED:
            accept = context.commands.accept(result.id)
            try:
                store_baseline(
                    result,
                    options.baselines,
                    context.progress,
                    replace=options.replace,
                    reason=options.reason,
                )
            except Refusal as refusal:
                return conclude(
                    measured, _refused(judgement, refusal, f"{accept} --replace"), seconds, context
                )
            except DynoError as error:
                return conclude(measured, _unstored(judgement, error, accept), seconds, context)
        elif needs_baseline(measured.case) and not options.against:
            keep_image(result, Progress(), measured.baseline)  # accepting may happen on another machine
        return result

    def _unmeasured(self, case: Case, seconds: float) -> CaseResult:
        fault = self.screening.fault
        result = partial(CaseResult, id=case.id, case=case, seconds=seconds)
        if isinstance(fault, DynoError):
            steps = (fault.remedy,) if fault.remedy else ()
            return result(outcome=Outcome.ERROR, reason=fault.problem, next_steps=steps)
        return result(outcome=Outcome.SKIPPED, reason=str(fault))

    def results_so_far(self, why: str) -> dict[str, CaseResult]:
        """Of the cases that were measured, with no further start. `why` says why there is none."""
        context, results = self._context, {}
        for one in self.screening.measured():
            judgement = judge_as_it_stands(
                self.screening.for_the_gate(one),
                context.journal.events,
                why,
                pull_request=bool(self.options.against),
                alpha=context.alpha,
            )
            results[one.case.id] = conclude(one, judgement, self.screening.seconds / len(self.cases), context)
        return results

    def idle_result(self) -> CaseResult | None:
        """The crash of a start that served only the user's own tests, as a case of its own."""
        late = self.screening.idle_crash()
        if not late:
            return None
        start, crash, _ = late
        outcome, reason = breakage(Sample(start=start.id, at=start.at, values={}, crash=crash))
        return CaseResult(
            id=f"{self._target.id}/dyno_engine",
            outcome=outcome,
            reason=reason,
            starts=1,
            crash=crash,
            log=start.log,
            provenance=start.provenance,
        )

    def profiled(self, results: Mapping[str, CaseResult]) -> Iterator[CaseResult]:
        """Those results that call for a profile, each with that, or with the reason why there is none."""
        groups: dict[PrepareVariant | None, list[CaseResult]] = defaultdict(list)
        for name, result in results.items():
            if result.profiles:  # from before the run was resumed
                continue
            if wants_comparing(result):
                groups[self._references.get(name)].append(result)
            elif wants_profile_alone(result, self._context.past.get(name, ())):
                groups[None].append(result)
        for reference, group in groups.items():
            yield from profile_results(
                group, self.screening.candidate, reference, self._budget, self._context
            )


def _refused(judgement: Judgement, refusal: Refusal, replacing: str) -> Judgement:
    """The starts are saved, so that replacing the baseline with them takes no further one."""
    problem = refusal.problem.partition("\n")[0]
    step = f"{IF_INTENDED}: {replacing}" if refusal.remedy.startswith(IF_INTENDED) else refusal.remedy
    finding = Finding(kind=NOT_ACCEPTED, message="nothing was stored, so the old baseline stays")
    return judgement._replace(
        outcome=Outcome.FAILED,
        reason=problem,
        findings=(finding, *judgement.findings),
        verdicts=(),
        next_steps=(step,),
    )


def _unstored(judgement: Judgement, error: DynoError, accepting: str) -> Judgement:
    steps = filter(None, (error.remedy, f"the starts are saved; store them with: {accepting}"))
    return judgement._replace(outcome=Outcome.ERROR, reason=error.problem, next_steps=tuple(steps))
