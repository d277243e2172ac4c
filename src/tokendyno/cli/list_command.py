"""`tokendyno list`: every case, and a command that starts its engine by hand."""

import argparse
import textwrap
from dataclasses import replace

from tokendyno.cli.options import add_selection_options, run_options
from tokendyno.common.console import printable
from tokendyno.common.errors import Exit
from tokendyno.data.specs import Case, Range, Target, Workload
from tokendyno.jobs.run.selection import by_target, choose_cases, comparisons_among, open_matrix
from tokendyno.launch.runtimes import runtime_of


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)


def _length(tokens: int | Range | None) -> str:
    return f"{tokens.min}-{tokens.max}" if isinstance(tokens, Range) else str(tokens or "as written")


def _shape(workload: Workload) -> str:
    steps = workload.sweep.concurrency or workload.sweep.rate if workload.sweep else ()
    pace = [
        workload.concurrency and f"{workload.concurrency} at a time",
        workload.rate and f"{workload.rate:g} a second",
        workload.sweep and f"a sweep over {', '.join(f'{step:g}' for step in steps)}",
    ]
    unit = "lines" if workload.replay else "conversations" if workload.turns else "prompts"
    unpaced = f"at {workload.replay_speed or 1:g} times its own speed" if workload.replay else "all at once"
    parts = [
        f"for {workload.duration_s:g} s" if workload.duration_s else f"{workload.prompts or 'all'} {unit}",
        workload.file and f"from {workload.file.name}",
        workload.turns and f"{workload.turns} turns",
        f"{_length(workload.input_tokens)} tokens in, {_length(workload.output_tokens)} out",
        *(pace if any(pace) else [unpaced]),
        workload.offline and "offline",
        workload.stability and "stability",
    ]
    return ", ".join(str(part) for part in parts if part)


def _entry(target: Target, cases: list[Case]) -> str:
    tags = "".join(f"  --tag {tag}" for tag in target.tags)
    lines = [f"{target.id}  ({target.engine}){tags}"]
    if not all(case.workload.offline for case in cases):
        lines.append(textwrap.indent(runtime_of(target).shown(target), "  "))
    for case in cases:
        lines.append(f"  - {case.id}: {_shape(case.workload)}")
        if case.workload.offline:
            lines.append(textwrap.indent(runtime_of(target).shown(target, case.workload), "    "))
    return "\n".join(lines)


def main(args: argparse.Namespace) -> int:
    options = run_options(args)
    matrix = open_matrix(options.matrix)
    if not (options.tag or options.case):  # tags hold a target back from running, not from being seen
        tags = {tag for case in matrix.cases for tag in case.target.tags}
        options = replace(options, tag=tuple(tags))
    cases = choose_cases(matrix, options)
    for target, own in by_target(cases):
        print(printable(_entry(target, own)), end="\n\n")
    for one in comparisons_among(matrix, cases):
        claim = f"{one.case} against {one.against}, {one.metric} x {one.times:g}"
        print(printable(f"comparison {one.name}: {claim}"))
    return Exit.FINE
