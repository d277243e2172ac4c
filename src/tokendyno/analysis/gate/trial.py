"""The sequential test: two sides get starts until the evidence is enough or the budget is spent."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Literal, NamedTuple

from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE, crash_in_company, never_served, waiting
from tokendyno.analysis.gate.rules import Need
from tokendyno.analysis.gate.samples import REDOS, breakage, disturbance
from tokendyno.analysis.planner import Budget, Event, Measure, Order, Planner
from tokendyno.common.errors import DynoError
from tokendyno.common.formatting import counted
from tokendyno.data.records import Arm
from tokendyno.data.verdicts import Outcome, Sample

Move = Literal["candidate", "reference", "pair"]

# Neither a steady drift nor what hits every other start favours a side.
_TURNS: tuple[Arm, ...] = ("reference", "candidate", "candidate", "reference")
HOPELESS = "the change is within this runner's noise, and the budget's other starts would not settle it"


class Pair(NamedTuple):
    reference: Sample
    candidate: Sample


class Trial(ABC):
    """One question about a candidate and a reference, with its starts so far. It never makes one itself."""

    suspicion = 0.0  # within a start, the most suspect trial is measured first
    sharing = 1  # so many trials, itself included, make their rounds in the coming start
    memory_mb: float | None = None  # of one engine, where nobody has asked yet whether two fit

    def __init__(self, name: str, tolerance: float, *, side_by_side: bool, asked_for: bool) -> None:
        """`asked_for` says that pairs are not merely the default, so that their absence needs a word."""
        self.name, self._tolerance, self.side_by_side = name, tolerance, side_by_side
        self._pairs_asked_for = asked_for
        self.samples: list[Sample] = []
        self.pairs: list[Pair] = []  # the good ones
        self.ended: tuple[Outcome, str] | None = None
        self.stopped = ""  # why it got no more starts
        self.doubt = ""  # why it may not end green, whatever further starts show
        self.left_pairs = False  # it was sent to pairs, and had to go on without
        self.notes: list[str] = []
        self.lost_starts = 0  # launched, and gave no sample
        self._discarded: list[str] = []

    @abstractmethod
    def need(self, move: Move) -> Need:
        """How much a further start of that kind is wanted."""

    @abstractmethod
    def within_reach(self, starts: int) -> bool:
        """Whether so many further starts could change the outcome."""

    @abstractmethod
    def order(self, move: Move) -> Order:
        """What a start of that kind is to measure for it."""

    @abstractmethod
    def fail(self, arm: Arm, outcome: Outcome, reason: str) -> None:
        """A start of that side broke."""

    @abstractmethod
    def _weigh(self) -> None:
        """Works out where the samples now stand."""

    @property
    def caveats(self) -> list[str]:
        if not self._discarded:
            return self.notes
        left_out = f"{counted(len(self._discarded), 'start')} could not be trusted: {self._discarded[0]}"
        return [*self.notes, left_out]

    def sides(self, move: Move) -> tuple[str, ...]:
        return Pair._fields if move == "pair" else (move,)

    def take(self, move: Move, event: Event) -> None:
        samples = event.samples.get(self.order(move).case.id)
        if move != "pair" and event.error:
            self.cannot_start(move, event.error)
        elif move != "pair":
            self.add(move, samples[0] if samples else None)
        elif event.refused and not (self.pairs or self._pairs_asked_for):
            self.side_by_side = False
            self._weigh()
        elif event.error:  # if it is more than the pairing, a lone start will meet it again
            self.cannot_pair(event.error.problem)
        elif samples:
            self.add_pair(Pair(*samples))

    def cannot_start(self, arm: Arm, error: DynoError) -> None:
        self.ended = Outcome.ERROR, "; ".join(filter(None, (error.problem, error.remedy)))

    def cannot_pair(self, why: str) -> None:
        """The pairs so far stay among the samples. They cannot be pooled with what follows."""
        dropped = f"; left out: {counted(len(self.pairs), 'pair')} made before that" if self.pairs else ""
        self.notes.append(f"{NOT_SIDE_BY_SIDE}: {why}{dropped}")
        self.side_by_side, self.pairs, self.left_pairs = False, [], True
        self._weigh()

    def add(self, arm: Arm, sample: Sample | None) -> None:
        if sample is None:
            self._discard("the start gave no result")
            return
        self.samples.append(sample if sample.arm == arm else sample.replace(arm=arm))
        if sample.broken:
            self.fail(arm, *breakage(sample))
            return
        if sample.disturbed:
            self._discard(disturbance(sample))
        self._weigh()

    def add_pair(self, pair: Pair) -> None:
        pair = Pair(pair.reference.replace(arm="reference"), pair.candidate.replace(arm="candidate"))
        own_crash = pair.candidate.crash and not crash_in_company([pair.candidate])
        if not own_crash and (crowded := crash_in_company(pair)):
            if pair.candidate.broken and not never_served(pair.candidate):  # lone starts may just miss it
                self.doubt = f"beside the reference {breakage(pair.candidate)[1]}, and alone it did not"
            self.lost_starts += len(pair)
            self.cannot_pair(crowded)
            return
        self.samples += pair
        if pair.candidate.broken:
            self.fail("candidate", *breakage(pair.candidate))
        elif pair.reference.crash and pair.reference.crash.runner_fault:
            self.ended = breakage(pair.reference)
        elif pair.reference.broken:
            self.cannot_pair(f"the reference failed beside the candidate: {breakage(pair.reference)[1]}")
        elif why := disturbance(pair.candidate) or disturbance(pair.reference):
            self._discard(why)
            if self.stopped:  # one engine at a time is less work for the client
                self.stopped, self._discarded = "", []
                self.cannot_pair(f"{REDOS + 1} pairs were disturbed: {why}")
        else:
            self.pairs.append(pair)
            if why := waiting(self.pairs, self._tolerance):
                self.cannot_pair(why)
            else:
                self._weigh()

    def _discard(self, why: str) -> None:
        self._discarded.append(why)
        if len(self._discarded) > REDOS:
            self.stopped = (
                self.stopped or f"{counted(len(self._discarded), 'start')} could not be used: {why}"
            )


def take_turns(trials: Sequence[Trial], budget: Budget) -> Planner[None]:
    """Each start serves all the trials that want one of its kind."""
    turns = cycle(_TURNS)
    while unsettled := [trial for trial in trials if _gets_a_start(trial, budget)]:
        move = _next_move(unsettled, turns)
        asking = sorted((trial for trial in unsettled if trial.need(move)), key=lambda one: -one.suspicion)
        if asking:
            for trial in asking:
                trial.sharing = len(asking)
            first, orders = asking[0], [trial.order(move) for trial in asking]
            event = yield Measure(first.sides(move), orders, move == "pair", first.memory_mb)
            budget.spend(len(event.sides), event.seconds)
            for trial in asking:
                trial.take(move, event)


def _next_move(unsettled: Sequence[Trial], turns: Iterator[Arm]) -> Move:
    in_pairs = [trial for trial in unsettled if trial.need("pair")]
    if any(trial.need("candidate") is Need.REQUIRED for trial in in_pairs):
        return "candidate"  # for a limit. Until it is served, the budget would not hold for pairs either
    return "pair" if in_pairs else next(turns)


def _gets_a_start(trial: Trial, budget: Budget) -> bool:
    """The starts that a verdict needs are granted whatever the budget."""
    need = max(trial.need("candidate"), trial.need("reference"), trial.need("pair"))
    if need is Need.HELPFUL:
        trial.stopped = budget.shortage(2 if trial.need("pair") else 1) or ""
        if not (trial.stopped or trial.within_reach(budget.starts_left())):
            trial.stopped = HOPELESS
    return bool(need) and not trial.stopped
