"""`tokendyno doctor`."""

import argparse
from collections import Counter

from tokendyno.basics.console import printable
from tokendyno.cli.options import add_matrix_option
from tokendyno.data.errors import Exit
from tokendyno.data.options import DEFAULT_MATRIX
from tokendyno.data.specs import Case
from tokendyno.doctor.examine import examine
from tokendyno.matrix.select import select
from tokendyno.running.project import open_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    add_matrix_option(parser)
    parser.add_argument("-m", dest="marker", default="", metavar="HARDWARE", help="only for this hardware")
    parser.add_argument("--tag", action="append", help="also for the targets that have this tag")


def main(args: argparse.Namespace) -> int:
    cases: tuple[Case, ...] = ()
    if args.matrix is not DEFAULT_MATRIX or args.matrix.exists() or args.marker or args.tag:
        cases = select(open_matrix(args.matrix), marker=args.marker, tags=args.tag or ())
    levels: Counter[str] = Counter()
    for check in examine(cases):
        levels[check.level] += 1
        print(printable(str(check)), flush=True)
    if levels["problem"]:
        print(f"\nNot ready: fix what is marked PROBLEM ({levels['problem']}).")
        return Exit.RUNNER_FAULT
    print("\nReady." if cases else f"\nThere is no {DEFAULT_MATRIX}, so no target was checked.")
    return Exit.FINE
