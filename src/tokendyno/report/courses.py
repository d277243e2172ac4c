"""Each case's course over the history, and what they come to: are we faster than we were?"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from tokendyno.analysis.causes import Milestone, milestones
from tokendyno.analysis.course import JUST_CHANGED, Course, Move, Period, course_of
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.bisection import Answer
from tokendyno.data.catalog import COST
from tokendyno.data.nights import Point
from tokendyno.data.verdicts import CaseResult
from tokendyno.report.overview import deciding_metrics, gated_metrics

_STEADY = "with no clear change"


@dataclass(frozen=True, eq=False)
class CaseCourse:
    result: CaseResult
    points: Sequence[Point]
    courses: dict[str, Course]  # by metric, the main one first
    milestones: list[Milestone]

    @property
    def judged(self) -> list[Course]:
        """A new price makes nothing faster, and the rest of a cost is the throughput."""
        return [course for metric, course in self.courses.items() if metric != COST]

    @property
    def telling(self) -> Course | None:
        """For a row with room for one: the metric that decided tonight, one that moved, or the main one."""
        chosen = [self.courses[one] for one in deciding_metrics(self.result) if one in self.courses]
        chosen += [course for course in self.judged if _is_clear(course.in_period)]
        chosen += [course for course in self.judged if _is_clear(course.since_start)]
        return next(iter(chosen or self.judged), None)


def case_course(
    result: CaseResult, points: Sequence[Point], period: Period, bisects: Sequence[Answer] = ()
) -> CaseCourse:
    is_stress = result.case and result.case.workload.stress  # another load every night
    metrics = dict.fromkeys([*gated_metrics(result), *(() if is_stress else result.headline)])
    in_order = sorted(metrics, key=lambda metric: metric != result.headline[0])
    courses = {metric: course_of(points, metric, period) for metric in in_order}
    steps = (step for course in courses.values() for step in course.steps)
    return CaseCourse(result, points, courses, milestones(result.id, points, steps, bisects))


def _is_clear(move: Move | str) -> bool:
    return isinstance(move, Move) and move.clear


class Mover(NamedTuple):
    """A case that has clearly changed."""

    case: CaseCourse
    move: Move
    against_it: Move | None  # of another metric, which went the other way
    why: str


class Trend(NamedTuple):
    """All cases, set against one earlier time."""

    question: str
    answer: str
    counts: str
    movers: list[Mover]  # the largest first
    compared: int


def trends(cases: Iterable[CaseCourse], period: Period) -> list[Trend]:
    """For the period, and since the start."""
    cases = [case for case in cases if case.judged]
    on = f" on {day(period.until)}" if period.chosen else ""
    then = f"on {day(period.since)}" if period.chosen else "a month ago"
    in_period = [(case, [course.in_period for course in case.judged]) for case in cases]
    since_start = [(case, [course.since_start for course in case.judged]) for case in cases]
    return [
        _trend(f"Faster{on} than {then}?", in_period, period.until),
        _trend(f"Faster{on} than at the start?", since_start, period.until),
    ]


def _trend(question: str, cases: Sequence[tuple[CaseCourse, list[Move | str]]], until: datetime) -> Trend:
    counts = Counter(dict.fromkeys(("worse", "better", "mixed", _STEADY), 0))
    absent, movers = Counter[str](), []
    for case, moves in cases:
        known = [move for move in moves if isinstance(move, Move)]
        if JUST_CHANGED in moves:
            absent[JUST_CHANGED] += 1
        elif clear := [move for move in known if move.clear]:
            main = clear[0]
            other = next((move for move in clear if move.worse != main.worse), None)
            movers.append(Mover(case, main, other, _why(case, main, until)))
            counts["mixed" if other else direction(main)] += 1
        elif known:
            counts[_STEADY] += 1
        else:
            absent[str(moves[0])] += 1
    texts = [f"{count:,} {name}" for name, count in counts.items() if count]
    if absent:
        texts.append(f"{absent.total():,} not compared ({', '.join(why for why, _ in absent.most_common())})")
    movers.sort(key=lambda mover: -_distance(mover.move.metric, mover.move.before, mover.move.after))
    return Trend(
        question, _answer(counts, overtaken=JUST_CHANGED in absent), ", ".join(texts), movers, counts.total()
    )


def _answer(counts: Counter[str], *, overtaken: bool) -> str:
    """A plain yes would be wrong beside a regression that is too new to be a level."""
    if not counts.total():
        return "Not known"
    if counts["mixed"] or (counts["worse"] and counts["better"]):
        return "In part"
    answer = "No" if counts["worse"] else "Yes" if counts["better"] else "About the same"
    return f"{answer}, until just now" if overtaken else answer


def _distance(metric: str, before: float, after: float) -> float:
    scale = scale_of(metric)
    return abs(scale.loss(after) - scale.loss(before))


def _why(case: CaseCourse, move: Move, until: datetime) -> str:
    """What is known of the largest step on the way."""
    on_the_way = [
        (_distance(step.metric, step.before, step.after), step, milestone)
        for milestone in case.milestones
        for step in milestone.steps
        if step.metric == move.metric and step.worse == move.worse and move.since < step.at <= until
    ]
    if not on_the_way:
        return "no single step explains it"
    _, step, milestone = max(on_the_way, key=lambda found: found[0])
    when = f"{step.size} of it on {day(step.at)}" if on_the_way[1:] else day(step.at)
    return f"{when}: {milestone.gist}"


def leading(movers: Sequence[Mover], count: int) -> list[Mover]:
    """The largest loss and gain, then the next largest. Each target gets one before any gets two."""
    by_target: dict[str, Mover] = {}
    for mover in movers:
        by_target.setdefault(mover.case.result.id.rpartition("/")[0], mover)
    others = list(by_target.values())
    firsts = [one for worse in (True, False) for one in [m for m in others if m.move.worse == worse][:1]]
    return list(dict.fromkeys([*firsts, *others, *movers]))[:count]


def direction(move: Move) -> str:
    return ("worse" if move.worse else "better") if move.clear else "no clear change"


def day(at: datetime) -> str:
    return f"{at.day} {at:%b %Y}"
