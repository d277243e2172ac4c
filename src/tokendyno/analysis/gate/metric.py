"""One metric's verdict from the starts made so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.estimate import Estimate, exact, first_round_lag, interleaved, paired, unpaired
from tokendyno.analysis.gate.memory import Confirmed, Memory
from tokendyno.analysis.gate.noise import KnownNoise, Reading, first_rounds, mean_of
from tokendyno.analysis.gate.pooling import clearest_run, pooled
from tokendyno.analysis.gate.rules import Need, Ruling, Starts
from tokendyno.analysis.gate.scale import Scale, scale_of
from tokendyno.analysis.gate.screen import Screened, screened
from tokendyno.common.formatting import counted
from tokendyno.data.verdicts import MetricVerdict, Outcome

Readings = Sequence[Reading]


class Evidence(NamedTuple):
    """One metric in a run's good starts."""

    alone: Readings  # the candidate's lone starts, of which the first is the screen
    reference: Readings = ()
    beside: Readings = ()  # the candidate's starts beside those of the reference, if these were in pairs
    can_refer: bool = False  # the old build can be started
    can_pair: bool = False

    def of_first_rounds(self) -> "Evidence":
        alone, reference, beside = map(first_rounds, (self.alone, self.reference, self.beside))
        return self._replace(alone=alone, reference=reference, beside=beside)


class MetricStatus(NamedTuple):
    """Where a metric stands: its outcome if no further start is made, and how much one is needed."""

    metric: str
    margin: float
    outcome: Outcome
    need: Need
    estimate: Estimate
    method: str
    starts: int
    confirmed: bool = False
    nights: int = 0  # as in a verdict
    proved: bool = False  # likewise
    rounds_could_clear: bool = False  # a doubt of the screen, so that no further start would be needed

    def verdict(self, tolerance: float) -> MetricVerdict:
        scale, estimate = scale_of(self.metric), self.estimate
        baseline, value, change, interval = estimate.shown(scale)
        return MetricVerdict(
            metric=self.metric,
            outcome=self.outcome,
            baseline=baseline,
            value=value,
            change=change,
            interval=interval,
            tolerance=abs(scale.change(self.margin)) if baseline else tolerance,
            starts=self.starts,
            method=self.method,
            detectable=abs(scale.change(estimate.detectable)),
            confirmed=self.confirmed and not self.outcome.undecided,
            nights=self.nights,
            proved=self.proved,
        )


def _shifted(status: MetricStatus, drift: Estimate, method: str) -> MetricStatus:
    """What is shown is then the runner's change."""
    return status._replace(outcome=Outcome.ENVIRONMENT_SHIFTED, estimate=drift, method=method, nights=0)


