"""What every format says first: how a run went, and in what order to read it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tokendyno.analysis.diagnosis.differences import changes_under_test
from tokendyno.analysis.gate.samples import breakage, disturbance
from tokendyno.common.formatting import first_few
from tokendyno.data.catalog import METRICS, format_change, format_value
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Sample, Summary, Values

Result = TypeVar("Result", CaseResult, ComparisonResult)

_NAMED_CASES = 5  # of those that share a remark
_NAMED_DIFFERENCES = 4  # in a remark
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
    found = Counter(result.outcome for result in summary.results)
    known = Counter(result.outcome for result in summary.results if result.excused)
    found[Outcome.FAILED] += len(summary.failed_tests)
    texts = {one: f"{found[one]:,} {_COUNTED.get(one, one)}" for one in Outcome if found[one]}
    return texts | {one: f"{texts[one]} ({count:,} known)" for one, count in known.items()}


def tally(summary: Summary) -> str:
    return ", ".join(counts(summary).values()) or "no case was run"


def needing_attention(results: Iterable[Result]) -> list[Result]:
    chosen = (result for result in results if result.outcome.red or result.outcome.undecided)
    return sorted(chosen, key=lambda result: (result.excused, result.outcome.rank))


def by_headline(results: Iterable[CaseResult]) -> dict[tuple[str, ...], list[CaseResult]]:
    """The worst first, in one table for each set of columns."""
    tables: dict[tuple[str, ...], list[CaseResult]] = defaultdict(list)
    for result in sorted(results, key=lambda result: result.outcome.rank):
        tables[result.headline].append(result)
    return tables


def is_red(result: CaseResult | ComparisonResult) -> bool:
    return result.outcome.red and not result.excused


def worth_describing(result: CaseResult) -> bool:
    """Every format gives these cases in full. Of the others it gives a row, and their `remarks`."""
    has_news = result.findings or result.known or any(sample.stress for sample in result.samples)
    has_lost = any(verdict.is_small_loss for verdict in result.verdicts)
    return result.outcome not in (Outcome.PASS, Outcome.SKIPPED) or bool(has_news) or has_lost


def notable(summary: Summary) -> list[CaseResult]:
    """The green cases that are worth describing."""
    green = (one for one in summary.cases if not (one.outcome.red or one.outcome.undecided))
    return [result for result in green if worth_describing(result)]


def remarks(summary: Summary) -> list[str]:
    """Why cases were skipped, and what changed for those that passed and their caveats, each once."""
    cases: dict[str, list[str]] = defaultdict(list)
    for result in summary.cases:
        if not worth_describing(result):
            for remark in (*_upgrade(result), *result.caveats):
                cases[remark].append(result.id)
    lines = [f"{named(ids)}: {remark}" for remark, ids in cases.items()]
    skips = Counter(one.reason for one in summary.results if one.outcome is Outcome.SKIPPED and one.reason)
    return [*lines, *(f"{count} skipped: {reason}" for reason, count in skips.items())]


def set_against(result: CaseResult) -> str:
    """What a changed build or setting was judged against. Empty where nobody has changed anything."""
    if result.against:
        return "the target's `reference`" if result.against == "reference" else result.against
    baseline, ran = result.baseline, result.provenance
    if not (baseline and ran and result.differences and changes_under_test(baseline.provenance, ran)):
        return ""
    return f"the baseline of {max(start.at for start in baseline.level_starts):%Y-%m-%d}"


def _upgrade(result: CaseResult) -> list[str]:
    against = result.outcome is Outcome.PASS and result.verdicts and set_against(result)
    if not against:
        return []
    differences = first_few(result.differences, " in summary.json", most=_NAMED_DIFFERENCES)
    return [f"passed against {against}; differs: {'; '.join(differences) or 'nothing that was seen'}"]


def named(ids: Sequence[str]) -> str:
    rest = len(ids) - _NAMED_CASES
    return ", ".join(ids[:_NAMED_CASES]) + (f" and {rest} more" if rest > 0 else "")


def gated_metrics(result: CaseResult) -> list[str]:
    names = result.case.policy.metrics if result.case else result.headline
    return [name for name in names if name in METRICS]


def gated_in(summary: Summary) -> set[str]:
    """All that a report, an issue or a bisect wants of the history."""
    claimed = {one.comparison.metric for one in summary.comparisons}
    return {
        *claimed,
        *(name for result in summary.cases for name in (*result.headline, *gated_metrics(result))),
    }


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
    if result.crash:
        return result.metrics.get(metric), None
    for verdict in result.verdicts:
        if verdict.metric == metric and verdict.change is not None:
            return verdict.value, verdict.change
    judged = [one.value for one in result.verdicts if one.metric == metric]
    judged += [one.value for one in result.limits if one.metric == metric]
    return next((value for value in judged if value is not None), result.metrics.get(metric)), None


def direction(result: CaseResult, metric: str) -> str:
    """Worse or better, where the gate found a change. Empty where it may be noise."""
    found = (Outcome.REGRESSED, Outcome.IMPROVED, Outcome.ENVIRONMENT_SHIFTED)
    for one in result.verdicts:
        if one.metric == metric and one.change and (one.outcome in found or one.proved):
            return "better" if (one.change > 0) == METRICS[metric].higher_is_better else "worse"
    return ""


def shown_values(result: CaseResult) -> Values:
    """One value for each metric, wherever a report shows it. A verdict rests on a mean, not the median."""
    return {metric: value_and_change(result, metric)[0] for metric in result.metrics}


def why_set_aside(sample: Sample) -> str:
    """Empty for a start that counts. One of the candidate's that broke is the verdict itself."""
    if sample.broken:
        return breakage(sample)[1] if sample.arm == "reference" else ""
    return disturbance(sample)


def cell(result: CaseResult, metric: str) -> str:
    value, change = value_and_change(result, metric)
    return format_value(metric, value) + ("" if change is None else f" ({format_change(metric, change)})")
