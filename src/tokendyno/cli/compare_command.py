"""`tokendyno compare`: judges two sets of results, ours or another tool's."""

import argparse
import math
from datetime import UTC, datetime
from pathlib import Path

from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.common.errors import InputError
from tokendyno.data.catalog import GATED_BY_DEFAULT, metric_named
from tokendyno.data.options import matching_ids
from tokendyno.data.store.files import write_model
from tokendyno.data.verdicts import Summary
from tokendyno.jobs.compare.comparing import compare_sides
from tokendyno.jobs.compare.reading import ToolRun
from tokendyno.jobs.compare.sides import TOOLS, read_side
from tokendyno.report.text import describe


def configure(parser: argparse.ArgumentParser) -> None:
    side = f"a result file of {TOOLS}, or a folder of several runs"
    parser.add_argument("before", type=Path, metavar="BEFORE", help=side)
    parser.add_argument("after", type=Path, metavar="AFTER", help="the same; this side is judged")
    defaults = ", ".join(GATED_BY_DEFAULT)
    parser.add_argument("--metric", action="append", type=_metric, help=f"repeatable; default: {defaults}")
    parser.add_argument("--tolerance", type=_share, help="default: each metric's own, as in the gate")
    parser.add_argument("--case", metavar="ID_OR_GLOB", help="of tokendyno's results, only these cases")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the verdicts, as in summary.json")


def main(args: argparse.Namespace) -> int:
    before, after = (_runs(path, args.case) for path in (args.before, args.after))
    metrics = list(dict.fromkeys(args.metric or ()))
    results = sorted(compare_sides(before, after, metrics, args.tolerance), key=lambda r: r.outcome.rank)
    summary = Summary(started_at=datetime.now(UTC), finished=True, cases=tuple(results))
    print(printable("\n\n".join(map(describe, results))))
    if args.json:
        write_model(args.json, summary)
    return summary.exit_status(strict=True)


def _runs(path: Path, pattern: str | None) -> list[ToolRun]:
    runs = read_side(path, ConsoleProgress())
    ids = [run.case for run in runs if run.case]
    named = matching_ids(ids, [pattern]) if pattern and ids else set(ids)
    return [run for run in runs if not run.case or run.case in named]


def _metric(text: str) -> str:
    try:
        return metric_named(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        problem = f"'{text}' is not a share between 0 and 100%; write it like 5% or 0.05"
        raise argparse.ArgumentTypeError(problem)
    return share
