"""Joins the shards of a night into one results folder. What was planned and did not come back is an error."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from tokendyno.analysis.gate.distant_comparisons import judge_distant
from tokendyno.analysis.gate.known_faults import failed_claims, with_known_cases
from tokendyno.common.errors import InputError
from tokendyno.data.nights import History, Plan, Shard
from tokendyno.data.options import RunOptions
from tokendyno.data.specs import Case, Matrix
from tokendyno.data.store.results import SUMMARY, inside, read_summary, write_summary
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Summary
from tokendyno.jobs.nightly.stray_shards import why_stray
from tokendyno.jobs.run.known_cases import KnownCases
from tokendyno.jobs.run.next_steps import shown_path
from tokendyno.jobs.run.selection import comparisons_among, with_pull_request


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
