"""Why a case's level changed, from what its history already holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from tokendyno.analysis.steps import Step
from tokendyno.common.formatting import first_few
from tokendyno.data.bisection import EVENTS, Answer
from tokendyno.data.launch import Build
from tokendyno.data.nights import SHORT_SHA, Point
from tokendyno.data.records import PROGRAM
from tokendyno.data.settings import changed
from tokendyno.data.verdicts import Outcome

_ACCEPTED_WITHIN = timedelta(days=14)  # of a step that the gate let pass
_OF_THE_SETUP = ("device", "devices", "model", "model_file", "model revision")
_OF_THE_BUILD = ("engine version", f"fingerprint of {PROGRAM}")  # beside a new build, they say nothing
_MOST_LISTED = 5  # of settings, and of commits


class Milestone(NamedTuple):
    """A run on which metrics stepped. One without steps is a change of set-up."""

    at: datetime
    steps: list[Step]
    causes: list[str]  # the most telling first
    builds: list[str]  # the commits that it brought, or else the builds on either side

    @property
    def gist(self) -> str:
        return "; ".join(self.causes or self.builds)


def milestones(
    case: str, points: Sequence[Point], steps: Iterable[Step], bisects: Sequence[Answer]
) -> list[Milestone]:
    """Oldest first."""
    by_run: dict[datetime, list[Step]] = defaultdict(list)
    for step in steps:
        by_run[step.at].append(step)
    found = list(_changes_of_setup(points))
    for at, together in by_run.items():
        step = together[0]
        others = [time for time, some in by_run.items() if time != at and _has(some, step.metric)]
        causes = [
            *_culprits(case, together, points, others, bisects),
            *_reason(step, points, others),
            *_settings(step.last_before, step.first_after),
        ]
        if step.first_after.outcome is Outcome.ENVIRONMENT_SHIFTED:
            causes.append("the runner changed: the baseline's own build moved too")
        same_build = step.last_before.build == step.first_after.build
        found.append(Milestone(at, together, causes, [] if causes and same_build else _commits(step)))
    return sorted(found, key=lambda milestone: milestone.at)


def _has(steps: Iterable[Step], metric: str) -> bool:
    return any(step.metric == metric for step in steps)


def _changes_of_setup(points: Sequence[Point]) -> Iterator[Milestone]:
    # A start that crashed may not have told its model's revision.
    ran = (point for point in points if point.setup and point.outcome is not Outcome.CRASHED)
    for old, new in pairwise(ran):
        if old.setup != new.setup:
            yield Milestone(new.at, [], [*_unnamed_change(old, new), *_settings(old, new)], [])


def _unnamed_change(old: Point, new: Point) -> list[str]:
    """The history holds a target's settings, but not its workloads."""
    if not (old.settings and new.settings):
        return ["another device, model or workload"]
    same = all(old.settings.get(name) == new.settings.get(name) for name in _OF_THE_SETUP)
    return ["another workload"] if same else []


def _settings(old: Point, new: Point) -> list[str]:
    if not (old.settings and new.settings):  # unknown is not different
        return []
    implied = _OF_THE_BUILD if old.build != new.build else ()
    differences = [one for one in changed(old.settings, new.settings) if one.what not in implied]
    return first_few(differences, most=_MOST_LISTED)


def _new_commits(step: Step) -> list[str] | None:
    """Newest first. None where the kept subjects do not reach back to the build before the step."""
    commits, old = list(step.first_after.subjects), (step.last_before.build.commit or "")[:SHORT_SHA]
    return commits[: commits.index(old)] if old in commits else None


def _commits(step: Step) -> list[str]:
    subjects = step.first_after.subjects
    if new := _new_commits(step):
        return first_few([f"commit {commit} {subjects[commit]}" for commit in new], most=_MOST_LISTED)
    if subjects and new is None:
        return [f"{step.builds}, ending in: {next(iter(subjects.values()))}"]
    return [step.builds]


def _reason(step: Step, points: Sequence[Point], other_steps: Sequence[datetime]) -> Iterator[str]:
    """That of the first acceptance after the step, if it came soon or ended the gate's complaints."""
    end = min((time for time in other_steps if time > step.at), default=None)
    known = {point.accepted for point in points if point.accepted and point.at < step.at}
    has_passed = False
    for point in points:
        if point.at < step.at:
            continue
        if (end and point.at >= end) or (has_passed and point.at - step.at > _ACCEPTED_WITHIN):
            return
        if point.accepted and point.accepted not in known:
            yield f"accepted: {point.accepted.reason}"
            return
        has_passed = has_passed or point.outcome is Outcome.PASS


def _culprits(
    case: str,
    steps: Sequence[Step],
    points: Sequence[Point],
    other_steps: Sequence[datetime],
    bisects: Sequence[Answer],
) -> Iterator[str]:
    """A nightly bisects only one of the cases that went bad together, so another's answer counts too."""
    for answer in sorted(bisects, key=lambda answer: answer.case != case):
        fell = any(step.worse and step.metric == answer.metric for step in steps)
        if answer.metric in EVENTS or not (answer.culprit and fell):
            continue
        if _lies_in(steps[0], answer, points, other_steps):
            culprit = next((one for one in answer.suspects if one.name == answer.culprit), None)
            named = f"{culprit.label} {culprit.subject or ''}".strip() if culprit else answer.culprit
            yield f"culprit {named}" + ("" if answer.case == case else f" (bisected on {answer.case})")
            return


def _lies_in(step: Step, answer: Answer, points: Sequence[Point], other_steps: Sequence[datetime]) -> bool:
    """Whether the culprit is among the step's commits, or else the bisect's range holds this step alone."""
    if (commits := _new_commits(step)) is not None:
        return str(answer.culprit)[:SHORT_SHA] in commits
    good = [point.at for point in points if _is(point.build, answer.good.revision.name)]
    bad = [point.at for point in points if _is(point.build, answer.bad.revision.name)]
    if not (good and bad):
        return False
    return [time for time in (step.at, *other_steps) if good[-1] < time <= bad[0]] == [step.at]


def _is(build: Build, revision: str) -> bool:
    return revision in (build.commit, build.image, build.version, f"v{build.version}")
