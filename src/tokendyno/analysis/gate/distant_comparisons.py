"""Claims between cases on different runners, which cannot be started again in turns.

Their baselines say how far tonight's starts can be trusted, and each further night is one more sample.
On quiet runners, a shortfall within that noise fails after four nights in a row. Without baselines, one
night is enough only if the claim is out by a factor of about 1.6.
"""

import math
from collections.abc import Sequence
from itertools import takewhile

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.comparisons import ComparisonTrial
from tokendyno.analysis.gate.estimate import Estimate, against_limit, paired
from tokendyno.analysis.gate.memory import recall
from tokendyno.analysis.gate.noise import KnownNoise, Reading
from tokendyno.analysis.gate.samples import usable, whole_readings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.sample import unmet_requirement
from tokendyno.data.measurement_key import MeasurementKey
from tokendyno.data.nights import RECENT_NIGHTS, History, Point
from tokendyno.data.specs import Case, Comparison
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome

# On such a night a case's value says nothing of its speed.
_UNFIT = (Outcome.ERROR, Outcome.SKIPPED, Outcome.CRASHED, Outcome.ENVIRONMENT_SHIFTED)
_UNSETTLED = "tonight's starts do not settle it; a real shortfall fails once more nights have shown it"


def judge_distant(
    claim: Comparison, case: Case, ours: CaseResult, theirs: CaseResult, earlier: History
) -> ComparisonResult:
    """`case` is the one that the claim is about. `earlier` lacks tonight."""
    for side in (ours, theirs):
        if side.provenance and not side.crash and (unmet := unmet_requirement(side.provenance)):
            reason = f"{side.id} cannot be compared: {unmet}"
            return ComparisonResult(comparison=claim, outcome=Outcome.SKIPPED, reason=reason)
    alone = case.replace(policy=case.policy.replace(side_by_side=False))
    result = ComparisonTrial(claim, alone, ours, theirs).result().replace(notes=())
    if result.outcome is not Outcome.INCONCLUSIVE or result.reason or result.value is None:
        return result
    if unfit := [side.id for side in (ours, theirs) if side.outcome in _UNFIT]:
        return result.replace(reason=f"the runner of {unfit[0]} is not as usual")
    if proof := _proof_of_shortfall(claim, ours, theirs, earlier):
        return result.replace(outcome=Outcome.FAILED, notes=(proof,))
    return result.replace(reason=_UNSETTLED)


def _proof_of_shortfall(claim: Comparison, ours: CaseResult, theirs: CaseResult, earlier: History) -> str:
    """Empty where noise could explain it."""
    ours_tonight, theirs_tonight = (_level(side, claim.metric) for side in (ours, theirs))
    tonight = Estimate(
        before=theirs_tonight.after - math.log(claim.times),
        after=ours_tonight.after,
        sampling_error=math.hypot(ours_tonight.standard_error, theirs_tonight.standard_error),
        df=min(ours_tonight.df, theirs_tonight.df),
    )
    margin = scale_of(claim.metric).margin(claim.tolerance, tonight.before)
    if tonight.loss <= margin:
        return ""
    if tonight.loss > min(tonight.half_width(rules.ALPHA), margin + rules.GROSS_LOSS):
        return "it falls short by more than the noise of the two runners"

    shortfalls = [tonight.loss, *_earlier_shortfalls(claim, _nights(ours, earlier), _nights(theirs, earlier))]
    # A night that met the claim ends the row, so that a mended shortfall is not held against it.
    in_a_row = [Reading((loss,)) for loss in takewhile(lambda loss: loss > 0, shortfalls[:RECENT_NIGHTS])]
    nights = paired([Reading((0,))] * len(in_a_row), in_a_row, KnownNoise())
    if rules.rule(nights, margin, rules.ALPHA, rules.Starts(len(in_a_row))).outcome is Outcome.REGRESSED:
        return f"it has fallen short on {len(in_a_row)} nights in a row"
    return ""


def _level(result: CaseResult, metric: str) -> Estimate:
    """Of one side, as its `after`."""
    readings = whole_readings(usable(result.samples), metric)
    noise = recall(metric, result.baseline).noise
    one_night = noise.drift(readings) / math.sqrt(2)  # the drift is that between two nights
    return against_limit(0, readings, noise)._replace(drift=one_night)


def _nights(result: CaseResult, earlier: History) -> list[Point]:
    """Those that measured the same thing as tonight."""
    if not (result.case and result.provenance):
        return []
    setup = MeasurementKey(result.provenance, result.case.workload, result.prompt_file_sha256).digest()
    points = earlier.get(result.id, ())
    return [point for point in points if point.setup == setup and point.outcome not in _UNFIT]


def _earlier_shortfalls(claim: Comparison, ours: Sequence[Point], theirs: Sequence[Point]) -> list[float]:
    """As losses, the latest first."""
    scale, metric = scale_of(claim.metric), claim.metric
    others = {point.at: point.metrics[metric] for point in theirs if metric in point.metrics}
    return [
        scale.loss(point.metrics[metric]) - scale.loss(others[point.at]) + math.log(claim.times)
        for point in reversed(ours)
        if metric in point.metrics and point.at in others
    ]
