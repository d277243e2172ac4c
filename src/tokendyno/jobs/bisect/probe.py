"""Builds one revision and measures one fresh start of it."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from tokendyno.analysis.gate.company import crash_in_company, idling, waiting
from tokendyno.analysis.gate.fault_summary import faults_of
from tokendyno.analysis.gate.judge import rounds_of_a_baseline
from tokendyno.analysis.gate.output import Output, judge_output, output_of
from tokendyno.analysis.gate.samples import REDOS, breakage, disturbance
from tokendyno.analysis.planner import Event, Measure, Order
from tokendyno.analysis.sample import unmet_requirement
from tokendyno.analysis.work import works_of
from tokendyno.common.errors import BuildError, InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.bisection import ANSWERS, EVENTS, Probe
from tokendyno.data.evidence import Crash
from tokendyno.data.launch import Build
from tokendyno.data.records import StartInfo
from tokendyno.data.specs import Case
from tokendyno.data.store.results import read_record
from tokendyno.data.verdicts import Sample
from tokendyno.jobs.bisect.task import BisectTask
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.executor import Executor
from tokendyno.jobs.run.variants import Side, Variant
from tokendyno.launch.builds import cache
from tokendyno.launch.builds.resolve import prepare_revision
from tokendyno.measure.side_by_side import takes_turns


class OutOfStarts(Exception):
    """A probe that had to be made again has met the end of the budget."""


class Prober:
    def __init__(self, task: BisectTask, folder: Path, progress: Progress, earlier: Sequence[Probe]) -> None:
        """`earlier` is the growing list of the probes so far."""
        self._task, self._folder, self._progress, self._earlier = task, folder, progress, earlier
        self._executor = Executor(EngineSlot(folder, progress), progress)
        self._launched, self._most_starts = 0, math.inf  # for the present probe
        self._disturbed_pairs = 0  # in a row
        self._alone_because = earlier[-1].alone_because if earlier else ""
        self._pairs_wanted = _pairs_wanted(task.case, earlier)
        if not (self._pairs_wanted or self._alone_because) and any(one.starts > 1 for one in earlier):
            self._alone_because = "the case now has `side_by_side: false`"
        self._pairs: dict[Build, list[Sequence[Sample]]] = defaultdict(list)  # beside the good end
        policy = task.case.policy
        if timed := [symptom for symptom in task.symptoms if symptom not in EVENTS]:
            policy = policy.replace(metrics=timed)  # so that only what disturbs these sets a start aside
        if not set(EVENTS) & set(task.symptoms):  # every start counts, so none is kept for what is not sought
            policy = policy.replace(answers=False, linger_s=0)
        self._case = task.case.replace(policy=policy)

    def __call__(self, revision: str, symptom: str | None = None, most_starts: float = math.inf) -> Probe:
        """A fault of the runner is never held against a revision: it is tried again, and then raised."""
        self._launched, self._most_starts = 0, most_starts
        try:
            return self._probe(revision, symptom)
        except RunnerError as error:
            self._progress.note(f"  trying again after a fault of the runner: {error.problem}")
        try:
            return self._probe(revision, symptom)
        except RunnerError as error:
            resume = f"the same command resumes; if only this revision meets the fault, add --skip {revision}"
            raise RunnerError(error.problem, "; ".join(filter(None, (error.remedy, resume)))) from error

    def starts_of_a_probe(self, symptom: str | None) -> int:
        return 2 if self._in_pairs(symptom) else 1

    def _in_pairs(self, symptom: str | None) -> bool:
        case = self._case
        timed = (
            symptom not in EVENTS and not case.workload.stability and set(self._task.symptoms) - set(EVENTS)
        )
        return bool(self._pairs_wanted and timed and self._level() and not self._alone_because)

    def _level(self) -> dict[str, float]:
        """The good end's first values, which it gave alone."""
        good = self._task.line.names[0]
        sound = (one for one in self._earlier if not (one.crash or one.disturbed_by))
        return next((one.values for one in sound if one.revision == good), {})

    def _probe(self, revision: str, symptom: str | None) -> Probe:
        case, at, began = self._case, datetime.now(UTC), time.monotonic()
        cache.release()
        try:
            build = prepare_revision(case.target, revision, self._progress)
            built = time.monotonic()
            paired = self._beside_the_good_end(build) if self._in_pairs(symptom) else None
            start, sample = paired or self._alone(build)
        except (BuildError, InputError) as error:  # such as a model file that this revision lacks
            names = self._task.line.names
            if end := {names[0]: "good", names[-1]: "bad"}.get(revision):
                remedy = "; ".join(filter(None, (error.remedy, f"or choose another {end} end")))
                raise InputError(f"the {end} end cannot be measured: {error.problem}", remedy) from error
            return Probe(revision=revision, at=at, build_s=time.monotonic() - began, skipped=error.problem)
        probe = Probe(
            revision=revision,
            at=at,
            starts=2 if paired else 1,
            lost_starts=self._launched - (2 if paired else 1),
            alone_because=self._alone_because,
            build_s=built - began,
            start_s=time.monotonic() - built,
            skipped=self._wrong_commit(start),
            served=sample.crash is None or start.startup_s is not None,
            crash=sample.crash or self._failure(revision, start, sample),
            faults=tuple(faults_of(sample)) if sample.stress else (),
            values={name: value for name, value in sample.values.items() if value is not None},
            disturbed_by=next((finding.kind for finding in sample.findings if finding.disturbs), None),
            record=sample.record,
        )
        return self._with_output(probe, sample) if ANSWERS in self._task.symptoms else probe

    def _measure(self, sides: Sequence[Side], order: Order) -> Event:
        if self._launched + len(sides) > self._most_starts:
            raise OutOfStarts
        arms, memory_mb = tuple(side.arm for side in sides), self._level().get("peak_memory_mb")
        request = Measure(arms, [order], len(sides) > 1, memory_mb)
        event = self._executor.carry_out(request, lambda _: sides)
        self._launched += 0 if event.refused else len(sides)
        return event

    def _alone(self, build: Build) -> tuple[StartInfo, Sample]:
        event = self._measure([Side(Variant(self._case.target, build))], Order(self._case))
        if event.error:
            raise event.error
        (sample,) = event.samples[self._case.id]
        _check_runner(sample)
        first = not (self._level() or self._alone_because)
        if first and self._pairs_wanted and not sample.broken and (why := idling([sample])):
            self._go_alone(why)
        return event.starts[sample.start], sample

    def _beside_the_good_end(self, build: Build) -> tuple[StartInfo, Sample] | None:
        """Its values are the good end's first, lone ones, moved by the difference within this pair."""
        case, good, level = self._case, self._task.line.names[0], self._level()
        sides = [
            Side(Variant(case.target, prepare_revision(case.target, good, self._progress)), "reference"),
            Side(Variant(case.target, build)),
        ]
        event = self._measure(sides, Order(case, rounds_of_a_baseline(case)))
        if isinstance(event.error, InputError):
            raise event.error
        if event.error:  # if it is more than the pairing, a lone start will meet it again
            self._go_alone(event.error.problem)
            return None
        anchor, sample = event.samples[case.id]
        if crowded := crash_in_company([anchor, sample]):
            # A revision that cannot start at all must not cost the others their pairs.
            alone = self._alone(build)
            if not alone[1].crash:
                self._go_alone(crowded)
            return alone
        _check_runner(sample)
        if anchor.broken:
            self._go_alone(f"the good end failed in a pair: {breakage(anchor)[1]}")
            return None
        if why := not sample.broken and (disturbance(sample) or disturbance(anchor)):
            self._disturbed_pairs += 1
            if self._disturbed_pairs > REDOS:  # one engine at a time is less work for the client
                self._go_alone(f"{self._disturbed_pairs} pairs were disturbed: {why}")
                return None
            sample = sample.replace(
                findings=(*sample.findings, *(one for one in anchor.findings if one.disturbs))
            )
        elif not sample.broken:
            self._disturbed_pairs = 0
            self._pairs[build].append((anchor, sample))
            if why := waiting(self._pairs[build], case.policy.least_tolerance):
                self._go_alone(why)
                return None
        values = {
            metric: level[metric] * value / beside
            for metric, value in sample.values.items()
            if metric in level and value is not None and (beside := anchor.values.get(metric))
        }
        return event.starts[sample.start], sample.replace(values=values)

    def _go_alone(self, why: str) -> None:
        self._alone_because = why
        self._progress.note(f"  one after the other from here on: {why}")

    def _with_output(self, probe: Probe, sample: Sample) -> Probe:
        """Holds the start's work and answers to those of the good end's first whole start."""
        if sample.broken:
            return probe.replace(wrong_answers=sample.wrong_output and sample.wrong_output.message)
        names = self._task.line.names
        good = next((one for one in self._earlier if one.work), None)
        if not good and probe.revision == names[0]:
            output = output_of([sample], "the good end")
            return probe.replace(wrong_answers="", work=output.work, answers=output.answers)
        earlier = [Output("the good end", good.work, good.answers)] if good else []
        verdict = judge_output(works_of([sample]), [sample.answers] if sample.answers else [], earlier)
        if verdict.fault:
            return probe.replace(wrong_answers=verdict.fault.message)
        if verdict.suspect:  # the search itself asks for the starts that confirm it
            return probe.replace(wrong_answers=verdict.doubt)
        if probe.revision == names[-1] and self._task.symptoms == (ANSWERS,) and not verdict.checked:
            why = verdict.caveats[0] if verdict.caveats else "the case has `answers: false`"
            raise InputError(f"there are no answers to bisect: {why}", "choose another --metric")
        return probe.replace(wrong_answers="" if good else None)

    def _wrong_commit(self, start: StartInfo) -> str | None:
        """A commit from another history proves nothing: the repository may only wrap the engine."""
        repository, provenance = self._task.repository, start.provenance
        reported = repository and provenance.facts.commit and repository.find(provenance.facts.commit)
        if reported and reported != provenance.build.commit:
            return f"the engine says that it is commit {reported[:10]}, so the recipe gave the wrong code"
        return None

    def _failure(self, revision: str, start: StartInfo, sample: Sample) -> Crash | None:
        """A start that lives but fails the test counts like a crash."""
        if unmet := unmet_requirement(start.provenance):
            return Crash(kind="unmet_requirement", line=unmet)
        if sample.stress or self._task.faults is not None:
            return None if sample.wrong_output else self._sought_fault(revision, faults_of(sample))
        if sample.fault and not (sample.failed or sample.wrong_output):
            return Crash(kind="failed_requests", line=sample.fault.message)
        if not sample.failed:
            return None
        loads = read_record(self._folder, sample.record or "").loads
        late = any(load.info.stopped == "deadline" for load in loads)
        line = f"{sample.failed} of {sample.failed + sample.completed} requests failed: {sample.error}"
        return Crash(kind="timeout" if late else "failed_requests", line=line)

    def _sought_fault(self, revision: str, faults: Mapping[str, str]) -> Crash | None:
        """A stress load may meet several. One that the good end has too is old, unless there is no other."""
        good, sought = self._task.line.names[0], self._task.faults
        old = {kind for probe in self._earlier if probe.revision == good for kind in probe.faults}
        old |= faults.keys() if revision == good else set()
        if sought is not None:
            new = set(sought) - old or set(sought)
            faults = {kind: message for kind, message in faults.items() if kind in new}
        return next((Crash(kind="stress_fault", line=message) for message in faults.values()), None)


def _pairs_wanted(case: Case, earlier: Sequence[Probe]) -> bool:
    """By default only on a CPU: a single pair on devices carries the gap between them, at twice the cost."""
    if case.policy.side_by_side is not None:
        return case.policy.side_by_side
    lone = [probe for probe in earlier if probe.starts == 1 and probe.values and not probe.disturbed_by]
    began_alone = len(lone) > 1 and all(probe.starts == 1 for probe in earlier)  # the two ways do not mix
    return takes_turns(case.target) and not began_alone


def _check_runner(sample: Sample) -> None:
    if sample.crash and sample.crash.runner_fault:
        raise RunnerError(sample.crash.line, sample.crash.remedy)
