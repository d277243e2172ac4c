"""The bisect's planner: it asks for probes along a line of revisions, and on into each guilty merge."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tokendyno.analysis.planner import Result
from tokendyno.data.bisection import CRASH, EVENTS, Ending, Probe, Revision
from tokendyno.jobs.bisect import choice, ends, two_levels
from tokendyno.jobs.bisect.choice import Bracket, Costs
from tokendyno.jobs.bisect.likelihood import Floats
from tokendyno.jobs.bisect.observations import Observations
from tokendyno.jobs.bisect.revisions import RevisionRange

_SECOND_THOUGHTS = 0.3  # when "no change" is this likely again, it is back to the ends


class SearchStatus(NamedTuple):
    """Where a search stands when it asks for a start."""

    symptom: str | None = None  # None while the ends are being compared
    candidates: int = 0
    seconds_left: float = 0


class Wanted(NamedTuple):
    """Asks for a probe."""

    revision: Revision
    earlier: int  # how many of that revision this search has had
    end: str  # "good" or "bad", if it is one
    status: SearchStatus


# It is sent None when the budget is spent.
Probing = Generator[Wanted, Probe | None, Result]


@dataclass(frozen=True)
class SearchResult:
    ending: Ending
    seen: Observations  # of the symptom that was followed, or else the one that came nearest
    bracket: Bracket | None = None
    candidates: Sequence[int] = ()
    confidence: float = 0
    drifts: int = 0


class Search:
    """`line` runs from the good end to the bad. The same probes always lead to the same requests."""

    def __init__(self, line: Sequence[Revision], symptoms: Sequence[str]) -> None:
        self._revisions, self._symptoms = line, symptoms
        self._line = [revision.name for revision in line]
        self._symptom: str | None = None
        self._probes: list[Probe] = []
        self._valid: list[Probe] = []  # since the runner last drifted
        self._drifts = 0

    def plan(self) -> Probing[SearchResult]:
        while not isinstance(move := self._next(), SearchResult):
            position, status = move
            earlier = sum(probe.revision == self._line[position] for probe in self._probes)
            end = {0: "good", len(self._line) - 1: "bad"}.get(position, "")
            probe = yield Wanted(self._revisions[position], earlier, end, status)
            if probe is None:
                return self._unfinished("out_of_budget")
            self._probes.append(probe)
            self._valid.append(probe)
            if probe.alone_because and any(one.starts > 1 for one in self._valid):
                # Values from pairs hang on the good end's first start, so beside lone ones they fake a step.
                self._valid = [one for one in self._valid if one.starts == 1]
                self._symptom = None
            if probe.skipped and end:
                return self._unfinished("hidden_by_skips")
        return move

    def _observations(self, symptom: str) -> Observations:
        return Observations(symptom, self._line, tuple(self._valid))

    def _next(self) -> tuple[int, SearchStatus] | SearchResult:
        seen = self._observations(self._symptom) if self._symptom else None
        if seen is None or seen.gap is None or seen.posterior.unchanged > _SECOND_THOUGHTS:
            by_symptom = [self._observations(symptom) for symptom in self._symptoms]
            seen = ends.established(by_symptom)
            self._symptom = seen.symptom if seen else None
            if seen is None:
                end = ends.next_end(by_symptom)
                return self._unfinished("does_not_reproduce") if end is None else (end, SearchStatus())

        fresh = ends.rechecked(seen)
        if fresh == 4 and ends.drifted(seen, fresh):
            self._valid = [probe for probe in self._valid[:-fresh] if probe.skipped] + self._valid[-fresh:]
            self._symptom, self._drifts = None, self._drifts + 1
            return self._next()
        costs, bracket = Costs.of(self._probes), choice.likeliest(seen)
        other_end = seen.last if seen.probes[-1].revision == self._line[0] else 0
        if fresh == 1 or (fresh in (2, 3) and ends.drifted(seen, fresh)):
            position: int | None = other_end
        elif bracket.chance >= (choice.CRASH_CONFIDENCE if seen.symptom in EVENTS else choice.CONFIDENCE):
            position = choice.unconfirmed(seen, bracket)
            if position is None and seen.symptom not in EVENTS:
                blame = self._two_level_blame(seen, bracket)
                chance = bracket.share_of(blame)
                bracket = bracket._replace(chance=min(bracket.chance, chance))
                if chance < choice.TWO_LEVEL_CONFIDENCE:
                    position = choice.doubted(seen, bracket, blame)
            if position is None:
                suspects = range(bracket.before + 1, bracket.after + 1)
                ending: Ending = "found" if len(suspects) == 1 else "hidden_by_skips"
                return SearchResult(ending, seen, bracket, suspects, bracket.chance, self._drifts)
        else:
            built = [seen.position_of[probe.revision] for probe in self._probes]
            position = choice.most_informative(seen, costs, built) or ends.next_end([seen])
        if position is None:
            if not seen.skipped:  # neighbouring ends that never came clearly apart
                self._symptom = None
            return self._unfinished("hidden_by_skips" if seen.skipped else "does_not_reproduce")
        return other_end if ends.recheck_due(seen) else position, _status(seen, costs)

    def _two_level_blame(self, seen: Observations, bracket: Bracket | None = None) -> Floats:
        # With the probes set aside after a drift: they are the best sign that the runner has two levels.
        readings = Observations(seen.symptom, self._line, tuple(self._probes)).readings
        blame = two_levels.blame(readings, seen.last, seen.posterior.step)
        if bracket is None:
            return blame
        # That model has one culprit and a second misleads it, so the two sides may also make the case alone.
        sides = [reading for reading in readings if reading.position in (bracket.before, bracket.after)]
        return max(blame, two_levels.blame(sides, seen.last, seen.posterior.step), key=bracket.share_of)

    def _unfinished(self, ending: Ending) -> SearchResult:
        if self._symptom:
            seen = self._observations(self._symptom)
            others = [] if seen.symptom in EVENTS else [self._two_level_blame(seen)]
            return SearchResult(ending, seen, None, *choice.candidates(seen, *others), self._drifts)
        seen = max(map(self._observations, self._symptoms), key=_nearness)
        return SearchResult(ending, seen, drifts=self._drifts)  # with ends alike, nothing is a candidate


def _nearness(seen: Observations) -> tuple[bool, float]:
    """How much a symptom that was never established has to show."""
    if seen.symptom in EVENTS:
        return any(reading.badness for reading in seen.readings), math.inf
    return seen.gap is not None, round(seen.gap or 0, 6)  # or the CPU's rounding would break a tie


def _status(seen: Observations, costs: Costs) -> SearchStatus:
    step = seen.posterior.step
    halving_s = costs.build_s + costs.start_s * step.starts_per_halving
    seconds = step.halvings_left * halving_s + 2 * costs.start_s
    return SearchStatus(seen.symptom, len(choice.candidates(seen)[0]), seconds)


@dataclass(frozen=True)
class NestedSearch:
    whole: SearchResult  # of the range that was asked for
    line: RevisionRange  # this and the next are of the innermost search that saw the symptom
    result: SearchResult
    merges: tuple[Revision, ...] = ()
    caveats: tuple[str, ...] = ()


def search_into_merges(
    line: RevisionRange, symptoms: Sequence[str], branches_of: Callable[[str], Iterable[RevisionRange]]
) -> Probing[NestedSearch]:
    result = yield from Search(line.revisions, symptoms).plan()
    too_broken_to_measure = result.seen.gap is None and any(probe.crash for probe in result.seen.probes)
    if result.ending == "does_not_reproduce" and too_broken_to_measure and CRASH not in symptoms:
        result = yield from Search(line.revisions, [CRASH]).plan()
    if line.forked and result.ending == "found" and result.candidates[0] == 1:
        result = replace(result, ending="older_than_range", candidates=())
    found = NestedSearch(result, line, result)
    while found.result.ending == "found":
        deeper = yield from _inside(found, branches_of)
        if deeper.line is found.line:
            return deeper
        found = deeper
    return found


def _inside(
    found: NestedSearch, branches_of: Callable[[str], Iterable[RevisionRange]]
) -> Probing[NestedSearch]:
    merge, caveat = found.line.revisions[found.result.candidates[0]], None
    for branch in branches_of(merge.name):
        result = yield from Search(branch.revisions, [found.result.seen.symptom]).plan()
        if result.seen.skipped.keys() & {0, result.seen.last} and not result.confidence:
            caveat = "this is a merge whose branch could not be measured by itself"
        elif result.ending == "does_not_reproduce":
            fine_alone = "this is a merge whose branch is fine by itself, so look at how the two sides meet"
            caveat = caveat or fine_alone
        else:
            return NestedSearch(found.whole, branch, result, (*found.merges, merge))
    return replace(found, caveats=(caveat,) if caveat else ())
