"""`tokendyno prune`: removes old runs and finished bisects."""

import argparse
import math
from collections import Counter
from pathlib import Path

from rich.filesize import decimal as file_size

from tokendyno.cli.options import add_run_options
from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.common.formatting import counted
from tokendyno.data.options import DEFAULT_BASELINES, DEFAULT_RESULTS
from tokendyno.jobs.prune import pieces_in, remove, size_in_results, to_remove


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "default: %(default)s"
    add("results", nargs="?", type=Path, default=DEFAULT_RESULTS, metavar="RESULTS", help=summary)
    add("--days", type=_amount, metavar="N", help="remove what is older")
    add("--gb", type=_amount, metavar="N", help="remove the oldest until no more is left")
    add_run_options(parser, "baselines")
    add("--dry-run", action="store_true", help="only say what would be removed")


def _amount(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number from 0 up")


def main(args: argparse.Namespace) -> int:
    if args.days is None and args.gb is None:
        raise InputError("nothing says what is too old or too much", "give --days, --gb or both")
    if args.baselines and not args.baselines.is_dir():
        raise InputError(f"there is no folder {args.baselines}, so nothing would be kept for its baselines")
    # Run from elsewhere, the baselines are most likely beside the results.
    beside = args.results.absolute().parent / DEFAULT_BASELINES
    baselines = args.baselines or (DEFAULT_BASELINES if DEFAULT_BASELINES.is_dir() else beside)
    pieces = pieces_in(args.results, baselines)
    going = list(to_remove(pieces, args.days, None if args.gb is None else args.gb * 1e9))
    verb = "would remove" if args.dry_run else "removed"
    for piece in going:
        if not args.dry_run:
            remove(piece)
        with_it = sum(path.parent.name == "starts" for path in piece.paths[1:])
        starts = f" and its {counted(with_it, 'start')}" if with_it else ""
        print(printable(f"{verb} {piece.name}{starts}"))
    freed, whole = (sum(piece.size for piece in some) for some in (going, pieces))
    print(f"{verb} {file_size(freed)} in all, which leaves {file_size(whole - freed)}")
    left = size_in_results(pieces) - size_in_results(going)
    if args.gb is not None and left > args.gb * 1e9:
        print(f"that is still more than {args.gb:g} GB:")
    kept = Counter[str]()
    for piece in pieces:
        kept[piece.kept_for] += piece.size
    for reason, size in kept.most_common():
        if reason:
            print(f"  {file_size(size)} is kept for {reason}")
    return Exit.FINE
