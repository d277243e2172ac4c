"""A whole bisect: the search over the range, and on into each merge that turns out guilty."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from tokendyno.data.bisection import CRASH, Revision
from tokendyno.jobs.bisect.revisions import RevisionRange
from tokendyno.jobs.bisect.search import Probing, Search, SearchResult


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
