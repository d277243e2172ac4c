"""A target's first start. It screens all of the target's cases, and serves the user's own tests."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tokendyno.analysis.gate.case_trial import ScreenedCase
from tokendyno.analysis.gate.company import crash_in_company
from tokendyno.analysis.gate.judge import (
    judge_as_it_stands,
    keeps_a_baseline,
    rounds_of_a_baseline,
    rounds_of_the_screen,
)
from tokendyno.analysis.gate.memory import Tested
from tokendyno.analysis.gate.output import Output, output_to_hold
from tokendyno.analysis.planner import RoundsWanted, one_round
from tokendyno.analysis.sample import assess, unmet_requirement
from tokendyno.common.errors import DynoError, own_faults
from tokendyno.data.evidence import Crash
from tokendyno.data.measurement_key import Difference, MeasurementKey, settings_digest
from tokendyno.data.records import Record
from tokendyno.data.specs import Case, Target
from tokendyno.data.verdicts import Baseline, Sample
from tokendyno.jobs.run.engine_slot import LateCrash
from tokendyno.jobs.run.executor import Rounds, place_in_a_start
from tokendyno.jobs.run.journal import Measured
from tokendyno.jobs.run.prepare import HardwareAbsent, Prepared, RunContext, prepare_target
from tokendyno.jobs.run.variants import Side, Variant, by_reference
from tokendyno.measure.side_by_side import obstacle
from tokendyno.measure.start import Start


class MeasuredCase(NamedTuple):
    """A case that has had its first start."""

    case: Case
    first_round: Record
    screen: Sample  # of all its rounds
    key: MeasurementKey
    baseline: Baseline | None

    @property
    def mismatch(self) -> tuple[Difference, ...]:
        """Why the baseline does not apply."""
        return self.baseline.key.differences(self.key) if self.baseline else ()


class Screening:
    """Measures a case when it is first asked for, so that pytest can drive it test by test."""

    def __init__(self, context: RunContext, target: Target, cases: Sequence[Case], stage: str) -> None:
        self._context, self._slot, self._journal = context, context.executor.slot, context.journal
        self._target, self.cases, self._stage = target, sorted(cases, key=place_in_a_start), stage
        self.fault: DynoError | HardwareAbsent | None = None
        self.seconds = 0.0
        self._prepared: Prepared | None = None
        self._measured: dict[str, MeasuredCase] = {}  # by case id, like the next two
        self._rounds: dict[str, Rounds] = {}
        self._unsaved_s: dict[str, float] = {}  # a screen is saved once no late crash can amend it
        self._idle_crashes: list[LateCrash] = []

    @property
    def candidate(self) -> Variant:
        assert self._prepared
        return self._prepared.candidate

    def engine(self) -> Start:
        """Timed workloads go first, so that what a user's test sends cannot change their numbers."""
        for case in self.cases:
            if not (case.workload.stability or case.workload.offline):
                self._up_to(case)
        with self._working() as prepared:
            return self._slot.serve(*prepared.candidate)

    def look(self) -> Crash | None:
        """After a user's test: whether the engine crashed meanwhile."""
        return self._slot.look()

    def first_round(self, case: Case) -> Sample:
        """The same whether or not the gate had a doubt, and went on with further rounds."""
        self._up_to(case)
        return assess(self._measured[case.id].first_round)

    def finish(self) -> None:
        """Screens what is left. What the engine does until it is gone belongs to its verdict."""
        with suppress(DynoError, HardwareAbsent):  # it is in `fault`
            self._up_to(self.cases[-1])
        began = self._journal.clock()
        self._slot.stop()
        self._save()
        self.seconds += self._journal.clock() - began

    def measured(self) -> list[MeasuredCase]:
        self._take_late_crashes()
        return list(self._measured.values())

    def idle_crash(self) -> LateCrash | None:
        """That of a start which served only the user's own tests."""
        self._take_late_crashes()
        return next(iter(self._idle_crashes), None)

    def for_the_gate(self, one: MeasuredCase) -> ScreenedCase:
        setup, nights = one.key.digest(), self._context.past.get(one.case.id, ())
        ran = one.key.provenance
        return ScreenedCase(
            one.case,
            one.screen,
            None if one.mismatch else one.baseline,
            self._expected(one),
            past=[night for night in nights if night.setup == setup],
            tested=Tested(ran.build.identity, settings_digest(ran)),
            obstacle=obstacle(one.case, [self._target] * 2, one.screen.values.get("peak_memory_mb")),
            unmet=None if one.screen.crash else unmet_requirement(ran),
            known=self._context.known.could_excuse(one.case.id),
        )

    def _expected(self, one: MeasuredCase) -> Output | None:
        """A case that is new to its target has the answers of the target's other baselines to go by."""
        assert self._prepared
        if self._context.options.replace or not keeps_a_baseline(one.case):
            return None
        baselines = [one.baseline] if one.baseline else self._prepared.baselines.values()
        outputs = (output_to_hold(baseline, one.key, one.screen.work) for baseline in baselines)
        return next(filter(None, outputs), None)

    @contextmanager
    def _working(self) -> Iterator[Prepared]:
        """Prepares on first use, and remembers a fault, so that it is met once and not once a test."""
        if self.fault:
            raise self.fault
        began, self._context.progress.stage = self._journal.clock(), self._stage
        try:
            with own_faults(HardwareAbsent):
                self._prepared = self._prepared or prepare_target(self._target, self.cases, self._context)
                yield self._prepared
        except (DynoError, HardwareAbsent) as error:
            self.fault = error
            raise
        finally:
            self.seconds += self._journal.clock() - began

    def _up_to(self, wanted: Case) -> None:
        while wanted.id not in self._measured:
            with self._working():
                self._screen(self.cases[len(self._measured)])

    def _screen(self, case: Case) -> None:
        self._save()
        side, executor, began = Side(self.candidate), self._context.executor, self._journal.clock()
        if saved := self._from_before(side, case):
            self._measured[case.id] = self._first_seen(case, saved)
            return
        rounds = self._rounds[case.id] = executor.first_round(side, case)
        first = self._first_seen(case, rounds.measured)
        self._measured[case.id] = first  # now, so that an interrupt in a further round does not lose it
        try:
            with own_faults():
                executor.go_on(rounds, self._rounds_wanted(self.for_the_gate(first)))
        except DynoError:  # a good first round must not make a green case of this
            del self._measured[case.id], self._rounds[case.id]
            raise
        self._measured[case.id] = first._replace(screen=rounds.samples[0])
        self._unsaved_s[case.id] = self._journal.clock() - began

    def _rounds_wanted(self, first: ScreenedCase) -> RoundsWanted:
        options = self._context.options
        if first.unmet:
            return one_round
        if options.accept:
            return rounds_of_a_baseline(first.case)
        ((_, other),) = by_reference([first], self.candidate, options.against, self._context.progress)
        return rounds_of_the_screen(first, reference=bool(other), pull_request=bool(options.against))

    def _from_before(self, side: Side, case: Case) -> Measured | None:
        """A fault on disk stands, whether or not its start was finished. A new start might well miss it."""
        for measured in self._journal.rounds_left(side.variant, case):
            if self._shows_a_fault(self._first_seen(case, measured)):
                self._journal.note_read_back(measured)
                return measured
        saved = self._journal.read_back("screen", [side], [case])
        return saved[0][0] if saved else None

    def _shows_a_fault(self, one: MeasuredCase) -> bool:
        if one.screen.side_by_side and crash_in_company([one.screen]):
            return False
        alone = self.for_the_gate(one)._replace(screen=one.screen.replace(side_by_side=False), unmet=None)
        judged = judge_as_it_stands(alone, (), "", pull_request=False, alpha=self._context.alpha)
        return judged.outcome.at_fault and judged.samples[0].broken

    def _first_seen(self, case: Case, measured: Measured) -> MeasuredCase:
        assert self._prepared
        (record,), (sample,) = measured.first, measured.samples
        self._journal.starts[record.start.id] = record.start
        digest, baseline = self._prepared.prompt_digests.get(case.id), self._prepared.baselines.get(case.id)
        key = MeasurementKey(record.start.provenance, case.workload, digest)
        return MeasuredCase(case, record, sample, key, baseline)

    def _take_late_crashes(self) -> None:
        """Each goes to the case that its start measured last."""
        for late in self._slot.take_late_crashes(self._target):
            name = late.record.case.id if late.record else ""
            if late.record and name in self._rounds and self._rounds[name].amend(late.record):
                self._measured[name] = self._measured[name]._replace(screen=self._rounds[name].samples[0])
            else:
                self._idle_crashes.append(late)

    def _save(self) -> None:
        self._take_late_crashes()
        for name, seconds in self._unsaved_s.items():
            case, measured = self._measured[name].case, self._rounds[name].measured
            self._journal.save("screen", [Side(self.candidate)], [case], [measured], seconds)
        self._unsaved_s = {}
