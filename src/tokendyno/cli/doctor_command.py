"""`tokendyno doctor`."""

import argparse
from collections import Counter

from tokendyno.cli.options import add_run_options, add_selection_options, run_options
from tokendyno.common.console import printable
from tokendyno.common.errors import Exit
from tokendyno.data.options import RunOptions
from tokendyno.jobs.doctor import examine
from tokendyno.jobs.run.selection import by_target, choose_cases, hardware_asked_for, open_matrix

_OF_ONE_TARGET = ("engine", "model", "tokenizer")


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    add_run_options(parser, "plan", "shard")


def main(args: argparse.Namespace) -> int:
    options = run_options(args)
    no_matrix = not args.matrix and options == RunOptions() and not options.matrix.exists()
    cases = () if no_matrix else choose_cases(open_matrix(options.matrix), options)
    targets = [target for target, _ in by_target(cases)]
    levels: Counter[str] = Counter()
    for check in examine(targets, hardware_asked_for(targets, options)):
        # One gated model must not cost a shard its other targets. The run reports its own as an error.
        passed_over = check.level == "problem" and options.shard and check.topic in _OF_ONE_TARGET
        levels["passed over" if passed_over else check.level] += 1
        print(printable(str(check)), flush=True)
    if levels["problem"]:
        print(f"\nNot ready: fix what is marked PROBLEM ({levels['problem']}).")
        return Exit.RUNNER_FAULT
    if levels["passed over"]:
        print("\nReady, except for the targets that a PROBLEM stops: those will end in `error`.")
    else:
        print(f"\nThere is no {options.matrix}, so no target was checked." if no_matrix else "\nReady.")
    return Exit.FINE
