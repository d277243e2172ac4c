"""Several results folders as one run: the shards of a night, or runs of the same cases on several days."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property
from itertools import islice
from pathlib import Path

from tokendyno.analysis.course import MONTH, Period
from tokendyno.common.errors import InputError
from tokendyno.common.formatting import utc_minute
from tokendyno.data.bisection import Answer
from tokendyno.data.nights import History
from tokendyno.data.redaction import redacted
from tokendyno.data.store.history import read_bisects, read_history
from tokendyno.data.store.results import folder_of, read_summary
from tokendyno.data.store.runs import earlier_runs
from tokendyno.data.verdicts import Outcome, Summary
from tokendyno.report.courses import CaseCourse, case_course
from tokendyno.report.overview import gated_in, words

_EARLIER_RUNS = 20


@dataclass(frozen=True)
class Runs:
    each: list[Summary]  # oldest first
    summary: Summary  # the latest result of each case and comparison
    folders: dict[str, Path]  # by case id: where its records and log are
    history: History  # earlier results of a case are part of its trend
    earlier: Sequence[str]  # a line for each case that only an earlier run in these folders has
    period: Period
    bisects: Sequence[Answer]

    @cached_property
    def courses(self) -> list[CaseCourse]:
        return [
            case_course(result, self.history.get(result.id, []), self.period, self.bisects)
            for result in self.summary.cases
        ]


def read_runs(
    results: Sequence[Path], history: Path | None, since: date | None = None, until: date | None = None
) -> Runs:
    # Redacted again, since an earlier release hid less.
    read = sorted(((redacted(read_summary(path)), folder_of(path)) for path in results), key=_started)
    summaries = [summary for summary, _ in read]
    latest = {result.id: (result, summary, folder) for summary, folder in read for result in summary.cases}
    comparisons = {result.comparison.name: result for summary in summaries for result in summary.comparisons}
    sources = {id(summary) for _, summary, _ in latest.values()}
    current = [summary for summary in summaries if id(summary) in sources or not summary.cases]
    merged = Summary(
        started_at=current[0].started_at,
        finished=all(summary.finished for summary in current),
        cases=tuple(result for result, _, _ in latest.values()),
        comparisons=tuple(comparisons.values()),
        failed_tests=tuple(test for summary in current for test in summary.failed_tests),
    )
    # The page of an old run shows what was known then, unless it is asked for a later date.
    last_run = summaries[-1].started_at.astimezone(UTC)
    end = max(last_run, _end_of(until)) if until else last_run
    stored = read_history(history, summaries, metrics=gated_in(merged))
    known = {case: [one for one in points if one.at <= end] for case, points in stored.items()}
    newest = max((points[-1].at for points in known.values() if points), default=last_run)
    folders = {case: folder for case, (_, _, folder) in latest.items()}
    earlier, period = list(_earlier(results, set(latest))), _period(since, until, newest)
    return Runs(summaries, merged, folders, known, earlier, period, read_bisects(history))


def _end_of(day: date) -> datetime:
    return datetime.combine(day, time.max, UTC)


def _period(since: date | None, until: date | None, newest: datetime) -> Period:
    end = min(_end_of(until), newest) if until else newest
    if since and since >= end.date():
        problem = f"--since {since} is not before the end of the period, {end.date()}"
        raise InputError(problem, "give an earlier date")
    return Period(_end_of(since) if since else end - MONTH, end, chosen=bool(since or until))


def _earlier(results: Sequence[Path], shown: set[str]) -> Iterator[str]:
    for folder in filter(Path.is_dir, results):
        for path, summary in islice(earlier_runs(folder), _EARLIER_RUNS):
            for result in summary.cases:
                if result.id not in shown and result.outcome is not Outcome.SKIPPED:
                    shown.add(result.id)
                    when = utc_minute(summary.started_at)
                    yield f"{result.id}: {words(result.outcome)} on {when}; see {path.relative_to(folder)}"


def _started(run: tuple[Summary, Path]) -> float:
    return run[0].started_at.timestamp()
