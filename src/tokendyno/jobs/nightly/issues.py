"""One GitHub issue for each cause of trouble: opened, kept current, and closed on recovery.

Cases of one target that break in the same night are taken to have one cause.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from tokendyno.analysis.gate.case_state import UNDECIDED_NIGHTS, UNJUDGED, state_after
from tokendyno.analysis.gate.rules import SURELY_BELOW
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.common.formatting import counted
from tokendyno.data.nights import History
from tokendyno.data.verdicts import MetricVerdict, Outcome, Summary
from tokendyno.jobs.nightly import job
from tokendyno.jobs.nightly.github import GitHub
from tokendyno.report.markdown import COMMENT_BYTES, case_markdown, escape, fenced
from tokendyno.report.overview import words
from tokendyno.report.text import describe_comparison

LABEL = "tokendyno"
GOOD_NIGHTS = 3  # in a row, that close an issue which no confirming starts have closed
MOST_NEW_ISSUES = 25  # in one night; one bad build should not bury the tracker
_MOST_CASES = 50  # of one issue, whose first line lists them
_ROOM_FOR_VERDICTS = COMMENT_BYTES * 3 // 4

_MARK = re.compile(r"<!-- tokendyno (\{.*\}) -->")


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
        state = state_after(history.get(result.id, ()))
        due = (outcome.at_fault or state.stays_undecided) and not result.excused
        ruled_out = bool(result.verdicts) and all(map(_rules_out_a_loss, result.verdicts))
        found.append(Subject(result.id, outcome, markdown, due, state.good.nights, ruled_out))
    return sorted(found, key=lambda subject: subject.outcome.rank)


def _rules_out_a_loss(verdict: MetricVerdict) -> bool:
    """Stored starts may pass a metric with less than that."""
    scale = scale_of(verdict.metric)
    worst = max(verdict.interval or (0,), key=scale.loss_of)
    return verdict.confirmed and (scale.loss_of(worst) <= 0 or abs(worst) <= SURELY_BELOW * verdict.tolerance)


class Memory(BaseModel, extra="allow"):
    """What later nights need to know. It is hidden in the first line of the issue, so the title is free."""

    subject: str  # a case
    others: list[str] = []  # that broke with it
    outcome: Outcome  # the worst of theirs
    fault: Outcome | None = None  # the latest red outcome, once undecided nights have followed it
    bisected: str = ""  # the range of builds
    bisected_in: str = ""  # the run
    shrunk_in: str = ""  # likewise

    @property
    def cases(self) -> list[str]:
        return [self.subject, *self.others]

    @property
    def trouble(self) -> Outcome:
        """An undecided night does not wipe out a red one."""
        return self.fault or self.outcome


@dataclass
class Issue:
    number: int
    memory: Memory


class Tracker:
    def __init__(self, github: GitHub, run_url: str, subjects: Sequence[Subject]) -> None:
        """`subjects` are tonight's, the worst first."""
        self._github, self._run_url = github, run_url
        self._judged = [subject for subject in subjects if subject.outcome not in UNJUDGED]
        self.open = {case: issue for issue in self._read() for case in issue.memory.cases}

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

    def sync(self) -> None:
        together: dict[tuple[str, bool], list[Subject]] = defaultdict(list)
        for subject in self._judged:
            if subject.due and subject.name not in self.open:
                together[subject.target, subject.outcome.red].append(subject)
        for issue in {issue.number: issue for issue in self.open.values()}.values():
            self._follow(issue)
        new = [
            group[at : at + _MOST_CASES]
            for group in together.values()
            for at in range(0, len(group), _MOST_CASES)
        ]
        for group in new[:MOST_NEW_ISSUES]:
            self._open(group)
        if waiting := new[MOST_NEW_ISSUES:]:
            job.warn(f"{len(waiting)} more issues are due; at most {MOST_NEW_ISSUES} are opened in one night")

    def comment(self, issue: Issue, text: str) -> None:
        self._github.comment(issue.number, text)

    def rewrite(self, issue: Issue, **fields: str) -> None:
        self._github.write("PATCH", f"issues/{issue.number}", body=self._body(issue.memory), **fields)

    def _tonight(self, memory: Memory) -> list[Subject]:
        return [subject for subject in self._judged if subject.name in memory.cases]

    def _open(self, group: Sequence[Subject]) -> None:
        worst, *others = group
        memory = Memory(subject=worst.name, others=[one.name for one in others], outcome=worst.outcome)
        fields = {"title": _title(memory), "body": self._body(memory), "labels": [LABEL]}
        issue = Issue(self._github.write("POST", "issues", **fields)["number"], memory)
        self.open |= dict.fromkeys(memory.cases, issue)
        job.say(f"opened #{issue.number}: {_title(memory)}")

    def _follow(self, issue: Issue) -> None:
        """An edit notifies nobody and a comment does, so only a change gets a comment."""
        memory = issue.memory
        if not self._tonight(memory):
            return
        title = _title(memory)
        recovered = [one for one in self._tonight(memory) if _is_over(memory.trouble, one)]
        if recovered:
            self.comment(issue, f"Recovered in [this run]({self._run_url}).\n\n{_verdicts(recovered)}")
            for subject in recovered:  # if it breaks again, that is another cause
                del self.open[subject.name]
        remaining = [case for case in memory.cases if case not in {one.name for one in recovered}]
        if not remaining:
            self._github.write("PATCH", f"issues/{issue.number}", state="closed", state_reason="completed")
            job.say(f"closed #{issue.number}: {title}")
            return
        memory.subject, *memory.others = remaining
        troubled = [one for one in self._tonight(memory) if not one.outcome.good]
        if troubled and (outcome := troubled[0].outcome) is not memory.outcome:
            self.comment(
                issue, f"Now {words(outcome)} in [this run]({self._run_url}).\n\n{_verdicts(troubled)}"
            )
            memory.fault = memory.trouble if outcome.undecided and memory.trouble.red else None
            memory.outcome = outcome
        self.rewrite(issue, **({} if _title(memory) == title else {"title": _title(memory)}))
        job.say(f"kept #{issue.number} open: {_title(memory)}")

    def _body(self, memory: Memory) -> str:
        mark, subjects = memory.model_dump_json().replace(">", "\\u003e"), self._tonight(memory)
        notes = [f"From [the latest run]({self._run_url}), whose artifact `report` holds the page."]
        if absent := len(memory.cases) - len(subjects):
            notes.append(f"{counted(absent, 'case')} of this issue had no verdict in it.")
        if any(one.due and one.outcome.undecided for one in subjects):
            notes.append(
                f"It has been undecided for {UNDECIDED_NIGHTS} nights or more, and not by noise alone."
            )
        if subjects and all(one.outcome.good for one in subjects):
            nights = min(one.good_nights for one in subjects)
            notes.append(f"Good for {nights} of the {GOOD_NIGHTS} nights in a row that would close this.")
        notes.append(
            "The nightly rewrites this text, and closes the issue once the fault is shown to be gone."
        )
        return f"<!-- tokendyno {mark} -->\n{_verdicts(subjects)}\n{' '.join(notes)}\n"


def _verdicts(subjects: Sequence[Subject]) -> str:
    """In full while there is room, and then a line each."""
    parts, room = list[str](), _ROOM_FOR_VERDICTS
    for subject in subjects:
        room -= len(subject.markdown.encode(errors="replace"))
        fits = room > 0 or not parts
        parts.append(subject.markdown if fits else f"- {words(subject.outcome)}: {escape(subject.name)}")
    return "\n".join(parts) + "\n"


def _is_over(trouble: Outcome, tonight: Subject) -> bool:
    """One good start proves little: noise can hide a loss, and a crash may strike only some starts."""
    if not tonight.outcome.good:
        return False
    if trouble.undecided or (trouble is Outcome.REGRESSED and tonight.ruled_out):
        return True
    return tonight.good_nights >= GOOD_NIGHTS


def _title(memory: Memory) -> str:
    target = memory.subject.rpartition("/")[0]
    what = f"{len(memory.cases)} cases of {target}" if memory.others else memory.subject
    return f"{words(memory.outcome).capitalize()}: {what}"[:256]  # GitHub's limit
