"""The `tokendyno` command. Each subcommand is a module with `configure(parser)` and `main(args)`."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

from tokendyno import __version__
from tokendyno.common.errors import DynoError, own_faults
from tokendyno.common.signals import interruptible

# Only the chosen module is imported, which keeps `--help` instant.
COMMANDS = {
    "init": "write a matrix and tests to start from",
    "list": "show the cases of the matrix, their launch commands, and what a run will cost",
    "doctor": "check this runner and say what to fix",
    "run": "measure the matrix and judge it against the baselines",
    "accept": "make baselines of a finished run",
    "ab": "rank variants of one case: other arguments, variables or images",
    "bench": "send one load to a running server",
    "bisect": "find the commit behind a regression or crash",
    "shrink": "find the few requests behind a crash, an error, a wrong answer or a leak",
    "profile": "compare two profiler traces: which kernel, operator or function grew",
    "explain": "say what an engine log shows",
    "expect": "give the speed ceiling of a model on a device, and whether it fits",
    "compare": "judge two sets of results",
    "report": "write results as a page, as Markdown or for other tools",
    "bundle": "pack a case for an upstream bug report",
    "nightly": "the steps of the nightly workflow",
    "prune": "remove old results, but none that a baseline or an open bisect needs",
    "clean": "remove what dead runs left behind",
}
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # Python's 700 walk the imports and a long history again and again
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tokendyno",
        description="Regression tests for the speed and stability of LLM inference engines.",
        epilog="exit status: 0 fine, 1 regressed, crashed or failed, 2 bad input, 3 undecided, 4 runner",
    )
    parser.add_argument("--version", action="version", version=f"tokendyno {__version__}")
    commands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"{__name__}.{name}_command")
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an engine's text must print in an ASCII locale too
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        with interruptible(), own_faults():
            args = _parser(arguments[0] if arguments else None).parse_args(arguments)
            return int(args.main(args))
    except DynoError as error:
        from tokendyno.common.console import printable  # slow to import

        print(f"tokendyno: {printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("tokendyno: interrupted; what was finished is saved", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # `tokendyno list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
