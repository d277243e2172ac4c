"""Whether a `known` entry excuses a result: only for its own fault, and not after its date."""

from collections.abc import Mapping, Sequence
from datetime import date

from tokendyno.analysis.gate.accept import was_refused
from tokendyno.analysis.gate.case_state import CaseState
from tokendyno.analysis.gate.fault_summary import Claim, how_worse, summary_of, summary_of_the_reference
from tokendyno.data.known import FaultState, FaultSummary, Known, KnownEntry, Severity
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome

_NOTHING = FaultSummary(severity=Severity.SLOW)
_EDIT = "mend it, or edit its entry under `known`"


def with_known(
    result: CaseResult,
    entry: KnownEntry | None,
    past: CaseState,
    today: date,
    claims: Sequence[Claim] = (),
    *,
    another_build: bool = False,
) -> CaseResult:
    """What `another_build` shows never says what an entry stands for, tonight or later."""
    if was_refused(result):  # that is no fault of the case, and the baseline that was asked for is missing
        return result
    trouble = FaultState(seen=summary_of(result, claims)) if result.outcome.at_fault else None
    if entry is None or (result.against and not trouble):
        return result.replace(trouble=None if another_build else trouble)
    if result.against:
        accepted: FaultSummary | None = summary_of_the_reference(result, claims)
    else:
        accepted = _remembered(entry, past.last_trouble) or (_NOTHING if another_build else None)
    excused, in_time = False, today <= entry.until
    if trouble:
        accepted = accepted or _at_first_sight(trouble.seen, past)
        worse = how_worse(result, claims, accepted)
        if not worse and result.known and not result.known.excused:
            return result  # its shard has seen answers that a summary leaves out
        excused = in_time and not worse
        trouble = trouble.replace(entry=entry.name, accepted=accepted, excused=excused)
        note = f"excused through {entry.until}, unless it gets worse"
        if worse and result.against:
            note = f"not excused: beside the reference build, {worse}"
        elif not excused:
            note = f"red again, since {worse or f'{entry.until} has passed'}; {_EDIT}"
    elif result.outcome in (Outcome.PASS, Outcome.IMPROVED):
        note = "mended, as far as this run shows; take its entry out of `known`"
        if accepted is None:  # the entry has met no fault, so it cannot stand for one that comes later
            trouble = FaultState(seen=_NOTHING, entry=entry.name, accepted=_NOTHING)
    else:
        excused = (
            in_time and _is_only_unsettled(result) and not (accepted and how_worse(result, (), accepted))
        )
        note = "this run does not show whether it is mended"
    known = Known(until=entry.until, why=entry.why, excused=excused, note=note)
    return result.replace(trouble=None if another_build else trouble, known=known)


def failed_claims(
    case_id: str, compared: Sequence[ComparisonResult], cases: Mapping[str, CaseResult]
) -> list[Claim]:
    own = (one for one in compared if one.comparison.case == case_id and one.outcome is Outcome.FAILED)
    return [Claim(one, cases[one.comparison.against]) for one in own]


def with_known_cases(compared: ComparisonResult, cases: Mapping[str, CaseResult]) -> ComparisonResult:
    """`cases` have been set against their entries together with their `failed_claims`.

    A known fault of the other side can leave a claim undecided, but is no reason to miss it.
    """
    ours, theirs = cases[compared.comparison.case], cases[compared.comparison.against]
    excused = ours.excused or (theirs.excused and compared.outcome.undecided)
    return compared.replace(excused=excused and compared.outcome is not Outcome.ERROR)


def _remembered(entry: KnownEntry, last: FaultState | None) -> FaultSummary | None:
    """The fault as its entry's writer saw it: in the last red run before the entry."""
    if last and last.entry == entry.name and last.accepted:
        return last.accepted
    if last and last.accepted and last.accepted.severity is last.seen.severity is Severity.CRASHED:
        kinds = dict.fromkeys([*last.accepted.kinds, *last.seen.kinds])  # one bug may crash in several ways
        return last.seen.replace(kinds=tuple(kinds))
    return last.seen if last and last.seen != _NOTHING else None


def _at_first_sight(seen: FaultSummary, past: CaseState) -> FaultSummary:
    """An entry may come with the change that costs the speed. Nobody means it for a healthy case's crash."""
    was_well = past.was_well or past.last_trouble
    return _NOTHING if was_well and seen.severity > Severity.SLOW else seen


def _is_only_unsettled(result: CaseResult) -> bool:
    """As a loss near the tolerance often is."""
    parts = [(one.outcome, one.interval) for some in (result.verdicts, result.limits) for one in some]
    intervals = [interval for outcome, interval in parts if outcome is Outcome.INCONCLUSIVE]
    return result.outcome is Outcome.INCONCLUSIVE and bool(intervals) and all(intervals)
