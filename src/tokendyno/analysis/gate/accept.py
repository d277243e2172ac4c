"""How a result becomes a baseline, or joins one."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tokendyno.analysis.answers.known import joined
from tokendyno.analysis.diagnosis.differences import changes_under_test, differences
from tokendyno.analysis.gate.estimate import Estimate, unpaired
from tokendyno.analysis.gate.memory import recall
from tokendyno.analysis.gate.noise import between_starts, mean_of, readings_of
from tokendyno.analysis.gate.output import Output, judge_output, output_to_hold, why_answers_are_lost
from tokendyno.analysis.gate.rules import FEWEST_STARTS
from tokendyno.analysis.gate.samples import NO_CAPACITY, disturbance, usable, whole_readings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.work import filled_in, pooled, works_of
from tokendyno.common.errors import InputError
from tokendyno.common.formatting import counted, percent
from tokendyno.data.answers import Answers
from tokendyno.data.catalog import HIGHEST_GOOD_LOAD, format_change, format_value, label
from tokendyno.data.records import PROGRAM
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import Baseline, BaselineStart, CaseResult, Outcome, Sample

KEPT_STARTS = 20  # that set the level, and as many later ones
IF_INTENDED = "if the change is intended"  # opens the next step that accepts a change
NOISE_REMEDY = "use a quieter runner, lengthen the workload, name a `reference` or widen the `tolerance`"
NOT_ACCEPTED = "not_accepted"  # the kind of finding with which a run reports a refusal
_REPLACE = f"{IF_INTENDED}, add --replace"


class Refusal(InputError):
    """The result is sound, but would make the baseline worse."""


class _Change(NamedTuple):
    """Of one metric, from the baseline's level to the new starts."""

    metric: str
    estimate: Estimate
    margin: float
    few_old: bool  # one or two starts cannot vouch for their level
    few_new: bool

    @property
    def clear(self) -> bool:
        return abs(self.estimate.loss) > self.estimate.half_width()

    @property
    def is_gain(self) -> bool:
        return self.estimate.loss < -self.margin and (self.few_old or (self.clear and not self.few_new))

    def __str__(self) -> str:
        change = format_change(self.metric, scale_of(self.metric).change(self.estimate.loss))
        return f"{label(self.metric)} is worse than the baseline's ({change})"


def accepted(
    old: Baseline | None, result: CaseResult, prompt_file_sha256: str | None, *, replace: bool
) -> Baseline:
    """Adds the result's good starts to `old`. Only `replace` makes it worse, or changes its answers.

    They also take the old starts' place if they are clearly better, or measure the same code in another way.
    Otherwise they count only towards the noise, unless they are of the very same build.
    """
    new = _as_baseline(result, prompt_file_sha256)
    assert result.case
    known = {(start.id, start.at) for start in old.starts} if old else set()
    unknown = [start for start in new.starts if (start.id, start.at) not in known]
    if old and not (unknown or replace):
        return old
    held = output_to_hold(old, new.key, new.work) if old else None
    # Another model may well have no usable answers. It still has to give some.
    if (
        old
        and (held or not new.answers)
        and (why := why_answers_are_lost(result.case, old.answers, new.answers))
    ):
        problem = f"{result.id} cannot replace its baseline, whose answers can be checked: now {why}"
        raise Refusal(problem, "mend the engine; if it is meant to answer so, set `answers: false`")
    if replace:
        return new
    if result.outcome in (Outcome.REGRESSED, Outcome.ENVIRONMENT_SHIFTED):
        raise _refusal(result, f"its outcome was {result.outcome}")
    if old is None:
        return new
    if old.key.differences(new.key):
        _check_same_code(old, new, held, result)
        return _with_output(old, new, held, result, moves=True)
    changes = _changes(old, new, result.case.policy)
    moves = _moves_the_level(old, new, changes, result)
    new = _with_output(old, new, held, result, moves=moves)
    if moves:
        return new
    added = max(start.added for start in old.starts) + 1
    level = old.level_starts
    later = [start for start in old.starts if start not in level]
    as_good = all(change.estimate.loss <= change.margin for change in changes)
    if as_good and _same_code(old, new) and len(level) + len(unknown) <= KEPT_STARTS:
        level += [start.replace(added=level[0].added) for start in unknown]
    else:
        later += [start.replace(added=added) for start in unknown]
    # An input that has cost nothing need not keep the reference from starting.
    inputs = old.provenance.inputs | (new.provenance.inputs if as_good else {})
    return old.replace(
        starts=(*level, *_latest(later)),
        provenance=old.provenance.replace(inputs=inputs),
        workload=new.workload,
        work=new.work,
        answers=new.answers,
    )


def was_refused(result: CaseResult) -> bool:
    return any(finding.kind == NOT_ACCEPTED for finding in result.findings)


