"""What a failed run's results say about a bisect: the case, the symptom and the two ends."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tokendyno.common.errors import InputError
from tokendyno.data.bisection import ANSWERS, CRASH
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Case
from tokendyno.data.store.results import read_record, read_summary
from tokendyno.data.verdicts import CaseResult, Outcome, Summary

_BISECTABLE = (Outcome.CRASHED, Outcome.REGRESSED, Outcome.FAILED)


@dataclass(frozen=True)
class Failure:
    case: Case
    matrix: str
    symptoms: tuple[str, ...]  # empty if the results do not say
    good: str | None
    bad: str | None
    starts: tuple[str, ...]


def read_failure(results: Path, case_id: str | None) -> Failure:
    """The named case, or else the worst."""
    summary = read_summary(results)
    result = _chosen(summary, case_id, results)
    if result.case is None:
        raise InputError(f"{results} does not say how {result.id} was run", "bisect without --from")
    good = _known_good(summary, result, results)
    bad = result.provenance.revision if result.provenance else None
    starts = tuple(sample.start for sample in result.samples)
    return Failure(
        result.case, summary.matrix, _symptoms(result), good.revision if good else None, bad, starts
    )


def _chosen(summary: Summary, case_id: str | None, results: Path) -> CaseResult:
    if case_id:
        return summary.case_named(case_id)
    if failed := [result for result in summary.cases if result.outcome in _BISECTABLE]:
        return min(failed, key=lambda result: result.outcome.rank)
    raise InputError(f"no case in {results} regressed, crashed or failed", "name one with --case")


def _symptoms(result: CaseResult) -> tuple[str, ...]:
    if any(sample.wrong_output for sample in result.candidate_samples):
        return (ANSWERS,)
    if result.crash or (result.outcome.red and any(sample.broken for sample in result.samples)):
        return (CRASH,)
    worse = [verdict.metric for verdict in result.verdicts if verdict.outcome is Outcome.REGRESSED]
    worse += [limit.metric for limit in result.limits if limit.outcome is Outcome.FAILED]
    return tuple(dict.fromkeys(worse))


def _known_good(summary: Summary, result: CaseResult, results: Path) -> Provenance | None:
    """The build that the case was judged against. A stability case has none, but its siblings do."""
    target = result.case and result.case.target.id
    for one in (result, *(other for other in summary.cases if other.case and other.case.target.id == target)):
        for sample in one.samples:
            if sample.arm == "reference" and sample.record:
                with suppress(InputError):  # a summary may travel without its records
                    reference = read_record(results, sample.record).start.provenance
                    if reference.revision:
                        return reference
        if one.baseline:
            return one.baseline.provenance
    return None
