"""A whole run as plain text. What several cases have in common is said once."""

from collections import defaultdict
from collections.abc import Sequence

from tokendyno.data.catalog import label
from tokendyno.data.verdicts import CaseResult, Finding, Outcome
from tokendyno.report.overview import named
from tokendyno.report.text import Row, block, case_rows


def case_blocks(results: Sequence[CaseResult]) -> list[str]:
    """To stand above the table. A case that has nothing of its own to add to that gets no block."""
    results = _with_like_findings_as_one(results)
    rows = {result.id: _beyond_the_table(result) for result in results}
    holders: dict[Row, list[str]] = defaultdict(list)
    for result in results:
        for row in dict.fromkeys(rows[result.id]):
            if row[0] not in _own_headings(result):
                holders[row].append(result.id)
    common: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row, ids in holders.items():
        if len(ids) > 1:
            common[tuple(ids)].append(row)
            for name in ids:
                rows[name].remove(row)
    blocks = [block(one.outcome, one.id, rows[one.id]) for one in results if rows[one.id]]
    return blocks + [block("in common", named(ids), shared) for ids, shared in common.items()]


def _with_like_findings_as_one(results: Sequence[CaseResult]) -> list[CaseResult]:
    """A target's cases often have one finding, with other figures. Only a red case keeps its own."""

    def key(result: CaseResult, finding: Finding) -> tuple[str, ...]:
        owner = result.case.target.id if result.case and not result.outcome.red else result.id
        return owner, finding.kind, finding.advice

    alike: dict[tuple[str, ...], dict[str, Finding]] = defaultdict(dict)
    for result in results:
        for finding in result.findings:
            alike[key(result, finding)].setdefault(result.id, finding)

    def told(result: CaseResult, finding: Finding) -> Finding:
        by_case = alike[key(result, finding)]
        if len({one.message for one in by_case.values()}) == 1:
            return finding
        name, first = next(iter(by_case.items()))
        return first.replace(message=f"{first.message}; these figures are of {name.rpartition('/')[2]}")

    return [result.replace(findings=[told(result, one) for one in result.findings]) for result in results]


def _beyond_the_table(result: CaseResult) -> list[Row]:
    """Without a baseline a metric has only its value, which the table gives."""
    unneeded = {
        label(one.metric) for one in result.verdicts if one.baseline is None and one.value is not None
    }
    unneeded &= set(map(label, result.headline)) - {label(one.metric) for one in result.limits}
    if result.outcome is Outcome.PASS:  # they are checked in every run, and a caveat says when they were not
        unneeded.add("answers")
    return [row for row in case_rows(result) if row[0] not in unneeded]


def _own_headings(result: CaseResult) -> set[str]:
    """The verdict itself stays with its case."""
    metrics = {label(one.metric) for one in result.verdicts} | {label(one.metric) for one in result.limits}
    return metrics | ({"why", "crash"} if result.outcome.red else set())
