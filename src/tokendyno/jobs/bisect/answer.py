"""Turns a finished search into the answer: who, how sure, how much of the gap, and what to do next."""

import math
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import mean, median

from tokendyno.analysis.diagnosis.differences import differences
from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE
from tokendyno.analysis.gate.estimate import t_critical
from tokendyno.common.formatting import counted
from tokendyno.data.bisection import EVENTS, Answer, Level, Probe, symptom_label
from tokendyno.data.measurement_key import Difference
from tokendyno.data.records import Provenance
from tokendyno.jobs.bisect.observations import Observations, value_of
from tokendyno.jobs.bisect.revisions import RevisionRange
from tokendyno.jobs.bisect.search import NestedSearch, SearchResult
from tokendyno.jobs.bisect.task import BisectTask

_Z = 1.96  # standard errors to each side, for 95%

_LEAST_REST = 0.1  # of the gap


class Levels:
    """What each revision measured by itself, with intervals. The reader checks the search against these."""

    def __init__(self, seen: Observations, line: RevisionRange) -> None:
        self._observations, self._line = seen, line
        tried = sorted({seen.position_of[probe.revision] for probe in seen.probes})
        self._values = {one: [value for value in seen.at(one) if math.isfinite(value)] for one in tried}
        # Two or three starts cannot show a revision's own noise, so all repeats are pooled.
        repeats = [values for values in self._values.values() if len(values) > 1]
        df = sum(len(values) - 1 for values in repeats)
        squares = sum((value - mean(values)) ** 2 for values in repeats for value in values)
        self._margin_of_one = t_critical(0.025, df) * math.sqrt(squares / df) if df else None

    def all(self) -> tuple[Level, ...]:
        return tuple(map(self.at, self._values))

    def at(self, position: int) -> Level:
        symptom, centre, bounds = self._observations.symptom, self._centre(position), self._bounds(position)
        ends = sorted(value_of(symptom, bound) for bound in bounds or ())
        return Level(
            revision=self._line.revisions[position],
            position=position,
            values=tuple(
                value_of(symptom, one) if math.isfinite(one) else None
                for one in self._observations.at(position)
            ),
            value=None if centre is None else value_of(symptom, centre),
            interval=(ends[0], ends[1]) if ends else None,
            skipped=self._observations.skipped.get(position),
        )

    def _centre(self, position: int) -> float | None:
        """In badness."""
        values = self._values.get(position)
        return (mean if self._observations.symptom in EVENTS else median)(values) if values else None

    def clearly_worse(self, position: int, than: int) -> bool:
        worse, better = self._centre(position), self._centre(than)
        above, below = self._bounds(position), self._bounds(than)
        if worse is None or better is None or above is None or below is None:
            return False
        return worse - better > math.hypot(worse - above[0], below[1] - better)

    def _bounds(self, position: int) -> tuple[float, float] | None:
        centre, count = self._centre(position), len(self._values.get(position, ()))
        if centre is None:
            return None
        if self._observations.symptom in EVENTS:  # Wilson's interval
            middle = (centre * count + _Z**2 / 2) / (count + _Z**2)
            margin = _Z * math.sqrt(count * centre * (1 - centre) + _Z**2 / 4) / (count + _Z**2)
            return max(middle - margin, 0), min(middle + margin, 1)
        if self._margin_of_one is None:
            return None
        margin = self._margin_of_one * math.sqrt((math.pi / 2 if count > 2 else 1) / count)  # of a median
        return centre - margin, centre + margin


def answer(
    task: BisectTask,
    found: NestedSearch,
    probes: Sequence[Probe],
    provenance_of: Callable[[str], Provenance | None],
) -> Answer:
    """`probes` are all that were made; `provenance_of` opens a probe's record."""
    result, line, outer = found.result, found.line, task.line
    ends, levels = Levels(found.whole.seen, outer), Levels(result.seen, line)
    suspects = tuple(line.revisions[position] for position in result.candidates)
    inner = [probe for probe in probes if probe.revision not in (outer.names[0], outer.names[-1])]
    starts = _starts(inner)
    before, after = result.bracket[:2] if result.bracket else (0, result.seen.last)
    rest = tuple(_rest(found.whole, ends))
    return Answer(
        case=task.case.id,
        outcome=result.ending,
        reason=_reason(task, result),
        metric=result.seen.symptom,
        culprit=suspects[0].name if result.ending == "found" else None,
        candidates=tuple(suspect.name for suspect in suspects),
        confidence=result.confidence,
        builds=len({probe.revision for probe in inner}),
        starts=starts,
        end_starts=_starts(probes) - starts,
        minutes=sum(probe.build_s + probe.start_s for probe in probes) / 60,
        suspects=suspects,
        merges=found.merges,
        good=ends.at(0),
        bad=ends.at(found.whole.seen.last),
        before=levels.at(before) if result.bracket else None,
        after=levels.at(after) if result.bracket else None,
        explains=_share(levels, before, after, ends, found.whole.seen.last) if result.bracket else None,
        rest=rest,
        crash=next((one.crash for one in probes if one.crash and one.revision == line.names[after]), None),
        wrong_answers=next(
            filter(None, (one.wrong_answers for one in probes if one.revision == line.names[after])), None
        ),
        differences=_differences(probes, line.names[before], line.names[after], provenance_of),
        levels=levels.all(),
        caveats=(*found.caveats, *_caveats(task, found, probes)),
        next_steps=tuple(_next_steps(task, found, rest)),
    )


