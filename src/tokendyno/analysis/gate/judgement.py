"""What a case's trial comes to: its outcome, the reason, the caveats and what would help."""

from collections.abc import Sequence
from typing import NamedTuple

from tokendyno.analysis.answers.known import known_from
from tokendyno.analysis.gate.case_trial import CaseTrial
from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE
from tokendyno.analysis.gate.output import why_answers_are_lost
from tokendyno.analysis.gate.samples import NO_CAPACITY, with_findings
from tokendyno.common.formatting import counted
from tokendyno.data.catalog import GATED_BY_DEFAULT, HIGHEST_GOOD_LOAD, label
from tokendyno.data.evidence import Crash
from tokendyno.data.verdicts import Finding, LimitVerdict, MetricVerdict, Outcome, Sample, Values, medians

_WEAKER = (
    "judged against stored samples, with no reference build beside it. This is weaker: a slower runner "
    "would look the same"
)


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


def judgement_of(trial: CaseTrial) -> Judgement:
    outcome, reason = _conclusion(trial)
    measured = trial.measured()
    broken = next((one for one in trial.samples if one.arm == "candidate" and one.broken), None)
    by_metric = {verdict.metric: verdict for verdict, _ in trial.unjudged}
    by_metric |= {one.metric: one.verdict(trial.judges[one.metric].tolerance) for one in trial.statuses}
    verdicts = tuple(by_metric[metric] for metric in trial.case.policy.metrics if metric in by_metric)
    answers = known_from([broken.answers]) if broken and broken.answers else None
    lost_answers = why_answers_are_lost(
        trial.case, trial.expected.answers if trial.expected else None, answers
    )
    return Judgement(
        outcome=outcome,
        reason=reason,
        crash=broken.crash if broken else None,
        metrics=medians([sample.values for sample in measured or trial.samples[:1]]),
        findings=broken.findings if broken else _findings(trial, measured[0]),
        verdicts=verdicts,
        limits=tuple(verdict for verdict, _ in trial.limits),
        caveats=tuple(_caveats(trial, verdicts)),
        next_steps=_remedies(trial, outcome),
        samples=tuple(trial.samples),
        lost_starts=trial.lost_starts,
        answers_checked="" if broken else trial.output.checked,
        output_changed=bool(trial.output.fault and not (lost_answers or trial.output.uneven)),
    )


def _conclusion(trial: CaseTrial) -> tuple[Outcome, str]:
    if trial.ended:
        return trial.ended
    outcomes = trial.outcomes()
    outcome = min(outcomes, key=lambda outcome: outcome.rank, default=Outcome.PASS)
    if outcome is Outcome.ENVIRONMENT_SHIFTED and Outcome.INCONCLUSIVE in outcomes:
        outcome = Outcome.INCONCLUSIVE  # the code is not cleared
    if (doubt := trial.doubt or trial.output.doubt or _no_capacity(trial)) and not outcome.red:
        return Outcome.INCONCLUSIVE, doubt
    reasons = [why for verdict, why in trial.unjudged if verdict.outcome is outcome]
    if outcome is Outcome.SKIPPED:
        return Outcome.INCONCLUSIVE, "none of the gated metrics was measured"
    if outcome is Outcome.ENVIRONMENT_SHIFTED:
        return outcome, "the reference build is slow today too, so look at the runner, not the code"
    if outcome is Outcome.INCONCLUSIVE:
        unmeasured = (verdict.metric for verdict, _ in trial.limits if verdict.value is None)
        reasons += [f"{label(metric)} has a limit but was not measured" for metric in unmeasured]
        if trial.starved:
            reasons.append(f"{trial.starved}, which may be why it was slow")
        elif trial.stopped:
            reasons.append(trial.stopped)
        elif not reasons:
            reasons.append("the value is too near its limit to tell on which side it lies")
    return outcome, "; ".join(dict.fromkeys(reasons))


def _no_capacity(trial: CaseTrial) -> str:
    found = medians([sample.values for sample in trial.measured()]).get(HIGHEST_GOOD_LOAD)
    return NO_CAPACITY if trial.case.workload.searches and found == 0 else ""


def _caveats(trial: CaseTrial, verdicts: Sequence[MetricVerdict]) -> list[str]:
    caveats = [*trial.caveats, *trial.output.caveats, *filter(None, [trial.samples[0].unchecked])]
    confirmed = any(status.confirmed for status in trial.statuses)
    outcomes = {status.outcome for status in trial.statuses}
    policy, missed = trial.case.policy, trial.has_reference and Outcome.INCONCLUSIVE in outcomes
    if confirmed and trial.obstacle and (policy.side_by_side or (policy.allows_pairs and missed)):
        caveats.append(f"{NOT_SIDE_BY_SIDE}: {trial.obstacle}")
    suspected = outcomes & {Outcome.REGRESSED, Outcome.INCONCLUSIVE}
    if suspected and not (trial.has_reference or trial.starved):
        caveats.append(_WEAKER)
    # Nobody asked for these by name, and many loads have no TPOT or no schema.
    unasked = {*GATED_BY_DEFAULT, *({"valid_share"} & set(trial.case.workload.usual_metrics))}
    for verdict, why in trial.unjudged:
        if verdict.outcome is Outcome.SKIPPED and verdict.metric not in unasked:
            caveats.append(why)
    judges = [(trial.judges[status.metric], status) for status in trial.statuses]
    if trial.baseline and verdicts and not any(judge.memory.noise.is_measured for judge, _ in judges):
        size = counted(len(trial.baseline.starts), "start")
        caveats.append(f"the baseline has only {size}, so its noise is assumed; accept more runs")
    if any(judge.runner_is_slower(status) for judge, status in judges):
        caveats.append("the runner is slower than when the baseline was made, for both builds alike")
    return caveats


def _findings(trial: CaseTrial, sample: Sample) -> tuple[Finding, ...]:
    """Each once: a start may show by itself what the baseline shows too."""
    compared = trial.output.findings
    # The caveats tell of disturbed starts, and the times of one that took turns mean nothing alone.
    others = [one for one in trial.samples if one.arm == "candidate" and not one.busy_cores]
    elsewhere = [finding for one in others for finding in one.findings if not finding.disturbs]
    own = with_findings(sample.findings, {"another start": elsewhere})
    return (*compared, *(finding for finding in own if finding not in compared))


def _remedies(trial: CaseTrial, outcome: Outcome) -> tuple[str, ...]:
    """For a verdict that the noise has prevented."""
    if outcome is not Outcome.INCONCLUSIVE:
        return ()
    if trial.starved:
        return ("stop the other work on this host, or give the engine cores of its own",)
    if not any(status.outcome is Outcome.INCONCLUSIVE and status.confirmed for status in trial.statuses):
        return ()
    if not trial.has_reference:
        return ("name a `reference` build, or widen the `tolerance`",)
    if trial.case.policy.allows_pairs or trial.obstacle:
        return ("lengthen the workload, or widen the `tolerance` of the metric that is not settled",)
    return ("remove `side_by_side: false`, so that the runner's noise falls on both builds alike",)
