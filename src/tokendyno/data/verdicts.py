"""What records come to: samples, baselines, verdicts and the summary of a run."""

import statistics
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import Literal

from pydantic import Field, field_validator

from tokendyno.common.errors import Exit, InputError
from tokendyno.data.answers import Answers, KnownAnswers, Work
from tokendyno.data.base import IfSet, Spec, Stored
from tokendyno.data.catalog import (
    COST,
    DEFINITIONS_VERSION,
    GATED_BY_DEFAULT,
    HIGHEST_GOOD_LOAD,
    METRICS,
    OF_A_SEARCH,
    OF_POOLING,
    format_value,
)
from tokendyno.data.evidence import Crash
from tokendyno.data.known import FaultState, Known
from tokendyno.data.measurement_key import Difference, MeasurementKey
from tokendyno.data.options import one_id
from tokendyno.data.profiles import SourceProfile
from tokendyno.data.records import Arm, Provenance
from tokendyno.data.specs import Case, Comparison
from tokendyno.data.stress import Stress
from tokendyno.data.workload import Workload

Values = dict[str, float | None]  # by the names in catalog.METRICS
_NOT_OF_THE_OUTPUT = (
    "warm_up_failed",
    "nothing_served",
    "shed_below_capacity",
    "memory_leak",
    "left_running",
    "left_failing",
    "left_slower",
)


class Outcome(StrEnum):
    """From the most to the least in need of attention."""

    CRASHED = "crashed"
    REGRESSED = "regressed"
    FAILED = "failed"
    ERROR = "error"
    ENVIRONMENT_SHIFTED = "environment_shifted"
    INCONCLUSIVE = "inconclusive"
    INCOMPARABLE = "incomparable"
    NO_BASELINE = "no_baseline"
    IMPROVED = "improved"
    ACCEPTED = "accepted"
    PASS = "pass"
    SKIPPED = "skipped"

    @cached_property  # the others ask for it, on every night of a history
    def rank(self) -> int:
        return list(Outcome).index(self)

    @property
    def red(self) -> bool:
        return self.rank <= Outcome.ERROR.rank

    @property
    def at_fault(self) -> bool:
        """A runner's error turns a run red, but says nothing about the case."""
        return self.red and self is not Outcome.ERROR

    @property
    def good(self) -> bool:
        return self in (Outcome.PASS, Outcome.IMPROVED, Outcome.ACCEPTED)

    @property
    def undecided(self) -> bool:
        return Outcome.ERROR.rank < self.rank <= Outcome.NO_BASELINE.rank


class Finding(Spec):
    """An observation that explains or undermines a number."""

    kind: str
    message: str  # the evidence, in numbers
    advice: str = ""  # what to try
    disturbs: bool = False  # the start measured the client or a throttled device, not the engine
    fails: bool = False  # the engine did not do the work, or did it wrong


class Cost(Spec):
    """Seconds, for choosing between another round and another start."""

    start_s: float = 0  # all that a start takes apart from its rounds
    round_s: float = 0


class Sample(Spec):
    """One case in one start: the unit of all statistics. `values` are means over its rounds."""

    start: str
    at: datetime
    arm: Arm = "candidate"
    values: Values
    completed: int = 0
    failed: int = 0
    error: str | None = None  # the commonest failure of a request
    crash: Crash | None = None
    findings: tuple[Finding, ...] = ()
    record: str | None = None  # relative to the results folder
    work: Work | None = None
    answers: Answers | None = Field(None, exclude=True)  # too large for a summary; the record has them
    rounds: tuple[dict[str, float], ...] = ()  # the judged values of each, if there were several
    round_work: tuple[Work, ...] = ()  # of each, if there were several; `work` pools them
    cost: Cost = Cost()
    busy_cores: float | None = None  # in its own turns, where it took turns
    idle_share: float | None = None  # of a load on a CPU, in which the engine asked for no core
    starved_share: IfSet[float] = 0  # of a load, in which other programs kept it from a core
    side_by_side: bool = False  # then its values serve only for the difference from its partner's
    stress: Stress | None = None
    unchecked: str | None = None  # what a green verdict does not vouch for

    @property
    def fault(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.fails), None)

    @property
    def wrong_output(self) -> Finding | None:
        """A fault in what the engine gave, as opposed to requests that failed."""
        fault = self.fault
        return None if self.crash or self.failed or (fault and fault.kind in _NOT_OF_THE_OUTPUT) else fault

    @property
    def broken(self) -> bool:
        return self.crash is not None or self.failed > 0 or self.fault is not None

    @property
    def broke_under_load(self) -> bool:
        """In a way that a few of its requests may bring about again."""
        return bool(self.crash.requests) if self.crash else self.broken and bool(self.stress)

    @property
    def disturbed(self) -> bool:
        return any(finding.disturbs for finding in self.findings)

    @property
    def sound(self) -> bool:
        return not (self.broken or self.disturbed)

    @property
    def counts_alone(self) -> bool:
        """Whether it says anything without its partner. A fault does."""
        return self.broken or not self.side_by_side

    def headline(self, metrics: Sequence[str] = GATED_BY_DEFAULT) -> str:
        if self.crash:
            return f"crashed ({self.crash.kind})"
        if self.fault:
            return f"failed ({self.fault.kind})"
        if self.stress:
            return f"{self.completed:,} of {self.completed + self.failed:,} requests, seed {self.stress.seed}"
        shown = [f"{METRICS[one].label} {format_value(one, self.values.get(one))}" for one in metrics]
        return f"{self.completed} of {self.completed + self.failed} requests, {', '.join(shown)}"


