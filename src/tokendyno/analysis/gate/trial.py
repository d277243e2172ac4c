"""The sequential test: two sides get starts until the evidence is enough or the budget is spent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from typing import Generic, Literal, NamedTuple, TypeVar

from tokendyno.analysis.gate.budget import Budget
from tokendyno.analysis.gate.rules import Need
from tokendyno.analysis.gate.samples import breakage, disturbance
from tokendyno.common.errors import DynoError
from tokendyno.common.formatting import counted, percent
from tokendyno.data.records import Arm
from tokendyno.data.verdicts import Outcome, Sample

Move = Literal["candidate", "reference", "pair"]
# How many rounds a live start should make in all, given its sample so far. A pair gives both of its own.
RoundsWanted = Callable[[Sequence[Sample]], int]

_REDOS = 2  # of starts that were disturbed or gave nothing, for each trial
# After the candidate's first start. Neither a steady drift nor what hits every other start favours a side.
_TURNS: tuple[Arm, ...] = ("reference", "reference", "candidate", "candidate")
# Sharing a machine can bring these about, so they are held against neither build.
_CROWDING = ("host_out_of_memory", "hang")
_CROWDING_AT_START_UP = ("engine_death", "uncaught_exception", "no_room_for_kv", "collective_error")
_MOST_IDLE = 0.15  # of a load. A change may be wrong by about this share of itself
_TIMERS = "and timers run on while it is frozen"
HOPELESS = "the change is within this runner's noise, and the budget's other starts would not settle it"

NOT_SIDE_BY_SIDE = "measured one after the other, not side by side"


class Pair(NamedTuple):
    reference: Sample
    candidate: Sample


def _never_served(sample: Sample) -> bool:
    return not (sample.completed or (sample.crash and sample.crash.requests))


def _may_be_crowded(sample: Sample) -> bool:
    crash = sample.crash
    if not crash:
        return False
    at_start_up = _never_served(sample) and (crash.kind in _CROWDING_AT_START_UP or crash.runner_fault)
    return at_start_up or crash.kind in _CROWDING


def crowding(samples: Sequence[Sample]) -> str | None:
    """How starts that were alive together failed, if that may be why."""
    crash = next((sample.crash for sample in samples if _may_be_crowded(sample)), None)
    return f"with {len(samples)} engines alive, one ended with {crash.headline}" if crash else None


def idling(samples: Sequence[Sample]) -> str:
    """Why turns on a CPU would give a change the wrong size, if one of these starts shows that they would.

    Timers run on while an engine is frozen. So its own clock misses a part of every wait, which may hide a
    loss or double it. A lone start shows this best, since turns may hide the waiting itself.
    """
    idle = max((sample.idle_share or 0 for sample in samples), default=0)
    return f"an engine waits for {percent(idle)} of a load, {_TIMERS}" if idle > _MOST_IDLE else ""


def waiting(passes: Sequence[Sequence[Sample]], tolerance: float) -> str:
    """The same from engines that took turns. Each pass holds the starts that were alive together."""
    if why := idling(passes[-1]):
        return why
    # An engine with several threads can wait much and still keep one core busy.
    first, *others = zip(*passes, strict=True)
    for other in others:
        gaps = [_unexplained(old, new, tolerance) for old, new in zip(first, other, strict=True)]
        if len(gaps) > 1 and (min(gaps) > 0 or max(gaps) < 0):
            gap = percent(min(map(abs, gaps)))
            return f"one engine idles {gap} more of its time, {_TIMERS}"
    return ""


def _unexplained(old: Sample, new: Sample, tolerance: float) -> float:
    """The change in the share of time spent working, or 0 if it is too small to matter."""
    if not (old.busy_cores and new.busy_cores):
        return 0
    rates = old.values.get("requests_per_s"), new.values.get("requests_per_s")
    change = abs(math.log(rates[0] / rates[1])) if rates[0] and rates[1] else 0
    gap = (old.busy_cores - new.busy_cores) / max(old.busy_cores, new.busy_cores)
    return gap if abs(gap) > max(tolerance / 2, _MOST_IDLE * change) else 0


class Trial(ABC):
    """One question about a candidate and a reference, with its starts so far. It never makes one itself."""

    suspicion = 0.0  # within a start, the most suspect trial is measured first

    def __init__(self, name: str, tolerance: float, *, side_by_side: bool) -> None:
        self.name, self._tolerance, self.side_by_side = name, tolerance, side_by_side
        self.samples: list[Sample] = []
        self.pairs: list[Pair] = []  # the good ones
        self.ended: tuple[Outcome, str] | None = None
        self.stopped = ""  # why it got no more starts
        self.doubt = ""  # why it may not end green, whatever further starts show
        self.left_pairs = False  # it was sent to pairs, and had to go on without
        self.notes: list[str] = []
        self.lost_starts = 0  # launched, and gave no sample
        self._spoiled: list[str] = []

    @abstractmethod
    def need(self, move: Move) -> Need:
        """How much a further start of that kind is wanted."""

    @abstractmethod
    def within_reach(self, starts: int) -> bool:
        """Whether so many further starts could change the outcome."""

    @abstractmethod
    def rounds_wanted(self, live: Sequence[Sample]) -> int:
        """As `RoundsWanted`."""

    @abstractmethod
    def fail(self, arm: Arm, outcome: Outcome, reason: str) -> None:
        """A start of that side broke."""

    @abstractmethod
    def _weigh(self) -> None:
        """Works out where the samples now stand."""

    @property
    def caveats(self) -> list[str]:
        if not self._spoiled:
            return self.notes
        left_out = f"{counted(len(self._spoiled), 'start')} could not be trusted: {self._spoiled[0]}"
        return [*self.notes, left_out]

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
            self._spoil("the start gave no result")
            return
        self.samples.append(sample if sample.arm == arm else sample.replace(arm=arm))
        if sample.broken:
            self.fail(arm, *breakage(sample))
            return
        if sample.disturbed:
            self._spoil(disturbance(sample))
        self._weigh()

    def add_pair(self, pair: Pair) -> None:
        pair = Pair(pair.reference.replace(arm="reference"), pair.candidate.replace(arm="candidate"))
        own_crash = pair.candidate.crash and not _may_be_crowded(pair.candidate)
        if not own_crash and (crowded := crowding(pair)):
            if pair.candidate.broken and not _never_served(pair.candidate):  # lone starts may just miss it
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
            self._spoil(why)
            if self.stopped:  # one engine at a time is less work for the client
                self.stopped, self._spoiled = "", []
                self.cannot_pair(f"{_REDOS + 1} pairs were disturbed: {why}")
        else:
            self.pairs.append(pair)
            if why := waiting(self.pairs, self._tolerance):
                self.cannot_pair(why)
            else:
                self._weigh()

    def _spoil(self, why: str) -> None:
        self._spoiled.append(why)
        if len(self._spoiled) > _REDOS:
            self.stopped = self.stopped or f"{counted(len(self._spoiled), 'start')} could not be used: {why}"


AnyTrial = TypeVar("AnyTrial", bound=Trial)


class Starter(NamedTuple, Generic[AnyTrial]):
    """Makes fresh starts, each of which serves all of the given trials. The samples are by their names."""

    one: Callable[[Arm, Sequence[AnyTrial]], Mapping[str, Sample]]
    pair: Callable[[Sequence[AnyTrial]], Mapping[str, Pair]]  # its error says why that cannot be done


def take_turns(trials: Sequence[AnyTrial], starter: Starter[AnyTrial], budget: Budget) -> None:
    turns = cycle(_TURNS)
    while unsettled := [trial for trial in trials if _gets_a_start(trial, budget)]:
        move = _next_move(unsettled, turns)
        asking = sorted((trial for trial in unsettled if trial.need(move)), key=lambda one: -one.suspicion)
        if not asking:
            continue
        with budget.spend(2 if move == "pair" else 1):
            if move == "pair":
                _pair_for(asking, starter)
            else:
                start_for(asking, move, starter)


def _next_move(unsettled: Sequence[Trial], turns: Iterator[Arm]) -> Move:
    in_pairs = [trial for trial in unsettled if trial.need("pair")]
    if any(trial.need("candidate") is Need.REQUIRED for trial in in_pairs):
        return "candidate"  # for a limit. Until it is served, the budget would not hold for pairs either
    return "pair" if in_pairs else next(turns)


def _gets_a_start(trial: Trial, budget: Budget) -> bool:
    """The starts that a verdict needs are granted whatever the budget."""
    need = max(trial.need("candidate"), trial.need("pair"))
    if need is Need.HELPFUL:
        trial.stopped = budget.shortage(2 if trial.need("pair") else 1) or ""
        if not (trial.stopped or trial.within_reach(budget.starts_left())):
            trial.stopped = HOPELESS
    return bool(need) and not trial.stopped


def start_for(trials: Sequence[AnyTrial], arm: Arm, starter: Starter[AnyTrial]) -> None:
    try:
        samples = starter.one(arm, trials)
    except DynoError as error:
        for trial in trials:
            trial.cannot_start(arm, error)
        return
    for trial in trials:
        trial.add(arm, samples.get(trial.name))


def _pair_for(trials: Sequence[AnyTrial], starter: Starter[AnyTrial]) -> None:
    try:
        pairs = starter.pair(trials)
    except DynoError as error:  # if it is more than the pairing, a lone start will meet it again
        for trial in trials:
            trial.cannot_pair(error.problem)
        return
    for trial in trials:
        if trial.name in pairs:  # else an engine broke before its turn came
            trial.add_pair(pairs[trial.name])