def _refusal(result: CaseResult, why: str) -> Refusal:
    return Refusal(f"{result.id} cannot join its baseline: {why}", _REPLACE)


def _as_baseline(result: CaseResult, prompt_file_sha256: str | None) -> Baseline:
    if result.case is None or result.provenance is None or result.outcome is Outcome.SKIPPED:
        raise InputError(f"{result.id} cannot become a baseline: it was not measured")
    if result.against:
        problem = (
            f"{result.id} cannot become a baseline: it was judged against {result.against}, not the baseline"
        )
        raise InputError(problem, "once that change is merged, measure it with `tokendyno run --accept`")
    if why := _unfit(result):
        intended = (step for step in result.next_steps if step.startswith(IF_INTENDED))
        remedy = next(intended, "fix that and measure again")
        raise InputError(f"{result.id} cannot become a baseline: {why}", remedy)
    samples = usable(result.samples)
    return Baseline(
        case=result.id,
        starts=_latest([_stored(sample) for sample in samples]),
        workload=result.case.workload,
        prompt_file_sha256=prompt_file_sha256,
        provenance=result.provenance,
        work=pooled([sample.work for sample in samples if sample.work]),
        answers=result.answers,
    )


def _same_code(old: Baseline, new: Baseline) -> bool:
    same_build = old.provenance.build.is_surely(new.provenance.build)
    return same_build and not differences(old.provenance, new.provenance)


def _check_same_code(old: Baseline, new: Baseline, held: Output | None, result: CaseResult) -> None:
    """The old speeds say nothing of another measurement, so only their own engine can vouch for it."""
    measured = old.key.differences(new.key)[0]
    if changed := changes_under_test(old.provenance, new.provenance):
        what = f"both the measurement ({measured}) and the engine ({changed[0]}) have changed"
        if changed[0] == measured:
            what = f"it measures something else ({measured})"
        raise _refusal(result, f"{what}, so nothing shows that this is no slower")
    if not (old.provenance.build.identity or PROGRAM in old.provenance.inputs):
        unknown = "nothing tells whether the engine is still the same"
        raise _refusal(result, f"the measurement has changed ({measured}), and {unknown}")
    if old.answers and not (held and held.answers):
        raise _refusal(result, f"its answers cannot be compared with the stored ones ({measured})")


def _with_output(
    old: Baseline, new: Baseline, held: Output | None, result: CaseResult, *, moves: bool
) -> Baseline:
    """The old work and answers stay. The run may have been judged against other baselines, or none."""
    if held is None:
        return new
    known = new.answers
    kept = ("alone", "padded", "long", "pictures", "unsorted")
    answers = [Answers(**{name: getattr(known, name) for name in kept})] if known else []
    verdict = judge_output(works_of(usable(result.samples)), answers, [held])
    if verdict.fault or verdict.doubt or (verdict.maybe_less and moves):
        raise _refusal(result, verdict.fault.message if verdict.fault else verdict.caveats[-1])
    stored = held.work if old.work else None  # or it is only an estimate from the rates
    return new.replace(work=filled_in(stored, new.work), answers=joined(held.answers, new.answers))


def _unfit(result: CaseResult) -> str | None:
    own = result.candidate_samples
    # An `error` alone is no bar: the starts before a fault of the runner are as good as any.
    outcomes = {limit.outcome for limit in result.limits} | (
        set() if was_refused(result) else {result.outcome}
    )
    if outcomes & {Outcome.CRASHED, Outcome.FAILED} or any(one.broken for one in own):
        return result.reason or "it missed a floor or ceiling"
    if not usable(own):
        return f"every start was disturbed: {disturbance(own[0])}" if own else "it has no starts"
    gated = result.case.policy.metrics if result.case else ()
    if gated and not any(whole_readings(usable(own), metric) for metric in gated):
        return "none of the gated metrics was measured in every start"
    if result.case and result.case.workload.searches and result.metrics.get(HIGHEST_GOOD_LOAD) == 0:
        return NO_CAPACITY
    return None


def _stored(sample: Sample) -> BaselineStart:
    own_s = sample.cost.start_s + sample.cost.round_s - (sample.values.get("startup_s") or 0)
    rounds, seconds = tuple(map(_rounded, sample.rounds)), round(own_s, 1) if own_s > 0 else None
    return BaselineStart(
        id=sample.start, at=sample.at, values=_rounded(sample.values), rounds=rounds, seconds=seconds
    )


def _rounded(values: Mapping[str, float | None]) -> dict[str, float]:
    """Five digits are far below any noise, and keep the file readable. Counts stay whole."""
    return {
        metric: round(value) if abs(value) >= 1e5 else float(f"{value:.5g}")
        for metric, value in values.items()
        if value is not None
    }


