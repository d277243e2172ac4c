"""Which fault a red case has, and whether a later load showed the same one."""

from collections import Counter

import numpy as np

from tokendyno.common.errors import InputError, suggest
from tokendyno.data.evidence import Crash
from tokendyno.data.records import Record
from tokendyno.data.shrinking import Fault
from tokendyno.data.stress import gist_of
from tokendyno.data.verdicts import Sample
from tokendyno.engines.limits import sheds

LEAK, WRONG_ANSWERS = "memory_leak", "wrong_answers"
AFTER_A_SOAK = (LEAK, "left_running", "left_failing", "left_slower")
_FINDINGS = (WRONG_ANSWERS, "no_output", "impossible_token_count", *AFTER_A_SOAK)
_KINDS_OF_ANY_CAUSE = ("engine_death", "uncaught_exception")  # so their lines tell two apart


def chosen_fault(sample: Sample, record: Record, words: str | None) -> Fault:
    """The first that has the `words`: a crash, or else the rarest error, or else a finding."""
    faults = _faults_in(sample, record)
    if not faults:
        problem = (
            f"{record.case.id} has no crash, failed request, wrong answer or leak that a replay can show"
        )
        raise InputError(problem, "for any other fault, use `tokendyno bisect`")
    chosen = next((one for one in faults if (words or "").casefold() in str(one).casefold()), None)
    if not chosen:
        raise InputError(f"no fault has the words '{words}'; {suggest('', map(str, faults))}")
    return chosen


def _faults_in(sample: Sample, record: Record) -> list[Fault]:
    crashes = [Fault(kind="crash", name=crash.kind, message=crash.line)] if (crash := sample.crash) else []
    if sample.stress:
        errors = [error.message for error in sample.stress.of_kind("fault") if error.shows_in_a_replay]
    else:
        shed = {
            error
            for load in record.loads
            for at, error in load.info.errors.items()
            if sheds(error, load.info.error_kinds[at])
        }
        errors = [error for load in record.loads for error in load.info.errors.values()]
        counts = Counter(map(gist_of, errors))
        errors = list(
            {gist_of(error): error for error in errors if not error.startswith("never sent")}.values()
        )
        errors.sort(key=lambda error: (error in shed, counts[gist_of(error)]))
    findings = [one for one in sample.findings if one.fails and one.kind in _FINDINGS]
    return [
        *crashes,
        *(Fault(kind="error", name=gist_of(error), message=error) for error in errors),
        *(Fault(kind="finding", name=one.kind, message=one.message.partition("\n")[0]) for one in findings),
    ]


def _is_the_crash(fault: Fault, crash: Crash) -> bool:
    """A device reports its fault at whatever call comes next, so there only the kind counts."""
    same_line = crash.kind not in _KINDS_OF_ANY_CAUSE or gist_of(crash.line) == gist_of(fault.message)
    return crash.kind == fault.name and same_line


def message_of(fault: Fault, record: Record) -> str:
    """As a record that shows the fault words it. Empty where only a finding does."""
    if record.crash and fault.kind == "crash":
        return record.crash.line
    errors = (error for load in record.loads for error in load.info.errors.values())
    return next((error for error in errors if gist_of(error) == fault.name), "")


def requests_showing(fault: Fault, sample: Sample, record: Record) -> list[int] | None:
    """Of the record's last load, as far as they are known. None if it does not show the fault."""
    load = record.loads[-1] if record.loads else None
    if fault.kind == "crash":
        was_open = np.flatnonzero(~load.ok & ~np.isnan(load.sent)).tolist() if load else []
        return was_open if load and record.crash and _is_the_crash(fault, record.crash) else None
    if fault.kind == "error" and load:
        failed = [at for at, error in load.info.errors.items() if gist_of(error) == fault.name]
        invalid = map(gist_of, load.info.validity.invalid if load.info.validity else ())
        return failed if failed or fault.name in invalid else None
    return [] if any(one.fails and one.kind == fault.name for one in sample.findings) else None