def medians(starts: Sequence[Mapping[str, float | None]]) -> Values:
    """Of each metric, over the starts that have it."""
    found: Values = {}
    for metric in dict.fromkeys(metric for values in starts for metric in values):
        known = [value for values in starts if (value := values.get(metric)) is not None]
        median = statistics.median_low if metric == HIGHEST_GOOD_LOAD else statistics.median
        found[metric] = median(known) if known else None
    return found


class BaselineStart(Spec):
    id: str
    at: datetime
    values: dict[str, float]
    rounds: tuple[dict[str, float], ...] = ()  # as in a sample
    seconds: float | None = None  # of one round with its warm-up and questions, for the cost of later runs
    added: int = 0  # the starts that set the level have 0; those of each later accept the next number

    @field_validator("values")
    @classmethod
    def _possible(cls, values: dict[str, float]) -> dict[str, float]:
        """Format 1 timed the start-up by the wall clock, so that one may be negative."""
        for metric, value in values.items():
            is_rate = metric in ("output_tokens_per_s", "requests_per_s")
            if (value < 0 and metric in METRICS and metric != "startup_s") or (value == 0 and is_rate):
                raise ValueError(f"{metric} cannot be {value:g}")
        return values

    @field_validator("rounds")
    @classmethod
    def _each_possible(cls, rounds: tuple[dict[str, float], ...]) -> tuple[dict[str, float], ...]:
        return tuple(map(cls._possible, rounds))


class Baseline(Stored):
    """The accepted starts of one case on one device model, and what they ran."""

    case: str
    definitions: int = DEFINITIONS_VERSION
    starts: tuple[BaselineStart, ...] = Field(min_length=1)
    workload: Workload
    prompt_file_sha256: str | None = None
    # Later starts never move these three, nor the level, so that a slow decay cannot be accepted bit by bit.
    provenance: Provenance
    work: Work | None = None
    answers: KnownAnswers | None = None
    reason: IfSet[str] = ""  # given on accepting

    @property
    def key(self) -> MeasurementKey:
        return MeasurementKey(self.provenance, self.workload, self.prompt_file_sha256, self.definitions)

    @property
    def level_starts(self) -> list[BaselineStart]:
        """Those that a run is held to. The others count only towards the noise."""
        first = min(start.added for start in self.starts)  # 0, unless somebody has deleted those lines
        return [start for start in self.starts if start.added == first]

    @property
    def anchor(self) -> str:
        """Stays the same until the level is replaced."""
        return self.level_starts[0].id

    def at_price(self, price_per_hour: float | None) -> "Baseline":
        """With its costs as they would be at today's price of a device: a new price is no regression."""
        target = self.provenance.target
        old = target.hardware.price_per_hour
        if not (old and price_per_hour) or old == price_per_hour:
            return self

        def repriced(values: dict[str, float]) -> dict[str, float]:
            return {name: one * price_per_hour / old if name == COST else one for name, one in values.items()}

        starts = [
            start.replace(values=repriced(start.values), rounds=list(map(repriced, start.rounds)))
            for start in self.starts
        ]
        target = target.replace(hardware=target.hardware.replace(price_per_hour=price_per_hour))
        return self.replace(starts=starts, provenance=self.provenance.replace(target=target))

    def values_of(self, metric: str) -> list[float]:
        return [start.values[metric] for start in self.level_starts if start.values.get(metric, -1) >= 0]


