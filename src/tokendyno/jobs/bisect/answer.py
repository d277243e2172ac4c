"""Turns a finished search into the answer: who, how sure, how much of the gap, and what to do next."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tokendyno.analysis.diagnosis.differences import differences
from tokendyno.analysis.gate.company import NOT_SIDE_BY_SIDE
from tokendyno.common.formatting import counted
from tokendyno.data.bisection import EVENTS, Answer, Probe, symptom_label
from tokendyno.data.measurement_key import Difference
from tokendyno.data.records import Provenance
from tokendyno.jobs.bisect.levels import Levels
from tokendyno.jobs.bisect.merges import NestedSearch
from tokendyno.jobs.bisect.search import SearchResult
from tokendyno.jobs.bisect.task import BisectTask

_LEAST_REST = 0.1  # of the gap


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
        caveats=(*found.caveats, *_caveats(found, probes)),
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


def _caveats(found: NestedSearch, probes: Sequence[Probe]) -> Iterator[str]:
    if found.whole.drifts or found.result.drifts:
        yield "both ends changed level during the search, so the starts from before that were set aside"
    if found.result.seen.symptom in EVENTS:
        return
    if why := next(filter(None, (probe.alone_because for probe in probes)), None):
        yield f"{NOT_SIDE_BY_SIDE}: {why}"
    for kind, count in Counter(probe.disturbed_by for probe in probes if probe.disturbed_by).items():
        yield f"{counted(count, 'start')} had the finding {kind}, which distorts timings"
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
