"""Shares one live start among the cases and tests that want it, and saves their records."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

from tokenizers import Tokenizer

from tokendyno.analysis.roofline.expectation import fit_warning
from tokendyno.analysis.sample import assess
from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash
from tokendyno.data.launch import Build
from tokendyno.data.records import Arm, Record, StartInfo
from tokendyno.data.specs import Case, Target
from tokendyno.data.store.results import write_record
from tokendyno.engines import ENGINES
from tokendyno.launch.builds.recipes import with_checkout
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Deployment
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.offline import measure_alone, measure_beside
from tokendyno.measure.start import Start, start_engine
from tokendyno.measure.start_info import PendingStart


class LateCrash(NamedTuple):
    """One that came after a start's last load."""

    start: StartInfo
    crash: Crash
    record: Record | None  # the start's last, now with the crash


class EngineSlot:
    """Holds at most one start, so that the next never begins beside the last. A `with` block ends it."""

    def __init__(self, results: Path, progress: Progress) -> None:
        self._results, self._progress = results, progress
        self.label = ""  # which variant it holds, for progress
        self._held = ExitStack()
        self._start: Start | None = None
        self._last_record: Record | None = None  # of the live start
        self._late: list[LateCrash] = []
        self._holds: tuple[Target, Build, Arm] | None = None
        # Resolved once, so that a push to the Hub cannot change the model between two starts.
        self._weights: dict[tuple[object, ...], Weights] = {}
        self._tokenizers: dict[tuple[str, str | None], Tokenizer] = {}
        self._logprobs_crashes: list[tuple[Target, Build, str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def sibling(self, label: str = "") -> "EngineSlot":
        """An empty slot, with the same weights and tokenizers, and the same builds to ask by text."""
        slot = EngineSlot(self._results, self._progress)
        slot._weights, slot._tokenizers = self._weights, self._tokenizers
        slot._logprobs_crashes = self._logprobs_crashes
        slot.label = label
        return slot

    @property
    def live(self) -> Start:
        assert self._start
        return self._start

    def skip_lingering(self) -> None:
        if self._start:
            self._start.linger_s = 0

    def stop(self) -> None:
        start, record = self._start, self._last_record
        self._start = self._last_record = None
        self._held.__exit__(*sys.exc_info())  # told of an interrupt, a lease does not wait for its devices
        if start and start.late_crash:
            self._progress.note(f"  afterwards: {start.late_crash.headline}")
            record = record and record.replace(crash=start.late_crash)
            self._late.append(LateCrash(start.info, start.late_crash, record))
            if record:
                with suppress(RunnerError):  # on a full disk the verdict still tells
                    write_record(self._results, record)

    def look(self) -> Crash | None:
        """Ends the live start if it has crashed since its last load."""
        if not self._start or self._start.failure:
            return None
        self._start.look()
        crash = self._start.late_crash
        if crash:
            self.stop()
        return crash

    def take_late_crashes(self, target: Target | None = None) -> list[LateCrash]:
        """Of the starts that have ended, or only of one target's, and each only once."""
        taken = [late for late in self._late if not target or late.start.provenance.target.id == target.id]
        self._late = [late for late in self._late if late not in taken]
        return taken

    def serve(
        self,
        target: Target,
        build: Build,
        arm: Arm = "candidate",
        *,
        side_by_side: bool = False,
        meanwhile: Callable[[], object] | None = None,
    ) -> Start:
        """The live start, made if need be. A failed one is remembered until `stop`, not tried again."""
        if self._start is None or self._holds != (target, build, arm):
            self.stop()
            tokenizer = self.tokenizer_of(target, build)
            pending = self._announce(target, build, arm, side_by_side=side_by_side)
            start = start_engine(pending, tokenizer, self._progress, meanwhile)
            self._start, self._holds = self._held.enter_context(start), (target, build, arm)
            for fragile_target, fragile_build, crash in self._logprobs_crashes:
                if (fragile_target, fragile_build) == (target, build):
                    self._start.ask_by_text(crash)
        return self._start

    def retries_by_text(self, record: Record) -> bool:
        """True if log-probabilities killed the live start. That is then ended, and the next asks for none."""
        start = self._start
        if not (start and self._holds and record.crash and start.died_of_logprobs(record)):
            return False
        target, build, _ = self._holds
        if not runtime_of(target, build).launches:
            return False
        crash = record.crash.headline + (f"\n  log: {record.start.log}" if record.start.log else "")
        self._logprobs_crashes.append((target, build, crash))
        self._progress.note(f"  died when asked for log-probabilities, so it is asked by text: {crash}")
        self.stop()
        return True

    def measure(self, case: Case, build: Build, arm: Arm = "candidate", seed: str | None = None) -> Record:
        """A case's first round. The record is on disk when this returns."""
        return self._saved(lambda: self._record(case, build, arm, seed))

    def repeat(self, blank: Record, seed: str) -> Record:
        """A further round in the live start."""
        return self._saved(lambda: self.live.checked(self.live.send(blank, seed=seed)))

    def _saved(self, measure: Callable[[], Record]) -> Record:
        try:
            record = measure()
        except BaseException:
            self.stop()
            raise
        self.save(record)
        if record.crash and record.crash.runner_fault:
            log = self._results / (record.start.log or "")
            raise RunnerError(f"{record.crash.headline} (log: {log})", record.crash.remedy)
        return record

    def save(self, record: Record) -> Record:
        """After a crash, the next case gets a fresh engine."""
        if self._start and self._start.info.id == record.start.id:
            self._last_record = record
        if record.crash and self._start and not self._start.failure:
            self.stop()
        try:
            write_record(self._results, record)
        except RunnerError:
            headline = assess(record).headline(record.case.workload.headline)
            self._progress.note(f"  {record.case.workload_name}, not saved: {headline}")
            raise
        return record

    def _record(self, case: Case, build: Build, arm: Arm, seed: str | None) -> Record:
        target = case.target
        if not case.workload.offline:
            record = self.serve(target, build, arm).measure(case, seed)
            return self._record(case, build, arm, seed) if self.retries_by_text(record) else record
        site = runtime_of(target, build).site(Deployment(target, build, self.weights_of(target, build)))
        benchmark = ENGINES[target.engine].offline(target, site, case.workload)
        if not benchmark.beside_server:
            self.stop()
            return measure_alone(self._announce(target, build, arm), case, self._progress)
        start = self.serve(target, build, arm)
        if start.failure:
            return start.measure(case)
        with self:  # the benchmark clears the cache under the server's feet
            return measure_beside(start, case, benchmark)

    def _announce(
        self, target: Target, build: Build, arm: Arm, *, side_by_side: bool = False
    ) -> PendingStart:
        runtime, weights = runtime_of(target, build), self.weights_of(target, build)
        what = f"starting {target.engine}" if runtime.launches else "connecting"
        which = ["reference"] if arm == "reference" else []
        if build != Build():
            which.append(build.label)
        if self.label:
            which.append(self.label)
        if side_by_side:
            which.append("side by side")
        what += f" ({', '.join(which)})" if which else ""
        self._progress.note(", ".join(filter(None, (f"{target.id}: {what}", self._progress.stage))))
        if warning := fit_warning(target, weights.info, runtime.devices(target)[: target.devices]):
            self._progress.warn(warning)
        return PendingStart(Deployment(target, build, weights), arm, self._results, side_by_side=side_by_side)

    def weights_of(self, target: Target, build: Build) -> Weights:
        runtime, model = runtime_of(target, build), with_checkout(target.model, target, build)
        engine = ENGINES[target.engine]
        files = (target.model_file, engine.weight_patterns(target), *engine.other_models(target))
        key = (runtime, target.hardware.kubernetes, model, target.revision, files)
        if key not in self._weights:
            self._weights[key] = runtime.weights(target.replace(model=model), self._progress)
        return self._weights[key]

    def tokenizer_of(self, target: Target, build: Build) -> Tokenizer:
        name = with_checkout(target.tokenizer or target.model, target, build)
        key = (name, None if target.tokenizer else self.weights_of(target, build).revision)
        if key not in self._tokenizers:
            try:
                self._tokenizers[key] = open_tokenizer(*key)
            except InputError as error:
                remedy = f"set `tokenizer` of {target.name} to a Hub model or a tokenizer.json"
                raise InputError(error.problem, remedy) from error
        return self._tokenizers[key]
