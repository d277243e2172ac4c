"""`tokendyno bisect`"""

import argparse
import math
import shutil
from dataclasses import fields
from pathlib import Path

from tokendyno.cli.options import positive
from tokendyno.common.console import ConsoleProgress, printable
from tokendyno.common.errors import Exit
from tokendyno.data.options import DEFAULT_MATRIX


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit status: 0 found, 2 bad input, 3 undecided or does not reproduce, 4 runner"
    add = parser.add_argument_group("what to look for").add_argument
    add("--from", dest="failed_run", type=Path, metavar="RESULTS", help="a failed run; fills in the rest")
    add("--matrix", type=Path, metavar="FILE", help=f"default: {DEFAULT_MATRIX}")
    add("--case", metavar="ID", help="optional when the matrix has one")
    add("--metric", metavar="NAME", help="a metric, `crash` or `answers`; default: what differs most")
    add("--shrunk", type=Path, metavar="DIR", help="a crash's small case, if `shrink` was given --into")

    add = parser.add_argument_group("where to look").add_argument
    add("--repo", metavar="PATH", help="a git clone or URL; default: the target's `build.repo`")
    add("--good", metavar="REV")
    add("--bad", metavar="REV")
    add("--revisions", nargs="+", default=(), metavar="REV", help="releases or image tags, oldest first")
    add("--build", metavar="CMD", help="a shell command, run in each revision's work tree")
    add("--skip", action="append", default=[], metavar="REV", help="never start this revision")

    add = parser.add_argument_group("budget and output").add_argument
    summary = "begin no probe that would end later"
    add("--max-minutes", type=positive, default=math.inf, metavar="N", help=summary)
    add("--max-starts", type=positive, default=200, metavar="N", help="default: %(default)s")
    add("--profile", action="store_true", help="profile the culprit and the revision before it")
    add("--fresh", action="store_true", help="ignore the probes that this command saved before")
    add("--results", type=Path, metavar="DIR", help="for probes, records and logs; default: in the cache")
    add("--json", type=Path, metavar="FILE")
    add("--markdown", type=Path, metavar="FILE", help="the answer, for an issue")


def main(args: argparse.Namespace) -> int:
    from tokendyno.data.bisection import Answer
    from tokendyno.data.store.files import write_model, write_text
    from tokendyno.jobs.bisect.session import run_bisect
    from tokendyno.jobs.bisect.task import BisectOptions, task_from
    from tokendyno.report.bisection import bisection_markdown, bisection_text

    def save(answer: Answer) -> None:
        if args.json:
            write_model(args.json, answer)
        if args.markdown:
            write_text(args.markdown, bisection_markdown(answer))

    given = {field.name: getattr(args, field.name) for field in fields(BisectOptions)}
    given["revisions"] = tuple(" ".join(args.revisions).replace(",", " ").split())
    progress = ConsoleProgress()
    task = task_from(BisectOptions(**given), progress)
    switches = {"fresh": args.fresh, "profile": args.profile}
    budget = {"max_starts": args.max_starts, "max_minutes": args.max_minutes}
    answers = run_bisect(task, progress, results=args.results, skip=args.skip, **switches, **budget)
    answer = next(answers)
    try:
        save(answer)
        for answer in answers:
            save(answer)
    finally:
        answers.close()
        progress.clear()
        print(printable(bisection_text(answer, shutil.get_terminal_size((100, 24)).columns)))
    return Exit.FINE if answer.culprit else Exit.UNDECIDED
