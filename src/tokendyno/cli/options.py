"""Options that several subcommands share."""

import argparse

from tokendyno.data.options import DEFAULT_MATRIX, RUN_ARGUMENTS, RunOptions


def add_matrix_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--matrix", default=DEFAULT_MATRIX, **RUN_ARGUMENTS["matrix"])


def add_run_options(parser: argparse.ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(f"--{name}", **RUN_ARGUMENTS[name])


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    summary = "as in pytest: h100, 'h100 or a100', 'not cpu'"
    parser.add_argument("-m", dest="marker", metavar="HARDWARE", help=summary)
    add_run_options(parser, "matrix", "case", "tag")


def run_options(args: argparse.Namespace) -> RunOptions:
    return RunOptions.given({name: getattr(args, name, None) for name in (*RUN_ARGUMENTS, "marker")})


def positive(text: str) -> float:
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
