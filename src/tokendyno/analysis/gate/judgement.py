"""What the gate is given for a case, and what it gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from tokendyno.analysis.gate.memory import Tested
from tokendyno.analysis.gate.output import Output
from tokendyno.data.evidence import Crash
from tokendyno.data.nights import PastNight
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Baseline, Finding, LimitVerdict, MetricVerdict, Outcome, Sample, Values


class ScreenedCase(NamedTuple):
    """A case after its first start."""

    case: Case
    screen: Sample
    baseline: Baseline | None  # for its speed
    held_to: Output | None = None  # the work and the answers that it must still give
    past: Sequence[PastNight] = ()  # the nights that measured the same thing
    tested: Tested = Tested()
    obstacle: str = ""  # why it cannot be measured side by side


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
