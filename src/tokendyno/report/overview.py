"""What every format says first: how a run went, and in what order to read it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tokendyno.data.catalog import GATED_BY_DEFAULT, METRICS, format_change, format_value
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Summary

Result = TypeVar("Result", CaseResult, ComparisonResult)

_NAMED_CASES = 5  # of those that share a remark
UNFINISHED = "This run did not finish: cases may be missing."
EARLIER = "Other cases, from earlier runs in this folder"
# A shape for each outcome, so that none is told by colour alone.
MARKS = {
    Outcome.CRASHED: "✕",
    Outcome.REGRESSED: "▼",
    Outcome.FAILED: "■",
    Outcome.ERROR: "!",
    Outcome.ENVIRONMENT_SHIFTED: "≈",
    Outcome.INCONCLUSIVE: "?",
    Outcome.INCOMPARABLE: "≠",
    Outcome.NO_BASELINE: "○",
    Outcome.IMPROVED: "▲",
    Outcome.ACCEPTED: "+",
    Outcome.PASS: "✓",
    Outcome.SKIPPED: "·",
}
_COUNTED = {
    Outcome.ERROR: "ended in an error",
    Outcome.ENVIRONMENT_SHIFTED: "in a shifted environment",
    Outcome.NO_BASELINE: "without a baseline",
    Outcome.PASS: "passed",
}


def words(name: str) -> str:
    """Of an outcome, or the kind of a finding."""
    return name.replace("_", " ")


def counts(summary: Summary) -> dict[Outcome, str]:
    """Such as "1 regressed", for cases and comparisons together, the worst first."""
    found = Counter([*(r.outcome for r in summary.cases), *(r.outcome for r in summary.comparisons)])
    found[Outcome.FAILED] += len(summary.failed_tests)
    return {o: f"{found[o]:,} {_COUNTED.get(o, o)}" for o in Outcome if found[o]}


def tally(summary: Summary) -> str:
    return ", ".join(counts(summary).values()) or "no case was run"


def needing_attention(results: Iterable[Result]) -> list[Result]:
    chosen = (result for result in results if result.outcome.red or result.outcome.undecided)
    return sorted(chosen, key=lambda result: result.outcome.rank)


def worth_describing(result: CaseResult) -> bool:
    """Every format gives these cases in full. Of the others it gives a row, and their `remarks`."""
    return result.outcome not in (Outcome.PASS, Outcome.SKIPPED) or bool(result.findings)


def notable(summary: Summary) -> list[CaseResult]:
    """The green cases that are worth describing."""
    green = (one for one in summary.cases if not (one.outcome.red or one.outcome.undecided))
    return [result for result in green if worth_describing(result)]


def remarks(summary: Summary) -> list[str]:
    """Why cases were skipped, and the caveats of those that passed, each once."""
    cases: dict[str, list[str]] = defaultdict(list)
    for result in summary.cases:
        if not worth_describing(result):
            for caveat in result.caveats:
                cases[caveat].append(result.id)
    lines = [f"{_named(ids)}: {caveat}" for caveat, ids in cases.items()]
    results: list[CaseResult | ComparisonResult] = [*summary.cases, *summary.comparisons]
    skips = Counter(one.reason for one in results if one.outcome is Outcome.SKIPPED and one.reason)
    return [*lines, *(f"{count} skipped: {reason}" for reason, count in skips.items())]


def _named(ids: Sequence[str]) -> str:
    rest = len(ids) - _NAMED_CASES
    return ", ".join(ids[:_NAMED_CASES]) + (f" and {rest} more" if rest > 0 else "")


def gated_metrics(result: CaseResult) -> list[str]:
    names = result.case.policy.metrics if result.case else GATED_BY_DEFAULT
    return [name for name in names if name in METRICS]


def deciding_metrics(result: CaseResult) -> list[str]:
    """Those that made the outcome other than a plain pass."""
    notable = (Outcome.INCONCLUSIVE, Outcome.ENVIRONMENT_SHIFTED, Outcome.IMPROVED)
    if not (result.outcome.red or result.outcome in notable):
        return []
    judged = [(verdict.metric, verdict.outcome) for verdict in result.verdicts]
    judged += [(limit.metric, limit.outcome) for limit in result.limits]
    return [metric for metric, outcome in judged if outcome is result.outcome and metric in METRICS]


def value_and_change(result: CaseResult, metric: str) -> tuple[float | None, float | None]:
    """A change is shown only beside the very value that it was worked out from."""
    for verdict in () if result.crash else result.verdicts:
        if verdict.metric == metric and verdict.change is not None:
            return verdict.value, verdict.change
    return result.metrics.get(metric), None


def cell(result: CaseResult, metric: str) -> str:
    value, change = value_and_change(result, metric)
    return format_value(metric, value) + ("" if change is None else f" ({format_change(metric, change)})")
