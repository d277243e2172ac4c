"""Two sets of values that are already there: no further start can be made."""

import statistics
from collections.abc import Sequence

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.memory import Memory
from tokendyno.analysis.gate.metric import MetricJudge
from tokendyno.analysis.gate.noise import KnownNoise, Reading
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.verdicts import MetricVerdict, Outcome


def compare_values(
    metric: str, before: Sequence[float], after: Sequence[float], tolerance: float
) -> MetricVerdict:
    """One value a run. Where the runs are too few, `method` says how many it would take."""
    starts, method = len(before) + len(after), f"{len(after)} against {len(before)} runs"
    if not before or not after:
        return MetricVerdict(
            metric=metric,
            outcome=Outcome.INCONCLUSIVE if starts else Outcome.SKIPPED,
            baseline=statistics.median(before) if before else None,
            value=statistics.median(after) if after else None,
            tolerance=tolerance,
            starts=starts,
            method="measured on one side only" if starts else "not measured",
        )
    old, new = ([Reading((loss,)) for loss in scale_of(metric).losses(side)] for side in (before, after))
    judge = MetricJudge(metric, tolerance, Memory(old, KnownNoise([old])))
    status = judge.against_stored(new)._replace(starts=starts)
    if not status.estimate.standard_error:
        return status.verdict(tolerance)
    if min(len(before), len(after)) < rules.FEWEST_STARTS:
        method = f"{method}; a verdict needs at least {rules.FEWEST_STARTS} on each side"
        verdict = status._replace(outcome=Outcome.INCONCLUSIVE, method=method).verdict(tolerance)
        # From one run a side, an interval would show the assumed noise and nothing else.
        return verdict if starts > 2 else verdict.replace(interval=None, detectable=None)
    if status.outcome is Outcome.INCONCLUSIVE:
        twice_would_do = rules.within_reach(status.estimate, status.margin, judge.alpha, starts, starts)
        needed = f"about {2 * len(after)} runs on each side" if twice_would_do else "interleaved runs"
        method = f"{method}; a verdict needs {needed}"
    return status._replace(method=method).verdict(tolerance)
