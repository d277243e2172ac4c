"""Runs an engine's own batch benchmark as a case."""

import time

from tokendyno.data.evidence import Crash
from tokendyno.data.launch import OfflineCommand
from tokendyno.data.progress import Progress
from tokendyno.data.records import Record
from tokendyno.data.specs import Case
from tokendyno.engines import ENGINES
from tokendyno.logs.crashes import crash_of
from tokendyno.logs.lines import read_lines
from tokendyno.measuring.autopsy import logged_crash, root_cause
from tokendyno.measuring.berth import Berth
from tokendyno.runtimes.packages import installed_packages
from tokendyno.runtimes.server import Server
from tokendyno.store.files import write_text

_RESULT_BYTES = 1 << 20  # the result stands at the end of the log


def measure_alone(berth: Berth, case: Case, benchmark: OfflineCommand, progress: Progress) -> Record:
    """For a benchmark that loads the model itself."""
    server = berth.launch(benchmark.command)
    packages = installed_packages(server)
    limit_s = berth.target.startup_timeout_s + case.workload.deadlines.total_s
    while (
        not (ending := server.ending(wait_s=0.5)) and (waited := time.time() - server.launched_at) < limit_s
    ):
        progress.advance(f"{case.workload_name}: offline benchmark, seconds", waited)
    berth.learn({}, packages)
    if not ending or ending.status:
        crash = root_cause(logged_crash(server.log), ending, symptom=_overdue(limit_s))
        return Record(case=case, start=berth.start, crash=crash and berth.with_tail(crash))
    output = "\n".join(read_lines(server.log, max(0, server.log.stat().st_size - _RESULT_BYTES)))
    return _record(berth, case, output)


def measure_beside(berth: Berth, server: Server, case: Case, benchmark: OfflineCommand) -> Record:
    """For a benchmark that drives the live engine's model from inside its container."""
    from tokendyno.runtimes.terminal import run_in_terminal

    offset, limit_s = server.log.stat().st_size, case.workload.deadlines.total_s
    output = run_in_terminal(server, benchmark.command, benchmark.quit_after, limit_s)
    if output is not None:
        write_text(server.log.with_name(f"{case.workload_name}.log"), output)
    symptom = _overdue(limit_s) if output is None else None
    if crash := root_cause(logged_crash(server.log, offset), server.ending(), symptom=symptom):
        return Record(case=case, start=berth.start, crash=berth.with_tail(crash))
    return _record(berth, case, output or "")


def _overdue(limit_s: float) -> Crash:
    return crash_of("hang", f"the offline benchmark gave no result in {limit_s:g} s")


def _record(berth: Berth, case: Case, output: str) -> Record:
    if result := ENGINES[berth.target.engine].read_offline(output, case.workload):
        return Record(case=case, start=berth.start, offline=result)
    crash = Crash(
        kind="no_result", line="the offline benchmark ended without a result", remedy="read its log"
    )
    return Record(case=case, start=berth.start, crash=berth.with_tail(crash))
