"""`tokendyno accept`: makes baselines of a finished run, with no further start."""

import argparse
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from tokendyno.basics.console import ConsoleProgress
from tokendyno.cli.options import add_run_options
from tokendyno.data.errors import Exit, InputError, suggest
from tokendyno.data.options import DEFAULT_BASELINES
from tokendyno.data.verdicts import CaseResult, Outcome
from tokendyno.gate.collect import needs_baseline
from tokendyno.running.accepting import store_baseline
from tokendyno.store.results import read_summary


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="the results folder of a run")
    add_run_options(parser, "baselines", "case", "replace")
    parser.add_argument("--only-missing", action="store_true", help="only cases that had no baseline")


def _named(results: tuple[CaseResult, ...], patterns: list[str]) -> list[CaseResult]:
    named: dict[str, CaseResult] = {}
    for pattern in patterns:
        found = [
            one for one in results if fnmatchcase(one.id, pattern) or fnmatchcase(one.id, f"{pattern}/*")
        ]
        if not found:
            raise InputError(
                f"the run has no case '{pattern}'; {suggest(pattern, (one.id for one in results))}"
            )
        named |= {one.id: one for one in found}
    return list(named.values())


def main(args: argparse.Namespace) -> int:
    results, progress = read_summary(args.results).cases, ConsoleProgress(sys.stdout)
    chosen = [
        result
        for result in (_named(results, args.case) if args.case else results)
        if result.case and needs_baseline(result.case) and result.outcome is not Outcome.SKIPPED
        if result.outcome is Outcome.NO_BASELINE or not args.only_missing
    ]
    if not chosen:
        if not args.only_missing:
            raise InputError(f"{args.results} holds no measured case that takes a baseline")
        progress.note("no baseline is missing")
    status = Exit.FINE
    for result in chosen:
        try:
            store_baseline(result, args.baselines or DEFAULT_BASELINES, progress, replace=args.replace)
        except InputError as error:  # the other cases are still good
            progress.note(f"not accepted: {error}")
            status = Exit.RED
    return status
