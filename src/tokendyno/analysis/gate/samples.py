"""Which samples count, and why the others do not."""

from collections.abc import Mapping, Sequence

from tokendyno.analysis.diagnosis import FINDINGS
from tokendyno.analysis.gate.noise import Reading, readings_of
from tokendyno.data.records import Arm
from tokendyno.data.verdicts import Finding, Outcome, Sample

REDOS = 2  # of starts that were disturbed or gave nothing
NO_CAPACITY = "no load stayed within `goodput`, so no loss could show"
_RANKS = {find.__name__: rank for rank, find in enumerate(FINDINGS)}  # by kind


def usable(samples: Sequence[Sample], arm: Arm = "candidate") -> list[Sample]:
    """The good starts that had the machine to themselves."""
    return [sample for sample in samples if sample.arm == arm and sample.sound and not sample.side_by_side]


def whole_readings(samples: Sequence[Sample], metric: str) -> list[Reading]:
    """Empty unless every start has the metric: the ones that lack it may be the bad ones."""
    readings = readings_of(samples, metric)
    return readings if len(readings) == len(samples) else []


def disturbance(sample: Sample) -> str:
    return "; ".join(finding.message for finding in sample.findings if finding.disturbs)


def with_findings(own: Sequence[Finding], others: Mapping[str, Sequence[Finding]]) -> tuple[Finding, ...]:
    """Adds each kind that only other rounds or starts show, and says where. `others` are by that place."""
    kinds, added = {finding.kind for finding in own}, []
    for place, findings in others.items():
        for finding in findings:
            if finding.kind not in kinds:
                kinds.add(finding.kind)
                added.append(finding.replace(message=f"in {place}, {finding.message}"))
    if not added:
        return tuple(own)
    return tuple(sorted([*own, *added], key=lambda one: (not one.fails, _RANKS.get(one.kind, len(_RANKS)))))


def breakage(sample: Sample) -> tuple[Outcome, str]:
    """The outcome that a broken start forces, and why."""
    if sample.crash:
        if sample.crash.runner_fault:
            return Outcome.ERROR, f"the runner is at fault ({sample.crash.kind})"
        return Outcome.CRASHED, f"the engine crashed ({sample.crash.kind})"
    if sample.fault and not sample.failed:
        return Outcome.FAILED, sample.fault.message.partition("\n")[0]
    failed = f"{sample.failed:,} of {sample.failed + sample.completed:,} requests failed"
    return Outcome.FAILED, f"{failed}: {sample.error}" if sample.error else failed
