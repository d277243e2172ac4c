"""Shrinks one case's fault on this machine, in a folder of its own that the same question finds again."""

import hashlib
import math
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tokendyno.analysis.planner import follow
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.common.formatting import counted
from tokendyno.common.progress import Progress
from tokendyno.common.secret_places import HIDDEN
from tokendyno.data.launch import Build
from tokendyno.data.options import DEFAULT_MATRIX
from tokendyno.data.records import Record
from tokendyno.data.shrinking import Ending, Fault, SavedTries, Shrunk, Tried, folder_for
from tokendyno.data.specs import Case, Target
from tokendyno.data.store.files import exclusive, read_model, write_model
from tokendyno.data.store.results import folder_of, read_record, read_summary
from tokendyno.data.verdicts import CaseResult, Sample, Summary
from tokendyno.engines import ENGINES
from tokendyno.engines.options import flags_in
from tokendyno.jobs.ab.changes import Change
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.prepare import HardwareAbsent, device_for
from tokendyno.jobs.run.selection import open_matrix
from tokendyno.jobs.run.stored_secrets import with_secrets_of
from tokendyno.jobs.run.variants import Variant
from tokendyno.jobs.shrink.answer import Files, write_answer
from tokendyno.jobs.shrink.fault import chosen_fault
from tokendyno.jobs.shrink.original import read_original
from tokendyno.jobs.shrink.parts import Rewriter
from tokendyno.jobs.shrink.search import CORE_DUMP, Search, Try
from tokendyno.jobs.shrink.tries import Sender, key_of
from tokendyno.launch.builds import cache
from tokendyno.launch.builds.resolve import restore
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Deployment
from tokendyno.matrix.secrets import hide_secrets_of
from tokendyno.matrix.select import select
from tokendyno.measure.client import EngineClient
from tokendyno.report.bundle import chosen_case

_ON_A_DEVICE = ("illegal_memory_access", "device_assert", "device_fault", "device_error")
# From NVIDIA's documents and vLLM's advice. The dump leaves the device's memory out, and so the prompts.
_CORE_DUMP = {
    "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
    "CUDA_COREDUMP_SHOW_PROGRESS": "1",
    "CUDA_COREDUMP_GENERATION_FLAGS": "skip_nonrelocated_elf_images,skip_global_memory,skip_shared_memory,"
    "skip_local_memory,skip_constbank_memory",
}


class Failure(NamedTuple):
    """A red case, as it ran."""

    results: Path
    case: Case
    sample: Sample
    record: Record
    fault: Fault


def read_failure(results: Path, case_id: str | None, words: str | None, progress: Progress) -> Failure:
    summary = read_summary(results)
    broken = [result for result in summary.cases if any(one.broken for one in result.candidate_samples)]
    result = chosen_case(summary if case_id or not broken else summary.replace(cases=broken), case_id)
    sample = next((one for one in result.candidate_samples if one.broken and one.record), None)
    if not (sample and sample.record):
        problem = (
            f"{result.id} has no crash, failed request, wrong answer or leak: its outcome is {result.outcome}"
        )
        raise InputError(problem, "for a loss of speed, use `tokendyno bisect`")
    record = read_record(results, sample.record)
    if record.case.workload.pools:
        problem = f"{result.id} uses the {record.case.workload.api} API, and only generation can be shrunk"
        raise InputError(
            problem, "find the argument with `tokendyno ab --without`, or the commit with a bisect"
        )
    case = _as_it_ran(summary, result, record, progress)
    if not runtime_of(case.target).launches:
        problem = f"{case.target.id} is a running server, which shrinking would have to break and start again"
        raise InputError(problem, "give the target `start` and `stop`")
    return Failure(folder_of(results), case, sample, record, chosen_fault(sample, record, words))


