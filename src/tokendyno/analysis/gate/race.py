"""Finds the best of several variants. Like a trial, it is handed samples and never makes a start itself."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tokendyno.analysis.gate import rules
from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE, idling, waiting
from tokendyno.analysis.gate.estimate import Estimate, level_of
from tokendyno.analysis.gate.limits import judge_limit, limits_of
from tokendyno.analysis.gate.noise import (
    ASSUMED_NOISE,
    LEAST_NOISE,
    KnownNoise,
    Reading,
    Variance,
    between_rounds,
    mean_of,
    readings_of,
)
from tokendyno.analysis.gate.output import judge_output, output_of
from tokendyno.analysis.gate.rounds import best_rounds, most_rounds
from tokendyno.analysis.gate.rules import Need
from tokendyno.analysis.gate.samples import REDOS, breakage, disturbance, whole_readings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.work import works_of
from tokendyno.common.formatting import percent
from tokendyno.data.catalog import label
from tokendyno.data.ranking import CURRENT, RankedVariant
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import LimitVerdict, Outcome, Sample, medians

Pass = Mapping[str, Reading]  # by variant. Each pass has only variants that the one before had
FEWEST_PASSES = rules.FEWEST_STARTS
_ALPHA = 0.005  # looser than the gate's, as a winner has to beat every other variant by it


class Standings:
    """Each variant gets one start in a pass. What a pass has in common, like a busy minute, cancels out."""

    def __init__(self, passes: Sequence[Pass], *, side_by_side: bool) -> None:
        self._passes, self._side_by_side = passes, side_by_side

    def readings(self, name: str) -> list[Reading]:
        return [one[name] for one in self._passes if name in one]

    def between(self, before: str, after: str) -> Estimate | None:
        """From the passes that had both."""
        shared = [one for one in self._passes if before in one and after in one]
        if not shared:
            return None
        old, new = ([one[name] for one in shared] for name in (before, after))
        error = self.noise.deviation * math.sqrt(2 / len(shared))
        return Estimate(mean_of(old), mean_of(new), error, self.noise.df, sides=(old, new))

    @cached_property
    def noise(self) -> Variance:
        """Of one start: how far each variant departs from its earlier mean, beyond what all did."""
        noise = Variance()
        for earlier, one in enumerate(self._passes[1:], 1):
            departures = [
                reading.mean - mean_of(self.readings(name)[:earlier]) for name, reading in one.items()
            ]
            own = Variance.within([departures])
            noise = noise.pooled(Variance(own.squares * earlier / (earlier + 1), own.df))
        counts = [len(reading.rounds) for one in self._passes for reading in one.values()]
        floor = self._between_rounds() * sum(1 / count for count in counts) / max(1, len(counts))
        return noise.filled(ASSUMED_NOISE**2).at_least(max(floor, LEAST_NOISE**2))

    def _between_rounds(self) -> float:
        groups = [list(one.values()) for one in self._passes]
        if not self._side_by_side:
            return between_rounds(groups).value
        differences = [[reading.less(group[0]) for reading in group[1:]] for group in groups]
        return between_rounds(differences).value / 2


@dataclass
class _Entrant:
    samples: list[Sample] = field(default_factory=list)
    out: tuple[Outcome, str] | None = None  # why it cannot win, however fast it is
    dropped_for: str = ""  # the variant that it was clearly behind
    maybe_less: bool = False  # it may have done less work than the target as it stands

    @property
    def dropped(self) -> bool:
        return bool(self.dropped_for)


class Winner(NamedTuple):
    """The best variant and why, or None and why not."""

    name: str | None
    reason: str
    unsure: bool = False  # further starts might name one


def _cannot_tell(why: str) -> Winner:
    return Winner(None, f"cannot tell: {why}", unsure=True)


class Race:
    """The target as it stands runs too, under the name `CURRENT`. The others are held to its answers."""

    def __init__(self, case: Case, metric: str, names: Sequence[str]) -> None:
        self._case, self._metric, self._scale = case, metric, scale_of(metric)
        self._entrants = {name: _Entrant() for name in (CURRENT, *names)}
        self._passes: list[Pass] = []
        self._timed: list[Mapping[str, Sample]] = []  # the samples of each pass
        self._disturbed: list[str] = []
        self.side_by_side = False
        self.caveats: list[str] = []

    @property
    def running(self) -> list[str]:
        return [name for name, one in self._entrants.items() if not (one.out or one.dropped)]

    @property
    def passes(self) -> int:
        return len(self._passes)

    @property
    def too_disturbed(self) -> str:
        """Why no more passes should be made, if too many were disturbed."""
        too_many = len(self._disturbed) > REDOS
        return f"{len(self._disturbed)} passes could not be used: {self._disturbed[0]}" if too_many else ""

    def add(self, samples: Mapping[str, Sample], *, timed: bool = True) -> None:
        """One pass. Untimed, it serves only the limits and the answers."""
        for name, sample in samples.items():
            self._entrants[name].samples.append(sample)
        for name in samples:
            if fault := self._fault(name):
                self.put_out(name, *fault)
        running = {name: samples[name] for name in self.running if name in samples}
        if why := next(filter(None, map(disturbance, running.values())), None):
            self._disturbed.append(why)
            self.caveats.append(f"a pass was left out: {why}")
            return
        readings = {name: readings_of([sample], self._metric) for name, sample in running.items()}
        whole = list(running) == self.running and all(readings.values())
        if timed and running and whole:  # else one broke before the others' load, or came back
            self._passes.append({name: reading for name, (reading,) in readings.items()})
            self._timed.append(running)
            passes = [[one[name] for name in running] for one in self._timed]
            if self.side_by_side and (why := waiting(passes, self._tolerance)):
                self.go_one_by_one(why)
            else:
                self._drop_losers()

    def has_answered(self, name: str) -> bool:
        return any(sample.answers for sample in self._entrants[name].samples)

    def put_out(self, name: str, outcome: Outcome, reason: str) -> None:
        self._entrants[name].out = outcome, reason
        if any(one.dropped_for == name and not one.out for one in self._entrants.values()):
            self.caveats.append(f"the race began again without {name}, as others had been dropped for it")
            self._begin_again()

    def _begin_again(self) -> None:
        self._passes, self._timed, self._disturbed = [], [], []
        for entrant in self._entrants.values():
            entrant.dropped_for = ""

    def go_side_by_side(self, obstacle: str) -> None:
        """After a lone start of the target as it stands, unless that or the `obstacle` speaks against it."""
        self.side_by_side = True
        if why := obstacle or idling(self._entrants[CURRENT].samples):
            self.go_one_by_one(why)

    def go_one_by_one(self, why: str) -> None:
        lost = f"; their first {self.passes} starts do not count" if self._passes else ""
        self.caveats.append(f"{NOT_SIDE_BY_SIDE}: {why}{lost}")
        self.side_by_side = False
        self._begin_again()

    def need(self) -> Need:
        if not self.running or self.too_disturbed:
            return Need.NONE
        if len(self.running) == 1:
            return Need.NONE if self._passes else Need.REQUIRED
        if self.passes < FEWEST_PASSES:
            return Need.REQUIRED
        return Need.NONE if self._is_a_tie() else Need.HELPFUL

    def wanted_alone(self) -> list[str]:
        """Those whose limits need a start by themselves."""
        if self.too_disturbed:
            return []
        return [name for name in self.running if any(need for _, need in self._limits(name))]

    def rounds_wanted(self, live: Sequence[Sample]) -> int:
        current, cost = readings_of(live, self._metric), live[0].cost
        if len(current) < len(live):
            return 1
        earlier = [self._standings().readings(name) for name in self.running]
        if len(live) > 1:
            earlier = [
                [own.less(first) for first, own in zip(earlier[0], one, strict=True)] for one in earlier[1:]
            ]
            current = [reading.less(current[0]) for reading in current[1:]]
        margin = self._margin(mean_of(readings_of(live, self._metric)))
        groups = [*earlier, *([reading] for reading in current)]
        return best_rounds(groups, margin, cost, most_rounds(self._case, cost), min(len(live), 2))

    def winner(self) -> Winner:
        running, metric = self._by_speed(self.running), label(self._metric)
        if not running:
            why = self.too_disturbed or "nothing was measured"
            return Winner(None, why if self.running else "no variant is sound")
        if len(running) > 1:
            names = ", ".join(running)
            if self.passes >= FEWEST_PASSES and self._is_a_tie():
                return Winner(None, f"{metric} is the same within {percent(self._tolerance)} for {names}")
            return _cannot_tell(f"the noise hides which is best of {names}")
        if any(limit.outcome is not Outcome.PASS for limit, _ in self._limits(running[0])):
            return _cannot_tell(f"{running[0]} is the fastest, but may miss a limit")
        if self._entrants[running[0]].maybe_less:
            return _cannot_tell(f"{running[0]} is the fastest, but may have done less work")
        if any(one.dropped for one in self._entrants.values()):
            return Winner(
                running[0], f"its {metric} is clearly better than that of every other sound variant"
            )
        return Winner(running[0], "it is the only sound variant")

    def ranked(self, name: str) -> RankedVariant:
        entrant, standings = self._entrants[name], self._standings()
        order = self._by_speed([one for one, other in self._entrants.items() if not other.out])
        estimate = standings.between(CURRENT, name) if name != CURRENT and not entrant.out else None
        outcome, reason = entrant.out or (self._against_current(name, estimate), "")
        readings = standings.readings(name)
        value = level_of(self._scale, readings) if readings and not entrant.out else None
        shown = estimate and estimate.shown(self._scale)
        if shown and shown.change is not None and not self._scale.stepped:
            # The runner may have had another speed in the passes that only one of the two made.
            current = level_of(self._scale, standings.readings(CURRENT))
            value = current * (1 + shown.change) if self._scale.is_ratio else current + shown.change
        elif shown:
            value = shown.after
        return RankedVariant(
            name=name,
            outcome=outcome,
            reason=reason,
            rank=order.index(name) + 1 if name in order else None,
            value=value,
            change=shown and shown.change,
            interval=shown and shown.interval,
            dropped=entrant.dropped and not entrant.out,
            starts=len(entrant.samples),
            metrics=medians([one.values for one in self.comparable(name)]),
            limits=[limit for limit, _ in self._limits(name) if limit.starts],
            crash=next((sample.crash for sample in entrant.samples if sample.crash), None),
        )

    def comparable(self, name: str) -> list[Sample]:
        """Its samples from the passes that every sound variant made, or failing those any whole ones."""
        sound = {name, *(other for other, entrant in self._entrants.items() if not entrant.out)}
        shared = [samples[name] for samples in self._timed if sound <= samples.keys()]
        return shared or [sample for sample in self._entrants[name].samples if not sample.broken]

    def _against_current(self, name: str, estimate: Estimate | None) -> Outcome:
        if estimate is None:
            return Outcome.PASS if name == CURRENT and self._passes else Outcome.INCONCLUSIVE
        margin = self._margin(estimate.before)
        sure = abs(estimate.loss) > max(margin, estimate.half_width(_ALPHA))
        entrant = self._entrants[name]
        if sure and entrant.samples[1:] and not (entrant.maybe_less and estimate.loss < 0):
            return Outcome.REGRESSED if estimate.loss > 0 else Outcome.IMPROVED
        return Outcome.PASS if estimate.interval[1] < margin else Outcome.INCONCLUSIVE

    def _fault(self, name: str) -> tuple[Outcome, str] | None:
        own = self._entrants[name].samples
        if own[-1].broken:
            return breakage(own[-1])
        if own[-1].completed and own[-1].values.get(self._metric) is None:
            return Outcome.INCONCLUSIVE, f"{label(self._metric)} was not measured"
        current = [sample for sample in self._entrants[CURRENT].samples if not sample.broken]
        earlier = [output_of(current, "the target as it stands")] if current and name != CURRENT else []
        answers = [sample.answers for sample in own if sample.answers]
        output = judge_output(works_of(own), answers, earlier)
        if output.fault:
            return Outcome.FAILED, output.fault.message
        self._entrants[name].maybe_less = output.maybe_less
        self.caveats += output.caveats if not output.maybe_less else [f"{name}: {output.caveats[-1]}"]
        missed = [limit for limit, _ in self._limits(name) if limit.outcome is Outcome.FAILED]
        return (Outcome.FAILED, f"it misses the limit on {label(missed[0].metric)}") if missed else None

    def _limits(self, name: str) -> list[tuple[LimitVerdict, Need]]:
        alone = [one for one in self._entrants[name].samples if one.sound and not one.side_by_side]
        judged = [
            judge_limit(limit, whole_readings(alone, limit.metric), KnownNoise())
            for limit in limits_of(self._case.policy)
        ]
        return judged if alone else [(limit, Need.REQUIRED) for limit, _ in judged]

    def _drop_losers(self) -> None:
        """Only for a variant that is known to meet its limits, or the true winner might go."""
        meeting = [
            name
            for name in self.running
            if all(limit.outcome is Outcome.PASS for limit, _ in self._limits(name))
        ]
        if self.passes < rules.FEWEST_EACH or not meeting:
            return
        leader, standings = self._by_speed(meeting)[0], self._standings()
        for name in self.running:
            behind = standings.between(leader, name)
            assert behind
            # Two starts in a row may both be slow, so before the third only a gross gap counts.
            least = self._margin(behind.before) / 2 if self.passes >= FEWEST_PASSES else rules.GROSS_LOSS
            if behind.loss > max(least, behind.half_width(_ALPHA)):
                self._entrants[name].dropped_for = leader

    def _is_a_tie(self) -> bool:
        """Whether no variant that is left can be a whole tolerance ahead of another."""
        leader, *others = self._by_speed(self.running)
        levels = {level_of(self._scale, self._standings().readings(name)) for name in (leader, *others)}
        if self._scale.stepped and len(levels) == 1:  # only a stray start could part them
            return True
        gaps = (self._standings().between(leader, name) for name in others)
        return all(gap and gap.interval[1] < self._margin(gap.before) for gap in gaps)

    def _by_speed(self, names: Sequence[str]) -> list[str]:
        """Of those that were measured, the best first. Each is set against one that ran in every pass."""
        standings = self._standings()
        measured = [name for name in names if standings.readings(name)]
        steady = max(measured, key=lambda name: len(standings.readings(name)), default="")
        gaps = {name: gap.loss for name in measured if (gap := standings.between(steady, name))}
        return sorted(gaps, key=lambda name: (self._entrants[name].dropped, gaps[name]))

    def _standings(self) -> Standings:
        return Standings(self._passes, side_by_side=self.side_by_side)

    @property
    def _tolerance(self) -> float:
        return self._case.policy.tolerance_of(self._metric)

    def _margin(self, level: float) -> float:
        return self._scale.margin(self._tolerance, level)