def _starts(probes: Sequence[Probe]) -> int:
    return sum(probe.starts + probe.lost_starts for probe in probes if probe.record)


def _share(levels: Levels, before: int, after: int, ends: Levels, last: int) -> float | None:
    old, new = levels.at(before).value, levels.at(after).value
    good, bad = ends.at(0).value, ends.at(last).value
    if old is None or new is None or good is None or bad is None or bad == good:
        return None
    return (new - old) / (bad - good)


def _rest(whole: SearchResult, ends: Levels) -> Iterator[tuple[str, str]]:
    seen = whole.seen
    for good, bad in ((0, whole.bracket.before), (whole.bracket.after, seen.last)) if whole.bracket else ():
        share = _share(ends, good, bad, ends, seen.last) or 0
        if ends.clearly_worse(bad, than=good) and share > _LEAST_REST:
            yield seen.line[good], seen.line[bad]


def _differences(
    probes: Sequence[Probe], before: str, after: str, provenance_of: Callable[[str], Provenance | None]
) -> tuple[Difference, ...]:
    # A start that came up tells the most about itself.
    records = {one.revision: one.record for one in sorted(probes, key=lambda one: one.served) if one.record}
    old, new = (provenance_of(records[name]) if name in records else None for name in (before, after))
    return tuple(one for one in differences(old, new) if one.what != "build") if old and new else ()


def _reason(task: BisectTask, result: SearchResult) -> str:
    seen = result.seen
    for end, position in (("good", 0), ("bad", seen.last)):
        if position in seen.skipped and not result.confidence:
            return f"the {end} end cannot be judged: {seen.skipped[position]}"
    if result.ending == "does_not_reproduce":
        crashes = [probe.crash for probe in seen.probes if probe.crash and probe.revision == seen.line[0]]
        sought = ", ".join(map(symptom_label, task.symptoms))
        too = f"; the good end fails too, with {crashes[0].kind}: {crashes[0].line}" if crashes else ""
        return f"the bad end is not clearly worse than the good end in {sought}{too}"
    return {
        "found": "",
        "hidden_by_skips": "skipped revisions hide which of the candidates it is",
        "out_of_budget": "the budget ran out"
        + ("" if result.confidence else " before the ends were told apart"),
        "older_than_range": "the commit at which the two ends' histories part is already bad, "
        "so the good end's branch holds a fix that the bad end lacks",
    }[result.ending]


def _caveats(task: BisectTask, found: NestedSearch, probes: Sequence[Probe]) -> Iterator[str]:
    if found.whole.drifts or found.result.drifts:
        yield "both ends changed level during the search, so the starts from before that were set aside"
    if found.result.seen.symptom in EVENTS:
        return
    why = next(filter(None, (probe.alone_because for probe in probes)), None)
    if why and (task.case.policy.side_by_side or any(probe.starts > 1 for probe in probes)):
        yield f"{NOT_SIDE_BY_SIDE}: {why}"
    for kind, count in Counter(probe.disturbed_by for probe in probes if probe.disturbed_by).items():
        yield f"{counted(count, 'start')} had the finding {kind}, which distorts timings, and did not count"
    crashes = Counter(probe.crash.kind for probe in probes if probe.crash)
    if crashes and found.result.seen.gap is not None:
        kinds = ", ".join(crashes)
        yield f"{counted(crashes.total(), 'start')} failed ({kinds}); `--metric crash` looks for the cause"


def _next_steps(task: BisectTask, found: NestedSearch, rest: Sequence[tuple[str, str]]) -> Iterator[str]:
    request, result = task.request, found.result
    symptom = result.seen.symptom
    for good, bad in rest:
        yield shlex.join(replace(request, good=good, bad=bad, metric=symptom).command())
    if result.ending == "found" and request.revisions and task.repository:
        good, bad = found.line.names[result.candidates[0] - 1 : result.candidates[0] + 1]
        yield shlex.join(replace(request, revisions=(), good=good, bad=bad, metric=symptom).command())
    elif result.ending == "older_than_range":
        yield f"bisect from an older good commit to --bad {found.line.names[1]}"
    elif result.ending == "out_of_budget":
        yield "run the same command again: it goes on from here with a new budget"
    elif result.ending == "hidden_by_skips":
        yield "read the candidates' changes, or mend what stops them and run the same command again"
    elif result.ending == "does_not_reproduce":
        yield "check that this is the runner and case that failed; a longer workload shows a smaller change"
