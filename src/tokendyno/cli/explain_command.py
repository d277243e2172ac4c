"""`tokendyno explain`: what an engine log shows."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from tokendyno.common.console import printable
from tokendyno.common.errors import Exit
from tokendyno.data.store.files import write_model
from tokendyno.engines.explanation import Explanation, explain
from tokendyno.engines.logs.lines import read_lines

_WARNINGS_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="LOG", help="an engine's output; /dev/stdin reads a pipe")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the result here")
    parser.epilog = "exit status: 1 if the log shows a crash, or a fault that the engine survived"


def main(args: argparse.Namespace) -> int:
    explanation = explain(read_lines(args.log))
    if args.json:
        write_model(args.json, explanation)
    crash = explanation.crash
    empty = args.log.is_file() and not args.log.stat().st_size
    nothing = "the log is empty" if empty else "no known crash in this log"
    what = "SURVIVED" if explanation.outlived else "CRASHED"
    print(f"{what}  {crash.kind}" if crash else nothing)
    for heading, text in _rows(explanation):
        print(printable(f"  {heading:<15} {text}"))
    return Exit.RED if crash else Exit.FINE


def _rows(explanation: Explanation) -> Iterator[tuple[str, str]]:
    facts = explanation.facts
    if crash := explanation.crash:
        yield "line", crash.line
        if explanation.outlived:
            yield "afterwards", "the engine went on serving, but requests may have failed"
        if crash.runner_fault:
            yield "fault", "the runner's, not the build's"
        yield "next", crash.remedy
    if explanation.engine:
        yield "engine", f"{explanation.engine} {facts.version or ''}".rstrip()
    if facts.kv_capacity_tokens is not None:
        yield "KV capacity", f"{facts.kv_capacity_tokens:,} tokens"
    yield from facts.choices.items()
    for kind, line in facts.slow_paths.items():
        yield "slow path", f"{kind}: {line}"
    for warning in facts.warnings[:_WARNINGS_SHOWN]:
        yield "warning", warning
    more = len(facts.warnings) - _WARNINGS_SHOWN
    if more > 0:
        yield "", f"and {more} more, which --json lists"
