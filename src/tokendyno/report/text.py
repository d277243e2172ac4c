"""Verdicts as plain text, for a terminal, a CI log or a test failure."""

from collections.abc import Iterator, Sequence

from tokendyno.common.formatting import counted, first_few
from tokendyno.data.catalog import COST, format_change, format_value, label
from tokendyno.data.evidence import Crash
from tokendyno.data.verdicts import (
    CaseResult,
    ComparisonResult,
    FailedTest,
    Finding,
    LimitVerdict,
    MetricVerdict,
    Outcome,
    Summary,
)
from tokendyno.report.overview import by_headline, cell, remarks, set_against, tally
from tokendyno.report.profile_rows import profile_rows
from tokendyno.report.stress import stress_rows

Row = tuple[str, str]

_LABEL_WIDTH = 17
_SHOWN_FINDINGS = 3
_UNEXPLAINED = ("engine_death", "hang", "uncaught_exception")  # by their one line


def describe(result: CaseResult) -> str:
    """What happened to a case, the evidence, and what to do next."""
    return block(result.outcome, result.id, case_rows(result))


def describe_comparison(result: ComparisonResult) -> str:
    return block(result.outcome, result.comparison.name, comparison_rows(result))


def describe_test(test: FailedTest) -> str:
    return block(Outcome.FAILED, test.id, [("why", test.message)])


def comparison_rows(result: ComparisonResult) -> list[Row]:
    claim = result.comparison
    wanted = "no worse than" if claim.times == 1 else f"at least {claim.times:g} times as good as"
    rows = [("claim", f"{claim.case} is {wanted} {claim.against}")]
    if result.value is not None:
        values = [format_value(claim.metric, value) for value in (result.value, result.against_value)]
        text = " against ".join(values)
        if result.times is not None and result.interval:
            low, high = result.interval
            evidence = f"{counted(result.starts, 'start')}, tolerance {_percent(claim.tolerance)}"
            text += f"   {result.times:.2f} times as good  (95%: {low:.2f} to {high:.2f}, {evidence})"
        rows.append((label(claim.metric), text))
    rows.append(("known", f"not red while {claim.case} is known" if result.excused else ""))
    return [*rows, ("why", result.reason), *(("note", note) for note in result.notes)]


def block(outcome: str, name: str, rows: Sequence[Row]) -> str:
    """A row with no text is left out."""
    lines = [f"{outcome.upper()}  {name}"]
    for heading, text in rows:
        for number, line in enumerate(text.splitlines()):
            lines.append(f"  {'' if number else heading:<{_LABEL_WIDTH}} {line}".rstrip())
    return "\n".join(lines)


def case_rows(result: CaseResult) -> list[Row]:
    """Headings and texts, for other formats to lay out in their own way."""
    return [row for row in _case_rows(result) if row[1]]


def _case_rows(result: CaseResult) -> Iterator[Row]:
    fault = next((finding for finding in result.findings if finding.message.startswith(result.reason)), None)
    fault = fault if fault and fault.fails and result.reason else None
    yield "why", _finding(fault) if fault else result.reason
    if result.known:
        yield "known", f"{result.known.why}\n{result.known.note}"
    if result.crash:
        yield from crash_rows(result.crash)
    else:
        yield from ((label(verdict.metric), _metric(verdict)) for verdict in result.verdicts)
        yield from ((label(limit.metric), limit_text(limit)) for limit in result.limits)
        if COST not in (one.metric for one in result.verdicts) and (cost := result.metrics.get(COST)):
            yield "cost", f"{format_value(COST, cost)} for a million tokens"
        yield "answers", result.answers_checked
    yield from stress_rows(result)
    if result.outcome in (Outcome.PASS, Outcome.IMPROVED) and result.verdicts:
        yield "against", set_against(result)
    differences = first_few(result.differences, " in summary.json")
    short = "; ".join(differences)
    yield "differs", short if len(short) <= 100 else "\n".join(differences)
    yield from profile_rows(result.profiles)
    others = [finding for finding in result.findings if finding is not fault]
    yield from (("finding", _finding(finding)) for finding in others[:_SHOWN_FINDINGS])
    yield from (("caveat", caveat) for caveat in result.caveats)
    if result.outcome.red:
        yield "log", result.log or ""
        yield "reproduce", result.reproduce
    remedy = result.crash.remedy if result.crash else ""
    yield from (("next", step) for step in dict.fromkeys((remedy, *result.next_steps)))


