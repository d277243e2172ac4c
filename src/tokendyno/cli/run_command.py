"""`tokendyno run`: the verdicts of the shipped tests, without pytest."""

import argparse
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tokendyno.cli.options import add_run_options, add_selection_options, run_options
from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.data.verdicts import Outcome, Summary
from tokendyno.jobs.run.next_steps import Commands, shown_path
from tokendyno.jobs.run.resuming import with_resumed
from tokendyno.jobs.run.run import Run
from tokendyno.jobs.run.selection import choose_cases, comparisons_among, open_matrix, own_tests
from tokendyno.report.overview import worth_describing
from tokendyno.report.run_text import case_blocks
from tokendyno.report.text import describe_comparison, table


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    add_run_options(parser, "baselines", "results", "accept", "replace", "strict", "profile", "resume")
    add_run_options(parser, "image", "commit", "against", "history", "plan", "shard", "seed", "reason")


def main(args: argparse.Namespace) -> int:
    options, progress = with_resumed(run_options(args)), ConsoleProgress()
    matrix = open_matrix(options.matrix)
    cases = choose_cases(matrix, options)
    commands = Commands(options)
    run = Run(matrix, cases, options, progress, commands)
    try:
        with run:
            for case in cases:
                run.result(case)
            for comparison in comparisons_among(matrix, cases):
                run.comparison(comparison)
    finally:  # an interrupt or a full disk does not hide the verdicts so far
        progress.clear()
        _show(run.summary(), commands)
        if own := own_tests(options.matrix):
            print(printable(_not_run(own, options.matrix.parent)))
    return run.exit_status()


def _show(summary: Summary, commands: Commands) -> None:
    described = [commands.for_the_terminal(one, summary) for one in summary.cases if worth_describing(one)]
    blocks = [
        *case_blocks(described),
        *(describe_comparison(one) for one in summary.comparisons if one.outcome is not Outcome.SKIPPED),
        table(summary, shutil.get_terminal_size((120, 24)).columns),
        *commands.after_run(summary),
    ]
    _print_coloured("\n" + "\n\n".join(blocks))


def _not_run(own: Sequence[Path], folder: Path) -> str:
    files = ", ".join(shown_path(path) for path in own)
    command = shlex.join(["pytest", shown_path(folder)])
    return f"\nYour own tests did not run ({files}). Only `{command}` runs them."


def _print_coloured(text: str) -> None:
    """On a terminal, the outcome that begins a line is coloured."""
    styled = Text(printable(text))
    for outcome in set(Outcome) - {Outcome.SKIPPED}:
        colour = "red" if outcome.red else "yellow" if outcome.undecided else "green"
        styled.highlight_regex(rf"(?im)^{outcome}(?=  )", f"bold {colour}")
    Console().print(styled, soft_wrap=True)
