"""`tokendyno nightly STEP`: what the workflows run, in the order of a night."""

import argparse
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from tokendyno.analysis.gate.memory import past_of
from tokendyno.cli.options import add_matrix_option, add_run_options, add_selection_options
from tokendyno.common.errors import Exit, InputError
from tokendyno.data.nights import History, Plan
from tokendyno.data.options import DEFAULT_BASELINES, DEFAULT_MATRIX, DEFAULT_RESULTS
from tokendyno.data.store.files import read_model, write_bytes, write_model
from tokendyno.data.store.history import read_history, read_recent
from tokendyno.data.store.results import read_summary
from tokendyno.data.verdicts import Summary
from tokendyno.jobs.nightly import job, webhook
from tokendyno.jobs.nightly.bisects import (
    order_bisects,
    post_answers,
    read_orders,
    record_culprits,
    with_shrinks,
)
from tokendyno.jobs.nightly.branches import history_folder, record_night
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.jobs.nightly.issues import Tracker, subjects_of
from tokendyno.jobs.nightly.merging import merge
from tokendyno.jobs.nightly.planning import (
    describe_plan,
    expected_seconds,
    measured_seconds,
    pinned_builds,
    shards_of,
)
from tokendyno.jobs.nightly.proposals import propose
from tokendyno.jobs.nightly.pull_requests import earlier_verdict, post_verdict, pull_request_in_checkout
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.matrix.select import select
from tokendyno.report.annotations import annotations
from tokendyno.report.markdown import summary_markdown
from tokendyno.report.overview import gated_in, tally
from tokendyno.report.page import page
from tokendyno.report.runs import read_runs

_DEFAULT = "default: %(default)s"


