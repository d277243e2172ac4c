"""One target's part of a run: a screening start for all its cases, then whatever starts the gate asks for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from tokendyno.analysis.gate.accept import IF_INTENDED, NOT_ACCEPTED, Refusal
from tokendyno.analysis.gate.budget import Budget
from tokendyno.analysis.gate.judge import (
    Order,
    collect,
    judge,
    judge_as_it_stands,
    needs_baseline,
    one_round,
    rounds_of_a_baseline,
    rounds_of_the_screen,
)
from tokendyno.analysis.gate.judgement import Judgement, ScreenedCase
from tokendyno.analysis.gate.memory import Tested
from tokendyno.analysis.gate.output import Output, output_to_hold
from tokendyno.analysis.gate.samples import breakage
from tokendyno.analysis.gate.trial import Pair, RoundsWanted, crowding
from tokendyno.analysis.sample import assess, unmet_requirement
from tokendyno.common.errors import DynoError, RunnerError, own_faults
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash
from tokendyno.data.measurement_key import MeasurementKey, settings_digest
from tokendyno.data.records import Arm, Record, StartInfo
from tokendyno.data.specs import Case, Target
from tokendyno.data.verdicts import CaseResult, Finding, Outcome, Sample
from tokendyno.jobs.run.accepting import keep_image, store_baseline
from tokendyno.jobs.run.conclude import MeasuredCase, conclude
from tokendyno.jobs.run.engine_slot import LateCrash
from tokendyno.jobs.run.fresh_starts import Rounds
from tokendyno.jobs.run.obstacles import obstacle
from tokendyno.jobs.run.prepare import HardwareAbsent, Prepared, RunContext, prepare_target
from tokendyno.jobs.run.profiling import profile_results, wants_comparing, wants_profile_alone
from tokendyno.jobs.run.resuming import Measured, key_of
from tokendyno.jobs.run.variants import PrepareVariant, Side, Variant, by_reference
from tokendyno.measure.start import Start


def in_order(cases: Sequence[Case]) -> list[Case]:
    """A stability load may kill the engine, and an offline benchmark needs it gone."""
    return sorted(cases, key=lambda case: (case.workload.offline, case.workload.stability))


def _in_order(orders: Sequence[Order]) -> list[Order]:
    cases = in_order([order.case for order in orders])
    return sorted(orders, key=lambda order: cases.index(order.case))


class TargetRun:
    """Makes the starts of one target. Each public method may start an engine; nothing else does."""

    def __init__(self, context: RunContext, target: Target, cases: Sequence[Case], stage: str) -> None:
        self._context, self.options, self._slot = context, context.options, context.starts.slot
        self._target, self.cases, self._stage = target, in_order(cases), stage
        self._finished, self._clock = context.finished, context.finished.clock
        self.fault: DynoError | HardwareAbsent | None = None
        self._prepared: Prepared | None = None
        self._measured: dict[str, MeasuredCase] = {}
        self._screens: dict[str, Rounds] = {}
        self._first_rounds: dict[str, Record] = {}  # by case id
        self._unsaved: dict[str, float] = {}  # by case id: the seconds of each screen not yet saved
        self._later: dict[str, list[Sample | Pair]] = defaultdict(list)  # by case id, after the screen
        self._idle_crashes: list[LateCrash] = []  # of starts that measured no case
        self._starts: dict[str, StartInfo] = {}  # by id
        self._references: dict[str, PrepareVariant | None] = {}  # by case id
        self._seconds = self._building_s = 0.0
        self._budget = Budget(
            max((case.policy.confirm_starts for case in cases), default=0),
            max((case.policy.confirm_minutes for case in cases), default=0),
            lambda: self._clock() - self._building_s,  # or one slow build would pass for a slow start
        )

    @contextmanager
    def _working(self) -> Iterator[Prepared]:
        """Prepares on first use, and remembers a fault, so that it is met once and not once a test."""
        if self.fault:
            raise self.fault
        began, self._context.progress.stage = self._clock(), self._stage
        try:
            with own_faults(HardwareAbsent):
                self._prepared = self._prepared or prepare_target(self._target, self.cases, self._context)
                yield self._prepared
        except (DynoError, HardwareAbsent) as error:
            self.fault = error
            raise
        finally:
            self._seconds += self._clock() - began

    def engine(self) -> Start:
        """Timed workloads go first, so that what a user's test sends cannot change their numbers."""
        for case in self.cases:
            if not (case.workload.stability or case.workload.offline):
                self.screen(case)
        with self._working() as prepared:
            return self._slot.serve(*prepared.candidate)

    def screen(self, wanted: Case) -> None:
        """Makes the case's first start. The cases before it are measured first."""
        while wanted.id not in self._measured:
            case = self.cases[len(self._measured)]
            with self._working() as prepared:
                self._screen(case, prepared)

    def first_round(self, case: Case) -> Sample:
        """The same whether or not the gate had a doubt, and went on with further rounds."""
        self.screen(case)
        return assess(self._first_rounds[case.id])

    @property
    def candidate(self) -> Variant:
        assert self._prepared
        return self._prepared.candidate

    def restart(
        self, arm: Arm, orders: Sequence[Order], other: PrepareVariant | None = None
    ) -> dict[str, Sample]:
        """One fresh start, of the `other` build if the arm is the reference."""
        with own_faults():
            side = Side(self._built(other if arm == "reference" else None), arm)
            make = partial(self._context.starts.fresh, side, _in_order(orders))
            measured = self._finished.once([side], [order.case for order in orders], make)
        found = {first[0].case.id: samples[0] for first, _, samples in self._noted(measured)}
        for name, sample in found.items():
            self._later[name].append(sample)
        return found

    def restart_pair(self, orders: Sequence[Order], other: PrepareVariant | None) -> dict[str, Pair]:
        """One fresh start of the `other` build and one of the candidate, side by side."""
        with own_faults():
            sides = [Side(self._built(other), "reference"), Side(self.candidate)]
            if why := obstacle(orders[0].case, [side.variant.target for side in sides], None):
                raise RunnerError(why)
            make = partial(self._context.starts.side_by_side, sides, orders)
            measured = self._finished.once(sides, [order.case for order in orders], make)
        found = {first[0].case.id: Pair(*samples) for first, _, samples in self._noted(measured)}
        for name, pair in found.items():
            self._later[name].append(pair)
        return found

    def note_start(self, case: Case, start: StartInfo, sample: Sample) -> None:
        """One that somebody else made of the candidate."""
        self._starts[start.id] = start
        self._later[case.id].append(sample)

    def results(self) -> dict[str, CaseResult]:
        """Screens what is left, has the gate judge it, and stores what was accepted. Call it once."""
        unmeasured = Judgement(Outcome.ERROR)
        try:
            self.screen(self.cases[-1])
        except HardwareAbsent as absent:
            unmeasured = Judgement(Outcome.SKIPPED, str(absent))
        except DynoError as error:
            unmeasured = _with_error(unmeasured, error)
        began = self._clock()
        self._slot.stop()  # what the engine does until it is gone belongs to its verdict
        self._save_screens()
        judgements = self._judge()
        share_s = (self._seconds + self._clock() - began) / len(self.cases)
        results = {}
        for case in self.cases:
            if case.id in judgements:
                results[case.id] = self._stored(self._measured[case.id], judgements[case.id], share_s)
            else:
                results[case.id] = CaseResult(
                    id=case.id,
                    case=case,
                    seconds=share_s,
                    outcome=unmeasured.outcome,
                    reason=unmeasured.reason,
                    next_steps=unmeasured.next_steps,
                )
        return results

    def profiled(self, results: Mapping[str, CaseResult]) -> Iterator[CaseResult]:
        """Those results that call for a profile, each with that, or with the reason why there is none."""
        groups: dict[PrepareVariant | None, list[CaseResult]] = defaultdict(list)
        for name, result in results.items():
            if result.profiles:  # from before the run was resumed
                continue
            if wants_comparing(result):
                groups[self._references.get(name)].append(result)
            elif wants_profile_alone(result, self._context.past.get(name, ())):
                groups[None].append(result)
        for reference, group in groups.items():
            yield from profile_results(group, self.candidate, reference, self._budget, self._context)

    def look(self) -> Crash | None:
        """After a user's test: whether the engine crashed meanwhile."""
        return self._slot.look()

    def results_so_far(self, why: str) -> dict[str, CaseResult]:
        """Of the cases that were measured, with no further start. `why` says why there is none."""
        self._take_late_crashes()
        results, pull_request = {}, bool(self.options.against)
        for name, one in self._measured.items():
            judgement = _unmet(one) or judge_as_it_stands(
                self._screened(one),
                self._later[name],
                why,
                pull_request=pull_request,
                alpha=self._context.alpha,
            )
            seconds = self._seconds / len(self.cases)
            results[name] = conclude(one, judgement, self._starts, seconds, self._context.commands)
        return results

    def idle_result(self) -> CaseResult | None:
        """The crash of a start that served only the user's own tests, as a case of its own."""
        self._take_late_crashes()
        if not self._idle_crashes:
            return None
        start, crash, _ = self._idle_crashes[0]
        outcome, reason = breakage(Sample(start=start.id, at=start.at, values={}, crash=crash))
        name, provenance = f"{self._target.id}/dyno_engine", start.provenance
        return CaseResult(
            id=name,
            outcome=outcome,
            reason=reason,
            starts=1,
            crash=crash,
            log=start.log,
            provenance=provenance,
        )

    def _take_late_crashes(self) -> None:
        """Each goes to the case that its start measured last."""
        for late in self._slot.take_late_crashes(self._target):
            name = late.record.case.id if late.record else ""
            if late.record and name in self._screens and self._screens[name].amend(late.record):
                self._measured[name] = self._measured[name]._replace(screen=self._screens[name].samples[0])
            else:
                self._idle_crashes.append(late)

    def _screen(self, case: Case, prepared: Prepared) -> None:
        self._save_screens()
        side, began = Side(prepared.candidate), self._clock()
        if saved := self._broken_before(case, prepared) or self._finished.take("screen", [side], [case]):
            self._measured[case.id] = self._first_seen(case, saved[0], prepared)
            return
        rounds = self._screens[case.id] = self._context.starts.first_round(side, case)
        first = self._first_seen(case, Measured.of(rounds), prepared)
        self._measured[case.id] = first  # now, so that an interrupt in a further round does not lose it
        try:
            with own_faults():
                self._context.starts.go_on(rounds, self._rounds_of_the_screen(first))
        except DynoError:  # a good first round must not make a green case of this
            del self._measured[case.id], self._screens[case.id]
            raise
        self._measured[case.id] = first._replace(screen=rounds.samples[0])
        self._unsaved[case.id] = self._clock() - began

    def _broken_before(self, case: Case, prepared: Prepared) -> list[Measured]:
        """A fault on disk stands, whether or not its start was finished. A new start might well miss it."""
        for measured in self._finished.rounds_left(prepared.candidate, case):
            (sample,) = measured.samples
            first = self._first_seen(case, measured, prepared)
            screened = self._screened(first._replace(screen=sample.replace(side_by_side=False)))
            judged = judge_as_it_stands(screened, (), "", pull_request=False, alpha=self._context.alpha)
            crowded = sample.side_by_side and crowding([sample])
            if judged.outcome.at_fault and judged.samples[0].broken and not crowded:
                self._finished.note_read_back(measured)
                return [measured]
        return []

    def _first_seen(self, case: Case, measured: Measured, prepared: Prepared) -> MeasuredCase:
        self._noted([measured])
        self._first_rounds[case.id] = measured.first[0]
        provenance = measured.first[0].start.provenance
        key = MeasurementKey(provenance, case.workload, prepared.prompt_digests.get(case.id))
        return MeasuredCase(case, measured.samples[0], key, prepared.baselines.get(case.id))

    def _save_screens(self) -> None:
        self._take_late_crashes()
        for name, seconds in self._unsaved.items():
            key = key_of("screen", [Side(self.candidate)], [self._measured[name].case])
            self._finished.save(key, [Measured.of(self._screens[name])], seconds)
        self._unsaved = {}

    def _rounds_of_the_screen(self, first_round: MeasuredCase) -> RoundsWanted:
        if _unmet(first_round):
            return one_round
        if self.options.accept:
            return rounds_of_a_baseline(first_round.case)
        screened, against = self._screened(first_round), self.options.against
        ((_, other),) = by_reference([screened], self.candidate, against, self._context.progress)
        return rounds_of_the_screen(screened, reference=bool(other), pull_request=bool(against))

    def _screened(self, one: MeasuredCase) -> ScreenedCase:
        setup, nights = one.key.digest(), self._context.past.get(one.case.id, ())
        ran = one.key.provenance
        memory_mb = one.screen.values.get("peak_memory_mb")
        return ScreenedCase(
            one.case,
            one.screen,
            None if one.mismatch else one.baseline,
            self._held_to(one),
            past=[night for night in nights if night.setup == setup],
            tested=Tested(ran.build.identity, settings_digest(ran), bool(self._target.reference)),
            obstacle=obstacle(one.case, [self._target] * 2, memory_mb),
        )

    def _held_to(self, one: MeasuredCase) -> Output | None:
        """A case that is new to its target has the answers of the target's other baselines to go by."""
        assert self._prepared
        if self.options.replace or not needs_baseline(one.case):
            return None
        baselines = [one.baseline] if one.baseline else self._prepared.baselines.values()
        outputs = (output_to_hold(baseline, one.key, one.screen.work) for baseline in baselines)
        return next(filter(None, outputs), None)

    def _built(self, other: PrepareVariant | None) -> Variant:
        self._slot.stop()
        self._context.progress.stage = f"{self._stage}, start {len(self._starts) + 1}"
        began = self._clock()
        variant = other() if other else self.candidate
        self._building_s += self._clock() - began
        return variant

    def _noted(self, measured: Sequence[Measured]) -> Sequence[Measured]:
        self._starts |= {record.start.id: record.start for first, *_ in measured for record in first}
        return measured

    def _judge(self) -> dict[str, Judgement]:
        judgements, cases = {}, []
        for name, one in self._measured.items():
            if unmet := _unmet(one):
                judgements[name] = unmet
            else:
                cases.append(self._screened(one))
        if not (cases and self._prepared):
            return judgements
        policies, against = [one.case.policy for one in cases], self.options.against
        if self.options.accept:
            return judgements | collect(cases, self.restart, max(one.baseline_starts for one in policies))
        for group, other in by_reference(cases, self._prepared.candidate, against, self._context.progress):
            self._references |= {one.case.id: other for one in group}
            judgements |= judge(
                group,
                partial(self.restart, other=other),
                self._budget,
                reference=bool(other),
                pull_request=bool(against),
                restart_pair=partial(self.restart_pair, other=other),
                alpha=self._context.alpha,
            )
            if against:
                judgements |= self._with_reference_starts(group, judgements, other)
        return judgements

    def _with_reference_starts(
        self, cases: Sequence[ScreenedCase], judgements: Mapping[str, Judgement], other: PrepareVariant | None
    ) -> dict[str, Judgement]:
        """A pull request's known fault is excused only if the reference has it too, which takes a start."""
        asking = [
            Order(one.case, one_round)
            for one in cases
            if judgements[one.case.id].outcome.at_fault
            and self._context.known.could_excuse(one.case.id)
            and all(sample.arm == "candidate" for sample in judgements[one.case.id].samples)
        ]
        found = {}
        with suppress(DynoError):  # then nothing is excused
            found = self.restart("reference", asking, other) if asking else {}
        return {
            name: judgements[name]._replace(samples=(*judgements[name].samples, sample))
            for name, sample in found.items()
        }

    def _stored(self, measured: MeasuredCase, judgement: Judgement, seconds: float) -> CaseResult:
        options, commands = self.options, self._context.commands
        result = conclude(measured, judgement, self._starts, seconds, commands)
        if result.outcome is Outcome.ACCEPTED:
            try:
                store_baseline(result, options.baselines, self._context.progress, replace=options.replace)
            except Refusal as refusal:
                refused = _refused(judgement, refusal, f"{commands.accept(result.id)} --replace")
                return conclude(measured, refused, self._starts, seconds, commands)
            except DynoError as error:
                later = f"the starts are saved; store them with: {commands.accept(result.id)}"
                failed = _with_error(judgement, error, later)
                return conclude(measured, failed, self._starts, seconds, commands)
        elif needs_baseline(measured.case) and not options.against:
            keep_image(result, Progress(), measured.baseline)  # accepting may happen on another machine
        return result


def _unmet(one: MeasuredCase) -> Judgement | None:
    unmet = None if one.screen.crash else unmet_requirement(one.key.provenance)
    return Judgement(Outcome.FAILED, unmet, (one.screen,), metrics=one.screen.values) if unmet else None


def _refused(judgement: Judgement, refusal: Refusal, replacing: str) -> Judgement:
    """The starts are saved, so that replacing the baseline with them takes no further one."""
    problem = refusal.problem.partition("\n")[0]
    step = f"{IF_INTENDED}: {replacing}" if refusal.remedy.startswith(IF_INTENDED) else refusal.remedy
    finding = Finding(kind=NOT_ACCEPTED, message="the baseline is unchanged")
    return judgement._replace(
        outcome=Outcome.FAILED,
        reason=problem,
        findings=(finding, *judgement.findings),
        verdicts=(),
        next_steps=(step,),
    )


def _with_error(judgement: Judgement, error: DynoError, *more: str) -> Judgement:
    steps = tuple(filter(None, (error.remedy, *more)))
    return judgement._replace(outcome=Outcome.ERROR, reason=error.problem, next_steps=steps)
