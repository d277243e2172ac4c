"""Claims between two cases of one run, held to the same standard of evidence as a regression."""

import math
from collections.abc import Sequence

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE, idling
from tokendyno.analysis.gate.estimate import Estimate, exact, interleaved, paired
from tokendyno.analysis.gate.memory import Memory
from tokendyno.analysis.gate.metric import MetricJudge
from tokendyno.analysis.gate.noise import FEWEST_DF, KnownNoise, Reading, mean_of
from tokendyno.analysis.gate.rounds import rounds_for
from tokendyno.analysis.gate.rules import Need, Ruling
from tokendyno.analysis.gate.samples import usable, whole_readings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.gate.trial import Move, Trial, take_turns
from tokendyno.analysis.planner import Budget, Order, Planner
from tokendyno.analysis.sample import unmet_requirement
from tokendyno.data.catalog import label
from tokendyno.data.records import Arm
from tokendyno.data.specs import Case, Comparison
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Sample


def judge_comparison(claim: Comparison, ours: CaseResult, theirs: CaseResult) -> Planner[ComparisonResult]:
    """Its sides are the two cases, by id. `ours` is the one that the claim is about."""
    for result in (ours, theirs):
        unmet = result.provenance and not result.crash and unmet_requirement(result.provenance)
        if result.outcome in (Outcome.SKIPPED, Outcome.ERROR) or unmet:
            reason = f"{result.id} cannot be compared: {result.reason}"
            return ComparisonResult(comparison=claim, outcome=Outcome.SKIPPED, reason=reason)
    assert ours.case
    trial, policy = ComparisonTrial(claim, ours.case, ours, theirs), ours.case.policy
    yield from take_turns([trial], Budget(policy.confirm_starts, policy.confirm_minutes))
    return trial.result()


