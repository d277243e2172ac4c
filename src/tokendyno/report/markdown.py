"""GitHub-flavoured Markdown, for step summaries, issues and comments."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from tokendyno.analysis.course import Period
from tokendyno.common.console import printable
from tokendyno.common.formatting import utc_minute
from tokendyno.data.catalog import label
from tokendyno.data.verdicts import CaseResult, Summary
from tokendyno.report import overview
from tokendyno.report.courses import CaseCourse, day, direction, leading, trends
from tokendyno.report.runs import Runs
from tokendyno.report.text import describe, describe_comparison, describe_test

STEP_SUMMARY_BYTES = 1 << 20  # GitHub drops a larger summary without a word
COMMENT_BYTES = 65_536
_ROOM_FOR_CALLERS = 4096  # they add links and a heading
LONGEST_BLOCK = 12_000  # characters, so at most 48 kB: one case always fits in a comment
_NAMED_MOVERS = 5

_MARKUP = re.compile(r"[\\`*\[\]<>&|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|:(?=//)|(?<=www)\.|(?<=\d)[.)](?= )")
_REFERENCE = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|#(?=\d)")


def escape(text: str) -> str:
    """One line of literal text, also for a table cell. It links to nothing and notifies nobody."""
    line = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return _REFERENCE.sub("\\g<0>\N{WORD JOINER}", line)  # a backslash does not stop a mention


def fenced(text: str, language: str = "text") -> str:
    """A code block that nothing in the text can close."""
    text = printable(text).strip("\n")
    if len(text) > LONGEST_BLOCK:
        text = f"{text[:LONGEST_BLOCK]}\n[{len(text) - LONGEST_BLOCK:,} more characters]"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def case_markdown(result: CaseResult) -> str:
    """Fits in a comment."""
    text = describe(result)
    if result.reproduce and result.reproduce not in text:
        text += f"\n\nTo reproduce: {result.reproduce}"
    return fenced(text) + "\n"


def summary_markdown(summary: Summary, runs: Runs | None = None, limit: int = STEP_SUMMARY_BYTES) -> str:
    """The worst first, so that what is cut to stay under `limit` bytes matters least."""
    kept, room = [], limit - _ROOM_FOR_CALLERS
    others = _section(overview.EARLIER, (f"- {escape(line)}\n" for line in (runs.earlier if runs else ())))
    for part in chain(_parts(summary, runs), others):
        room -= len(part.encode(errors="replace"))
        if room < 0:
            notice = "**The rest is left out to fit GitHub's size limit.** The HTML page has everything."
            kept.append(f"\n{notice}\n")
            break
        kept.append(part)
    return "".join(kept)


def _parts(summary: Summary, runs: Runs | None) -> Iterator[str]:
    yield f"## tokendyno: {overview.tally(summary)}\n"
    yield f"\nRun of {utc_minute(summary.started_at)}.\n"
    if not summary.finished:
        yield f"\n**{overview.UNFINISHED}**\n"
    cases = overview.needing_attention(summary.cases)
    comparisons = overview.needing_attention(summary.comparisons)
    for red, title in ((True, "Failures"), (False, "Undecided, or known")):
        blocks = [case_markdown(result) for result in cases if overview.is_red(result) == red]
        blocks += [f"{fenced(describe_comparison(c))}\n" for c in comparisons if overview.is_red(c) == red]
        blocks += [f"{fenced(describe_test(test))}\n" for test in summary.failed_tests if red]
        yield from _section(title, (f"{block}\n" for block in blocks))
    yield from _section("Remarks", (f"- {escape(remark)}\n" for remark in overview.remarks(summary)))
    if runs and any(course.points[1:] for course in runs.courses):
        yield from _trends(runs.courses, runs.period)
        title = f"Steps since {day(runs.period.since)} (advice, never a failure)"
        yield from _section(title, _steps(runs.courses, runs.period))
    yield from _section("All cases", _tables(summary))
    green = (f"{case_markdown(one)}\n" for one in overview.notable(summary))
    yield from _section("Green, with more to tell", green)
    held = (f"{fenced(describe_comparison(c))}\n\n" for c in summary.comparisons if c not in comparisons)
    yield from _section("Other comparisons", held)


def _section(title: str, parts: Iterable[str]) -> Iterator[str]:
    for number, part in enumerate(parts):
        yield part if number else f"\n### {title}\n\n{part}"


def _tables(summary: Summary) -> Iterator[str]:
    for number, (metrics, results) in enumerate(overview.by_headline(summary.cases).items()):
        header = _row(["Outcome", "Case", *map(label, metrics)]) + _row(
            [":--", ":--", *["--:"] * len(metrics)]
        )
        rows = map(_case_row, results)
        yield ("\n" if number else "") + header + next(rows)
        yield from rows


def _trends(cases: Sequence[CaseCourse], period: Period) -> Iterator[str]:
    for trend in trends(cases, period):
        yield f"\n### {trend.question} {trend.answer}\n\nCases: {trend.counts}.\n\n"
        for case, move, against_it, why in leading(trend.movers, _NAMED_MOVERS):
            moves = ", but ".join(f"{one.change} {direction(one)}" for one in (move, against_it) if one)
            yield f"- {escape(f'{case.result.id}: {moves}; {why}')}\n"


def _steps(cases: Sequence[CaseCourse], period: Period) -> Iterator[str]:
    for case in cases:
        for at, steps, causes, builds in case.milestones:
            if period.since < at <= period.until:
                changes = ", ".join(step.change for step in steps) or "a new set-up"
                text = "; ".join([f"{case.result.id}: {changes} on {day(at)}", *causes, *builds])
                yield f"- {escape(text)}\n"


def _case_row(result: CaseResult) -> str:
    outcome = overview.words(result.outcome)
    outcome = f"**{outcome}**" if overview.is_red(result) else outcome
    outcome += " (known)" if result.excused else ""
    cells = [f"{overview.MARKS[result.outcome]} {outcome}", escape(result.id)]
    return _row([*cells, *(overview.cell(result, name) for name in result.headline)])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"
