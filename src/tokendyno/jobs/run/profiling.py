"""Which of a run's results are worth a profile, and what it may cost."""

import time
from collections.abc import Iterator, Sequence

from tokendyno.analysis.planner import Budget
from tokendyno.data.catalog import NOT_OF_SPEED
from tokendyno.data.nights import PastNight
from tokendyno.data.verdicts import CaseResult, Outcome
from tokendyno.jobs.run.prepare import RunContext
from tokendyno.jobs.run.profiled_starts import Profiled, Profiling
from tokendyno.jobs.run.variants import PrepareVariant, Variant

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
