"""Whether a `known` entry excuses a result: not after its date, and not once the fault has grown."""

import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.catalog import label
from tokendyno.data.known import Extent, Known, KnownEntry, Severity, Trouble
from tokendyno.data.verdicts import CaseResult, ComparisonResult, Outcome

_FAILED_REQUESTS = "the share of failed requests"
_MORE_FAILED = 0.25  # a few requests say little about a rate
_NEW_FAULT = {Severity.BROKEN: "its requests or answers now fail", Severity.CRASHED: "it now crashes"}
_EDIT = "mend it, or edit its entry under `known`"


class _Loss(NamedTuple):
    name: str
    least: float
    most: float
    margin: float
    counts: bool  # it is part of the fault


def with_known(
    result: CaseResult, entry: KnownEntry | None, past: Sequence[Trouble | None], today: date
) -> CaseResult:
    """`past` has the case's earlier verdicts, oldest first, with None for a good one."""
    trouble = Trouble(seen=_extent(result)) if result.outcome.at_fault else None
    if entry is None:
        return result.replace(trouble=trouble)
    excused, in_time = False, today <= entry.until
    if trouble:
        accepted = _accepted(entry, past, trouble.seen)
        worse = _how_worse(result, trouble.seen, accepted)
        excused = in_time and not worse
        trouble = trouble.replace(entry=entry.name, accepted=accepted, excused=excused)
        note = f"excused through {entry.until}, unless it gets worse"
        if not excused:
            note = f"red again, since {worse or f'{entry.until} has passed'}; {_EDIT}"
    elif result.outcome in (Outcome.PASS, Outcome.IMPROVED):
        note = "mended, as far as this run shows; take its entry out of `known`"
    else:
        excused = in_time and result.outcome is Outcome.INCONCLUSIVE  # as a loss near the tolerance often is
        note = "this run does not show whether it is mended"
    known = Known(until=entry.until, why=entry.why, excused=excused, note=note)
    return result.replace(trouble=trouble, known=known)


def with_known_cases(compared: ComparisonResult, cases: Mapping[str, CaseResult]) -> ComparisonResult:
    """A known fault of the other side can leave a claim undecided, but is no reason to miss it."""
    ours, theirs = cases[compared.comparison.case], cases[compared.comparison.against]
    excused = ours.excused or (theirs.excused and compared.outcome.undecided)
    return compared.replace(excused=excused and compared.outcome is not Outcome.ERROR)


def _accepted(entry: KnownEntry, past: Sequence[Trouble | None], seen: Extent) -> Extent:
    """The fault as its entry's writer saw it: in the last red run before the entry."""
    troubles = [trouble for trouble in reversed(past) if trouble]
    for trouble in troubles:
        if trouble.entry == entry.name and trouble.accepted:
            return trouble.accepted
    if troubles:
        last = troubles[0]
        earlier = last.accepted.kinds if last.accepted else ()  # one bug may crash in several ways
        return last.seen.replace(kinds=tuple(dict.fromkeys([*earlier, *last.seen.kinds])))
    # An entry may come with the change that costs the speed. Nobody means it for a healthy case's crash.
    return Extent(severity=Severity.SLOW) if past and seen.severity > Severity.SLOW else seen


def _how_worse(result: CaseResult, seen: Extent, accepted: Extent) -> str | None:
    if seen.severity > accepted.severity:
        return _NEW_FAULT[seen.severity]
    if new := [kind for kind in seen.kinds if kind not in accepted.kinds]:
        return f"it now shows another fault ({new[0]})"
    if seen.severity < accepted.severity:
        return None
    for loss in _losses(result):
        if loss.counts and loss.least > accepted.losses.get(loss.name, -math.inf) + loss.margin:
            return f"{label(loss.name.removesuffix(' limit'))} is clearly worse than when it became known"
    return None


def _extent(result: CaseResult) -> Extent:
    own = result.candidate_samples
    broken = any(sample.broken for sample in own)
    severity = Severity.CRASHED if result.crash else Severity.BROKEN if broken else Severity.SLOW
    faults = [result.crash] if result.crash else [sample.wrong_output for sample in own]
    return Extent(
        severity=severity,
        kinds=tuple(dict.fromkeys(fault.kind for fault in faults if fault)),
        losses={loss.name: round(loss.most, 5) for loss in _losses(result)},
    )


def _losses(result: CaseResult) -> Iterator[_Loss]:
    if result.crash or not result.case:
        return
    for verdict in result.verdicts:
        if verdict.interval:
            scale = scale_of(verdict.metric)
            least, most = sorted(map(scale.loss_of, verdict.interval))
            margin = scale.margin(verdict.tolerance, least + scale.loss(verdict.baseline or 0))
            yield _Loss(verdict.metric, least, most, margin, verdict.outcome is Outcome.REGRESSED)
    for limit in result.limits:
        if limit.interval:
            scale = scale_of(limit.metric)
            least, most = sorted(scale.losses(limit.interval))
            margin = scale.margin(result.case.policy.tolerance_of(limit.metric), least)
            yield _Loss(f"{limit.metric} limit", least, most, margin, limit.outcome is Outcome.FAILED)
    own = [one for one in result.candidate_samples if one.completed + one.failed]
    share = max((one.failed / (one.completed + one.failed) for one in own), default=0)
    yield _Loss(_FAILED_REQUESTS, share, share, _MORE_FAILED, counts=True)
