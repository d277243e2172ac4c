"""One GitHub issue for each case in trouble: opened, kept current, and closed on recovery."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from pydantic import BaseModel, ValidationError

from tokendyno.data.nights import History, Point
from tokendyno.data.verdicts import Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.report.markdown import case_markdown, fenced
from tokendyno.report.overview import words
from tokendyno.report.text import describe_comparison

LABEL = "tokendyno"
UNDECIDED_NIGHTS = 3
GOOD_NIGHTS = 3  # in a row, that close an issue which no confirming starts have closed
MOST_NEW_ISSUES = 25  # in one night; one bad build should not bury the tracker

GOOD = (Outcome.PASS, Outcome.IMPROVED, Outcome.ACCEPTED)
_MARK = re.compile(r"<!-- tokendyno (\{.*\}) -->")


class Memory(BaseModel, extra="allow"):
    """What later nights need to know. It is hidden in the first line of the issue, so the title is free."""

    subject: str
    outcome: Outcome
    fault: Outcome | None = None  # the latest red outcome, once undecided nights have followed it
    bisected: str = ""  # the range of builds
    bisected_in: str = ""  # the run

    @property
    def trouble(self) -> Outcome:
        """An undecided night does not wipe out a red one."""
        return self.fault or self.outcome


@dataclass
class Issue:
    number: int
    memory: Memory


@dataclass(frozen=True)
class Subject:
    """A case as it stands tonight, with the comparisons that it failed."""

    name: str
    outcome: Outcome
    markdown: str
    due: bool  # for an issue, if it has none
    good_nights: int = 0  # in a row, with tonight
    ruled_out: bool = False  # confirming starts showed that no metric has lost its tolerance


def subjects_of(summary: Summary, history: History) -> list[Subject]:
    """The worst first. `history` includes tonight."""
    failed = defaultdict(list)
    for compared in summary.comparisons:
        if _at_fault(compared.outcome):
            failed[compared.comparison.case].append(compared)
    found = []
    for result in summary.cases:
        own = failed[result.id]
        outcome = min([result.outcome, *(one.outcome for one in own)], key=lambda outcome: outcome.rank)
        markdown = case_markdown(result)
        markdown += fenced("\n".join(map(describe_comparison, own))) + "\n" if own else ""
        points = history.get(result.id, ())
        due = _at_fault(outcome) or _nights(points, lambda one: one.undecided) >= UNDECIDED_NIGHTS
        good_nights = _nights(points, lambda one: one in GOOD)
        ruled_out = bool(result.verdicts) and all(verdict.confirmed for verdict in result.verdicts)
        found.append(Subject(result.id, outcome, markdown, due, good_nights, ruled_out))
    return sorted(found, key=lambda subject: subject.outcome.rank)


def _at_fault(outcome: Outcome) -> bool:
    """A runner's error turns the night red, but says nothing about the case."""
    return outcome.red and outcome is not Outcome.ERROR


def _nights(points: Sequence[Point], counts: Callable[[Outcome], bool]) -> int:
    """The latest in a row, by date, so that running the workflow again does not make another night."""
    judged = (point for point in reversed(points) if point.outcome not in (Outcome.ERROR, Outcome.SKIPPED))
    return len({point.at.date() for point in takewhile(lambda point: counts(point.outcome), judged)})


class Tracker:
    def __init__(self, github: GitHub, run_url: str) -> None:
        self._github = github
        self._run_url = run_url
        self.open = {issue.memory.subject: issue for issue in self._read()}

    def _read(self) -> Iterator[Issue]:
        # Only people with rights in the repository can label an issue, so a stranger cannot plant one.
        for item in self._github.all("issues", labels=LABEL, state="open"):
            if "pull_request" not in item and (mark := _MARK.match(item["body"] or "")):
                try:
                    yield Issue(item["number"], Memory.model_validate_json(mark[1]))
                except ValidationError:
                    job.warn(
                        f"the hidden first line of issue #{item['number']} was changed, so it is left alone"
                    )

    def sync(self, subjects: Sequence[Subject]) -> None:
        new = [subject for subject in subjects if subject.due and subject.name not in self.open]
        for subject in subjects:
            if issue := self.open.get(subject.name):
                self._follow(issue, subject)
        for subject in new[:MOST_NEW_ISSUES]:
            memory = Memory(subject=subject.name, outcome=subject.outcome)
            fields = {"title": _title(subject), "body": self._body(memory, subject), "labels": [LABEL]}
            number = self._github.write("POST", "issues", **fields)["number"]
            self.open[subject.name] = Issue(number, memory)
            job.say(f"opened #{number}: {_title(subject)}")
        if waiting := new[MOST_NEW_ISSUES:]:
            job.warn(f"{len(waiting)} more issues are due; at most {MOST_NEW_ISSUES} are opened in one night")

    def comment(self, issue: Issue, text: str) -> None:
        self._github.comment(issue.number, text)

    def rewrite(self, issue: Issue, subject: Subject, **fields: str) -> None:
        body = self._body(issue.memory, subject)
        self._github.write("PATCH", f"issues/{issue.number}", body=body, **fields)

    def _follow(self, issue: Issue, subject: Subject) -> None:
        """An edit notifies nobody and a comment does, so only a change of outcome gets a comment."""
        if subject.outcome in (Outcome.ERROR, Outcome.SKIPPED):
            return
        good = subject.outcome in GOOD
        recovered = good and _is_over(issue.memory.trouble, subject)
        if good and not recovered:
            self.rewrite(issue, subject)
            job.say(f"kept #{issue.number} open: {subject.name}")
            return
        state = "Recovered" if recovered else f"Now {words(subject.outcome)}"
        news = f"{state} in [this run]({self._run_url})."
        if changed := subject.outcome is not issue.memory.outcome:
            self.comment(issue, f"{news}\n\n{subject.markdown}")
        if recovered:
            self._github.write("PATCH", f"issues/{issue.number}", state="closed", state_reason="completed")
            del self.open[subject.name]
        else:
            still_red = subject.outcome.undecided and issue.memory.trouble.red
            issue.memory.fault = issue.memory.trouble if still_red else None
            issue.memory.outcome = subject.outcome
            self.rewrite(issue, subject, **({"title": _title(subject)} if changed else {}))
        job.say(f"{'closed' if recovered else 'updated'} #{issue.number}: {subject.name}")

    def _body(self, memory: Memory, subject: Subject) -> str:
        mark = memory.model_dump_json().replace(">", "\\u003e")
        streak = f" It has been undecided for {UNDECIDED_NIGHTS} nights or more."
        waiting = (
            f" Good for {subject.good_nights} of the {GOOD_NIGHTS} nights in a row that would close this."
        )
        return (
            f"<!-- tokendyno {mark} -->\n{subject.markdown}\n"
            f"From [the latest run]({self._run_url}), whose artifact `report` holds the page."
            f"{streak if subject.due and subject.outcome.undecided else ''}"
            f"{waiting if subject.outcome in GOOD else ''}"
            " The nightly rewrites this text, and closes the issue once the fault is shown to be gone.\n"
        )


def _is_over(trouble: Outcome, tonight: Subject) -> bool:
    """One good start proves little: noise can hide a loss, and a crash may strike only some starts."""
    if trouble.undecided or (trouble is Outcome.REGRESSED and tonight.ruled_out):
        return True
    return tonight.good_nights >= GOOD_NIGHTS


def _title(subject: Subject) -> str:
    return f"{words(subject.outcome).capitalize()}: {subject.name}"[:256]  # GitHub's limit
