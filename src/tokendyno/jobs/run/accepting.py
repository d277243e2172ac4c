"""Stores results as baselines. Nothing else writes to the baselines folder."""

import hashlib
import os
from pathlib import Path

from tokendyno.analysis.gate.accept import accepted, describe_change
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.folders import nearest_existing
from tokendyno.common.progress import Progress
from tokendyno.data.store.baselines import update_baseline
from tokendyno.data.verdicts import Baseline, CaseResult
from tokendyno.data.workload import Workload
from tokendyno.launch.builds.resolve import keep


def prompt_file_sha256(workload: Workload) -> str | None:
    if not workload.file:
        return None
    try:
        with workload.file.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read the file {workload.file}: {error.strerror}") from error


def check_writable(baselines: Path) -> None:
    nearest = nearest_existing(baselines)
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        problem = f"cannot store baselines under {nearest}: it is not a writable folder"
        raise RunnerError(problem, "make it writable, or name another baselines folder")


def store_baseline(
    result: CaseResult, baselines: Path, progress: Progress, *, replace: bool, reason: str | None = None
) -> None:
    if not (result.case and result.provenance):
        raise InputError(f"{result.id} cannot become a baseline: {result.reason}")
    changes, policy = [], result.case.policy

    def change(old: Baseline | None) -> Baseline:
        new = accepted(old, result, result.prompt_file_sha256, replace=replace)
        changes.append(describe_change(old, new, policy))
        return new.replace(reason=" ".join(reason.split())) if reason else new

    update_baseline(baselines, result.case, result.provenance.device, change)
    progress.note("\n".join(changes))
    keep_image(result, progress)


def keep_image(result: CaseResult, progress: Progress, baseline: Baseline | None = None) -> None:
    provenance = baseline.provenance if baseline else result.provenance
    assert provenance
    if not provenance.target.on_this_host:
        return
    try:
        keep(provenance.build, f"{provenance.device}/{result.id}")
    except RunnerError as error:  # as when accepting on a laptop
        progress.note(f"  the baseline's image was not kept on this machine: {error.problem}")
