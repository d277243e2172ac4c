"""All that is wrong with a result and how much, so that two results can be told to have the same fault."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokendyno.analysis.answers.drift import Drift, Level
from tokendyno.analysis.answers.own import own_noise, why_unusable
from tokendyno.analysis.gate.estimate import Estimate, unpaired
from tokendyno.analysis.gate.memory import Memory, recall
from tokendyno.analysis.gate.noise import readings_of
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.sample import unmet_requirement
from tokendyno.data.answers import Noise, Replies
from tokendyno.data.catalog import METRICS, label
from tokendyno.data.known import FaultSummary, Severity
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Finding, Outcome, Sample, medians

_FAILED_REQUESTS = "the share of failed requests"
_ANSWER_LENGTH = "the length of the answers"
_MORE_FAILED = 0.25  # of the requests, at most
_FAILED_BY_CHANCE = 5  # requests: a few say little about a rate
_SHORTER = 0.25  # as a logarithm; lengths vary with the prompts
_NEW_FAULT = {Severity.BROKEN: "its requests or answers now fail", Severity.CRASHED: "it now crashes"}
_DETAIL = re.compile(r"^in round \d+, |( \(|: |, against |\n).*", re.DOTALL)
_NUMBER = re.compile(r"\d[\d,.]*")


class Claim(NamedTuple):
    """A comparison that the case failed."""

    compared: ComparisonResult
    other: CaseResult


class _Loss(NamedTuple):
    name: str
    least: float
    most: float
    line: float  # up to here it is no fault
    margin: float  # by which a fault may vary
    at_fault: bool = False  # the gate has not cleared it, and it decides the outcome


def summary_of(result: CaseResult, claims: Sequence[Claim] = ()) -> FaultSummary:
    own = result.candidate_samples
    broken = any(sample.broken for sample in own)
    at_fault = [sample for sample in own if sample.fault]
    kinds = [result.crash.kind] if result.crash else []
    kinds += [kind for sample in own for kind in faults_of(sample)]
    if result.provenance and not result.crash and unmet_requirement(result.provenance):
        kinds.append("unmet_requirement")
    return FaultSummary(
        severity=Severity.CRASHED if result.crash else Severity.BROKEN if broken else Severity.SLOW,
        kinds=tuple(dict.fromkeys(kinds)),
        losses={loss.name: round(loss.most, 5) for loss in _losses(result, claims)},
        baseline=result.baseline.anchor if result.baseline else "",
        answers=result.trouble.seen.answers if result.trouble else _texts(at_fault, steady_only=True),
        seed=next((sample.stress.seed for sample in own if sample.stress), None),
    )


def faults_of(sample: Sample) -> dict[str, str]:
    """Its messages, by what tells one fault from another. The errors around a crash only follow from it."""
    errors = sample.stress.of_kind("fault") if sample.stress and not sample.crash else []
    found = {f"an error: {error.gist}": str(error) for error in errors}
    return found | {_kind(finding): finding.message for finding in sample.findings if finding.fails}


def summary_of_the_reference(result: CaseResult, claims: Sequence[Claim] = ()) -> FaultSummary:
    """What is wrong with the build that a pull request is set against. Its speed is the standard."""
    theirs = [one.replace(arm="candidate") for one in result.samples if one.arm == "reference"]
    values = medians([one.values for one in theirs if not one.side_by_side])
    limits = [
        limit.replace(interval=(value, value))
        for limit in result.limits
        if (value := values.get(limit.metric)) is not None
    ]
    crash = next((one.crash for one in theirs if one.crash), None)
    as_result = result.replace(samples=theirs, crash=crash, verdicts=(), limits=limits, provenance=None)
    as_then = [then for claim in claims if (then := _between_references(result, claim))]
    return summary_of(as_result, as_then).replace(answers=_texts(theirs, steady_only=True))


def how_worse(result: CaseResult, claims: Sequence[Claim], before: FaultSummary) -> str | None:
    """What the result shows beyond that fault."""
    seen = summary_of(result, claims)
    if seen.severity > before.severity:
        return _NEW_FAULT[seen.severity]
    if new := [kind for kind in seen.kinds if not kind.startswith(before.kinds)]:
        return f"it shows another fault ({new[0]})"
    texts, asked = _texts(result.candidate_samples), any(one.answers for one in result.candidate_samples)
    unanswered = asked and 2 * len(texts) < len(before.answers)
    if unanswered or Drift(before.answers, texts).level(Noise()) is Level.WRONG:
        return "its answers are wrong in another way"
    # A loss that a new baseline has taken in must not be granted a second time.
    same_baseline = before.baseline in ("", seen.baseline)
    for loss in _losses(result, claims):
        then = before.losses.get(loss.name) if same_baseline or loss.name not in METRICS else None
        name = label(loss.name.removesuffix(" limit"))
        if then is None or then <= loss.line:
            if loss.at_fault or loss.least > loss.line:
                return f"it has a new fault, in {name}"
        elif loss.least > then + loss.margin:
            return f"{name} is clearly worse"
    return None


def _kind(finding: Finding) -> str:
    """One kind of finding covers many faults. Its sentence, without the figures, tells them apart."""
    return f"{finding.kind}: {_NUMBER.sub('N', _DETAIL.sub('', finding.message))}"


def _texts(samples: Sequence[Sample], *, steady_only: bool = False) -> Replies:
    """Of the answers. Those of a server that disagrees with itself would be others every night."""
    answers = next(
        (one.answers for one in sorted(samples, key=lambda one: not one.broken) if one.answers), None
    )
    if not answers or (steady_only and why_unusable(answers.alone, own_noise(answers))):
        return ()
    return tuple(one.replace(tokens=(), logprobs=(), likeliest=(), expected="") for one in answers.alone)


def _between_references(result: CaseResult, claim: Claim) -> Claim | None:
    """The comparison as it stood before the pull request changed either side."""
    compared, metric = claim.compared, claim.compared.comparison.metric
    ours, theirs = (_loss_to_reference(one, metric) for one in (result, claim.other))
    if ours is None or theirs is None or not compared.times:
        return None
    times = compared.times * math.exp(ours - theirs)
    return claim._replace(compared=compared.replace(interval=(times, times)))


def _loss_to_reference(result: CaseResult, metric: str) -> float | None:
    if not result.against:
        return 0
    changes = (one.change for one in result.verdicts if one.metric == metric and one.change is not None)
    return next(map(scale_of(metric).loss_of, changes), None)


def _losses(result: CaseResult, claims: Sequence[Claim]) -> Iterator[_Loss]:
    yield from _of_metrics(result)
    yield from _of_limits(result)
    yield from _of_requests(result)
    for compared, _ in claims:
        claim, (low, high) = compared.comparison, compared.interval or (0.0, 0.0)
        scale = scale_of("output_tokens_per_s")  # like a rate, `times` is the better the higher it is
        line, name = scale.loss(claim.times), f"the comparison {claim.name}"
        yield _Loss(name, scale.loss(high), scale.loss(low), line, claim.tolerance, at_fault=True)


def _of_metrics(result: CaseResult) -> Iterator[_Loss]:
    if not result.case:
        return
    judged = {verdict.metric: verdict for verdict in result.verdicts}
    for metric in result.case.policy.metrics:
        scale, verdict = scale_of(metric), judged.get(metric)
        if verdict and verdict.outcome is Outcome.ENVIRONMENT_SHIFTED:  # its interval is the runner's
            continue
        if verdict and verdict.interval:
            least, most = sorted(map(scale.loss_of, verdict.interval))
            margin = scale.margin(verdict.tolerance, least + scale.loss(verdict.baseline or 0))
            if verdict.outcome is result.outcome is Outcome.INCONCLUSIVE:  # a wide interval excuses nothing
                least = (least + most) / 2
            yield _Loss(metric, least, most, margin, margin, _decides(verdict.outcome, result))
        elif estimate := _unjudged_loss(result, metric):
            margin = scale.margin(result.case.policy.tolerance_of(metric), estimate.before)
            yield _Loss(metric, *estimate.interval, margin, margin)


def _unjudged_loss(result: CaseResult, metric: str) -> Estimate | None:
    """The gate stops at a broken start. Its requests that finished still tell the speed."""
    own, theirs = (
        [one for one in result.samples if one.arm == arm and _tells(one, metric)]
        for arm in ("candidate", "reference")
    )
    memory = Memory(readings_of(theirs, metric))
    if result.baseline and result.case and result.provenance:
        now = MeasurementKey(result.provenance, result.case.workload, result.prompt_file_sha256)
        memory = memory if result.baseline.key.differences(now) else recall(metric, result.baseline)
    tonight = readings_of(own, metric)
    return unpaired(memory.level, tonight, memory.noise) if memory.level and tonight else None


def _tells(sample: Sample, metric: str) -> bool:
    """Lost requests lower a rate, and before a crash only the first wave may have had its turn."""
    if sample.disturbed or sample.side_by_side:
        return False
    if sample.crash and sample.failed:
        return metric.startswith("tpot_ms")
    return not (sample.failed and metric.endswith("_per_s"))


def _of_limits(result: CaseResult) -> Iterator[_Loss]:
    for limit in result.limits:
        if limit.interval and result.case:
            scale = scale_of(limit.metric)
            least, most = sorted(scale.losses(limit.interval))
            margin = scale.margin(result.case.policy.tolerance_of(limit.metric), least)
            name, line = f"{limit.metric} limit", scale.loss(limit.limit)
            yield _Loss(name, least, most, line, margin, _decides(limit.outcome, result))


def _of_requests(result: CaseResult) -> Iterator[_Loss]:
    served = [one for one in result.candidate_samples if one.completed + one.failed and not one.crash]
    if worst := max(served, key=_failed_share, default=None):
        share, requests = _failed_share(worst), worst.completed + worst.failed
        margin = min(_MORE_FAILED, share / 2 + _FAILED_BY_CHANCE / requests)
        yield _Loss(_FAILED_REQUESTS, share, share, 0, margin)
    for sample in served:
        if sample.work and any(one.fails and one.kind == "less_work" for one in sample.findings):
            lost = -math.log(max(sample.work.output_share, 1e-6))
            yield _Loss(_ANSWER_LENGTH, lost, lost, -math.inf, _SHORTER)


def _failed_share(sample: Sample) -> float:
    return sample.failed / (sample.completed + sample.failed)


def _decides(part: Outcome, result: CaseResult) -> bool:
    return part.at_fault or part is result.outcome is Outcome.INCONCLUSIVE
