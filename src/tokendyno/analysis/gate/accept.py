"""How a result becomes a baseline, or joins one."""

import statistics
from collections.abc import Mapping, Sequence

from tokendyno.analysis.answers.known import joined, why_no_successor
from tokendyno.analysis.diagnosis.differences import differences
from tokendyno.analysis.gate.estimate import unpaired
from tokendyno.analysis.gate.memory import recall
from tokendyno.analysis.gate.noise import between_starts, mean_of, readings_of
from tokendyno.analysis.gate.output import holds_output, judge_output, output_in
from tokendyno.analysis.gate.rules import FEWEST_CANDIDATES
from tokendyno.analysis.gate.samples import disturbance, usable, whole_readings
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.analysis.work import pooled, works_of
from tokendyno.common.errors import InputError
from tokendyno.common.formatting import counted, percent
from tokendyno.data.answers import Answers
from tokendyno.data.catalog import GATED_BY_DEFAULT, format_value, label
from tokendyno.data.specs import Policy
from tokendyno.data.verdicts import Baseline, BaselineStart, CaseResult, Outcome, Sample

KEPT_STARTS = 20  # that set the level, and as many later ones
IF_INTENDED = "if the change is intended"  # opens the next step that accepts a change
NOISE_REMEDY = "quieten the runner, lengthen the workload, set `side_by_side: true` or widen the `tolerance`"
_CHANGED = (Outcome.REGRESSED, Outcome.IMPROVED)


def accepted(
    old: Baseline | None, result: CaseResult, prompt_file_sha256: str | None, *, replace: bool
) -> Baseline:
    """Adds the result's good starts to `old`.

    They replace it if asked to, and also if they measure something else or lie at another level. Otherwise
    they teach only the noise, unless they are of the very same build. The old work and answers go only if
    that is asked for.
    """
    if result.case is None or result.provenance is None or result.outcome is Outcome.SKIPPED:
        raise InputError(f"{result.id} cannot become a baseline: it was not measured")
    if why := _unfit(result):
        intended = (step for step in result.next_steps if step.startswith(IF_INTENDED))
        remedy = next(intended, "fix that and measure again")
        raise InputError(f"{result.id} cannot become a baseline: {why}", remedy)
    works = [sample.work for sample in usable(result.samples) if sample.work]
    new = Baseline(
        case=result.id,
        starts=_latest([_stored(sample) for sample in usable(result.samples)]),
        workload=result.case.workload,
        prompt_file_sha256=prompt_file_sha256,
        provenance=result.provenance,
        work=pooled(works),
        answers=result.answers,
    )
    if old is None or not holds_output(old, new.key):
        return new
    if replace:
        if why := why_no_successor(old.answers, new.answers):
            problem = f"{result.id} cannot replace its baseline, whose answers can be checked: now {why}"
            raise InputError(problem, "mend the engine; if it is meant to answer so, set `answers: false`")
        return new
    known = {(start.id, start.at) for start in old.starts}
    unknown = [start for start in new.starts if (start.id, start.at) not in known]
    if not unknown:
        return old
    passed = result.outcome is Outcome.PASS and bool(result.baseline and result.baseline.anchor == old.anchor)
    moved = result.outcome in _CHANGED or _another_level(old, new, result.case.policy, passed=passed)
    _check_output(old, new, result, moved)
    if old.key.differences(new.key):
        return new
    new = new.replace(work=old.work or new.work, answers=joined(old.answers, new.answers))
    if moved:
        return new
    added = max(start.added for start in old.starts) + 1
    level = old.level_starts
    later = [start for start in old.starts if start not in level]
    if _same_code(old, new) and len(level) + len(unknown) <= KEPT_STARTS:
        level += [start.replace(added=level[0].added) for start in unknown]
    else:
        later += [start.replace(added=added) for start in unknown]
    return old.replace(
        starts=(*level, *_latest(later)), workload=new.workload, work=new.work, answers=new.answers
    )


def _same_code(old: Baseline, new: Baseline) -> bool:
    builds = {one.provenance.build.identity for one in (old, new)}
    return len(builds) == 1 and "" not in builds and not differences(old.provenance, new.provenance)