def _latest(starts: Sequence[BaselineStart]) -> tuple[BaselineStart, ...]:
    distinct = {(start.id, start.at): start for start in starts}.values()
    return tuple(sorted(distinct, key=lambda start: start.at.timestamp())[-KEPT_STARTS:])


def _changes(old: Baseline, new: Baseline, policy: Policy) -> list[_Change]:
    """Of the usual metrics too: one that is not gated today may be again."""
    changes = []
    for metric in dict.fromkeys([*policy.metrics, *new.workload.headline]):
        memory, tonight = recall(metric, old), readings_of(new.starts, metric)
        if memory.level and tonight:
            estimate = unpaired(memory.level, tonight, memory.noise)
            margin = scale_of(metric).margin(policy.tolerance_of(metric), estimate.before)
            few_old, few_new = (len(some) < FEWEST_STARTS for some in (memory.level, tonight))
            changes.append(_Change(metric, estimate, margin, few_old, few_new))
    return changes


def _moves_the_level(old: Baseline, new: Baseline, changes: Sequence[_Change], result: CaseResult) -> bool:
    """Raises where the new starts are worse, unless the gate has cleared them beside the reference."""
    assert result.case
    metrics = result.case.policy.metrics
    gated = [change for change in changes if change.metric in metrics]
    cleared = result.outcome is Outcome.PASS and result.baseline and result.baseline.anchor == old.anchor
    other_code = bool(changes_under_test(old.provenance, new.provenance))
    for change in gated:
        stands_out = change.clear or (change.few_old and other_code)
        if change.estimate.loss > change.margin and stands_out and not cleared:
            raise _refusal(result, str(change))
    # A metric that has been gated since would otherwise never get a level.
    newly_gated = any(new.values_of(metric) and not old.values_of(metric) for metric in metrics)
    if not (newly_gated or result.outcome is Outcome.IMPROVED or any(change.is_gain for change in gated)):
        return False
    # Every metric moves with the level, and a gain in one must not carry in a loss in another.
    for change in changes:
        if change.estimate.loss > (change.margin / 2 if change.clear else change.margin):
            raise _refusal(result, str(change))
    if lost := [metric for metric in metrics if old.values_of(metric) and not new.values_of(metric)]:
        raise _refusal(result, f"{label(lost[0])} was measured before, but not in this run")
    return True


def _noisy_metrics(baseline: Baseline, policy: Policy) -> list[str]:
    """Those whose starts scatter by more than their tolerance."""
    noisy = []
    for metric in policy.metrics:
        memory, scale = recall(metric, baseline), scale_of(metric)
        noise = between_starts(memory.noise.groups)
        if not (noise.df and memory.level):
            continue
        if noise.deviation > scale.margin(policy.tolerance_of(metric), mean_of(memory.level)):
            values = [scale.value(reading.mean) for group in memory.noise.groups for reading in group]
            low, high = (format_value(metric, value) for value in (min(values), max(values)))
            tolerance = percent(policy.tolerance_of(metric))
            noisy.append(f"{label(metric)} ranges from {low} to {high}, with a tolerance of {tolerance}")
    return noisy


def describe_change(old: Baseline | None, new: Baseline, policy: Policy) -> str:
    """What accepting did: a heading, the medians of the main metrics, and any warning."""
    added = [start for start in new.starts if old is None or start not in old.starts]
    if old is None:
        heading = f"new baseline of {counted(len(added), 'start')}"
    elif new.starts == old.starts:
        return f"{new.case}: unchanged; the baseline already has these starts, or {KEPT_STARTS} later ones"
    elif len(added) in (0, len(new.starts)):
        heading = f"replaced {counted(len(old.starts), 'start')} with {len(new.starts)}"
    else:
        dropped = len(old.starts) + len(added) - len(new.starts)
        heading = f"added {counted(len(added), 'start')}"
        heading += f", dropped the oldest {dropped}" if dropped else ""
        heading += f", now {len(new.starts)}"
        if new.level_starts == old.level_starts:
            heading += "; they count towards the noise, and only --replace moves the level"
    lines = [f"{new.case}: {heading}"]
    for metric in new.workload.headline:
        if values := new.values_of(metric):
            after = statistics.median(values)
            shown = format_value(metric, after)
            if old and (earlier := old.values_of(metric)) and (before := statistics.median(earlier)):
                shown = f"{format_value(metric, before)} -> {shown}   {after / before - 1:+.1%}"
            lines.append(f"  {label(metric):<17} {shown}")
    if old and old.provenance.build.label != new.provenance.build.label:
        lines.append(f"  {'build':<17} {old.provenance.build.label} -> {new.provenance.build.label}")
    if noisy := _noisy_metrics(new, policy):
        lines.append(f"  {'warning':<17} the starts are too noisy for a single one to decide:")
        lines += [f"  {'':<17} {one}" for one in noisy]
        lines.append(f"  {'next':<17} {NOISE_REMEDY}")
    return "\n".join(lines)
