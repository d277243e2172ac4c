"""GitHub Actions annotations: errors for red outcomes, warnings for undecided ones, notices for the rest."""

from tokendyno.common.console import printable
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome, Summary
from tokendyno.report import overview
from tokendyno.report.text import describe, describe_comparison, describe_test

_SHOWN = 10  # of each level; GitHub drops a step's further ones
_LONGEST = 4000
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_TITLE = {**_IN_MESSAGE, **str.maketrans({":": "%3A", ",": "%2C"})}


def annotations(summary: Summary) -> str:
    """Workflow commands, one a line. Print them as they are: `printable` would disarm them."""
    cases = [*overview.needing_attention(summary.cases), *overview.notable(summary)]
    notes = [(_level(one), one.outcome, one.id, describe(one)) for one in cases]
    for one in overview.needing_attention(summary.comparisons):
        notes.append((_level(one), one.outcome, one.comparison.name, describe_comparison(one)))
    notes += [("error", Outcome.FAILED, test.id, describe_test(test)) for test in summary.failed_tests]
    levels: dict[str, list[tuple[str, str]]] = {"error": [], "warning": [], "notice": []}
    if not summary.finished:
        levels["warning"].append(("unfinished", overview.UNFINISHED))
    if remarks := overview.remarks(summary):
        levels["notice"].append(("remarks", "\n".join(remarks)))
    for level, outcome, name, text in notes:
        levels[level].append((f"{overview.words(outcome)}: {name}", text))
    lines = []
    for level, chosen in levels.items():
        if len(chosen) > _SHOWN:
            rest = [title for title, _ in chosen[_SHOWN - 1 :]]
            chosen[_SHOWN - 1 :] = [(f"and {len(rest)} more", "\n".join(rest))]
        lines += [_command(level, title, text) for title, text in chosen]
    return "".join(lines)


def _level(result: CaseResult | ComparisonResult) -> str:
    if overview.is_red(result):
        return "error"
    return "warning" if result.excused or result.outcome.undecided else "notice"


def escaped(message: str) -> str:
    """As the text of a workflow command."""
    return printable(message)[:_LONGEST].translate(_IN_MESSAGE)


def _command(level: str, title: str, message: str) -> str:
    title = printable(title)[:200].translate(_IN_TITLE)
    return f"::{level} title={title}::{escaped(message)}\n"