class ComparisonTrial(Trial):
    """A trial whose reference is another case. It begins with the starts that the run has made anyway."""

    def __init__(self, claim: Comparison, case: Case, ours: CaseResult, theirs: CaseResult) -> None:
        """`case` is the one that the claim is about, and its policy counts."""
        asked_for = bool(case.policy.side_by_side)
        super().__init__(
            claim.name, claim.tolerance, side_by_side=case.policy.allows_pairs, asked_for=asked_for
        )
        self._claim, self._case, self._scale = claim, case, scale_of(claim.metric)
        self._ruling = Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)
        self._sides: dict[Arm, CaseResult] = {"candidate": ours, "reference": theirs}
        self.memory_mb = max(result.metrics.get("peak_memory_mb") or 0 for result in (ours, theirs))
        for arm, result in self._sides.items():
            own = result.candidate_samples
            self.samples += [sample.replace(arm=arm) for sample in own if not sample.side_by_side]
            if not self.ended and (not own or any(sample.broken for sample in own)):
                self.ended = Outcome.INCONCLUSIVE, f"{result.id} has no sound result to compare"
        self._given = len(self.samples)
        if self.side_by_side and (why := idling(self.samples)):
            self.side_by_side = False
            if asked_for:
                self.notes.append(f"{NOT_SIDE_BY_SIDE}: {why}")
        if not self.ended:
            self._weigh()

    def cannot_pair(self, why: str) -> None:
        self._given = len(self.samples)  # so that only lone starts from now on count as fresh
        super().cannot_pair(why)

    def need(self, move: Move) -> Need:
        in_pairs = self.side_by_side and bool(usable(self.samples))  # a lone start gives the level
        if self.ended or self.stopped or (move == "pair") != in_pairs:
            return Need.NONE
        return self._ruling.need

    def within_reach(self, starts: int) -> bool:
        shortfall, made = self._shortfall(), sum(self._counts())
        if not shortfall:
            return True
        return bool(rules.within_reach(shortfall, self._margin(shortfall), rules.ALPHA, made, starts))

    def sides(self, move: Move) -> tuple[str, ...]:
        return (self._claim.against, self._claim.case) if move == "pair" else (self._sides[move].id,)

    def order(self, move: Move) -> Order:
        if move == "pair":  # each case's own start has asked the questions
            return Order(self._case, self._rounds_wanted).without_questions()
        case = self._sides[move].case
        assert case
        return Order(case, self._rounds_wanted)

    def _rounds_wanted(self, live: Sequence[Sample]) -> int:
        judge = MetricJudge(self._claim.metric, self._claim.tolerance, Memory())
        return rounds_for(self, live, self._case, judge)

    def fail(self, arm: Arm, outcome: Outcome, reason: str) -> None:
        self.ended = outcome, f"{self._sides[arm].id}: {reason}"

    def _starts(self, arm: Arm) -> list[Sample]:
        return [getattr(pair, arm) for pair in self.pairs] or usable(self.samples, arm)

    def _counts(self) -> tuple[int, int]:
        return len(self._starts("candidate")), len(self._starts("reference"))

    def _readings(self, arm: Arm) -> list[Reading]:
        return whole_readings(self._starts(arm), self._claim.metric)

    def _margin(self, shortfall: Estimate) -> float:
        return self._scale.margin(self._claim.tolerance, shortfall.before)

    def _shortfall(self) -> Estimate | None:
        """How far the case falls short of what is claimed for it."""
        after = self._readings("candidate")
        before = [reading.shifted(-math.log(self._claim.times)) for reading in self._readings("reference")]
        if not (before and after):
            return None
        if self._scale.counted and (counted := exact(before, after)):
            return counted
        if not self.pairs:
            return interleaved(before, after, KnownNoise())
        estimate = paired(before, after, KnownNoise())
        level = mean_of(whole_readings(usable(self.samples), self._claim.metric) or after)
        return estimate._replace(before=level - estimate.loss, after=level)

    def _weigh(self) -> None:
        for arm, side in self._sides.items():
            if self._starts(arm) and not self._readings(arm):
                metric = label(self._claim.metric)
                self.ended = Outcome.INCONCLUSIVE, f"{metric} was not measured for {side.id}"
                return
        shortfall = self._shortfall()
        self._ruling = self._rule(shortfall) if shortfall else Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)
        if self._ruling.outcome is not Outcome.INCONCLUSIVE:
            self.ended = Outcome.FAILED if self._ruling.outcome is Outcome.REGRESSED else Outcome.PASS, ""

    def _rule(self, shortfall: Estimate) -> Ruling:
        margin = self._margin(shortfall)
        if not shortfall.standard_error:
            return rules.rule_exact(shortfall, margin)
        fresh = sum(sample.sound for sample in self.samples[self._given :])
        if fresh >= rules.FEWEST_EACH:
            return rules.rule(shortfall, margin, rules.ALPHA, rules.Starts(*self._counts()))
        # Starts made for other ends did not take turns, so they can clear the claim but not sink it.
        noise_known = sum(self._counts()) - 2 >= FEWEST_DF or self.side_by_side
        if not (fresh or self.left_pairs) and rules.passes_screen(shortfall, margin, noise_known=noise_known):
            return Ruling(Outcome.PASS)
        return Ruling(Outcome.INCONCLUSIVE, Need.REQUIRED)

    def result(self) -> ComparisonResult:
        outcome, reason = self.ended or (Outcome.INCONCLUSIVE, self.stopped)
        if self.doubt and not outcome.red:
            outcome, reason = Outcome.INCONCLUSIVE, self.doubt
        shortfall, claimed = self._shortfall(), math.log(self._claim.times)
        value = against = times = interval = None
        if shortfall:
            value, against = self._scale.value(shortfall.after), self._scale.value(shortfall.before + claimed)
        if shortfall and value and against:
            low, high = sorted(_times(claimed - loss) for loss in shortfall.interval)
            times, interval = _times(claimed - shortfall.loss), (low, high)
        notes = list(self.caveats)
        if outcome is Outcome.INCONCLUSIVE and not (self.ended or self._case.policy.allows_pairs):
            notes.append(f"without `side_by_side: false` on {self._case.id}, noise would fall on both alike")
        return ComparisonResult(
            comparison=self._claim,
            outcome=outcome,
            reason=reason,
            value=value,
            against_value=against,
            times=times,
            interval=interval,
            starts=len(self.samples) + self.lost_starts,
            notes=tuple(notes),
        )


def _times(logarithm: float) -> float:
    return round(math.exp(min(logarithm, 40)), 6)