def _as_it_ran(summary: Summary, result: CaseResult, record: Record, progress: Progress) -> Case:
    """Results hold all of it but its secrets."""
    case = record.case.replace(target=record.start.provenance.target)
    if HIDDEN in case.model_dump_json():
        (now,) = select(open_matrix(Path(summary.matrix or DEFAULT_MATRIX)), cases=[result.id])
        workload = case.workload.replace(sampling=now.workload.sampling)
        of_today = {name: getattr(now.target, name) for name in ("start", "stop", "url", "headers", "build")}
        target = with_secrets_of(now.target, case.target, progress).replace(**of_today)
        case = case.replace(target=target, workload=workload)
    hide_secrets_of([case])
    return case


def shrink(
    failure: Failure, progress: Progress, *, max_minutes: float, into: Path | None = None, fresh: bool = False
) -> Shrunk:
    """The budget is of this call. Tries that an earlier one saved are free."""
    case, record, deadline = failure.case, failure.record, time.monotonic() + 60 * max_minutes
    try:
        device_for(case.target, asked=True)
    except HardwareAbsent as absent:
        raise RunnerError(f"{case.id} {absent}", "shrink on the runner where it failed") from None
    question = hashlib.sha256(f"{record.start.id} {case.id} {failure.fault.name}".encode()).hexdigest()
    folder = cache_folder("shrinks") / question[:12]  # not among the results, since it may hold a user's text
    with exclusive(folder / "lock", progress), EngineSlot(folder, _Quiet(progress)) as slot:
        try:
            saved = _saved_in(folder, fresh=fresh)
            variant = Variant(case.target, _build_again(record, case.target, progress))
            client = _writing_client(variant, slot)
            original = read_original(failure.results, failure.sample, record, failure.fault, client)
            changed = dict(_changes(variant, failure.fault, folder))
            rewriter = Rewriter(client.tokenizer, saved.salt)
            sender = Sender(case, variant, failure.fault, original, rewriter, changed, slot, folder)
            sender.start_s = record.start.startup_s or 0
            sender.late_s = case.policy.linger_s if record.crash and record.crash.requests is None else 0
            options = list(dict.fromkeys(flags_in(case.target.args)))
            search = Search(original.requests, original.moments, options, list(changed))
            progress.note(
                f"{case.id}: {counted(len(original.calls), 'request')} to shrink, for {failure.fault}"
            )
            journal = _Journal(folder, saved, search, sender, deadline, progress)
            ending = follow(search.plan(), journal.tried)
        finally:
            cache.release()
        slot.stop()
        if ending == "does_not_reproduce":  # asking again means trying again
            (folder / _Journal.FILE).unlink(missing_ok=True)
        elif ending == "shrunk":
            shutil.rmtree(folder / "starts", ignore_errors=True)
        blank = Shrunk(
            case=case.id,
            start=record.start.id,
            fault=failure.fault,
            outcome=ending,
            original_requests=len(original.calls),
            next_steps=[_next_step(ending, journal.needed_s / 60, max_minutes, folder)]
            if ending != "shrunk"
            else [],
        )
        into = into or folder_for(failure.results, case.id)
        salted = client.dialect_for(case.workload).takes_salt
        files = Files(into, folder, salted, case.workload.deadlines.progress_s)
        answer = write_answer(blank, search, sender, files, is_private=original.is_private)
    if journal.error:
        so_far = f"; the best case so far is in {into}" if answer.requests else ""
        raise RunnerError(journal.error.problem, journal.error.remedy + so_far) from journal.error
    return answer


def _next_step(ending: Ending, needed_minutes: float, max_minutes: float, folder: Path) -> str:
    if ending == "does_not_reproduce":
        why = "it may be rarer, or need the loads that came before it in its start"
        return f"{why}. The same command tries again; the logs are in {folder / 'starts'}"
    if needed_minutes > max_minutes / 2:
        return (
            f"the same command goes on from here, with --max-minutes well above {math.ceil(needed_minutes)}"
        )
    return "the same command goes on from here"


