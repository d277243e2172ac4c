"""Which samples count, and why the others do not."""

from collections.abc import Sequence

from tokendyno.analysis.gate.noise import Reading, readings_of
from tokendyno.data.records import Arm
from tokendyno.data.verdicts import Outcome, Sample


def usable(samples: Sequence[Sample], arm: Arm = "candidate") -> list[Sample]:
    """The good starts that had the machine to themselves."""
    return [sample for sample in samples if sample.arm == arm and sample.sound and not sample.side_by_side]


def whole_readings(samples: Sequence[Sample], metric: str) -> list[Reading]:
    """Empty unless every start has the metric: the ones that lack it may be the bad ones."""
    readings = readings_of(samples, metric)
    return readings if len(readings) == len(samples) else []


def disturbance(sample: Sample) -> str:
    return "; ".join(finding.message for finding in sample.findings if finding.disturbs)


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
