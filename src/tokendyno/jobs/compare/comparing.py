"""Judges each match of the two sides' runs. It passes only if all that was to be judged could be."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from tokendyno.analysis.gate.finished_runs import compare_values
from tokendyno.data.catalog import METRICS, usual_tolerance
from tokendyno.data.verdicts import CaseResult, Outcome
from tokendyno.jobs.compare.likeness import differences, less_work, obstacles
from tokendyno.jobs.compare.pairing import Match, matches_of
from tokendyno.jobs.compare.reading import ToolRun

_SAME_WORK = "ask both sides for the same requests, with `ignore_eos`; if you did, read the engine's answers"
_OTHER_METRICS = "have the tool record it, or name the metrics to judge with --metric"


class _Doubt(NamedTuple):
    """Why a match cannot pass, whatever its numbers say."""

    outcome: Outcome
    reason: str
    next_step: str


def compare_sides(
    before: Sequence[ToolRun], after: Sequence[ToolRun], metrics: Sequence[str], tolerance: float | None
) -> list[CaseResult]:
    """With no `metrics`, those gated by default that such runs can have."""
    return [_judge(match, metrics, tolerance) for match in matches_of(before, after)]


def _judge(match: Match, metrics: Sequence[str], tolerance: float | None) -> CaseResult:
    result = CaseResult(id=match.name, outcome=Outcome.INCOMPARABLE, starts=len(match.after))
    for run in match.after:
        if run.crash:
            return result.replace(outcome=Outcome.CRASHED, crash=run.crash)
        if run.why_broken:
            step = "read the engine's log of that run; its figures say nothing about speed"
            reason = f"{run.why_broken} in {run.file}"
            return result.replace(outcome=Outcome.FAILED, reason=reason, next_steps=(step,))
    old, new = _sound(match.before), _sound(match.after)
    result = result.replace(caveats=tuple(_caveats(match, old, new)))
    if not (match.before and match.after):
        return result.replace(reason=f"only the {'first' if match.before else 'second'} side has it")
    if not (old and new):
        return result.replace(reason="there is no value to compare")
    unlike = obstacles(old[0], new[0])
    if unlike:
        return result.replace(reason="the sides are not alike", differences=unlike)
    by_default = [metric for metric in new[0].headline if old[0].can_have(metric) or new[0].can_have(metric)]
    return _with_verdicts(result, old, new, metrics or by_default, tolerance)


def _with_verdicts(
    result: CaseResult,
    old: list[ToolRun],
    new: list[ToolRun],
    metrics: Sequence[str],
    tolerance: float | None,
) -> CaseResult:
    verdicts = [
        compare_values(
            metric, _values(old, metric), _values(new, metric), tolerance or usual_tolerance(metric)
        )
        for metric in metrics
        if _values(old, metric) and _values(new, metric)
    ]
    unjudged = Outcome.INCONCLUSIVE if verdicts else Outcome.INCOMPARABLE
    doubts = [_Doubt(unjudged, reason, _OTHER_METRICS) for reason in _unread(old, new, metrics)]
    lighter = less_work(old, new)
    if lighter:
        doubts.append(_Doubt(Outcome.INCOMPARABLE, f"the second side did less work: {lighter}", _SAME_WORK))
        # Only a loss in spite of it means anything.
        verdicts = [verdict for verdict in verdicts if verdict.outcome is Outcome.REGRESSED]
    outcomes = [verdict.outcome for verdict in verdicts] + [doubt.outcome for doubt in doubts]
    return result.replace(
        outcome=min(outcomes, key=lambda outcome: outcome.rank),
        reason="\n".join(doubt.reason for doubt in doubts),
        next_steps=tuple(dict.fromkeys(doubt.next_step for doubt in doubts)),
        starts=len(new),
        metrics={
            metric: median(_values(new, metric)) for metric in (*METRICS, *metrics) if _values(new, metric)
        },
        verdicts=tuple(verdicts),
        differences=differences(old[0], new[0]),
    )


def _unread(old: list[ToolRun], new: list[ToolRun], metrics: Sequence[str]) -> Iterator[str]:
    """The runs that lack a value may be the very ones that got worse, so the second side needs them all."""
    for metric in metrics:
        lacking = [run for run in new if not run.values.get(metric)]
        if not _values(old, metric):
            lacking += old
        if lacking:
            runs = f"{len(lacking)} of {len(old) + len(new)} runs"
            yield f"{METRICS[metric].label} is missing or 0 in {runs}, such as {lacking[0].file}"


def _caveats(match: Match, old: list[ToolRun], new: list[ToolRun]) -> Iterator[str]:
    for side, given, kept in (("first", match.before, old), ("second", match.after, new)):
        if len(kept) < len(given):
            runs = f"{len(given) - len(kept)} of {len(given)} runs on the {side} side"
            yield f"{runs} were left out as copies, broken or disturbed"
    broken = next((run for run in match.before if run.why_broken), None)
    if broken:
        yield f"{broken.why_broken} in {broken.file}"
    if old and new and old[0].tool != new[0].tool:
        yield "the sides come from different tools, whose own overhead is part of any change"
    yield from dict.fromkeys(caveat for run in [*old, *new] for caveat in run.caveats)


def _sound(runs: list[ToolRun]) -> list[ToolRun]:
    """Two runs never agree in every digit, so those that do are copies, and are no further evidence."""
    usable = (run for run in runs if not (run.why_broken or run.disturbed))
    return list({frozenset(item for item in run.values.items() if item[1]): run for run in usable}.values())


def _values(runs: list[ToolRun], metric: str) -> list[float]:
    values = (run.values.get(metric) for run in runs)
    return [value for value in values if value]
