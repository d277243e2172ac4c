"""One metric's verdict from the starts made so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.estimate import Estimate, exact, first_round_lag, interleaved, paired, unpaired
from tokendyno.analysis.gate.memory import Memory
from tokendyno.analysis.gate.noise import KnownNoise, Reading, first_rounds, mean_of
from tokendyno.analysis.gate.rules import Need, Ruling
from tokendyno.analysis.gate.scale import Scale, scale_of
from tokendyno.common.formatting import counted
from tokendyno.data.catalog import format_change, label
from tokendyno.data.verdicts import MetricVerdict, Outcome

Readings = Sequence[Reading]


class Evidence(NamedTuple):
    """One metric in a run's good starts."""

    alone: Readings  # the candidate's lone starts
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
        )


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
        if reference and beside:
            return self._side_by_side(reference, beside, alone)
        if reference:
            return self._against_reference(reference, alone)
        if len(alone) > 1 and not can_refer:
            return self.against_stored(alone)
        return self._screen(alone, reference=can_refer, side_by_side=can_pair and can_refer)

    def _first_round_lag(self, evidence: Evidence) -> Estimate:
        if evidence.reference and evidence.beside:
            pairs = zip(evidence.reference, evidence.beside, strict=True)
            return first_round_lag((), [new.less(old) for old, new in pairs], KnownNoise())
        return first_round_lag(evidence.reference or self.memory.level, evidence.alone, self.memory.noise)

    def _screen(self, candidate: Readings, *, reference: bool, side_by_side: bool) -> MetricStatus:
        """Before any confirming start. `reference` says whether the old build could be started."""
        estimate, last = self._against_level(candidate), self.memory.last
        margin = self._margin(estimate)
        method = self._stored_method(candidate)

        def status(outcome: Outcome, need: Need = Need.NONE, more: str = "") -> MetricStatus:
            return MetricStatus(self.metric, margin, outcome, need, estimate, method + more, len(candidate))

        known_loss = self._known_loss(margin)
        if last and known_loss:
            if last.same_settings and rules.still_there(estimate, known_loss, same_build=last.same_build):
                return status(Outcome.REGRESSED, more=f", confirmed on {last.on}")
            return status(Outcome.INCONCLUSIVE, Need.REQUIRED)  # a recovery needs proof too
        if not estimate.standard_error:
            outcome = rules.rule_exact(estimate, margin).outcome
            if reference and outcome is not Outcome.PASS:  # the runner may be the cause
                return status(Outcome.INCONCLUSIVE, Need.REQUIRED)
            return status(outcome)._replace(method="exact")

        can_tell = rules.screen_can_tell(estimate, margin)
        if side_by_side and not can_tell:
            return status(Outcome.INCONCLUSIVE, Need.REQUIRED)
        if rules.passes_screen(estimate, margin, noise_known=self.memory.noise.is_measured):
            return status(Outcome.PASS, Need.HELPFUL if rules.promises_gain(estimate, margin) else Need.NONE)
        if can_tell and last and last.outcome is Outcome.PASS and last.most < margin:
            as_then = min(last.most, last.loss + estimate.half_width(rules.SCREEN_MISSES))
            if estimate.loss <= as_then:
                return status(Outcome.PASS, more=f", as confirmed on {last.on}")
        return status(Outcome.INCONCLUSIVE, Need.REQUIRED)

    def against_stored(self, candidate: Readings) -> MetricStatus:
        """Where the old build cannot be started."""
        return self._confirmed(self._against_level(candidate), self._stored_method(candidate), len(candidate))

    def _against_reference(self, before: Readings, after: Readings) -> MetricStatus:
        level, noise = self.memory.level, self.memory.noise
        drift = self._unpaired(level, before) if level else None
        shifted = drift is not None and rules.shifted(drift, self._margin(drift))
        before = self._with_gain(before)
        # On a runner that has changed, the old noise says nothing about tonight's.
        estimate = self._exact(before, after) or interleaved(
            before, after, KnownNoise() if shifted else noise
        )
        method = f"{len(after)} against {counted(len(before), 'reference start')}, interleaved"
        status = self._confirmed(estimate, method, len(after), len(before))
        if drift is None or status.outcome is Outcome.REGRESSED:
            return status

        tonight = self._against_level(after)
        if status.outcome is Outcome.IMPROVED and tonight.loss > 0:  # only the reference was slow
            status = status._replace(outcome=Outcome.PASS, confirmed=False)
        if not shifted or status.need is Need.REQUIRED or tonight.loss <= status.margin / 2:
            return status
        slower_still = status.outcome is Outcome.INCONCLUSIVE and estimate.loss > status.margin / 2
        return status._replace(
            outcome=Outcome.ENVIRONMENT_SHIFTED,
            need=Need.HELPFUL if slower_still else Need.NONE,
            estimate=drift,
            method=f"{counted(len(before), 'start')} of the reference build against {len(level)} stored",
        )

    def _side_by_side(self, before: Readings, after: Readings, alone: Readings) -> MetricStatus:
        """Pairs give only the change. It is shown at the level of the candidate `alone`."""
        before = self._with_gain(before)
        estimate = self._exact(before, after) or paired(before, after, self.memory.noise)
        estimate = estimate._replace(before=mean_of(alone) - estimate.loss, after=mean_of(alone))
        method = f"{counted(len(after), 'pair')} side by side"
        return self._confirmed(estimate, method, len(after), len(before))

    def runner_is_slower(self, status: MetricStatus) -> bool:
        """After pairs: whether the level that they give the reference is clearly below its baseline's."""
        if not self.memory.level:
            return False
        drift = self._against_level([Reading((status.estimate.before,))])
        return rules.shifted(drift, status.margin)

    def gain_caveat(self) -> str | None:
        if not self.memory.gain:
            return None
        gain = format_change(self.metric, self._scale.change(self.memory.gain))
        change = f"{label(self.metric)} is held to a gain of {gain}"
        return f"{change}, confirmed on {self.memory.gained_on} and not yet accepted with --replace"

    def _confirmed(
        self, estimate: Estimate, method: str, candidates: int, references: int | None = None
    ) -> MetricStatus:
        margin = self._margin(estimate)
        if estimate.standard_error:
            ruling = self._rule(estimate, margin, candidates, references)
        else:
            ruling, method = rules.rule_exact(estimate, margin), "exact"
        starts = candidates + (references or 0)
        return MetricStatus(self.metric, margin, *ruling, estimate, method, starts, confirmed=True)

    def _rule(self, estimate: Estimate, margin: float, candidates: int, references: int | None) -> Ruling:
        known_loss = self._known_loss(margin)
        if not known_loss:
            return rules.rule(estimate, margin, self.alpha, candidates, references)
        # A loss near the tolerance must not flap: it stays red until it is shown to have shrunk.
        return rules.rule(estimate, min(margin, rules.NEAR * known_loss), self.alpha, candidates, references)

    def _known_loss(self, margin: float) -> float:
        """Of a regression that still stands, or 0. The tolerance may have been widened since."""
        last = self.memory.last
        if last and last.outcome is Outcome.REGRESSED and last.tolerance >= self.tolerance:
            return last.loss if last.loss > margin / 2 else 0
        return 0

    def _against_level(self, candidate: Readings) -> Estimate:
        return self._unpaired(self._with_gain(self.memory.level), candidate)

    def _unpaired(self, stored: Readings, tonight: Readings) -> Estimate:
        return self._exact(stored, tonight) or unpaired(stored, tonight, self.memory.noise)

    def _exact(self, before: Readings, after: Readings) -> Estimate | None:
        return exact(before, after) if self._scale.counted else None

    def _with_gain(self, readings: Readings) -> Readings:
        gain = self.memory.gain
        return [reading.shifted(gain) for reading in readings] if gain else readings

    def _margin(self, estimate: Estimate) -> float:
        return self._scale.margin(self.tolerance, estimate.before)

    def _stored_method(self, candidate: Readings) -> str:
        return f"{counted(len(candidate), 'start')} against {len(self.memory.level)} stored"