class _Quiet(Progress):
    """A search makes many starts, and says itself how far it is."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def advance(self, label: str, state: str, share: float | None = None, least_s: float = 0) -> None:
        if share is None:  # a pull or a start, which takes long
            self._progress.advance(label, state, share, least_s)


def _saved_in(folder: Path, *, fresh: bool) -> SavedTries:
    if fresh or not (folder / _Journal.FILE).exists():
        return SavedTries(salt=secrets.token_hex(16))
    return read_model(folder / _Journal.FILE, SavedTries, "saved shrinking")


class _Journal:
    """Hands the search its saved tries first, so that resuming is a replay."""

    FILE = "tries.json"

    def __init__(
        self,
        folder: Path,
        saved: SavedTries,
        search: Search,
        sender: Sender,
        deadline: float,
        progress: Progress,
    ) -> None:
        self._path, self._saved, self._tries = folder / self.FILE, saved, list(saved.tries)
        self._search, self._sender, self._deadline, self._progress = search, sender, deadline, progress
        self._said = ""
        self.needed_s = 0.0  # for the latest try
        self.error: RunnerError | None = None
        if saved.tries:
            progress.note(f"going on after {counted(len(saved.tries), 'saved load')}, unless --fresh")

    def tried(self, asked: Try) -> Tried | None:
        done, key, best = len(self._search.history), key_of(asked), self._search.best
        if done < len(self._tries) and self._tries[done].key == key:
            return self._tries[done]
        so_far = (
            f"{counted(len(best.lines), 'request')} with {', '.join(best.parts) or 'nothing'}; "
            if best
            else ""
        )
        if (state := f"  {so_far}now: {self._search.stage}") != self._said:
            self._progress.note(state)
            self._said = state
        self.needed_s = self._sender.seconds_for(asked)
        if time.monotonic() + self.needed_s > self._deadline:
            return None
        self._progress.advance("shrinking", f"load {done + 1}")
        try:
            tried = self._sender.send(asked)
        except RunnerError as error:  # the best case so far must still be written
            self.error = error
            return None
        self._tries[done:] = [tried.replace(key=key)]
        write_model(self._path, self._saved.model_copy(update={"tries": tuple(self._tries)}))
        return tried


def _build_again(record: Record, target: Target, progress: Progress) -> Build:
    build = record.start.provenance.build
    restored = restore(target, build, progress)
    if not restored and (build.digest or build.checkout):
        raise RunnerError(
            f"the build that failed, {build.label}, is no longer to be had", "run the case again"
        )
    return restored or build


def _writing_client(variant: Variant, slot: EngineSlot) -> EngineClient:
    """It sends nothing, so it needs no start."""
    site = runtime_of(*variant).site(Deployment(*variant, slot.weights_of(*variant)))
    return EngineClient(
        "", variant.target, site, slot.tokenizer_of(*variant), {}, lambda: False, probes=False
    )


def _changes(variant: Variant, fault: Fault, folder: Path) -> Iterator[tuple[str, Target]]:
    """The core dump, and each of the engine's usual switches that would change something."""
    target, engine = variant.target, ENGINES[variant.target.engine]
    if fault.name in _ON_A_DEVICE and target.hardware.accelerator == "nvidia":
        place = folder if target.on_this_host and not target.in_container else "/tmp"
        env = target.env | _CORE_DUMP | {"CUDA_COREDUMP_FILE": f"{place}/core_%h.%p.%t"}
        yield CORE_DUMP, target.replace(env=env)
    given = {*flags_in([*target.command, *target.args]), *target.env}
    for topic, (kind, text) in engine.switches_of(engine.version_of(*variant)).items():
        is_set = re.split("[ =]", text)[0] in given
        is_moot = topic == "graphs" and target.hardware.accelerator == "cpu"
        if is_moot or is_set != (kind == "without") or (target.start and kind == "env"):
            continue  # `start` need not pass a variable on
        change = Change(kind, text)
        with suppress(InputError):  # as where `start` takes no `{args}`
            engine.check(change.applied_to(target), ())
            yield change.name, change.applied_to(target)
