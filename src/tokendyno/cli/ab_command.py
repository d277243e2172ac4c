"""`tokendyno ab`: ranks variants of one case, with no baseline and no edit of the matrix."""

import argparse
from functools import partial
from pathlib import Path

from tokendyno.cli.options import add_matrix_option
from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.common.errors import Exit, InputError, suggest
from tokendyno.data.catalog import metric_named
from tokendyno.data.options import DEFAULT_RESULTS
from tokendyno.data.ranking import Ranking
from tokendyno.data.specs import Case, Matrix
from tokendyno.data.store.files import write_model
from tokendyno.data.verdicts import Outcome
from tokendyno.jobs.ab.changes import Change, Kind
from tokendyno.jobs.ab.contest import Contest, sides_of
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.matrix.select import select
from tokendyno.report.ranking import describe_ranking

_VARIANTS: dict[Kind, tuple[str, str]] = {
    "args": ("TEXT", "with these arguments; write it with `=`, as in --args='--threads 4'"),
    "image": ("IMAGE", "with this image"),
    "env": ("NAME=VALUE", "with this variable"),
    "without": ("NAME", "without this argument or variable, as in --without=--enforce-eager"),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)
    add = parser.add_argument
    add("--case", metavar="ID", help="optional when the matrix has one timed case")
    for kind, (metavar, what) in _VARIANTS.items():
        summary, change = f"a variant: the target {what}", partial(Change, kind)
        add(f"--{kind}", dest="changes", action="append", type=change, metavar=metavar, help=summary)
    add("--metric", help="to rank by; default: the case's first gated metric")
    add("--side-by-side", action="store_true", help="even if the case has `side_by_side: false`")
    summary = "for logs and records; default: %(default)s"
    add("--results", type=Path, default=DEFAULT_RESULTS / "ab", metavar="DIR", help=summary)
    add("--json", type=Path, metavar="FILE", help="write the ranking here")


def main(args: argparse.Namespace) -> int:
    if not args.changes:
        raise InputError("there is no variant to try", "give --args, --image, --env or --without")
    named = args.metric and metric_named(args.metric)
    case, progress = _timed_case(open_matrix(args.matrix), args.case), ConsoleProgress()
    if args.side_by_side:
        case = case.replace(policy=case.policy.replace(side_by_side=True))
    metric = named or (case.policy.metrics or case.headline)[0]
    case.check_has(metric)
    contest = Contest(case, metric, sides_of(case, args.changes, progress), args.results, progress)
    try:
        contest.run()
    finally:  # an interrupt does not hide what is known so far
        progress.clear()
        ranking = contest.ranking()
        print(printable("\n" + describe_ranking(ranking)))
        if args.json:
            write_model(args.json, ranking)
    return _status(ranking)


def _timed_case(matrix: Matrix, pattern: str | None) -> Case:
    chosen = select(matrix, cases=[pattern]) if pattern else matrix.cases
    cases = [case for case in chosen if not case.workload.stability]
    if len(cases) != 1:
        where = f"'{pattern}' matches" if pattern else f"{matrix.path} has"
        choices = suggest("", (case.id for case in cases or matrix.cases if not case.workload.stability))
        raise InputError(f"{where} {len(cases)} timed cases, and `ab` takes one", f"give --case; {choices}")
    return cases[0]


def _status(ranking: Ranking) -> Exit:
    """A variant that loses or breaks is an answer, and so is "no winner". Having nothing to rank is not."""
    everyone = (ranking.current, *ranking.variants)
    if any(variant.outcome is Outcome.ERROR for variant in everyone):
        return Exit.RUNNER_FAULT
    if any(variant.rank for variant in everyone):
        return Exit.FINE
    return Exit.RED if all(variant.outcome.red for variant in everyone) else Exit.UNDECIDED
