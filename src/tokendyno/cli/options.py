"""Options that several subcommands share."""

import argparse
from pathlib import Path

from tokendyno.data.options import DEFAULT_MATRIX


def add_matrix_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix", type=Path, default=DEFAULT_MATRIX, metavar="FILE", help="default: %(default)s"
    )
