"""The trial of one case against its baseline and reference build: what it shows, and what it still needs."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.company import idling
from tokendyno.analysis.gate.limits import judge_limit, limits_of, miss_of
from tokendyno.analysis.gate.memory import Tested, recall
from tokendyno.analysis.gate.metric import Evidence, MetricJudge, MetricStatus
from tokendyno.analysis.gate.noise import Reading, mean_of
from tokendyno.analysis.gate.output import Output, OutputVerdict, judge_output, output_of
from tokendyno.analysis.gate.rounds import clearing_rounds, rounds_for
from tokendyno.analysis.gate.rules import Need
from tokendyno.analysis.gate.samples import breakage, usable, whole_readings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.gate.starvation import starvation
from tokendyno.analysis.gate.trial import Move, Trial
from tokendyno.analysis.planner import Order
from tokendyno.analysis.work import works_of
from tokendyno.common.errors import DynoError
from tokendyno.data.catalog import engine_metric, label
from tokendyno.data.nights import PastNight
from tokendyno.data.records import Arm
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Baseline, LimitVerdict, MetricVerdict, Outcome, Sample


class ScreenedCase(NamedTuple):
    """A case after its first start."""

    case: Case
    screen: Sample
    baseline: Baseline | None  # for its speed
    expected: Output | None = None  # the work and the answers that it must still give
    past: Sequence[PastNight] = ()  # the nights that measured the same thing
    tested: Tested = Tested()
    obstacle: str = ""  # why it cannot be measured side by side
    unmet: str | None = None  # what its target requires and the engine lacks
    known: bool = False  # an entry under `known` might excuse its fault


class CaseTrial(Trial):
    """`reference` says whether the old build can be started. A pull request is judged against that alone."""

    def __init__(
        self,
        screened: ScreenedCase,
        *,
        reference: bool = False,
        pull_request: bool = False,
        alpha: float = rules.ALPHA,
    ) -> None:
        self.case, policy = screened.case, screened.case.policy
        obstacle = screened.obstacle or idling([screened.screen])
        self.obstacle = obstacle if reference else "there is no reference build to start"
        in_pairs = policy.allows_pairs and not self.obstacle
        super().__init__(
            self.case.id, policy.least_tolerance, side_by_side=in_pairs, asked_for=bool(policy.side_by_side)
        )
        self.baseline = None if pull_request else screened.baseline
        self.expected, self.output = screened.expected, OutputVerdict()
        self.has_reference, self._pull_request, self._alpha = reference, pull_request, alpha
        self.judges = {
            metric: MetricJudge(
                metric,
                policy.tolerance_of(metric),
                recall(metric, self.baseline, screened.past, screened.tested),
                alpha,
            )
            for metric in policy.judged
        }
        self.statuses: list[MetricStatus] = []
        self.unjudged: list[tuple[MetricVerdict, str]] = []
        self.limits: list[tuple[LimitVerdict, Need]] = []
        self.starved = ""  # what other programs did to the engine, where that may explain a loss
        self._awaits_reference = False
        if screened.unmet:
            self.samples, self.ended = [screened.screen], (Outcome.FAILED, screened.unmet)
        else:
            self.add("candidate", screened.screen)

    def fail(self, arm: Arm, outcome: Outcome, reason: str) -> None:
        if arm == "candidate":
            self.ended = outcome, reason
            self._weigh_broken_answers()
        elif usable(self.samples, "reference"):  # what it has shown tonight must not be forgotten
            self._discard(f"the reference build failed: {reason}")
        else:
            self.notes.append(f"the reference build could not be used: {reason}")
            self.has_reference = False
            self._weigh()

    def cannot_start(self, arm: Arm, error: DynoError) -> None:
        if arm == "reference" and not self._pull_request:  # the baseline is still there to judge by
            self.fail(arm, Outcome.ERROR, error.problem)
        else:
            super().cannot_start(arm, error)

    @property
    def live(self) -> bool:
        """Whether a further start could be of any use. Once a case is red, it is not."""
        return not (self.ended or self.stopped or any(outcome.red for outcome in self.outcomes()))

    def order(self, move: Move) -> Order:
        order = Order(self.case, self.rounds_wanted)
        if self.case.workload.stress:  # only its features are in question
            brief = self.case.replace(workload=self.case.workload.replace(duration_s=1))
            return order._replace(case=brief).without_questions()
        return order.without_questions() if move == "pair" and self._answers_compared() else order

    def _answers_compared(self) -> bool:
        """Whether the candidate's answers have been held to the baseline's or the reference's."""
        answered = {sample.arm for sample in self.samples if sample.answers and not sample.broken}
        stored = bool(self.expected and self.expected.answers)
        return "candidate" in answered and (stored or "reference" in answered)

    def need(self, move: Move) -> Need:
        if not self.live:
            return Need.NONE
        if self.output.wants_more:  # no speed counts before the work is settled
            return Need.REQUIRED if move == "candidate" else Need.NONE
        needs = [status.need for status in self.statuses]
        for_metrics = Need.REQUIRED if self._awaits_reference else max(needs, default=Need.NONE)
        screened = bool(usable(self.samples))
        in_pairs = self.side_by_side and screened
        if move == "pair":
            return for_metrics if in_pairs else Need.NONE
        if move == "reference":
            return for_metrics if self.has_reference and screened and not in_pairs else Need.NONE
        if self.case.workload.stability:
            return Need.NONE
        if not screened and Outcome.NO_BASELINE in self.outcomes():
            return Need.REQUIRED  # or the run would have no start to offer as the baseline
        return max([Need.NONE if in_pairs else for_metrics, *(need for _, need in self.limits)])

    def within_reach(self, starts: int) -> bool:
        """One metric can make the case red, but it takes all of them to make it green."""
        doubts = [status for status in self.statuses if status.need]
        if any(need for _, need in self.limits) or not all(status.confirmed for status in doubts):
            return True
        if any(status.nights and status.estimate.loss > status.margin for status in doubts):
            return True  # what is not proved tonight adds to the evidence of later nights
        reach = [
            (one.outcome, rules.within_reach(one.estimate, one.margin, self._alpha, one.starts, starts))
            for one in doubts
        ]
        if any(Outcome.REGRESSED in possible for _, possible in reach):
            return True
        if unsettled := [possible for outcome, possible in reach if outcome is Outcome.INCONCLUSIVE]:
            return all(unsettled)
        return any(Outcome.IMPROVED in possible for _, possible in reach)

    def rounds_wanted(self, live: Sequence[Sample]) -> int:
        doubts = [status for status in self.statuses if status.need]
        if any(rules.is_beyond(one.estimate, one.margin, self._alpha) for one in doubts):
            return 1  # the change is plain, and short only of starts
        in_doubt = [status.metric for status in doubts]
        in_doubt += [verdict.metric for verdict, need in self.limits if need]
        judges = [self.judges[metric] for metric in in_doubt or self.case.policy.metrics]
        return max((rounds_for(self, live, self.case, judge) for judge in judges), default=1)

    def rounds_of_the_screen(self, live: Sequence[Sample]) -> int:
        """Further rounds serve to clear a doubt, so there are none where a restart is sure to follow."""
        if not self.live:
            return 1
        if self._awaits_reference or self.output.wants_more or any(need for _, need in self.limits):
            return self.rounds_wanted(live) if self.need("candidate") else 1  # this start is evidence too
        doubts = [status for status in self.statuses if status.need]
        could_clear = doubts and all(status.rounds_could_clear for status in doubts)
        return clearing_rounds(self.case, live[0].cost) if could_clear else 1

    def measured(self) -> list[Sample]:
        """The candidate's good lone starts. Failing that its latest, as a disturbed one can still pass."""
        own = [sample for sample in self.samples if sample.arm == "candidate" and not sample.side_by_side]
        whole = [sample for sample in own if not sample.broken]
        return usable(whole) or whole[-1:]

    def _weigh(self) -> None:
        self.statuses, self.unjudged, self.limits, self._awaits_reference = [], [], [], False
        self.starved = ""
        self._weigh_output()
        if self.case.workload.stability or self.output.fault:
            self._awaits_reference = self._may_have_lost_a_feature()
            return
        measured = self.measured()
        trusted = not measured[0].disturbed
        for metric in self.case.policy.metrics:
            self._weigh_metric(metric, whole_readings(measured, metric), trusted)
        for limit in limits_of(self.case.policy):
            known = self.judges[limit.metric].memory.noise
            verdict, need = judge_limit(limit, whole_readings(measured, limit.metric), known)
            if not trusted and verdict.outcome is Outcome.FAILED:
                verdict, need = verdict.replace(outcome=Outcome.INCONCLUSIVE), Need.REQUIRED
            missed = verdict.outcome is Outcome.FAILED
            if missed and (why := starvation(measured, limit.metric, miss_of(verdict))):
                verdict = verdict.replace(outcome=Outcome.INCONCLUSIVE)
                self.starved = why
            self.limits.append((verdict, need))
        self.suspicion = max((status.estimate.loss - status.margin for status in self.statuses), default=0)

    def _may_have_lost_a_feature(self) -> bool:
        """A pull request has no baseline, so only the reference can say what used to be taken."""
        left_out = any(sample.stress and sample.stress.left_out for sample in self.samples)
        unasked = all(sample.arm == "candidate" for sample in self.samples)
        return self._pull_request and self.has_reference and left_out and unasked

    def _weigh_output(self) -> None:
        whole = [sample for sample in self.samples if not sample.broken]
        own, others = ([one for one in whole if one.arm == arm] for arm in ("candidate", "reference"))
        earlier = [self.expected] if self.expected else []
        earlier += [output_of(others, "the reference build")] if others else []
        answers = [sample.answers for sample in own if sample.answers]
        self.output = judge_output(works_of(own), answers, earlier, self._alpha)
        if faults := [finding for finding in self.output.findings if finding.fails]:
            # On the sample too, so that nothing that reads it later takes its speed.
            faulty = own[-1].replace(findings=(*faults, *own[-1].findings))
            self.samples[self.samples.index(own[-1])] = faulty
            self.ended = breakage(faulty)

    def _weigh_broken_answers(self) -> None:
        """One fault must not hide another, since the first may be a known one."""
        for at, sample in enumerate(self.samples):
            if self.expected and sample.arm == "candidate" and sample.broken and sample.answers:
                fault = judge_output([], [sample.answers], [self.expected]).fault
                if fault and not any(one.fails and one.kind == fault.kind for one in sample.findings):
                    self.samples[at] = sample.replace(findings=(*sample.findings, fault))

    def _weigh_metric(self, metric: str, alone: list[Reading], trusted: bool) -> None:
        judge = self.judges[metric]
        started = [pair.reference for pair in self.pairs] or usable(self.samples, "reference")
        reference = whole_readings(started, metric)
        own = whole_readings([pair.candidate for pair in self.pairs], metric) if self.pairs else alone
        can_refer = self.has_reference and bool(reference or not started)
        if not (alone and own and (reference or judge.memory.level)):
            self.unjudged.append(self._without_verdict(judge, own and alone, reference or judge.memory.level))
            self._awaits_reference |= self._pull_request and can_refer and bool(alone and own)
            return

        status = judge.status(
            Evidence(alone, reference, own if self.pairs else (), can_refer, self.side_by_side)
        )
        if self.left_pairs and can_refer and not status.confirmed:  # the screen cannot overrule the pairs
            status = status._replace(outcome=Outcome.INCONCLUSIVE, need=Need.REQUIRED)
        if started and self.pairs and not reference:  # more pairs would not bring the metric
            status = status._replace(need=Need.NONE)
        against_stored = status.confirmed and not reference
        excess = status.estimate.loss - status.margin
        if against_stored and (why := starvation(self.measured(), metric, excess)):
            status = status._replace(outcome=Outcome.INCONCLUSIVE, proved=False)
            self.starved = why
        self.statuses.append(self._overruled(status, trusted))

    def _overruled(self, status: MetricStatus, trusted: bool) -> MetricStatus:
        """By what is known of the start, apart from its speed."""
        outcome, need = status.outcome, status.need
        if not trusted:
            clear = outcome in (Outcome.PASS, Outcome.IMPROVED)
            outcome, need = (Outcome.PASS, Need.NONE) if clear else (Outcome.INCONCLUSIVE, Need.REQUIRED)
        if self.output.maybe_less and outcome is Outcome.IMPROVED:
            outcome, need = Outcome.PASS, Need.NONE
        if self.output.doubt and outcome is Outcome.PASS:
            outcome = Outcome.INCONCLUSIVE
        return status._replace(outcome=outcome, need=need)

    def _without_verdict(
        self, judge: MetricJudge, own: Sequence[Reading], before: Sequence[Reading]
    ) -> tuple[MetricVerdict, str]:
        metric, scale = judge.metric, scale_of(judge.metric)
        if not own and engine_metric(metric):  # it was asked for by name, which may be mistyped
            outcome, why = Outcome.INCONCLUSIVE, f"{label(metric)} could not be read"
        elif not own and before:
            outcome, why = Outcome.INCONCLUSIVE, f"{label(metric)} was measured before, but not in this run"
        elif not own:  # TPOT of one-token answers
            outcome, why = Outcome.SKIPPED, f"{label(metric)} was not measured"
        elif self._pull_request:
            outcome, why = Outcome.INCONCLUSIVE, "the reference build gave nothing to compare with"
        else:
            outcome = Outcome.NO_BASELINE
            why = f"the baseline has no {label(metric)}" if self.baseline else "there is no baseline yet"
        verdict = MetricVerdict(
            metric=metric,
            outcome=outcome,
            baseline=scale.value(mean_of(before)) if before else None,
            value=statistics.median(scale.value(reading.mean) for reading in own) if own else None,
            tolerance=judge.tolerance,
            starts=len(own),
        )
        return verdict, why

    def outcomes(self) -> list[Outcome]:
        verdicts = [verdict for verdict, _ in self.unjudged]
        limits = [verdict for verdict, _ in self.limits]
        return [one.outcome for some in (self.statuses, verdicts, limits) for one in some]
