"""`tokendyno shrink`"""

import argparse
from pathlib import Path

from tokendyno.cli.options import positive
from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.common.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit status: 0 shrunk, 2 bad input, 3 out of time or does not reproduce, 4 runner"
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS", help="the folder of a red run")
    add("--case", metavar="ID", help="default: the only one that broke")
    add("--fault", metavar="WORDS", help="of its message, where it has several; default: the rarest")
    add("--max-minutes", type=positive, default=120, metavar="N", help="default: %(default)s")
    add("--fresh", action="store_true", help="ignore what this command has tried before")
    add("--into", type=Path, metavar="DIR", help="for the small case; default: under RESULTS/shrunk")
    add("--json", type=Path, metavar="FILE")


def main(args: argparse.Namespace) -> int:
    from tokendyno.data.store.files import write_model
    from tokendyno.jobs.shrink.session import read_failure, shrink
    from tokendyno.report.shrinking import shrunk_text

    progress = ConsoleProgress()
    failure = read_failure(args.results, args.case, args.fault, progress)
    answer = shrink(failure, progress, max_minutes=args.max_minutes, into=args.into, fresh=args.fresh)
    progress.clear()
    print(printable(shrunk_text(answer)))
    if args.json:
        write_model(args.json, answer)
    return Exit.FINE if answer.outcome == "shrunk" else Exit.UNDECIDED
