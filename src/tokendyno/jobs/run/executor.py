"""Carries out what planners ask for: starts and their rounds, of one engine or of several side by side."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial

from tokendyno.analysis.gate.company import idling
from tokendyno.analysis.gate.rounds import as_samples
from tokendyno.analysis.metrics import duration_s
from tokendyno.analysis.planner import Event, Measure, Order, Planner, Result, RoundsWanted, follow
from tokendyno.analysis.sample import assess
from tokendyno.common.errors import DynoError, RunnerError, own_faults
from tokendyno.common.formatting import counted
from tokendyno.common.progress import Progress
from tokendyno.data.records import Record
from tokendyno.data.specs import Case
from tokendyno.data.verdicts import Cost, Sample
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.journal import Journal, Measured
from tokendyno.jobs.run.variants import Side
from tokendyno.launch.runtimes import runtime_of
from tokendyno.measure.side_by_side import check_freezes, obstacle, send_together, takes_turns

# From the names in a `Measure`. It is called only once a start is needed, since it may pull or build.
SidesOf = Callable[[Sequence[str]], Sequence[Side]]


def place_in_a_start(case: Case) -> tuple[bool, bool, bool]:
    """To sort by. A stability load may kill the engine, and an offline benchmark needs it gone."""
    return case.workload.offline, case.workload.stability, case.workload.stress


class Rounds:
    """One case's rounds in a start, or in the starts that were alive together."""

    def __init__(self, first: Sequence[Record], seconds: float, seed: str) -> None:
        """`seconds` is all the time up to the end of the first round."""
        self.first, self.latest, self.seed = first, first, seed
        self._by_engine = [[assess(record)] for record in first]
        self._policy, self._repeats_s = first[0].case.policy, 0.0
        loads_s = [sum(duration_s(load) or 0 for load in record.loads) for record in first]
        round_s = max(loads_s) * (len(first) if takes_turns(first[0].case.target) else 1)
        self._cost = Cost(start_s=max(0, seconds - round_s) + self._policy.linger_s, round_s=round_s)

    @property
    def samples(self) -> list[Sample]:
        """One for each engine."""
        return as_samples(self._by_engine, self._policy.judged, self._cost)

    @property
    def measured(self) -> Measured:
        return Measured(self.first, self.latest, self.samples)

    def repeat(self, wanted: RoundsWanted, send: Callable[[Sequence[Record]], Sequence[Record]]) -> None:
        """`send` makes one round, given its blank records."""
        while not any(own[-1].broken for own in self._by_engine) and self._count < wanted(self.samples):
            began = time.monotonic()
            self.latest = send([record.next_round() for record in self.latest])
            for own, record in zip(self._by_engine, self.latest, strict=True):
                own.append(assess(record))
            self._repeats_s += time.monotonic() - began
            self._cost = self._cost.replace(round_s=self._repeats_s / (self._count - 1))

    def amend(self, record: Record) -> bool:
        """Takes in a crash that came after the last round. False if the record is not one of these."""
        for own in self._by_engine:
            if own[-1].record == record.path:
                own[-1] = assess(record)
                return True
        return False

    def headline(self, engine: int = 0) -> str:
        rounds = f" ({counted(self._count, 'round')})" if self._count > 1 else ""
        return self.samples[engine].headline(self.first[0].case.workload.headline) + rounds

    @property
    def _count(self) -> int:
        return len(self._by_engine[0])