class MetricVerdict(Spec):
    """Changes are signed fractions of the value: -0.11 is 11% lower. For a share it is 11 points lower."""

    metric: str
    outcome: Outcome
    baseline: float | None = None  # what the value was judged against
    value: float | None = None
    change: float | None = None
    interval: tuple[float, float] | None = None  # 95%
    tolerance: float
    starts: int = 1
    method: str = ""  # "one start", "5 interleaved pairs", ...
    detectable: float | None = None  # the smallest change that could have been seen
    confirmed: bool = False  # several starts of this run settled it
    nights: int = 0  # on which both builds were started for this change; 0 if it rests on stored starts
    proved: bool = False  # it is a loss and not noise, though it may be inside the tolerance

    @property
    def is_small_loss(self) -> bool:
        return self.proved and self.outcome is Outcome.PASS


class LimitVerdict(Spec):
    metric: str
    kind: Literal["at_least", "at_most"]
    limit: float
    outcome: Outcome
    value: float | None = None
    interval: tuple[float, float] | None = None  # 95%, in the metric's unit
    starts: int = 1


class ComparisonResult(Spec):
    comparison: Comparison
    outcome: Outcome
    reason: str = ""
    value: float | None = None
    against_value: float | None = None
    times: float | None = None  # how many times as good the case was
    interval: tuple[float, float] | None = None
    starts: int = 0
    notes: tuple[str, ...] = ()
    excused: bool = False  # its case is `known`


class CaseResult(Spec):
    """All that a report says of one case. It needs no record or matrix beside it."""

    id: str
    outcome: Outcome
    reason: str = ""  # why, where the verdicts do not say
    starts: int = 0
    crash: Crash | None = None
    metrics: Values = {}  # medians over the candidate's starts
    findings: tuple[Finding, ...] = ()
    verdicts: tuple[MetricVerdict, ...] = ()
    limits: tuple[LimitVerdict, ...] = ()
    differences: tuple[Difference, ...] = ()
    caveats: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()  # commands or remedies
    reproduce: str = ""
    seconds: float = 0  # this case's share of its target's time
    log: str | None = None  # relative to the results folder
    case: Case | None = None
    provenance: Provenance | None = None
    samples: tuple[Sample, ...] = ()
    baseline: Baseline | None = None
    against: str | None = None  # the build that it was judged against in place of a baseline
    prompt_file_sha256: str | None = None
    answers_checked: str = ""  # how; where they were not, a caveat says why
    answers: KnownAnswers | None = None  # what a baseline would keep
    profiles: tuple[SourceProfile, ...] = ()
    known: Known | None = None
    trouble: FaultState | None = None
    subjects: IfSet[dict[str, str]] = {}  # of the build's last commits, by short SHA and newest first

    @property
    def headline(self) -> tuple[str, ...]:
        """The metrics that a table shows."""
        if self.case:
            return self.case.headline
        judged = {verdict.metric for verdict in self.verdicts}  # `compare` knows no case
        return next((some for some in (OF_A_SEARCH, OF_POOLING) if some[0] in judged), GATED_BY_DEFAULT)

    @property
    def candidate_samples(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.arm == "candidate"]

    @property
    def excused(self) -> bool:
        return bool(self.known and self.known.excused)


class FailedTest(Spec):
    """One of the user's own tests."""

    id: str
    message: str


class Summary(Stored):
    """The verdicts of a run, or those reached so far unless it has `finished`."""

    started_at: datetime
    finished: bool = False
    matrix: str = ""
    cases: tuple[CaseResult, ...] = ()
    comparisons: tuple[ComparisonResult, ...] = ()
    failed_tests: tuple[FailedTest, ...] = ()

    @property
    def results(self) -> list[CaseResult | ComparisonResult]:
        return [*self.cases, *self.comparisons]

    def case_named(self, pattern: str) -> CaseResult:
        if not self.cases:
            raise InputError("this run finished no case", "name an earlier one: a file in the folder `runs`")
        by_id = {result.id: result for result in self.cases}
        return by_id[one_id(by_id, pattern)]

    def exit_status(self, strict: bool = False) -> Exit:
        outcomes = {Outcome.PASS if result.excused else result.outcome for result in self.results}
        if self.failed_tests or any(outcome.at_fault for outcome in outcomes):
            return Exit.RED
        if Outcome.ERROR in outcomes:
            return Exit.RUNNER_FAULT
        undecided = any(outcome.undecided for outcome in outcomes) or outcomes == {Outcome.SKIPPED}
        return Exit.UNDECIDED if strict and undecided else Exit.FINE
