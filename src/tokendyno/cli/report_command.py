"""`tokendyno report`: results as a page, as Markdown, or for other tools."""

import argparse
import sys
from collections.abc import Callable
from datetime import date
from pathlib import Path

from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.data.store.files import write_bytes
from tokendyno.data.store.history import append_night
from tokendyno.report import exports
from tokendyno.report.annotations import annotations
from tokendyno.report.markdown import summary_markdown
from tokendyno.report.page import page
from tokendyno.report.runs import Runs, read_runs

_EARLIEST_YEAR = 1970


def _markdown(runs: Runs) -> str:
    return summary_markdown(runs.summary, runs)


def _date(text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = None
    if day is None or day.year < _EARLIEST_YEAR:
        raise argparse.ArgumentTypeError(f"'{text}' is no date; write it like 2026-03-31")
    return day


FORMATS: dict[str, tuple[str, Callable[[Runs], str]]] = {
    "html": ("the page: one file that works offline", page),
    "markdown": ("a GitHub step summary", _markdown),
    "bencher": ("Bencher Metric Format", lambda runs: exports.bencher(runs.summary)),
    "action-benchmark": (
        "for github-action-benchmark, as customSmallerIsBetter",
        lambda runs: exports.action_benchmark(runs.summary),
    ),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", nargs="+", type=Path, metavar="RESULTS", help="results folders")
    for name, (what, _) in FORMATS.items():
        parser.add_argument(f"--{name}", dest=name, type=Path, metavar="FILE", help=what)
    parser.add_argument("--annotations", action="store_true", help="print GitHub Actions annotations")
    parser.add_argument("--history", type=Path, metavar="DIR", help="earlier runs, for trends and steps")
    parser.add_argument("--append", action="store_true", help="add these runs to the history")
    parser.add_argument("--since", type=_date, metavar="DATE", help="compare with it; default: a month ago")
    parser.add_argument("--until", type=_date, metavar="DATE", help="default: the latest run")
    parser.epilog = "With no format and no --append, Markdown is printed."


def main(args: argparse.Namespace) -> int:
    if args.append and not args.history:
        raise InputError("--append needs a history to add to", "give --history DIR")
    if args.history and not (args.append or args.history.exists()):
        raise InputError(f"there is no history at {args.history}", "add --append to start one")
    wanted = {name: path for name in FORMATS if (path := getattr(args, name))}
    runs = read_runs(args.results, args.history, args.since, args.until)
    for summary in runs.each if args.append else ():
        append_night(args.history, summary)
    for name, path in wanted.items():
        if text := FORMATS[name][1](runs):
            write_bytes(path, text.encode(errors="replace"))
            print(printable(f"wrote {path}"), file=sys.stderr)
        else:
            if path.is_file():  # an earlier run's would be taken for this one's
                path.unlink()
            print(printable(f"no case has a value to export, so there is no {path}"), file=sys.stderr)
    if args.annotations:
        print(annotations(runs.summary), end="")
    elif not (wanted or args.append):
        print(_markdown(runs), end="")
    return Exit.FINE
