"""Carries out the search's tries, each as a replay. The engine lives on for as long as it shows no fault."""

import hashlib
import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tokendyno.analysis.sample import assess
from tokendyno.common.errors import DynoError, RunnerError
from tokendyno.data.records import Record
from tokendyno.data.shrinking import Fault, Tried
from tokendyno.data.specs import Case, Target
from tokendyno.data.store.files import write_bytes
from tokendyno.data.timings import Timings
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.engines.limits import sheds
from tokendyno.engines.options import without
from tokendyno.jobs.run.engine_slot import EngineSlot
from tokendyno.jobs.run.variants import Variant
from tokendyno.jobs.shrink.fault import AFTER_A_SOAK, LEAK, WRONG_ANSWERS, message_of, requests_showing
from tokendyno.jobs.shrink.original import Original
from tokendyno.jobs.shrink.parts import Rewriter
from tokendyno.jobs.shrink.search import CORE_DUMP, Load, Try, times_of

_LEAK_SOAK_S = 10  # a tenth of it is the first look for a leak


class Sender:
    def __init__(
        self,
        case: Case,
        variant: Variant,
        fault: Fault,
        original: Original,
        rewriter: Rewriter,
        changed: Mapping[str, Target],
        slot: EngineSlot,
        folder: Path,
    ) -> None:
        """`changed` has the target of each change that may be asked for."""
        self._case, self._variant, self._fault, self._original = case, variant, fault, original
        self._rewriter, self._changed, self._slot, self._folder = rewriter, changed, slot, folder
        self._live: Target | None = None
        self._had: set[Load] = set()  # by the live engine
        self.start_s = 0.0  # the latest start's
        self.late_s = 0.0  # for which an idle engine is watched after each load

    def lines_of(self, load: Load) -> dict[int, dict[str, Any]]:
        """Of its replay, in the order of their times."""
        requests, calls = self._original.requests, self._original.calls
        lines = {}
        for line, at_s in sorted(times_of(load, requests).items(), key=lambda item: item[1]):
            parts = {part for part in requests[line].parts if (line, part) not in load.kept}
            call = self._rewriter.without(calls[line], parts, line, load)
            lines[line] = {
                "timestamp": round(1e3 * at_s, 1),
                "url": call.path,
                "body": call.body,
                "as_is": True,
            }
            lines[line] |= {"reader": call.reader.written()} if call.reader else {}
        return lines

    def seconds_for(self, asked: Try) -> float:
        """As it took in the load that failed, with a start if it needs one."""
        requests, times = self._original.requests, times_of(asked.load, self._original.requests)
        seconds = max(at_s + requests[line].ended_s - requests[line].at_s for line, at_s in times.items())
        return seconds + self.late_s + (0 if self._can_take(asked) else self.start_s)

    def _can_take(self, asked: Try) -> bool:
        """The live engine."""
        return self.target_of(asked) == self._live and not (asked.fresh and self._had - {asked.load})

    def target_of(self, asked: Try) -> Target:
        target = self._changed[asked.change] if asked.change else self._variant.target
        return target.replace(args=without(target.args, " ".join(asked.without)))

    def send(self, asked: Try) -> Tried:
        if not self._can_take(asked):
            self._stop()
        lines = self.lines_of(asked.load)
        replay = self._folder / f"{key_of(Try(asked.load))}.jsonl"  # a recording is known by its path
        write_bytes(replay, as_jsonl(lines))
        span_s = max(line["timestamp"] for line in lines.values()) / 1e3
        try:
            return self._send(
                self._case_for(self.target_of(asked), replay, span_s, len(lines)), asked, list(lines)
            )
        except DynoError as error:
            if not (asked.without or asked.change):
                raise
            self._stop()
            return Tried(trouble=f"no start: {error.problem}")
        finally:
            replay.unlink(missing_ok=True)

    def _case_for(self, target: Target, replay: Path, span_s: float, requests: int) -> Case:
        workload = Workload(replay=replay, stability=True, deadlines=self._case.workload.deadlines)
        if self._fault.name == LEAK:
            workload = workload.replace(duration_s=_LEAK_SOAK_S, concurrency=requests)
        elif self._fault.name in AFTER_A_SOAK:
            workload = workload.replace(duration_s=span_s + 0.1, concurrency=requests)
        policy = self._case.policy.replace(answers=self._fault.name == WRONG_ANSWERS, linger_s=0)
        return self._case.replace(target=target, workload=workload, policy=policy)

    def _send(self, case: Case, asked: Try, lines: list[int]) -> Tried:
        began, is_new = time.monotonic(), not self._live
        ENGINES[case.target.engine].check(case.target, ())
        start = self._slot.serve(case.target, self._variant.build)
        if start.failure:
            log = self._folder / (start.info.log or "")
            raise RunnerError(
                f"{start.failure.headline} (log: {log})",
                "see that the engine starts; the same command then goes on",
            )
        self._live, ready = case.target, time.monotonic()
        self.start_s = ready - began if is_new else self.start_s
        record = self._slot.measure(case, self._variant.build)
        if not record.crash:
            start.look(self.late_s)
            record = record.replace(crash=start.late_crash)
        showing = requests_showing(self._fault, assess(record), record)
        if asked.change == CORE_DUMP and record.crash and record.loads:  # it ends in other words then
            showing = []
        tried = Tried(
            shown=showing is not None,
            alone=not self._had - {asked.load},
            seconds=time.monotonic() - ready,
            starts=is_new,
            start_s=self.start_s,
            trouble="" if showing is not None else _trouble(record, asked),
        )
        self._had.add(asked.load)
        if tried.shown or record.crash:  # after a fault that it lived through, nothing that it does counts
            self._stop()
        if showing is None:
            return tried
        return tried.replace(
            failing=sorted({lines[at % len(lines)] for at in showing}),
            streams=_most_open(record.loads[-1]),
            message=message_of(self._fault, record),
            crash=record.crash if self._fault.kind == "crash" else None,
            provenance=record.start.provenance,
        )

    def _stop(self) -> None:
        self._slot.skip_lingering()
        self._slot.stop()
        self._live, self._had = None, set()


def key_of(asked: Try) -> str:
    load = asked.load._replace(kept=sorted(asked.load.kept))  # type: ignore[arg-type]
    return hashlib.sha256(json.dumps(asked._replace(load=load)).encode()).hexdigest()[:16]


def as_jsonl(lines: Mapping[int, Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines.values()).encode()


def _trouble(record: Record, asked: Try) -> str:
    """A switch is no way round if the engine then refuses what it takes to show the fault."""
    if record.crash:
        return record.crash.headline
    load = record.loads[-1]
    errors = [error for at, error in load.info.errors.items() if not sheds(error, load.info.error_kinds[at])]
    return errors[0] if errors and (asked.change or len(errors) == load.ok.size) else ""


def _most_open(load: Timings) -> int:
    """One whose end is not known stays open."""
    sent = ~np.isnan(load.sent)
    ends = np.sort(np.where(load.ok & ~np.isnan(load.last), load.last, math.inf)[sent])
    begins = np.sort(load.sent[sent])
    return int(max(np.arange(1, begins.size + 1) - np.searchsorted(ends, begins), default=0))
