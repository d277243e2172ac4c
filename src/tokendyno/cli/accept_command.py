"""`tokendyno accept`: makes baselines of a finished run, with no further start."""

import argparse
import sys
from pathlib import Path

from tokendyno.analysis.gate.judge import keeps_a_baseline
from tokendyno.cli.options import add_run_options
from tokendyno.common.console import ConsoleProgress
from tokendyno.common.errors import Exit, InputError
from tokendyno.data.options import DEFAULT_BASELINES, matching_ids
from tokendyno.data.store.results import read_summary
from tokendyno.data.verdicts import Outcome
from tokendyno.jobs.run.accepting import store_baseline


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="the results folder of a run")
    add_run_options(parser, "baselines", "case", "replace", "reason")


def main(args: argparse.Namespace) -> int:
    results, progress = read_summary(args.results).cases, ConsoleProgress(sys.stdout)
    named = matching_ids((result.id for result in results), args.case or ["*"]) if results else set()
    timed = [result for result in results if result.case and keeps_a_baseline(result.case)]
    chosen = [result for result in timed if result.id in named and result.outcome is not Outcome.SKIPPED]
    if not chosen:
        raise InputError(f"{args.results} holds no measured case that takes a baseline")
    status, baselines = Exit.FINE, args.baselines or DEFAULT_BASELINES
    for result in chosen:
        try:
            store_baseline(result, baselines, progress, replace=args.replace, reason=args.reason)
        except InputError as error:  # the other cases are still good
            progress.note(f"not accepted: {error}")
            status = Exit.RED
    return status
