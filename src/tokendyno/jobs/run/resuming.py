"""What a run was asked to do, and what `--resume` takes over from the run that it goes on with."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tokendyno.common.errors import InputError
from tokendyno.common.formatting import utc_minute
from tokendyno.common.progress import Progress
from tokendyno.data.options import RunOptions
from tokendyno.data.specs import Case
from tokendyno.data.store import finished_starts as store
from tokendyno.data.store.finished_starts import RunRequest
from tokendyno.data.store.results import read_summary
from tokendyno.data.store.runs import new_run_name, run_path
from tokendyno.data.verdicts import Outcome

# A resumed run keeps these options. Its cases are kept too, however they were chosen.
_PATHS = ("matrix", "baselines", "history", "plan")
_OF_ACCEPTING = ("accept", "replace", "reason")
_KEPT = (*_PATHS, *_OF_ACCEPTING, "strict", "profile", "image", "commit", "against", "shard", "seed")
_NEW_RUN = "or start a new run"


def with_resumed(options: RunOptions) -> RunOptions:
    """Takes what is not given from the run that is resumed."""
    if not options.resume:
        return options
    _, request = _run_to_resume(options.results)
    for name, value in _kept(options).items():
        if getattr(options, name) != getattr(RunOptions, name) and value != request.options.get(name):
            raise InputError(
                f"the run in {options.results} had another `{name}`", f"leave it out, {_NEW_RUN}"
            )
    then = {name: value for name, value in request.options.items() if name in _KEPT}
    paths = {name: Path(str(value)) for name, value in then.items() if name in _PATHS}
    kept: dict[str, Any] = then | paths
    return replace(options, **kept, case=options.case or request.cases)


def open_run(
    options: RunOptions, cases: Sequence[Case], hardware_asked_for: Iterable[str], progress: Progress
) -> tuple[str, RunRequest]:
    """The name and the request of a new run, or of the one that is resumed."""
    ids = tuple(case.id for case in cases)
    if not options.resume:
        request = RunRequest(
            started_at=datetime.now(UTC),
            cases=ids,
            hardware_asked_for=tuple(sorted(hardware_asked_for)),
            options=_kept(options),
        )
        return new_run_name(request.started_at), request
    folder, request = _run_to_resume(options.results)
    if other := sorted(set(ids) ^ set(request.cases)):  # its summary would lose their verdicts
        raise InputError(
            f"the run in {options.results} had other cases, as {other[0]} shows",
            f"resume it without choosing any, {_NEW_RUN}",
        )
    progress.note(f"resuming the run of {utc_minute(request.started_at)}; no finished start is repeated")
    return folder.name, request


def _kept(options: RunOptions) -> dict[str, bool | str]:
    given = {name: value for name in _KEPT if (value := getattr(options, name))}
    return {name: str(value.absolute()) if name in _PATHS else value for name, value in given.items()}


def _run_to_resume(results: Path) -> tuple[Path, RunRequest]:
    found = store.latest_run(results)
    if not found:
        raise InputError(f"there is no run to resume in {results}", f"name its results folder, {_NEW_RUN}")
    if _is_complete(run_path(results, found[0].name)):  # it would end green with nothing measured
        raise InputError(f"the last run in {results} has finished, so nothing is left", "start a new run")
    return found


def _is_complete(run_file: Path) -> bool:
    with suppress(InputError):
        summary = read_summary(run_file)
        return summary.finished and all(one.outcome is not Outcome.ERROR for one in summary.results)
    return False