@dataclass(frozen=True)
class MetricJudge:
    """Judges by the strongest evidence that there is: a screen, stored starts, the reference, or pairs."""

    metric: str
    tolerance: float
    memory: Memory
    alpha: float = rules.ALPHA

    @cached_property
    def _scale(self) -> Scale:
        return scale_of(self.metric)

    def status(self, evidence: Evidence) -> MetricStatus:
        """Of whole starts, or of their first rounds if those have lost what the later ones average away."""
        whole = self._status(evidence)
        lag = self._first_round_lag(evidence)
        if lag.loss <= 0:
            return whole
        level, noise = first_rounds(self.memory.level), self.memory.noise.of_first_rounds()
        memory = self.memory._replace(level=level, noise=noise)
        judge = replace(self, memory=memory, alpha=rules.FIRST_ROUNDS_SHARE * self.alpha)
        first = judge._status(evidence.of_first_rounds())
        if first.outcome.rank > whole.outcome.rank or not rules.slower_at_first(
            first.estimate, lag, first.margin
        ):
            return whole
        return first._replace(method=f"{first.method}, first rounds only", need=max(first.need, whole.need))

    def _status(self, evidence: Evidence) -> MetricStatus:
        alone, reference, beside, can_refer, can_pair = evidence
        further = self._further(alone)
        screen = alone[: len(alone) - len(further)]
        if reference and beside:
            return self._side_by_side(reference, beside, alone)
        if reference and further:
            return self._against_reference(reference, further, screen)
        if len(alone) > 1 and not can_refer:
            return self.against_stored(further, screen)
        return self._screen(alone, can_refer=can_refer, can_pair=can_pair and can_refer)

    def _further(self, alone: Readings) -> Readings:
        """The screen led to the others by being slow, so it would make the change look larger than it is."""
        return alone[1:] if self.memory.level and not self._scale.counted else alone

    def _first_round_lag(self, evidence: Evidence) -> Estimate:
        if evidence.reference and evidence.beside:
            pairs = zip(evidence.reference, evidence.beside, strict=True)
            return first_round_lag((), [new.less(old) for old, new in pairs], KnownNoise())
        after = self._further(evidence.alone) or evidence.alone
        return first_round_lag(evidence.reference or self.memory.level, after, self.memory.noise)

    def _screen(self, candidate: Readings, *, can_refer: bool, can_pair: bool) -> MetricStatus:
        estimate = self._against_level(candidate)
        margin, counted_exactly = self._margin(estimate), not estimate.standard_error
        found = screened(estimate, margin, self.memory, can_refer=can_refer, can_pair=can_pair)
        if found.outcome is Outcome.REGRESSED and not self._is_shown_beyond(estimate, margin):
            found = Screened()
        method = "exact" if counted_exactly else self._stored_method(candidate)
        proved = counted_exactly and rules.proves_a_loss(estimate, margin)
        if found.as_before:
            method, proved = f"{method}, as confirmed on {found.as_before.on}", found.as_before.proved
        status = MetricStatus(
            self.metric, margin, found.outcome, found.need, estimate, method, len(candidate)
        )
        return status._replace(proved=proved, rounds_could_clear=found.rounds_could_clear)

    def against_stored(self, candidate: Readings, screen: Readings = ()) -> MetricStatus:
        """Where the old build cannot be started."""
        estimate = self._against_level(candidate)
        starts = self._starts(len(candidate), None, screen)
        return self._confirmed(estimate, self._stored_method(candidate), starts)

    def _against_reference(self, before: Readings, after: Readings, screen: Readings) -> MetricStatus:
        level = self.memory.level
        drift = self._against_level(before) if level else None
        shifted = drift is not None and rules.stands_out(drift, self._margin(drift))
        # On a runner that has changed, the old noise says nothing about tonight's.
        noise = KnownNoise() if shifted else self.memory.noise
        estimate = self._exact(before, after) or interleaved(before, after, noise)
        method = f"{len(after)} against {counted(len(before), 'reference start')}, interleaved"
        starts = self._starts(len(after), len(before), screen)
        status = self._with_earlier_nights(self._confirmed(estimate, method, starts), starts)
        if drift is None:
            return status

        tonight = self._against_level(after)
        if status.outcome is Outcome.IMPROVED and tonight.loss > 0:  # only the reference was slow
            status = status._replace(outcome=Outcome.PASS, confirmed=False, nights=0)
        cleared = status.outcome is Outcome.PASS and not status.need
        if not (shifted and cleared and tonight.loss > status.margin / 2):
            return status
        method = f"{counted(len(before), 'start')} of the reference build against {len(level)} stored"
        return _shifted(status, drift, method)

    def _side_by_side(self, before: Readings, after: Readings, alone: Readings) -> MetricStatus:
        """Pairs give only the change. It is shown at the level of the candidate `alone`."""
        estimate = self._exact(before, after) or paired(before, after, self.memory.noise)
        estimate = estimate._replace(before=mean_of(alone) - estimate.loss, after=mean_of(alone))
        method = f"{counted(len(after), 'pair')} side by side, scaled to a lone start"
        starts = self._starts(len(after), len(before), alone[:1])
        status = self._with_earlier_nights(self._confirmed(estimate, method, starts), starts)
        # Pairs are made for a busy spell, and pass in one. A runner that stays slow is worth a look.
        cleared = status.outcome is Outcome.PASS and not status.need
        if not (cleared and self.runner_is_slower(status) and self.memory.was_slow_lately(status.margin)):
            return status
        method = f"{self._stored_method(alone)}; the reference build beside it is as slow"
        return _shifted(status, self._against_level(alone), method)

    def _starts(self, candidates: int, references: int | None, screen: Readings) -> Starts:
        own = self._against_level(screen) if screen and self.memory.level else None
        return Starts(candidates, references, own, self.memory.screen_has_misled)

    def _with_earlier_nights(self, tonight: MetricStatus, starts: Starts) -> MetricStatus:
        """They may prove a loss that tonight shows too. Only those of this very build may clear it."""
        tonight = tonight._replace(nights=1 if self.memory.level else 0)
        evidence, margin = self.memory.evidence, tonight.margin
        can_pool = evidence and tonight.estimate.standard_error and not self._scale.stepped
        if not (can_pool and rules.enough_for_a_pass(margin, starts)):
            return tonight
        if tonight.outcome is Outcome.PASS:
            small = None if tonight.proved else self._proved_over_nights(tonight, starts, above=0)
            return small if small and small.outcome is Outcome.PASS else tonight
        if tonight.outcome is not Outcome.INCONCLUSIVE:
            return tonight
        large = self._proved_over_nights(tonight, starts, above=rules.SURELY_ABOVE * margin)
        if large and large.outcome is Outcome.REGRESSED:
            return large
        own = self._pooled(tonight, list(takewhile(lambda one: one.same_build, reversed(evidence))), starts)
        return own if own.outcome is Outcome.PASS and tonight.estimate.loss <= margin else tonight

    def _proved_over_nights(self, tonight: MetricStatus, starts: Starts, above: float) -> MetricStatus | None:
        evidence = self.memory.evidence
        nights = clearest_run([*(one.estimate for one in evidence), tonight.estimate], above)
        run = self._pooled(tonight, evidence[len(evidence) + 1 - nights :], starts)
        proved = run.estimate.loss > run.estimate.half_width(self.alpha)
        return run if proved and rules.still_shows(tonight.estimate, run.estimate.loss) else None

    def _pooled(self, tonight: MetricStatus, earlier: Sequence[Confirmed], starts: Starts) -> MetricStatus:
        if not earlier:
            return tonight
        run, level = pooled([*(one.estimate for one in earlier), tonight.estimate]), tonight.estimate.before
        nights = sum(one.nights for one in earlier)
        method = f"{tonight.method}, and {counted(nights, 'earlier night')}"
        starts = starts._replace(
            candidates=starts.candidates + nights, references=(starts.references or 0) + nights
        )
        status = self._confirmed(run._replace(before=level, after=level + run.loss), method, starts)
        return status._replace(nights=nights + 1, need=Need.NONE, starts=tonight.starts)

    def runner_is_slower(self, status: MetricStatus) -> bool:
        """After starts of the reference: whether both builds are clearly below the baseline's level."""
        if not (self.memory.level and status.nights):
            return False
        better = min(status.estimate.before, status.estimate.after)
        return rules.stands_out(self._against_level([Reading((better,))]), status.margin)

    def _confirmed(self, estimate: Estimate, method: str, starts: Starts) -> MetricStatus:
        margin = self._margin(estimate)
        if estimate.standard_error:
            ruling = rules.rule(estimate, margin, self.alpha, starts)
        else:
            ruling, method = rules.rule_exact(estimate, margin), "exact"
        if ruling.outcome is Outcome.REGRESSED and not self._is_shown_beyond(estimate, margin):
            ruling = Ruling(Outcome.INCONCLUSIVE, Need.HELPFUL)
        status = MetricStatus(self.metric, margin, *ruling, estimate, method, starts.total, confirmed=True)
        return status._replace(proved=rules.proves_a_loss(estimate, margin))

    def _is_shown_beyond(self, estimate: Estimate, margin: float) -> bool:
        """A sweep is shown by its middle starts, which may have lost less than the mean."""
        change = estimate.shown(self._scale).change
        return change is None or self._scale.loss_of(change) > margin

    def _against_level(self, tonight: Readings) -> Estimate:
        level = self.memory.level
        return self._exact(level, tonight) or unpaired(level, tonight, self.memory.noise)

    def _exact(self, before: Readings, after: Readings) -> Estimate | None:
        return exact(before, after) if self._scale.counted else None

    def _margin(self, estimate: Estimate) -> float:
        return self._scale.margin(self.tolerance, estimate.before)

    def _stored_method(self, candidate: Readings) -> str:
        return f"{counted(len(candidate), 'start')} against {len(self.memory.level)} stored"
