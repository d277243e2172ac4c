"""`tokendyno clean`: removes our own dead leftovers, and nothing of a harness that still runs."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from tokendyno.common.console import printable
from tokendyno.common.errors import DynoError, Exit, RunnerError
from tokendyno.data.options import DEFAULT_MATRIX
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.launch.kubernetes import NoCluster
from tokendyno.launch.runtimes import find_leftovers
from tokendyno.launch.runtimes.base import Leftover
from tokendyno.launch.runtimes.kubernetes import abandoned_jobs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say what would be removed")
    parser.add_argument(
        "--matrix", type=Path, help=f"names the clusters to look in (default: {DEFAULT_MATRIX})"
    )


def _in_clusters(matrix: Path | None) -> list[Leftover]:
    if not (matrix or DEFAULT_MATRIX.exists()):
        return []
    entries = (hardware.kubernetes for hardware in open_matrix(matrix or DEFAULT_MATRIX).hardware.values())
    leftovers = []
    for settings in {(one.context, one.namespace): one for one in entries if one}.values():
        with suppress(NoCluster):  # this runner serves the matrix's other hardware
            leftovers += abandoned_jobs(settings)
    return leftovers


def main(args: argparse.Namespace) -> int:
    leftovers, status = find_leftovers(), Exit.FINE
    try:
        leftovers += _in_clusters(args.matrix)
    except DynoError as error:
        print(printable(f"tokendyno: no cluster was looked at: {error}"), file=sys.stderr)
        status = error.exit_status if args.matrix else status
    else:
        if not leftovers:
            print("nothing was left behind")
    for leftover in leftovers:
        try:
            if not args.dry_run:
                leftover.remove()
            print(printable(f"{'would remove' if args.dry_run else 'removed'} {leftover.description}"))
        except RunnerError as error:  # the others must still go
            print(printable(f"tokendyno: {error}"), file=sys.stderr)
            status = error.exit_status
    return status
