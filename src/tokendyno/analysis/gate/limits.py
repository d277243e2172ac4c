"""Floors and ceilings: checks that need no history."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tokendyno.analysis.gate.estimate import Estimate, against_limit, exact
from tokendyno.analysis.gate.noise import KnownNoise, Reading
from tokendyno.analysis.gate.rules import Need, Ruling, rule_limit
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import LimitVerdict, Outcome


class Limit(NamedTuple):
    metric: str
    kind: Literal["at_least", "at_most"]
    limit: float


def limits_of(policy: Policy) -> Iterator[Limit]:
    yield from (Limit(metric, "at_least", limit) for metric, limit in policy.at_least.items())
    yield from (Limit(metric, "at_most", limit) for metric, limit in policy.at_most.items())


def judge_limit(limit: Limit, readings: Sequence[Reading], known: KnownNoise) -> tuple[LimitVerdict, Need]:
    """The verdict if no further start is made, and how much one is needed."""
    if not readings:
        return LimitVerdict(**limit._asdict(), outcome=Outcome.INCONCLUSIVE, starts=0), Need.NONE
    scale = scale_of(limit.metric)
    line = scale.loss(limit.limit)
    counted = exact([Reading((line,))], readings) if scale.counted else None
    estimate = counted or against_limit(line, readings, known)
    low, high = sorted(scale.value(line + loss) for loss in estimate.interval)
    value = scale.value(estimate.after)
    met = value >= limit.limit if limit.kind == "at_least" else value <= limit.limit
    # Either kind of limit may be put on any metric, so the side that misses is not always the worse one.
    miss = Estimate(0.0, 0.0 if met else abs(estimate.loss), estimate.standard_error, estimate.df)
    as_measured = Ruling(Outcome.PASS if met else Outcome.FAILED)
    outcome, need = rule_limit(miss, len(readings)) if estimate.standard_error else as_measured
    verdict = LimitVerdict(
        **limit._asdict(), outcome=outcome, value=value, interval=(low, high), starts=len(readings)
    )
    return verdict, need


def miss_of(verdict: LimitVerdict) -> float:
    """By how much the value is worse than the limit, as a loss."""
    scale = scale_of(verdict.metric)
    return 0 if verdict.value is None else scale.loss(verdict.value) - scale.loss(verdict.limit)
