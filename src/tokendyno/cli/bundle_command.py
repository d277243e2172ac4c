"""`tokendyno bundle`: packs a case for an upstream bug report."""

import argparse
from pathlib import Path

from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.data.store.results import read_summary
from tokendyno.report.bundle import chosen_case, write_bundle


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, metavar="RESULTS", help="the folder of a run")
    parser.add_argument("--case", metavar="ID", help="default: the only case, or the only red one")
    parser.add_argument("--zip", type=Path, default="bundle.zip", metavar="FILE", help="default: %(default)s")


def main(args: argparse.Namespace) -> int:
    if args.zip.is_dir():
        raise InputError(f"{args.zip} is a folder", "give --zip the name of a file")
    result = chosen_case(read_summary(args.results), args.case)
    names = write_bundle(args.zip, args.results, result)
    print(printable(f"{args.zip} holds {result.id}: {', '.join(names)}"))
    print("Known secrets are hidden. The log, traces, errors and launch command may still name hosts, paths")
    print("and keys that tokendyno was never told of: read them, then paste README.md into the issue.")
    return Exit.FINE
