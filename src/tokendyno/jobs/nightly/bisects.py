"""Decides what a night shrinks and bisects, and posts the answers where people are looking."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.common.errors import DynoError, InputError
from tokendyno.common.text import MIB, read_text
from tokendyno.data.base import Spec
from tokendyno.data.bisection import Answer
from tokendyno.data.catalog import METRICS
from tokendyno.data.nights import History, Plan, Point
from tokendyno.data.shrinking import REPORT
from tokendyno.data.store.files import read_model
from tokendyno.data.store.history import append_bisect
from tokendyno.data.store.results import inside
from tokendyno.data.verdicts import CaseResult, Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.branches import change_history
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.jobs.nightly.issues import Tracker
from tokendyno.jobs.nightly.planning import expected_seconds, extras_for, runner_labels
from tokendyno.launch.runtimes import runtime_of
from tokendyno.report.markdown import COMMENT_BYTES, escape, fenced

ANSWER = "answer.md"
_MOST_SHRINKS = 3  # in one night: one bad build may crash every target


class BisectJob(Spec):
    name: str
    case: str
    good: str  # empty, like the next, where a crash is only shrunk
    bad: str
    minutes: int
    runs_on: tuple[str, ...]
    issues: tuple[int, ...]  # of every case that went bad in this range
    extras: str = ""  # as in a shard
    shrink_minutes: int = 0  # before the bisect
    shard: str = ""  # whose records that needs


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


def with_shrinks(
    orders: Sequence[BisectJob], summary: Summary, plan: Plan, tracker: Tracker, minutes: int
) -> list[BisectJob]:
    """One in the life of an issue. Where its case is bisected, that job shrinks it first."""
    run, by_case = job.variable("GITHUB_RUN_ID"), {order.case: order for order in orders}
    shards = {case: shard.name for shard in plan.shards for case in shard.cases}
    chosen: dict[int, CaseResult] = {}
    for result in sorted(summary.cases, key=lambda result: result.id not in by_case):
        issue, target = tracker.open.get(result.id), result.case and result.case.target
        is_new = issue and issue.memory.shrunk_in in ("", run) and not result.excused
        can_be_shrunk = result.crash and result.crash.requests and target and runtime_of(target).launches
        if issue and is_new and can_be_shrunk and result.id in shards:
            chosen.setdefault(issue.number, result)
    for result in list(chosen.values())[:_MOST_SHRINKS]:
        issue, name = tracker.open[result.id], f"bisect-{len(by_case) + 1}"
        order = by_case.get(result.id) or _order(name, [result], {}, ("", ""), 0, (issue.number,))
        by_case[result.id] = order.replace(shrink_minutes=minutes, shard=shards[result.id])
        if not issue.memory.shrunk_in:
            issue.memory.shrunk_in = run
            tracker.rewrite(issue)
            news = f"Shrinking the crash of {escape(result.id)}, for at most {minutes} minutes."
            tracker.comment(issue, f"{news} The small case will be posted here.")
    return list(by_case.values())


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
        answers = []
        if order.shrink_minutes:
            command = f"tokendyno shrink shards/{order.shard} --case {order.case}"
            answers.append(_answer_in(bisects, order, REPORT, "Shrinking", command))
        if order.good:
            command = f"tokendyno bisect --case {order.case} --good {order.good} --bad {order.bad}"
            answers.append(_answer_in(bisects, order, ANSWER, "The bisect", command))
        for number, answer in product(order.issues, answers):
            github.comment(number, f"{answer}\n\nFrom [this run]({job.run_url()}).\n")
            job.say(f"posted the answer of {order.name} on #{number}")


def record_culprits(orders: Sequence[BisectJob], bisects: Path) -> None:
    """For the page. The issues have the answers already, so a failure here is only a warning."""
    for order in orders:
        path = inside(bisects, f"{order.name}/answer.json")
        try:
            if path.is_file() and (answer := read_model(path, Answer, "answer")).culprit:
                change_history("Add a bisect's answer", partial(append_bisect, answer=answer))
        except DynoError as error:
            job.warn(f"the history does not get the answer of {order.name}: {error.problem}; {error.remedy}")


def _answer_in(bisects: Path, order: BisectJob, name: str, what: str, command: str) -> str:
    path = inside(bisects, f"{order.name}/{name}")
    if path.is_file():
        return read_text(path, "answer", MIB).encode()[: COMMENT_BYTES - 1000].decode(errors="ignore")
    why = f"the log of {order.name} says why"
    return f"{what} ended without an answer; {why}. To try again:\n\n{fenced(command)}"
