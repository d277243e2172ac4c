"""Everything about a target that can fail without a start, tried before the first one."""

from collections.abc import Sequence
from typing import NamedTuple

from tokendyno.analysis.gate.judge import keeps_a_baseline
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.data.nights import PastNight
from tokendyno.data.options import RunOptions
from tokendyno.data.specs import Case, Target
from tokendyno.data.store.baselines import read_baseline
from tokendyno.data.verdicts import Baseline
from tokendyno.jobs.run import variants
from tokendyno.jobs.run.accepting import check_writable, prompt_file_sha256
from tokendyno.jobs.run.executor import Executor
from tokendyno.jobs.run.journal import Journal
from tokendyno.jobs.run.known_cases import KnownCases
from tokendyno.jobs.run.next_steps import Commands
from tokendyno.launch.accelerators.matching import device_name
from tokendyno.launch.runtimes import runtime_of
from tokendyno.measure.traffic.prompt_file import read_entries
from tokendyno.measure.traffic.recording import check_recording


class RunContext(NamedTuple):
    """What all targets of a run share."""

    options: RunOptions
    executor: Executor
    journal: Journal
    progress: Progress
    commands: Commands
    asked_hardware: set[str]
    pinned: dict[str, Build]  # by target id
    past: dict[str, tuple[PastNight, ...]]  # by case id
    alpha: float
    known: KnownCases


class Prepared(NamedTuple):
    candidate: variants.Variant
    baselines: dict[str, Baseline]  # by case id, like the next
    prompt_digests: dict[str, str | None]


class HardwareAbsent(Exception):
    """This runner lacks the target's devices, so the target is skipped."""


def device_for(target: Target, *, asked: bool) -> str:
    """The device model that the target will run on. Hardware that was `asked` for is not skipped quietly."""
    hardware, runtime = target.hardware, runtime_of(target)
    found = runtime.devices(target)
    if runtime.grants_devices and not found:
        kind = hardware.device or hardware.accelerator
        absent = f"this runner has no {kind} device; it has {runtime.describe_found(target)}"
        if asked:
            raise RunnerError(f"{hardware.name} was asked for, but {absent}", "run `tokendyno doctor`")
        raise HardwareAbsent(absent)
    if runtime.grants_devices and len(found) < target.devices and hardware.accelerator != "cpu":
        raise HardwareAbsent(f"needs {target.devices} x {found[0].name}, and this runner has {len(found)}")
    return device_name(hardware, found)


def prepare_target(target: Target, cases: Sequence[Case], context: RunContext) -> Prepared:
    options, progress = context.options, context.progress
    device = device_for(target, asked=target.hardware.name in context.asked_hardware)
    if options.accept:
        check_writable(options.baselines)
    for workload in (case.workload for case in cases):
        if workload.prompt_file:
            read_entries(workload.prompt_file, workload.prompts or 1)
        if workload.replay:
            check_recording(workload)
    baselines, digests = {}, {}
    for case in filter(keeps_a_baseline, cases):
        digests[case.id] = prompt_file_sha256(case.workload)
        baseline = None if options.against else read_baseline(options.baselines, case, device)
        if baseline:
            baselines[case.id] = baseline
    candidate = variants.candidate(target, options, context.pinned.get(target.id), progress)
    reference = variants.named_reference(target, options.against)
    if options.against and reference:
        variants.from_reference(candidate, reference, progress)  # without it, nothing is judged
    return Prepared(candidate, baselines, digests)
