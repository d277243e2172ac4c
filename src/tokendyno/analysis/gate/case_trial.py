"""The trial of one case against its baseline and reference build, and the judgement that it comes to."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tokendyno.analysis.answers.known import known_from
from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE, idling
from tokendyno.analysis.gate.limits import judge_limit, limits_of
from tokendyno.analysis.gate.memory import Tested, recall
from tokendyno.analysis.gate.metric import Evidence, MetricJudge, MetricStatus
from tokendyno.analysis.gate.noise import Reading, mean_of
from tokendyno.analysis.gate.output import (
    Output,
    OutputVerdict,
    judge_output,
    output_of,
    why_answers_are_lost,
)
from tokendyno.analysis.gate.rounds import clearing_rounds, rounds_for
from tokendyno.analysis.gate.rules import Need
from tokendyno.analysis.gate.samples import NO_CAPACITY, breakage, usable, whole_readings, with_findings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.gate.trial import Move, Trial
from tokendyno.analysis.planner import Order
from tokendyno.analysis.work import works_of
from tokendyno.common.errors import DynoError
from tokendyno.common.formatting import counted
from tokendyno.data.catalog import GATED_BY_DEFAULT, HIGHEST_GOOD_LOAD, engine_metric, label
from tokendyno.data.evidence import Crash
from tokendyno.data.nights import PastNight
from tokendyno.data.records import Arm
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import (
    Baseline,
    Finding,
    LimitVerdict,
    MetricVerdict,
    Outcome,
    Sample,
    Values,
    medians,
)

_WEAKER = (
    "judged against stored samples, with no reference build beside it. This is weaker: a slower runner "
    "would look the same"
)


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


class Judgement(NamedTuple):
    """What a case's samples come to. It knows nothing of logs, commands or files."""

    outcome: Outcome
    reason: str = ""
    samples: tuple[Sample, ...] = ()
    crash: Crash | None = None
    metrics: Values = {}
    findings: tuple[Finding, ...] = ()
    verdicts: tuple[MetricVerdict, ...] = ()
    limits: tuple[LimitVerdict, ...] = ()
    caveats: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    answers_checked: str = ""
    output_changed: bool = False  # it failed only for not doing what an earlier build did
    lost_starts: int = 0  # launched, and gave no sample

    @property
    def starts(self) -> int:
        return len(self.samples) + self.lost_starts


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
        self._obstacle = obstacle if reference else "there is no reference build to start"
        in_pairs = policy.allows_pairs and not self._obstacle
        super().__init__(
            self.case.id, policy.least_tolerance, side_by_side=in_pairs, asked_for=bool(policy.side_by_side)
        )
        self._baseline = None if pull_request else screened.baseline
        self._expected, self._output = screened.expected, OutputVerdict()
        self._has_reference, self._pull_request, self._alpha = reference, pull_request, alpha
        self._judges = {
            metric: MetricJudge(
                metric,
                policy.tolerance_of(metric),
                recall(metric, self._baseline, screened.past, screened.tested),
                alpha,
            )
            for metric in policy.judged
        }
        self._statuses: list[MetricStatus] = []
        self._unjudged: list[tuple[MetricVerdict, str]] = []
        self._limits: list[tuple[LimitVerdict, Need]] = []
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
            self._has_reference = False
            self._weigh()

    def cannot_start(self, arm: Arm, error: DynoError) -> None:
        if arm == "reference" and not self._pull_request:  # the baseline is still there to judge by
            self.fail(arm, Outcome.ERROR, error.problem)
        else:
            super().cannot_start(arm, error)

    @property
    def live(self) -> bool:
        """Whether a further start could be of any use. Once a case is red, it is not."""
        return not (self.ended or self.stopped or any(outcome.red for outcome in self._outcomes()))

    def order(self, move: Move) -> Order:
        order = Order(self.case, self.rounds_wanted)
        if self.case.workload.stress:  # only its features are in question
            brief = self.case.replace(workload=self.case.workload.replace(duration_s=1))
            return order._replace(case=brief).without_questions()
        return order.without_questions() if move == "pair" and self._answers_compared() else order

    def _answers_compared(self) -> bool:
        """Whether the candidate's answers have been held to the baseline's or the reference's."""
        answered = {sample.arm for sample in self.samples if sample.answers and not sample.broken}
        stored = bool(self._expected and self._expected.answers)
        return "candidate" in answered and (stored or "reference" in answered)

    def need(self, move: Move) -> Need:
        if not self.live:
            return Need.NONE
        if self._output.wants_more:  # no speed counts before the work is settled
            return Need.REQUIRED if move == "candidate" else Need.NONE
        needs = [status.need for status in self._statuses]
        for_metrics = Need.REQUIRED if self._awaits_reference else max(needs, default=Need.NONE)
        screened = bool(usable(self.samples))
        in_pairs = self.side_by_side and screened
        if move == "pair":
            return for_metrics if in_pairs else Need.NONE
        if move == "reference":
            return for_metrics if self._has_reference and screened and not in_pairs else Need.NONE
        if self.case.workload.stability:
            return Need.NONE
        return max([Need.NONE if in_pairs else for_metrics, *(need for _, need in self._limits)])

    def within_reach(self, starts: int) -> bool:
        """One metric can make the case red, but it takes all of them to make it green."""
        doubts = [status for status in self._statuses if status.need]
        if any(need for _, need in self._limits) or not all(status.confirmed for status in doubts):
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
        doubts = [status for status in self._statuses if status.need]
        if any(rules.is_beyond(one.estimate, one.margin, self._alpha) for one in doubts):
            return 1  # the change is plain, and short only of starts
        in_doubt = [status.metric for status in doubts]
        in_doubt += [verdict.metric for verdict, need in self._limits if need]
        judges = [self._judges[metric] for metric in in_doubt or self.case.policy.metrics]
        return max((rounds_for(self, live, self.case, judge) for judge in judges), default=1)

    def rounds_of_the_screen(self, live: Sequence[Sample]) -> int:
        """Further rounds serve to clear a doubt, so there are none where a restart is sure to follow."""
        if not self.live:
            return 1
        if self._awaits_reference or self._output.wants_more or any(need for _, need in self._limits):
            return self.rounds_wanted(live) if self.need("candidate") else 1  # this start is evidence too
        doubts = [status for status in self._statuses if status.need]
        could_clear = doubts and all(status.rounds_could_clear for status in doubts)
        return clearing_rounds(self.case, live[0].cost) if could_clear else 1

    def _measured(self) -> list[Sample]:
        """The candidate's good lone starts. Failing that its latest, as a disturbed one can still pass."""
        own = [sample for sample in self.samples if sample.arm == "candidate" and not sample.side_by_side]
        whole = [sample for sample in own if not sample.broken]
        return usable(whole) or whole[-1:]

    def _weigh(self) -> None:
        self._statuses, self._unjudged, self._limits, self._awaits_reference = [], [], [], False
        self._weigh_output()
        if self.case.workload.stability or self._output.fault:
            self._awaits_reference = self._may_have_lost_a_feature()
            return
        measured = self._measured()
        trusted = not measured[0].disturbed
        for metric in self.case.policy.metrics:
            self._weigh_metric(metric, whole_readings(measured, metric), trusted)
        for limit in limits_of(self.case.policy):
            known = self._judges[limit.metric].memory.noise
            verdict, need = judge_limit(limit, whole_readings(measured, limit.metric), known)
            if not trusted and verdict.outcome is Outcome.FAILED:
                verdict, need = verdict.replace(outcome=Outcome.INCONCLUSIVE), Need.REQUIRED
            self._limits.append((verdict, need))
        self.suspicion = max((status.estimate.loss - status.margin for status in self._statuses), default=0)

    def _may_have_lost_a_feature(self) -> bool:
        """A pull request has no baseline, so only the reference can say what used to be taken."""
        left_out = any(sample.stress and sample.stress.left_out for sample in self.samples)
        unasked = all(sample.arm == "candidate" for sample in self.samples)
        return self._pull_request and self._has_reference and left_out and unasked

    def _weigh_output(self) -> None:
        whole = [sample for sample in self.samples if not sample.broken]
        own, others = ([one for one in whole if one.arm == arm] for arm in ("candidate", "reference"))
        earlier = [self._expected] if self._expected else []
        earlier += [output_of(others, "the reference build")] if others else []
        answers = [sample.answers for sample in own if sample.answers]
        self._output = judge_output(works_of(own), answers, earlier, self._alpha)
        if faults := [finding for finding in self._output.findings if finding.fails]:
            # On the sample too, so that nothing that reads it later takes its speed.
            faulty = own[-1].replace(findings=(*faults, *own[-1].findings))
            self.samples[self.samples.index(own[-1])] = faulty
            self.ended = breakage(faulty)

    def _weigh_broken_answers(self) -> None:
        """One fault must not hide another, since the first may be a known one."""
        for at, sample in enumerate(self.samples):
            if self._expected and sample.arm == "candidate" and sample.broken and sample.answers:
                fault = judge_output([], [sample.answers], [self._expected]).fault
                if fault and not any(one.fails and one.kind == fault.kind for one in sample.findings):
                    self.samples[at] = sample.replace(findings=(*sample.findings, fault))

    def _weigh_metric(self, metric: str, alone: list[Reading], trusted: bool) -> None:
        judge = self._judges[metric]
        started = [pair.reference for pair in self.pairs] or usable(self.samples, "reference")
        reference = whole_readings(started, metric)
        own = whole_readings([pair.candidate for pair in self.pairs], metric) if self.pairs else alone
        can_refer = self._has_reference and bool(reference or not started)
        if not (alone and own and (reference or judge.memory.level)):
            self._unjudged.append(
                self._without_verdict(judge, own and alone, reference or judge.memory.level)
            )
            self._awaits_reference |= self._pull_request and can_refer and bool(alone and own)
            return

        status = judge.status(
            Evidence(alone, reference, own if self.pairs else (), can_refer, self.side_by_side)
        )
        if self.left_pairs and can_refer and not status.confirmed:  # the screen cannot overrule the pairs
            status = status._replace(outcome=Outcome.INCONCLUSIVE, need=Need.REQUIRED)
        if started and self.pairs and not reference:  # more pairs would not bring the metric
            status = status._replace(need=Need.NONE)
        self._statuses.append(self._overruled(status, trusted))

    def _overruled(self, status: MetricStatus, trusted: bool) -> MetricStatus:
        """By what is known of the start, apart from its speed."""
        outcome, need = status.outcome, status.need
        if not trusted:
            clear = outcome in (Outcome.PASS, Outcome.IMPROVED)
            outcome, need = (Outcome.PASS, Need.NONE) if clear else (Outcome.INCONCLUSIVE, Need.REQUIRED)
        if self._output.maybe_less and outcome is Outcome.IMPROVED:
            outcome, need = Outcome.PASS, Need.NONE
        if self._output.doubt and outcome is Outcome.PASS:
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
            why = f"the baseline has no {label(metric)}" if self._baseline else "there is no baseline yet"
        verdict = MetricVerdict(
            metric=metric,
            outcome=outcome,
            baseline=scale.value(mean_of(before)) if before else None,
            value=statistics.median(scale.value(reading.mean) for reading in own) if own else None,
            tolerance=judge.tolerance,
            starts=len(own),
        )
        return verdict, why

    def _outcomes(self) -> list[Outcome]:
        verdicts = [verdict for verdict, _ in self._unjudged]
        limits = [verdict for verdict, _ in self._limits]
        return [one.outcome for some in (self._statuses, verdicts, limits) for one in some]

    def _conclusion(self) -> tuple[Outcome, str]:
        if self.ended:
            return self.ended
        outcomes = self._outcomes()
        outcome = min(outcomes, key=lambda outcome: outcome.rank, default=Outcome.PASS)
        if outcome is Outcome.ENVIRONMENT_SHIFTED and Outcome.INCONCLUSIVE in outcomes:
            outcome = Outcome.INCONCLUSIVE  # the code is not cleared
        if (doubt := self.doubt or self._output.doubt or self._no_capacity()) and not outcome.red:
            return Outcome.INCONCLUSIVE, doubt
        reasons = [why for verdict, why in self._unjudged if verdict.outcome is outcome]
        if outcome is Outcome.SKIPPED:
            return Outcome.INCONCLUSIVE, "none of the gated metrics was measured"
        if outcome is Outcome.ENVIRONMENT_SHIFTED:
            return outcome, "the reference build is slow today too, so look at the runner, not the code"
        if outcome is Outcome.INCONCLUSIVE:
            unmeasured = (verdict.metric for verdict, _ in self._limits if verdict.value is None)
            reasons += [f"{label(metric)} has a limit but was not measured" for metric in unmeasured]
            if self.stopped:
                reasons.append(self.stopped)
            elif not reasons:
                reasons.append("the value is too near its limit to tell on which side it lies")
        return outcome, "; ".join(dict.fromkeys(reasons))

    def _no_capacity(self) -> str:
        found = medians([sample.values for sample in self._measured()]).get(HIGHEST_GOOD_LOAD)
        return NO_CAPACITY if self.case.workload.searches and found == 0 else ""

    def _all_caveats(self, verdicts: Sequence[MetricVerdict]) -> list[str]:
        caveats = [*self.caveats, *self._output.caveats, *filter(None, [self.samples[0].unchecked])]
        confirmed = any(status.confirmed for status in self._statuses)
        outcomes = {status.outcome for status in self._statuses}
        policy, missed = self.case.policy, self._has_reference and Outcome.INCONCLUSIVE in outcomes
        if confirmed and self._obstacle and (policy.side_by_side or (policy.allows_pairs and missed)):
            caveats.append(f"{NOT_SIDE_BY_SIDE}: {self._obstacle}")
        suspected = outcomes & {Outcome.REGRESSED, Outcome.INCONCLUSIVE}
        if suspected and not self._has_reference:
            caveats.append(_WEAKER)
        # Nobody asked for these by name, and many loads have no TPOT or no schema.
        unasked = {*GATED_BY_DEFAULT, *({"valid_share"} & set(self.case.workload.usual_metrics))}
        for verdict, why in self._unjudged:
            if verdict.outcome is Outcome.SKIPPED and verdict.metric not in unasked:
                caveats.append(why)
        judges = [(self._judges[status.metric], status) for status in self._statuses]
        if self._baseline and verdicts and not any(judge.memory.noise.is_measured for judge, _ in judges):
            size = counted(len(self._baseline.starts), "start")
            caveats.append(f"the baseline has only {size}, so its noise is assumed; accept more runs")
        if any(judge.runner_is_slower(status) for judge, status in judges):
            caveats.append("the runner is slower than when the baseline was made, for both builds alike")
        return caveats

    def _findings(self, sample: Sample) -> tuple[Finding, ...]:
        """Each once: a start may show by itself what the baseline shows too."""
        compared = self._output.findings
        # The caveats tell of disturbed starts, and the times of one that took turns mean nothing alone.
        others = [one for one in self.samples if one.arm == "candidate" and not one.busy_cores]
        elsewhere = [finding for one in others for finding in one.findings if not finding.disturbs]
        own = with_findings(sample.findings, {"another start": elsewhere})
        return (*compared, *(finding for finding in own if finding not in compared))

    def _remedies(self, outcome: Outcome) -> tuple[str, ...]:
        """For a verdict that the noise has prevented."""
        noisy = any(status.outcome is Outcome.INCONCLUSIVE and status.confirmed for status in self._statuses)
        if not (noisy and outcome is Outcome.INCONCLUSIVE):
            return ()
        if not self._has_reference:
            return ("name a `reference` build, or widen the `tolerance`",)
        if self.case.policy.allows_pairs or self._obstacle:
            return ("lengthen the workload, or widen the `tolerance` of the metric that is not settled",)
        return ("remove `side_by_side: false`, so that the runner's noise falls on both builds alike",)

    def judgement(self) -> Judgement:
        outcome, reason = self._conclusion()
        measured = self._measured()
        broken = next((one for one in self.samples if one.arm == "candidate" and one.broken), None)
        by_metric = {verdict.metric: verdict for verdict, _ in self._unjudged}
        by_metric |= {one.metric: one.verdict(self._judges[one.metric].tolerance) for one in self._statuses}
        verdicts = tuple(by_metric[metric] for metric in self.case.policy.metrics if metric in by_metric)
        answers = known_from([broken.answers]) if broken and broken.answers else None
        lost_answers = why_answers_are_lost(
            self.case, self._expected.answers if self._expected else None, answers
        )
        return Judgement(
            outcome=outcome,
            reason=reason,
            crash=broken.crash if broken else None,
            metrics=medians([sample.values for sample in measured or self.samples[:1]]),
            findings=broken.findings if broken else self._findings(measured[0]),
            verdicts=verdicts,
            limits=tuple(verdict for verdict, _ in self._limits),
            caveats=tuple(self._all_caveats(verdicts)),
            next_steps=self._remedies(outcome),
            samples=tuple(self.samples),
            lost_starts=self.lost_starts,
            answers_checked="" if broken else self._output.checked,
            output_changed=bool(self._output.fault and not (lost_answers or self._output.uneven)),
        )
