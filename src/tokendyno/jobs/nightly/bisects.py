"""Decides which bisects a night starts, and posts their answers where people are looking."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.common.errors import InputError
from tokendyno.common.text import MIB, read_text
from tokendyno.data.base import Spec
from tokendyno.data.catalog import METRICS
from tokendyno.data.nights import History, Point
from tokendyno.data.store.results import inside
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.jobs.nightly.issues import Tracker
from tokendyno.jobs.nightly.planning import expected_seconds, extras_for, runner_labels
from tokendyno.report.markdown import COMMENT_BYTES, escape, fenced

ANSWER = "answer.md"


class BisectJob(Spec):
    name: str
    case: str
    good: str
    bad: str
    minutes: int
    runs_on: tuple[str, ...]
    issues: tuple[int, ...]  # of every case that went bad in this range
    extras: str = ""  # as in a shard


def order_bisects(summary: Summary, history: History, tracker: Tracker, minutes: int) -> list[BisectJob]:
    """One for each range of builds, and one in the life of an issue: a case that stays red costs no more."""
    run = job.variable("GITHUB_RUN_ID")
    bisected = [issue for issue in tracker.open.values() if issue.memory.bisected]
    earlier = {one.memory.bisected: one.number for one in bisected if one.memory.bisected_in != run}
    by_range: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
    for result in summary.cases:
        issue = tracker.open.get(result.id)
        unexplained = issue and (not issue.memory.bisected or issue.memory.bisected_in == run)
        wrong = any(sample.wrong_output for sample in result.candidate_samples)
        if unexplained and (wrong or result.outcome in (Outcome.REGRESSED, Outcome.CRASHED)):
            if ends := _range_of(result, history.get(result.id, ())):
                by_range[ends].append(result)
            else:
                job.say(f"{result.id} is not bisected: that takes a `build.repo`, and a commit that changed")
    orders: list[BisectJob] = []
    for (good, bad), results in by_range.items():
        span = f"{good}..{bad}"
        issues = {tracker.open[one.id].number: tracker.open[one.id] for one in results}.values()
        if span in earlier:
            news = f"{escape(span)} was bisected for #{earlier[span]}."
        else:
            numbers = tuple(issue.number for issue in issues)
            name = f"bisect-{len(orders) + 1}"
            orders.append(_order(name, results, history, (good, bad), minutes, numbers))
            news = f"Bisecting {escape(span)} on {escape(orders[-1].case)}, for at most {minutes} minutes. "
            news += "The answer will be posted here."
        for issue in issues:
            if not issue.memory.bisected:
                issue.memory.bisected, issue.memory.bisected_in = span, "" if span in earlier else run
                tracker.rewrite(issue)
                tracker.comment(issue, news)
    return orders


def _order(
    name: str,
    results: Sequence[CaseResult],
    history: History,
    ends: tuple[str, str],
    minutes: int,
    issues: tuple[int, ...],
) -> BisectJob:
    cases = [result.case for result in results if result.case]
    seconds = expected_seconds(cases, history)
    # A target's cases may share its time evenly; then the tokens asked for tell them apart.
    case = min(cases, key=lambda one: (seconds[one.id] * one.target.devices, one.workload.prompts or 1 << 60))
    labels = runner_labels(case.target.hardware)
    good, bad = ends
    return BisectJob(
        name=name,
        case=case.id,
        good=good,
        bad=bad,
        minutes=minutes,
        runs_on=labels,
        issues=issues,
        extras=extras_for([case]),
    )


def _range_of(result: CaseResult, points: Sequence[Point]) -> tuple[str, str] | None:
    """The last good revision and tonight's; None where there is nothing to search."""
    recipe = result.case.target.build if result.case else None
    if not (recipe and recipe.repo and result.provenance):
        return None
    fine = (point for point in reversed(points) if point.outcome.good and _was_better(point, result))
    good = next((point.build.commit for point in fine if point.build.commit), None)
    good = good or (result.baseline.provenance.revision if result.baseline else None)
    bad = result.provenance.revision
    return (good, bad) if good and bad and good != bad else None


def _was_better(point: Point, result: CaseResult) -> bool:
    """After a slow slide last night passed, yet was nearly as bad: a search from there finds nothing."""
    regressed = [verdict for verdict in result.verdicts if verdict.outcome is Outcome.REGRESSED]
    for verdict in regressed:
        if verdict.value is not None and (then := point.metrics.get(verdict.metric)):
            change = scale_of(verdict.metric).change_between(then, verdict.value)
            if (-change if METRICS[verdict.metric].higher_is_better else change) > verdict.tolerance:
                return True
    return not regressed


def read_orders(text: str) -> list[BisectJob]:
    try:
        return TypeAdapter(list[BisectJob]).validate_json(text)
    except ValidationError as error:
        raise InputError("--orders is not the `bisects` output of `tokendyno nightly publish`") from error


def post_answers(github: GitHub, orders: Sequence[BisectJob], bisects: Path) -> None:
    """`bisects` holds a folder for each order, under its name."""
    for order in orders:
        path = inside(bisects, f"{order.name}/{ANSWER}")
        if path.is_file():
            answer = read_text(path, "answer", MIB).encode()[: COMMENT_BYTES - 1000].decode(errors="ignore")
        else:
            command = f"tokendyno bisect --case {order.case} --good {order.good} --bad {order.bad}"
            why = f"the log of {order.name} says why"
            answer = f"The bisect ended without an answer; {why}. To try again:\n\n"
            answer += fenced(command)
        for number in order.issues:
            github.comment(number, f"{answer}\n\nFrom [this run]({job.run_url()}).\n")
            job.say(f"posted the answer of {order.name} on #{number}")