def _finding(finding: Finding) -> str:
    return f"{finding.message}\ntry: {finding.advice}" if finding.advice else finding.message


def crash_rows(crash: Crash) -> Iterator[Row]:
    yield "crash", crash.headline
    when = [] if crash.after_s is None else [f"{crash.after_s:.1f} s into the load"]
    if crash.finished is not None and crash.requests is not None:
        when.append(f"{crash.finished:,} of {crash.requests:,} requests finished")
    yield "when", ", ".join(when)
    if crash.requests is None or crash.kind in _UNEXPLAINED:
        yield "end of log", "\n".join(crash.log_tail)


def _percent(fraction: float) -> str:
    return f"{round(100 * fraction, 1):g}%"


def _metric(verdict: MetricVerdict) -> str:
    value = format_value(verdict.metric, verdict.value)
    if verdict.baseline is None:
        return "not measured" if verdict.value is None else value
    change = "" if verdict.change is None else format_change(verdict.metric, verdict.change)
    if verdict.outcome is Outcome.PASS and not verdict.is_small_loss:
        limit = verdict.detectable
        unseen = f"; a change under {_percent(limit)} may go unseen" if limit else ""
        stands = "no clear change" if abs(verdict.change or 0) > verdict.tolerance / 3 else "unchanged"
        return f"{stands}  ({', '.join(filter(None, (value, change)))}{unseen})"
    text = f"{format_value(verdict.metric, verdict.baseline)} -> {value}"
    if verdict.value is None:
        return text
    evidence = [verdict.method, f"tolerance {_percent(verdict.tolerance)}"]
    if verdict.interval and verdict.interval[0] != verdict.interval[1]:
        evidence.insert(0, "95%: {:+.1f} to {:+.1f}".format(*(100 * end for end in verdict.interval)))
    if verdict.outcome is Outcome.INCONCLUSIVE:
        evidence.append("not settled")
    if verdict.is_small_loss:
        change += ", a real loss within the tolerance"
    return f"{text}   {change}  ({', '.join(filter(None, evidence))})"


def limit_text(verdict: LimitVerdict) -> str:
    limit = f"the {'floor' if verdict.kind == 'at_least' else 'ceiling'} of "
    limit += format_value(verdict.metric, verdict.limit)
    if verdict.value is None:
        return f"not measured, so {limit} was not checked"
    stands = {Outcome.PASS: "meets", Outcome.FAILED: "misses"}.get(verdict.outcome, "may miss")
    evidence = counted(verdict.starts, "start")
    if verdict.interval and verdict.interval[0] != verdict.interval[1] and verdict.starts > 1:
        low, high = (format_value(verdict.metric, end) for end in verdict.interval)
        evidence = f"95%: {low} to {high}, {evidence}"
    return f"{format_value(verdict.metric, verdict.value)} {stands} {limit}  ({evidence})"


def table(summary: Summary, width: int) -> str:
    """Every verdict of a run, worst first. Where it is too wide, metrics give way: an id must stay whole."""
    comparisons = sorted(summary.comparisons, key=lambda result: result.outcome.rank)
    parts = []
    for metrics, cases in by_headline(summary.cases).items():
        rows = [["outcome", "case", "starts", *map(label, metrics)]]
        for case in cases:
            cells = [cell(case, metric) for metric in metrics]
            rows.append([_marked(case), case.id, str(case.starts), *cells])
        parts.append(columns(rows, width))
    if comparisons:
        rows = [["outcome", "comparison", "starts", "times as good", "claimed"]]
        for one in comparisons:
            times = ["-" if one.times is None else f"{one.times:.2f}", f"{one.comparison.times:g}"]
            rows.append([_marked(one), one.comparison.name, str(one.starts), *times])
        parts.append(columns(rows, width))
    if summary.failed_tests:
        parts.append("\n".join(f"FAILED  {test.id}" for test in summary.failed_tests))
    return "\n\n".join([*parts, "\n".join([*remarks(summary), tally(summary)])])


def _marked(result: CaseResult | ComparisonResult) -> str:
    if result.excused:
        return f"{result.outcome} (known)"
    return result.outcome.upper() if result.outcome.red else result.outcome.value


def columns(rows: Sequence[Sequence[str]], width: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    while len(widths) > 2 and sum(widths) + 2 * (len(widths) - 1) > width:
        widths.pop()
    lines = []
    for row in rows:
        cells = (row[at].ljust(size) if at < 2 else row[at].rjust(size) for at, size in enumerate(widths))
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)
