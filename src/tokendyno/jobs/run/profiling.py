"""Profiles the results that are worth it, in starts of their own, which no statistic ever sees."""

import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from tokendyno.analysis.planner import Budget
from tokendyno.analysis.profiles.comparison import compare_profiles, shortened
from tokendyno.analysis.profiles.profile import profile_of
from tokendyno.common.errors import DynoError, RunnerError, own_faults
from tokendyno.common.progress import Progress
from tokendyno.data.catalog import NOT_OF_SPEED
from tokendyno.data.nights import PastNight
from tokendyno.data.profiles import SourceProfile
from tokendyno.data.records import Arm
from tokendyno.data.specs import Case, Target
from tokendyno.data.store.traces import read_trace
from tokendyno.data.verdicts import CaseResult, Outcome
from tokendyno.engines import ENGINES
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.prepare import RunContext
from tokendyno.jobs.run.variants import PrepareVariant, Variant
from tokendyno.launch.runtimes.scratch import Scratch, scratch_folder
from tokendyno.measure.profilers import PROFILERS
from tokendyno.measure.profilers.base import NothingToSee
from tokendyno.measure.profilers.waves import Waves
from tokendyno.measure.start import Start

_SLOW_BY_ITSELF = {"cpu_bound", "below_roofline"}


def wants_comparing(result: CaseResult) -> bool:
    """A regression that is known from an earlier night has one start, and was profiled then."""
    slower = {one.metric for one in result.verdicts if one.outcome is Outcome.REGRESSED} - set(NOT_OF_SPEED)
    return result.outcome is Outcome.REGRESSED and bool(slower) and result.starts > 1 and _is_served(result)


def wants_profile_alone(result: CaseResult, past: Sequence[PastNight]) -> bool:
    """Only where the case has no history: such a finding comes back every night, and so would its start."""
    slow = any(finding.kind in _SLOW_BY_ITSELF for finding in result.findings)
    broken = any(sample.broken for sample in result.samples)
    return slow and not broken and not past and _is_served(result)


def _is_served(result: CaseResult) -> bool:
    return bool(result.case and not result.case.workload.offline)


def profile_results(
    results: Sequence[CaseResult],
    candidate: Variant,
    reference: PrepareVariant | None,
    budget: Budget,
    context: RunContext,
) -> Iterator[CaseResult]:
    """One start of each build serves them all. Without a reference, the candidate is profiled alone."""
    builds = [reference, lambda: candidate] if reference else [lambda: candidate]
    cases, began = [result.case for result in results if result.case], time.monotonic()
    if shortage := budget.shortage(len(builds)):
        found = {case.id: Profiled(caveats=[f"not profiled: {shortage}"]) for case in cases}
    else:
        found = Profiling(cases, context.executor.slot, context.options.results, context.progress).run(builds)
        budget.spend(len(builds), time.monotonic() - began)
    share_s = (time.monotonic() - began) / len(results)
    for result in results:
        profiled = found[result.id]
        if profiled.profiles and not reference and result.outcome is Outcome.REGRESSED:
            profiled.caveats.append(
                "profiled alone, as the earlier build cannot be started; name a `reference`"
            )
        caveats = (*result.caveats, *profiled.caveats)
        yield result.replace(profiles=profiled.profiles, caveats=caveats, seconds=result.seconds + share_s)


@dataclass
class Profiled:
    """Of one case."""

    profiles: list[SourceProfile] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


class Profiling:
    """Whatever goes wrong in here costs a profile, and becomes a caveat."""

    def __init__(self, cases: Sequence[Case], slot: EngineSlot, results: Path, progress: Progress) -> None:
        self._cases, self._slot, self._results, self._progress = cases, slot, results.absolute(), progress
        self._seed = uuid.uuid4().hex
        self._found = {case.id: Profiled() for case in cases}
        # By case id and profiler, a trace of each build so far. A pair that has failed is taken out.
        self._traces: dict[tuple[str, str], list[str]] = {}

    def run(self, builds: Sequence[PrepareVariant]) -> dict[str, Profiled]:
        """By case id. `builds` are the earlier and the later one, or else only one."""
        with self._failing("not profiled", self._cases):
            self._choose_profilers(self._cases[0].target)
            for number, build in enumerate(builds, 1):
                if self._traces:
                    self._profile(build(), "candidate" if number == len(builds) else "reference")
            # The last to record is the closest to the model, and is told first.
            for (case_id, source), traces in reversed(self._traces.items()):
                with self._failing(f"no {source} profile", [one for one in self._cases if one.id == case_id]):
                    self._found[case_id].profiles.append(self._compared(source, traces))
        return self._found

    def _choose_profilers(self, target: Target) -> None:
        """A profiler that cannot work is known before a start is paid for."""
        if not target.on_this_host:
            problem = "it runs in a Pod" if target.in_cluster else "somebody else started this server"
            raise RunnerError(problem, "profile it by hand, for `tokendyno profile`")
        for source in ENGINES[target.engine].profilers:
            with self._failing(f"no {source} profile", self._cases):
                PROFILERS[source].check(in_container=target.in_container)
                self._traces |= {(case.id, source): [] for case in self._cases}

    def _profile(self, variant: Variant, arm: Arm) -> None:
        sources = [source for source in PROFILERS if any(source == key[1] for key in self._traces)]
        with scratch_folder() as scratch, self._slot.sibling("for a profile") as slot:
            mount = f"{scratch.shared}:{scratch.shared}:rw"
            target = variant.target.replace(mounts=(*variant.target.mounts, mount))
            for source in sources:
                target = PROFILERS[source].prepared(target, variant.build, scratch)
            start = slot.serve(target, variant.build, arm)
            slot.skip_lingering()
            if start.failure:
                raise RunnerError(f"the start failed: {start.failure.line}", f"read {start.info.log}")
            # Each profiler does all cases before the next begins, as the engine may not survive the last.
            warm: dict[str, Waves] = {}
            for source, case in product(sources, self._cases):
                if (case.id, source) in self._traces:
                    self._record(case, source, start, warm, scratch)

    def _record(
        self, case: Case, source: str, start: Start, warm: dict[str, Waves], scratch: Scratch
    ) -> None:
        """`warm` has the waves of each case that this start has seen, by its id."""
        trace = f"starts/{start.info.id}/{case.workload_name}.{source}.json.gz"
        earlier = self._traces.pop((case.id, source))
        with self._failing(f"no {source} profile", [case], log=start.info.log):
            if case.id not in warm:
                warm[case.id] = Waves(start, case.workload, f"{self._seed} {case.id}", self._progress)
                warm[case.id].send("warming up")
            try:
                PROFILERS[source].record(start, warm[case.id], scratch, self._results / trace)
            except NothingToSee:
                if len(ENGINES[case.target.engine].profilers) == 1:
                    raise RunnerError("it found no process of its kind in the engine") from None
                return
            self._traces[case.id, source] = [*earlier, trace]

    def _compared(self, source: str, traces: list[str]) -> SourceProfile:
        profiles = [profile_of(read_trace(self._results / trace, self._progress)) for trace in traces]
        comparison = shortened(compare_profiles(profiles[0], profiles[-1]))
        return SourceProfile(source=source, traces=tuple(traces), comparison=comparison)

    @contextmanager
    def _failing(self, lost: str, cases: Sequence[Case], log: str | None = None) -> Iterator[None]:
        try:
            with own_faults():
                yield
        except DynoError as error:
            remedy = error.remedy or (log and f"read {log}")
            for case in cases:
                self._found[case.id].caveats.append(
                    "; ".join(filter(None, (f"{lost}: {error.problem}", remedy)))
                )