def _check_output(old: Baseline, new: Baseline, result: CaseResult, moved: bool) -> None:
    """The run may have been judged against other baselines, or none."""
    answers = [Answers(alone=new.answers.alone, padded=new.answers.padded)] if new.answers else []
    verdict = judge_output(works_of(usable(result.samples)), answers, [output_in(old, new.work)])
    if verdict.fault or verdict.doubt or (verdict.maybe_less and moved):
        why = verdict.fault.message if verdict.fault else verdict.caveats[-1]
        raise InputError(f"{result.id} cannot join its baseline: {why}", "if that is intended, add --replace")


def _unfit(result: CaseResult) -> str | None:
    own = result.candidate_samples
    # An `error` alone is no bar: the starts before a fault of the runner are as good as any.
    outcomes = {result.outcome, *(limit.outcome for limit in result.limits)}
    if outcomes & {Outcome.CRASHED, Outcome.FAILED} or any(one.broken for one in own):
        return result.reason or "it missed a floor or ceiling"
    if not usable(own):
        return f"every start was disturbed: {disturbance(own[0])}" if own else "it has no starts"
    gated = result.case.policy.metrics if result.case else ()
    if gated and not any(whole_readings(usable(own), metric) for metric in gated):
        return "none of the gated metrics was measured in every start"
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


def _another_level(old: Baseline, new: Baseline, policy: Policy, *, passed: bool) -> bool:
    """One or two old starts cannot vouch for their level. A loss that the gate `passed` never moves it."""
    for metric in policy.metrics:
        memory, tonight = recall(metric, old), readings_of(new.starts, metric)
        if not (memory.level and tonight):
            continue
        estimate = unpaired(memory.level, tonight, memory.noise)
        margin = scale_of(metric).margin(policy.tolerance_of(metric), estimate.before)
        clear = len(tonight) >= FEWEST_CANDIDATES and abs(estimate.loss) > estimate.half_width()
        thin = len(memory.level) < FEWEST_CANDIDATES
        if abs(estimate.loss) > margin and (clear or thin) and not (passed and estimate.loss > 0):
            return True
    # A metric that has been gated since would otherwise never get a level.
    return any(new.values_of(metric) and not old.values_of(metric) for metric in policy.metrics)


def noise_warnings(baseline: Baseline, policy: Policy) -> list[str]:
    """For each metric whose starts scatter by more than its tolerance."""
    warnings = []
    for metric in policy.metrics:
        memory, scale = recall(metric, baseline), scale_of(metric)
        noise = between_starts(memory.noise.groups)
        if not (noise.df and memory.level):
            continue
        if noise.deviation > scale.margin(policy.tolerance_of(metric), mean_of(memory.level)):
            values = [scale.value(reading.mean) for group in memory.noise.groups for reading in group]
            low, high = (format_value(metric, value) for value in (min(values), max(values)))
            warnings.append(
                f"{label(metric)} ranges from {low} to {high} between starts, which is too noisy for one "
                f"start to check a tolerance of {percent(policy.tolerance_of(metric))}"
            )
    return warnings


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
            heading += "; they teach the noise, and only --replace moves the level"
    lines = [f"{new.case}: {heading}"]
    for metric in GATED_BY_DEFAULT:
        if values := new.values_of(metric):
            after = statistics.median(values)
            shown = format_value(metric, after)
            if old and (earlier := old.values_of(metric)) and (before := statistics.median(earlier)):
                shown = f"{format_value(metric, before)} -> {shown}   {after / before - 1:+.1%}"
            lines.append(f"  {label(metric):<17} {shown}")
    if old and old.provenance.build.label != new.provenance.build.label:
        lines.append(f"  {'build':<17} {old.provenance.build.label} -> {new.provenance.build.label}")
    if warnings := noise_warnings(new, policy):
        lines += [f"  {'warning':<17} {warning}" for warning in warnings]
        lines.append(f"  {'next':<17} {NOISE_REMEDY}")
    return "\n".join(lines)
