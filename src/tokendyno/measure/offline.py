"""Runs an engine's own batch benchmark as a case."""

import time

from tokendyno.common.formatting import duration
from tokendyno.common.progress import Progress
from tokendyno.data.answers import Answers
from tokendyno.data.evidence import Crash, Evidence
from tokendyno.data.launch import OfflineCommand
from tokendyno.data.records import Record, StartInfo
from tokendyno.data.specs import Case
from tokendyno.data.store.files import write_text
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.crashes import crash_of
from tokendyno.engines.logs.lines import read_lines
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.monitor.sampler import Sampler
from tokendyno.measure.start import Start
from tokendyno.measure.start_info import PendingStart
from tokendyno.measure.watch import Watch

_RESULT_BYTES = 1 << 20  # the result stands at the end of the log


def measure_alone(pending: PendingStart, case: Case, progress: Progress) -> Record:
    """For a benchmark that loads the model itself."""
    deployment, log = pending.deployment, pending.log
    runtime = runtime_of(deployment.target, deployment.build)
    limit_s = case.target.startup_timeout_s + case.workload.deadlines.total_s
    with runtime.start(deployment, log, progress, case.workload) as server, _sampler(case, server) as sampler:
        began, packages = time.monotonic(), server.packages()
        sampler.begin()
        while not server.ending(wait_s=0.5) and time.monotonic() - began < limit_s:
            progress.advance(f"{case.workload_name}: offline benchmark", duration(time.monotonic() - began))
        watch, ending = Watch(server), server.ending()
        if ending and not ending.status:
            crash = watch.fatal_line()
        else:
            crash = watch.crash(None if ending else _overdue(limit_s))
        output = "\n".join(read_lines(log, max(0, log.stat().st_size - _RESULT_BYTES)))
        return _record(case, pending.info(server, {}, packages), watch, sampler, output, crash)


def measure_beside(start: Start, case: Case, benchmark: OfflineCommand) -> Record:
    """For a benchmark that drives the live engine's model from inside its container."""
    server, log, limit_s = start.server, start.server.log, case.workload.deadlines.total_s
    assert log
    with _sampler(case, server) as sampler:
        sampler.begin()
        output = server.run_in_terminal(benchmark.command, benchmark.quit_after, limit_s)
        write_text(log.with_name(f"{case.workload_name}.log"), output or "")
        crash = start.watch.crash(_overdue(limit_s) if output is None else None)
        return start.noted(_record(case, start.info, start.watch, sampler, output or "", crash))


def _sampler(case: Case, server: Server) -> Sampler:
    """A throttled device must disqualify an offline start too."""
    target = case.target
    return Sampler(server.url, target.engine, target.hardware.accelerator, server.watched_devices, None)


def _overdue(limit_s: float) -> Crash:
    return crash_of("hang", f"the offline benchmark gave no result in {limit_s:g} s")


def _record(
    case: Case, info: StartInfo, watch: Watch, sampler: Sampler, output: str, crash: Crash | None
) -> Record:
    result = None if crash else ENGINES[case.target.engine].read_offline(output, case.workload)
    if not (crash or result):
        line = "the offline benchmark ended without a result"
        crash = watch.with_log_tail(Crash(kind="no_result", line=line, remedy="read its log"))
    evidence = Evidence(devices=sampler.end().devices)
    crash = watch.with_device_faults(crash, evidence)
    answers = Answers(unasked="an offline benchmark takes no questions") if case.policy.answers else None
    return Record(case=case, start=info, offline=result, evidence=evidence, crash=crash, answers=answers)
