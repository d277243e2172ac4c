"""`tokendyno list`: every case, and a command that starts its engine by hand."""

import argparse
import math
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tokendyno.analysis.gate.judge import needs_baseline
from tokendyno.cli.options import add_run_options, add_selection_options, run_options
from tokendyno.common.console import printable
from tokendyno.common.errors import Exit, InputError
from tokendyno.common.formatting import counted, duration, number
from tokendyno.data.specs import Case, Matrix, Target
from tokendyno.data.store.baselines import read_baseline
from tokendyno.data.store.history import read_recent
from tokendyno.data.verdicts import Baseline
from tokendyno.data.workload import Range, Workload
from tokendyno.jobs.run.costs import TargetCost, cost_of
from tokendyno.jobs.run.next_steps import Commands
from tokendyno.jobs.run.selection import by_target, choose_cases, comparisons_among, open_matrix
from tokendyno.launch.runtimes import runtime_of
from tokendyno.measure.traffic.recording import size_of_recording


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_options(parser)
    add_run_options(parser, "baselines")
    parser.add_argument("--history", type=Path, metavar="DIR", help="take the cost from these earlier runs")
    parser.add_argument("--accept", action="store_true", help="give the cost of making baselines")


def _length(tokens: int | Range | None) -> str:
    return f"{tokens.min}-{tokens.max}" if isinstance(tokens, Range) else str(tokens or "as written")


def _shape(workload: Workload) -> str:
    if workload.stress:
        seed = "a new seed in each run" if workload.seed is None else f"seed {workload.seed}"
        kind = f" of {workload.api}" if workload.pools else ""
        return f"stress{kind} for {workload.duration_s:g} s, with {seed}"
    pace = [
        workload.concurrency and f"{workload.concurrency} at a time",
        workload.rate and f"{workload.rate:g} a second",
        workload.sweep,
    ]
    amount = workload.prompts and f"{workload.prompts} {'conversations' if workload.turns else 'prompts'}"
    lengths = f"{_length(workload.input_tokens)} tokens in, {_length(workload.output_tokens)} out"
    if workload.pools:
        inputs = counted(workload.batch or 1, "input")
        lengths = f"{workload.api} with {inputs} of {_length(workload.input_tokens)} tokens"
    if workload.replay:
        size = size_of_recording(workload)
        amount = counted(size.lines, "line")
        if size.span_s and not (workload.rate or (workload.sweep and workload.sweep.rate)):
            speed = workload.replay_speed or 1
            pace.append(f"over {duration(size.span_s / speed)} at {speed:g} times its own speed")
    parts = [
        f"for {workload.duration_s:g} s" if workload.duration_s else amount,
        workload.file and f"from {workload.file.name}",
        workload.turns and f"{workload.turns} turns",
        lengths,
        workload.images and "{} of {}x{}".format(counted(workload.images, "image"), *workload.image_pixels),
        *(pace if any(pace) else ["all at once"]),
        workload.offline and "offline",
        workload.stability and "stability",
    ]
    return ", ".join(str(part) for part in parts if part)


def _entry(target: Target, cases: list[Case], matrix: Matrix) -> str:
    tags = "".join(f"  --tag {tag}" for tag in target.tags)
    lines = [f"{target.id}  ({target.engine}){tags}"]
    if not all(case.workload.offline for case in cases):
        lines.append(textwrap.indent(runtime_of(target).shown(target), "  "))
    for case in cases:
        lines.append(f"  - {case.id}: {_shape(case.workload)}")
        if known := matrix.known.get(case.id):
            lines.append(f"    known until {known.until}: {known.why}")
        if case.workload.offline:
            lines.append(textwrap.indent(runtime_of(target).shown(target, case.workload), "    "))
    return "\n".join(lines)


def _baseline(folder: Path, case: Case) -> Baseline | None:
    """Of any device, since the case's own may not be at hand. A damaged one is the run's to report."""
    with suppress(InputError):
        return read_baseline(folder, case, case.target.hardware.device or "")
    return None


def _time(seconds: float, device_seconds: float) -> str:
    minutes, hours = f"{math.ceil(seconds / 60):,} min", device_seconds / 3600
    return f"{minutes} ({number(round(hours, 2))} device-hours)" if hours else minutes


def _cost(costs: Sequence[TargetCost]) -> str:
    expected = _time(sum(one.expected for one in costs), sum(one.expected * one.devices for one in costs))
    most_on_devices = sum((one.worst + one.in_pairs) * one.devices for one in costs)
    return f"expected {expected}, at worst {_time(sum(one.worst for one in costs), most_on_devices)}"


def main(args: argparse.Namespace) -> int:
    options = run_options(args)
    matrix = open_matrix(options.matrix)
    chosen = options.tag or options.case
    would_run = {case.target.id for case in matrix.cases if chosen or not case.target.tags}
    if not chosen:  # tags hold a target back from running, not from being seen
        tags = {tag for case in matrix.cases for tag in case.target.tags}
        options = replace(options, tag=tuple(tags))
    cases = choose_cases(matrix, options)
    history = read_recent(options.history, [case.id for case in cases])
    comparisons, costs = comparisons_among(matrix, cases), []
    has_baselines = False
    for target, own in by_target(cases):
        found = {case.id: _baseline(options.baselines, case) for case in own}
        baselines = {name: baseline for name, baseline in found.items() if baseline}
        has_baselines |= bool(baselines)
        cost = cost_of(own, baselines, history, comparisons, accept=options.accept)
        guess = f"; not yet measured, so guessed: {', '.join(cost.guessed)}" if cost.guessed else ""
        print(printable(f"{_entry(target, own, matrix)}\n  cost: {_cost([cost])}{guess}"), end="\n\n")
        if target.id in would_run:
            costs.append(cost)
    for one in comparisons:
        claim = f"{one.case} against {one.against}, {one.metric} x {one.times:g}"
        print(printable(f"comparison {one.name}: {claim}"))
    if costs:
        print(f"in all: {_cost(costs)}; pulls, builds, downloads and hangs come on top")
    if guesses := sum(bool(cost.guessed) for cost in costs):
        print(f"  {guesses} of {len(costs)} targets' costs rest on a guess; baselines or --history tell more")
    if not has_baselines and any(map(needs_baseline, cases)):
        print(printable(Commands(run_options(args)).first_baselines()))
    return Exit.FINE