def configure(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, metavar="STEP")

    def step(function: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        one = steps.add_parser(function.__name__[1:], help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(step=function)
        return one

    plan = step(_plan, "split the matrix into shards, and fix the builds to test")
    add_selection_options(plan)
    plan.add_argument("--shard-minutes", type=_minutes, default=120, metavar="N", help=_DEFAULT)
    summary = "set the targets that are built from this repository against the commit before HEAD"
    plan.add_argument("--pull-request", action="store_true", help=summary)
    plan.add_argument("--base", metavar="REV", help="another commit to set them against")

    join = step(_merge, "join the shards' results; write the page and the step summary")
    join.add_argument("shards", type=Path, metavar="SHARDS", help="holds a results folder for each shard")
    add_matrix_option(join)
    join.add_argument("--results", type=Path, default=DEFAULT_RESULTS, metavar="DIR", help=_DEFAULT)
    add_run_options(join, "strict")

    publish = step(_publish, "add the night to the history, bring the issues up to date, and order bisects")
    summary = f"for each; 0 for none; {_DEFAULT}"
    publish.add_argument("--bisect-minutes", type=_minutes, default=120, metavar="N", help=summary)
    publish.add_argument("--shrink-minutes", type=_minutes, default=0, metavar="N", help=summary)
    for one in (plan, join, publish):
        one.add_argument("--plan", type=Path, default=Path("plan.json"), metavar="FILE", help=_DEFAULT)

    offer = step(_propose, "open a pull request with the baselines that a run accepted")
    offer.add_argument("--baselines", type=Path, default=DEFAULT_BASELINES, metavar="DIR", help=_DEFAULT)
    offer.add_argument(
        "--only-missing", action="store_true", help="offer a night's missing ones and gains instead"
    )
    offer.add_argument("--replace", action="store_true", help="drop the baselines' earlier starts")
    add_run_options(offer, "reason")

    comment = step(_comment, "write or update the one comment on a pull request")
    comment.add_argument("--number", type=int, required=True, metavar="N", help="of the pull request")
    comment.add_argument("--commit", required=True, metavar="SHA", help="its latest commit")
    for one in (publish, offer, comment):
        one.add_argument("results", type=Path, metavar="RESULTS", help="the merged results")

    recall = step(_recall, "look up whether an earlier run of this workflow passed a pull request's commit")
    recall.add_argument("--commit", required=True, metavar="SHA", help="its latest commit")

    answer = step(_answer, "post what the bisects found on their issues, and add it to the history")
    answer.add_argument("bisects", type=Path, metavar="BISECTS", help="holds a folder for each bisect")
    answer.add_argument("--orders", required=True, metavar="JSON", help="the `bisects` output of publish")


def main(args: argparse.Namespace) -> int:
    return int(args.step(args))


def _minutes(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of minutes")
    return int(text)


def _words(given: list[str] | None) -> list[str]:
    """A workflow input is one string, which may be empty."""
    return " ".join(given or ()).split()


def _with_tonight(folder: Path | None, summary: Summary) -> History:
    """For a step that has read the history once, and so has named what is damaged."""
    return read_history(folder, including=[summary], warn=lambda _: None, metrics=gated_in(summary))


def _plan(args: argparse.Namespace) -> int:
    if args.base is not None and not args.pull_request:
        raise InputError("--base names the base of a pull request", "add --pull-request")
    matrix = open_matrix(args.matrix or DEFAULT_MATRIX)
    cases = select(matrix, marker=args.marker or "", cases=_words(args.case), tags=_words(args.tag))
    with history_folder() as folder:
        history = read_recent(folder, [case.id for case in cases], job.warn)
    seconds, past = expected_seconds(cases, history), past_of(cases, history)
    shards = shards_of(cases, matrix.comparisons, seconds, args.shard_minutes * 60)
    base = "HEAD^1" if args.base is None else args.base
    pull = pull_request_in_checkout(cases, base) if args.pull_request else None
    builds = pinned_builds([case for case in cases if not (pull and case.target.id in pull.targets)])
    plan = Plan(shards=shards, builds=builds, made_at=datetime.now(UTC), past=past, pull_request=pull)
    write_model(args.plan, plan)
    job.say(describe_plan(plan, measured_seconds(cases, history)))
    job.set_output("shards", [shard.model_dump(mode="json", exclude={"cases"}) for shard in shards])
    return Exit.FINE


def _merge(args: argparse.Namespace) -> int:
    matrix, plan = open_matrix(args.matrix), read_model(args.plan, Plan, "plan")
    path = args.results / "report.html"
    with history_folder() as folder:
        recent = read_recent(folder, [case for shard in plan.shards for case in shard.cases], job.warn)
        summary = merge(matrix, plan, args.shards, args.results, recent)
        print(annotations(summary), end="")
        runs = read_runs([args.results], folder)
    job.add_to_summary(summary_markdown(summary, runs))
    write_bytes(path, page(runs).encode(errors="replace"))
    job.say(f"{tally(summary)}; the page is {path}")
    return summary.exit_status(args.strict)


def _publish(args: argparse.Namespace) -> int:
    github, summary = GitHub.of_this_job(), read_summary(args.results)
    with history_folder() as folder:
        earlier, history = read_history(folder, warn=job.warn, metrics=()), _with_tonight(folder, summary)
        outbox = webhook.Outbox(folder)
    issues: dict[str, int] = {}
    try:  # a refusal of the issues must not cost the history, nor the other way round
        tracker = Tracker(github, job.run_url(), subjects_of(summary, history))
        tracker.sync()
        issues = {case: issue.number for case, issue in tracker.open.items()}
        orders = order_bisects(summary, history, tracker, args.bisect_minutes) if args.bisect_minutes else []
        if args.shrink_minutes:
            plan = read_model(args.plan, Plan, "plan")
            orders = with_shrinks(orders, summary, plan, tracker, args.shrink_minutes)
        if args.bisect_minutes or args.shrink_minutes:
            job.set_output("bisects", [order.model_dump(mode="json") for order in orders])
    finally:
        outbox.send(webhook.message_of(summary, earlier, issues), summary.started_at)
        record_night(summary, outbox.store)
    return Exit.FINE


def _propose(args: argparse.Namespace) -> int:
    github, summary = GitHub.of_this_job(), read_summary(args.results)
    propose(
        github,
        summary,
        args.baselines,
        only_missing=args.only_missing,
        replace=args.replace,
        reason=args.reason,
    )
    return Exit.FINE


def _comment(args: argparse.Namespace) -> int:
    post_verdict(GitHub.of_this_job(), args.number, args.commit, args.results)
    return Exit.FINE


def _recall(args: argparse.Namespace) -> int:
    job.set_output("passed", earlier_verdict(GitHub.of_this_job(), args.commit))
    return Exit.FINE


def _answer(args: argparse.Namespace) -> int:
    orders = read_orders(args.orders)
    post_answers(GitHub.of_this_job(), orders, args.bisects)
    record_culprits(orders, args.bisects)
    return Exit.FINE