class Executor:
    """All of a job's measuring. The nth start of each side gets the same prompts, and no other start does."""

    def __init__(self, slot: EngineSlot, progress: Progress, journal: Journal | None = None) -> None:
        self.slot, self._progress, self._journal = slot, progress, journal
        self._run, self._made = uuid.uuid4().hex, Counter[tuple[str, ...]]()

    def follow(self, planner: Planner[Result], sides_of: SidesOf) -> Result:
        return follow(planner, partial(self.carry_out, sides_of=sides_of))

    def carry_out(self, request: Measure, sides_of: SidesOf) -> Event:
        """What goes wrong is told to the planner, not raised."""
        began = None
        try:
            with own_faults():
                self.slot.stop()
                sides = sides_of(request.sides)
                targets, case = [side.variant.target for side in sides], request.orders[0].case
                if request.side_by_side and (why := obstacle(case, targets, request.memory_mb)):
                    raise RunnerError(why)
                began = time.monotonic()
                event = self._event(request, sides)
        except DynoError as error:
            seconds = 0 if began is None else time.monotonic() - began
            event = Event(request.sides, seconds=seconds, error=error, refused=began is None)
        if self._journal:
            self._journal.add(event)
        return event

    def _event(self, request: Measure, sides: Sequence[Side]) -> Event:
        saved = self._journal and self._journal.read_back(
            "fresh", sides, [one.case for one in request.orders]
        )
        measured, seconds = saved or self._new(request, sides)
        return Event(
            request.sides,
            samples={one.first[-1].case.id: one.samples for one in measured},
            starts={record.start.id: record.start for one in measured for record in one.first},
            seconds=seconds,
        )

    def _new(self, request: Measure, sides: Sequence[Side]) -> tuple[list[Measured], float]:
        orders, began = sorted(request.orders, key=lambda one: place_in_a_start(one.case)), time.monotonic()
        assert request.side_by_side or len(sides) == 1, "several sides are always side by side"
        made = self._side_by_side(sides, orders) if request.side_by_side else self._alone(sides[0], orders)
        measured, seconds = [rounds.measured for rounds in made], time.monotonic() - began
        if self._journal:
            self._journal.save("fresh", sides, [order.case for order in orders], measured, seconds)
        return measured, seconds

    def first_round(self, side: Side, case: Case, slot: EngineSlot | None = None) -> Rounds:
        """By default in the run's live start, which stays alive for the next case or test."""
        case, at, began = case.replace(target=side.variant.target), datetime.now(UTC), time.monotonic()
        seed = self._seed(case, side.name or side.arm)
        first = (slot or self.slot).measure(case, side.variant.build, side.arm, f"{seed} 1")
        shared_s = first.start.startup_s if first.start.at < at else None
        return Rounds([first], time.monotonic() - began + (shared_s or 0), seed)

    def go_on(self, rounds: Rounds, wanted: RoundsWanted, slot: EngineSlot | None = None) -> Rounds:
        """The further rounds, straight after the first."""
        repeat = (slot or self.slot).repeat
        rounds.repeat(wanted, lambda blanks: [repeat(blanks[0], f"{rounds.seed} {blanks[0].round}")])
        self._progress.note(f"  {rounds.first[0].case.workload_name}: {rounds.headline()}")
        return rounds

    def _alone(self, side: Side, orders: Sequence[Order]) -> list[Rounds]:
        with self.slot.sibling(side.name) as slot:
            measured = [
                self.go_on(self.first_round(side, case, slot), wanted, slot) for case, wanted in orders
            ]
        _amend(measured, [slot])
        return measured

    def _side_by_side(self, sides: Sequence[Side], orders: Sequence[Order]) -> list[Rounds]:
        """If an engine breaks, the later orders are not carried out."""
        slots, measured = [self.slot.sibling(side.name) for side in sides], []
        with ExitStack() as alive:
            for slot in slots:
                alive.enter_context(slot)
            began = time.monotonic()
            self._launch(slots, sides)
            launch_s = time.monotonic() - began
            for order in orders:
                rounds = self._together(slots, sides, order, launch_s)
                if not rounds:
                    alive.close()
                    return self._side_by_side(sides, orders)
                measured.append(rounds)
                if any(sample.broken for sample in rounds.samples):
                    break
            for slot in slots[:-1]:  # the last is stopped first, and the others idle meanwhile
                slot.skip_lingering()
        _amend(measured, slots)
        return measured

    def _launch(self, slots: Sequence[EngineSlot], sides: Sequence[Side]) -> None:
        """All at once. Devices go to the first that asks, so each group begins with another side.

        The reference begins, and so gets the screen's devices: were those slow, it would show.
        """
        first = (self._next("launch", *(side.variant.target.id for side in sides)) - 1) % len(sides)
        then: Callable[[], object] | None = None
        for at in reversed([*range(first, len(sides)), *range(first)]):
            variant, arm, _ = sides[at]
            then = partial(slots[at].serve, *variant, arm, side_by_side=True, meanwhile=then)
        assert then
        then()
        if takes_turns(sides[0].variant.target):
            for slot in slots:
                if not slot.live.failure:
                    check_freezes(slot.live)

    def _together(
        self, slots: Sequence[EngineSlot], sides: Sequence[Side], order: Order, launch_s: float
    ) -> Rounds | None:
        """None if the engines must be started again, as one died of log-probabilities."""
        starts, began = [slot.live for slot in slots], time.monotonic()
        seed = self._seed(order.case, "side by side")

        def send(blanks: Sequence[Record]) -> list[Record]:
            if not any(blank.broke_early for blank in blanks):
                blanks = send_together(starts, blanks, f"together {seed} {blanks[0].round}", self._progress)
            return [slot.save(record) for slot, record in zip(slots, blanks, strict=True)]

        cases = [order.case.replace(target=side.variant.target) for side in sides]
        blanks = [start.prepare(case) for start, case in zip(starts, cases, strict=True)]
        retried = [slot.retries_by_text(blank) for slot, blank in zip(slots, blanks, strict=True)]
        if any(retried):
            return None
        first = send(blanks)
        rounds = Rounds(first, launch_s + time.monotonic() - began, seed)
        if not idling(rounds.samples):  # or the further rounds would be thrown away
            rounds.repeat(order.rounds, send)
        for at, side in enumerate(sides):
            self._progress.note(
                f"  {order.case.workload_name}, {side.name or side.arm}: {rounds.headline(at)}"
            )
        return rounds

    def _seed(self, case: Case, side: str) -> str:
        # A server that outlives the start may serve two targets, and must not meet a prompt twice.
        owner = "" if runtime_of(case.target).launches else case.target.id
        return f"{self._run} {owner} {case.workload_name} {self._next(case.id, side)}"

    def _next(self, *key: str) -> int:
        self._made[key] += 1
        return self._made[key]


def _amend(measured: Sequence[Rounds], slots: Sequence[EngineSlot]) -> None:
    for late in (late for slot in slots for late in slot.take_late_crashes()):
        for rounds in measured:
            if late.record:
                rounds.amend(late.record)
