"""Joins the shards of a night into one results folder. What was planned and did not come back is an error."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from tokendyno.analysis.gate.distant_comparisons import judge_distant
from tokendyno.analysis.gate.known_faults import failed_claims, with_known_cases
from tokendyno.common.errors import InputError
from tokendyno.common.formatting import utc_minute
from tokendyno.data.nights import History, Plan, Shard
from tokendyno.data.options import RunOptions
from tokendyno.data.specs import Case, Matrix
from tokendyno.data.store.results import SUMMARY, inside, read_summary, write_summary
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Summary
from tokendyno.jobs.run.known_cases import KnownCases
from tokendyno.jobs.run.next_steps import shown_path
from tokendyno.jobs.run.selection import comparisons_among, with_pull_request

_CLOCK_SKEW = timedelta(minutes=15)  # by which a runner's clock may be behind the planner's
_LONGEST_DELAY_H = 48  # a job may wait a day for its runner, and then be run again
_WIDEST_SPREAD = timedelta(hours=20)  # between shards, where the plan has no time: under one night's gap


class _Returned(NamedTuple):
    """What came back of one shard."""

    summary: Summary | None
    absence: str  # what to say of a case that is not in the summary
    remedy: str = "then run the failed jobs again"


def merge(matrix: Matrix, plan: Plan, shards: Path, results: Path, history: History | None = None) -> Summary:
    """`shards` holds one results folder for each shard, under its name."""
    specs = {case.id: case for case in matrix.cases}
    summaries: list[Summary] = []
    cases: dict[str, CaseResult] = {}
    returned = {shard.name: _read(shard, inside(shards, shard.name)) for shard in plan.shards}
    start_times = [one.summary.started_at for one in returned.values() if one.summary]
    for shard in plan.shards:
        one, starts = returned[shard.name], inside(shards, shard.name) / "starts"
        stray = one.summary and why_stray(one.summary, plan, start_times)
        if stray:
            one = _Returned(None, stray, "then run all jobs again, so that they share one plan")
        elif starts.is_dir():
            shutil.copytree(starts, results / "starts", symlinks=True, dirs_exist_ok=True)
        if one.summary:
            summaries.append(one.summary)
        cases.update((result.id, result) for result in _planned(shard, one, specs))
    started_at = min((summary.started_at for summary in summaries), default=datetime.now(UTC))
    # A job that is run again finds its own night in the history.
    earlier = {
        name: [point for point in points if point.at.timestamp() < started_at.timestamp()]
        for name, points in (history or {}).items()
    }
    comparisons = list(_comparisons(matrix, cases, summaries, earlier))
    known = KnownCases(matrix.known, plan.past, results)
    for name, result in cases.items():
        if claims := failed_claims(name, comparisons, cases):
            options = with_pull_request(RunOptions(), specs[name].target, plan)
            cases[name] = known.applied(result, claims, options)
    unknown = {key: value for one in summaries for key, value in (one.model_extra or {}).items()}
    merged = Summary(
        **unknown,
        started_at=started_at,
        finished=len(summaries) == len(plan.shards) and all(summary.finished for summary in summaries),
        matrix=shown_path(matrix.path),
        cases=tuple(cases.values()),
        failed_tests=tuple(test for summary in summaries for test in summary.failed_tests),
        comparisons=tuple(with_known_cases(compared, cases) for compared in comparisons),
    )
    write_summary(results, merged)
    return merged


def _read(shard: Shard, folder: Path) -> _Returned:
    if not (folder / SUMMARY).is_file():
        labels = ", ".join(shard.runs_on)
        why = f"no runner labelled [{labels}] took the job, or it failed before measuring"
        return _Returned(None, f"left no results: {why}")
    try:
        return _Returned(read_summary(folder), "ended before it got to this case")
    except InputError as error:
        return _Returned(None, f"left results that cannot be read: {error.problem}")


def _planned(shard: Shard, returned: _Returned, specs: Mapping[str, Case]) -> Iterator[CaseResult]:
    found = {result.id: result for result in returned.summary.cases} if returned.summary else {}
    for case_id in shard.cases:
        result = found.get(case_id)
        if result and result.outcome is not Outcome.SKIPPED:
            yield result
            continue
        why = f"skipped this case: {result.reason}" if result else returned.absence
        reason, case = f"the shard {shard.name} {why}", specs.get(case_id)
        step = f"read the log of the job {shard.name}, {returned.remedy}"
        yield CaseResult(id=case_id, outcome=Outcome.ERROR, reason=reason, next_steps=(step,), case=case)


def _comparisons(
    matrix: Matrix, cases: Mapping[str, CaseResult], summaries: Sequence[Summary], earlier: History
) -> Iterator[ComparisonResult]:
    """No shard sees both sides of a claim across hardware, so that is judged here."""
    specs = {case.id: case for case in matrix.cases if case.id in cases}
    judged = {result.comparison.name: result for summary in summaries for result in summary.comparisons}
    for claim in comparisons_among(matrix, specs.values()):
        if claim.name in judged and judged[claim.name].outcome is not Outcome.SKIPPED:
            yield judged[claim.name]
        else:
            yield judge_distant(claim, specs[claim.case], cases[claim.case], cases[claim.against], earlier)


def why_stray(summary: Summary, plan: Plan, start_times: Sequence[datetime]) -> str | None:
    """Completes "the shard NAME ...", or is None if it belongs. `start_times` are those of all shards."""
    return _another_night(summary, plan, start_times) or _another_build(summary, plan)


def _another_night(summary: Summary, plan: Plan, start_times: Sequence[datetime]) -> str | None:
    started = summary.started_at.astimezone(UTC)
    problem = f"left results of another night: it started at {utc_minute(started)}"
    if plan.made_at is None:
        latest = max(time.astimezone(UTC) for time in start_times)
        if latest - started > _WIDEST_SPREAD:
            return f"{problem}, and the latest shard at {utc_minute(latest)}"
    elif started < plan.made_at - _CLOCK_SKEW:
        return f"{problem} by its runner's clock, before the plan was made at {utc_minute(plan.made_at)}"
    elif started > plan.made_at + timedelta(hours=_LONGEST_DELAY_H):
        return (
            f"{problem}, over {_LONGEST_DELAY_H} hours after the plan was made at {utc_minute(plan.made_at)}"
        )
    return None


def _another_build(summary: Summary, plan: Plan) -> str | None:
    for result in summary.cases:
        if not result.provenance:
            continue
        target, ran = result.provenance.target.id, result.provenance.build
        planned = plan.builds.get(target)
        if not planned:
            continue
        # Only what the plan fixed counts: a runner adds a pulled image's commit, and a built one's digest.
        fixed, found = (planned.digest, ran.digest) if planned.digest else (planned.commit, ran.commit)
        if found != fixed:
            what = found or ran.label
            return f"left results of another build: {target} ran {what}, and the plan has {fixed}"
    return None
