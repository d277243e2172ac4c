"""How each case stands tonight, as far as its issue is concerned."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from tokendyno.data.nights import History, Point
from tokendyno.data.verdicts import Outcome, Summary
from tokendyno.report.markdown import case_markdown, fenced
from tokendyno.report.text import describe_comparison

UNDECIDED_NIGHTS = 3
UNJUDGED = (Outcome.ERROR, Outcome.SKIPPED)


@dataclass(frozen=True)
class Subject:
    """A case as it stands tonight, with the comparisons that it failed."""

    name: str
    outcome: Outcome
    markdown: str
    due: bool  # for an issue, if it has none
    good_nights: int = 0  # in a row, with tonight
    ruled_out: bool = False  # confirming starts showed that no metric has lost its tolerance

    @property
    def target(self) -> str:
        return self.name.rpartition("/")[0]


def subjects_of(summary: Summary, history: History) -> list[Subject]:
    """The worst first. `history` includes tonight."""
    failed = defaultdict(list)
    for compared in summary.comparisons:
        if compared.outcome.at_fault:
            failed[compared.comparison.case].append(compared)
    found = []
    for result in summary.cases:
        own = failed[result.id]
        outcome = min([result.outcome, *(one.outcome for one in own)], key=lambda outcome: outcome.rank)
        markdown = case_markdown(result)
        markdown += fenced("\n".join(map(describe_comparison, own))) + "\n" if own else ""
        points = history.get(result.id, ())
        due = outcome.at_fault or _nights(points, lambda one: one.undecided) >= UNDECIDED_NIGHTS
        good_nights = _nights(points, lambda one: one.good)
        ruled_out = bool(result.verdicts) and all(verdict.confirmed for verdict in result.verdicts)
        found.append(
            Subject(result.id, outcome, markdown, due and not result.excused, good_nights, ruled_out)
        )
    return sorted(found, key=lambda subject: subject.outcome.rank)


def _nights(points: Sequence[Point], counts: Callable[[Outcome], bool]) -> int:
    """The latest in a row, by date, so that running the workflow again does not make another night."""
    judged = (point for point in reversed(points) if point.outcome not in UNJUDGED)
    return len({point.at.date() for point in takewhile(lambda point: counts(point.outcome), judged)})
