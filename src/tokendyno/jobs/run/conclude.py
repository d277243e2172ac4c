"""Builds a case's result from the gate's judgement, adding what ran, what differs and what to do next."""

from tokendyno.analysis.answers.known import known_from
from tokendyno.analysis.diagnosis.changes import lost_shares, slower_tail
from tokendyno.analysis.diagnosis.differences import baseline_caveats, differences
from tokendyno.analysis.diagnosis.phases import where_time_went, without_engine_times
from tokendyno.analysis.gate.accept import NOT_ACCEPTED
from tokendyno.analysis.gate.judge import keeps_a_baseline
from tokendyno.analysis.gate.judgement import Judgement
from tokendyno.analysis.gate.samples import usable
from tokendyno.data.verdicts import CaseResult, Finding, Outcome, Values, medians
from tokendyno.jobs.run.next_steps import shown_path
from tokendyno.jobs.run.prepare import RunContext
from tokendyno.jobs.run.screening import MeasuredCase
from tokendyno.launch.builds.repository import last_subjects
from tokendyno.launch.runtimes import runtime_of


def conclude(measured: MeasuredCase, judgement: Judgement, seconds: float, context: RunContext) -> CaseResult:
    commands, journal, starts = context.commands, context.journal, context.journal.starts
    case, baseline, provenance = measured.case, measured.baseline, measured.key.provenance
    outcome, reason = judgement.outcome, judgement.reason
    caveats, findings = judgement.caveats, judgement.findings
    references = [sample for sample in judgement.samples if sample.arm == "reference"]
    old = baseline.provenance if baseline else None
    old = starts[references[0].start].provenance if references else old
    changes = differences(old, provenance) if old else ()
    if outcome is Outcome.NO_BASELINE and measured.mismatch:
        outcome, reason = Outcome.INCOMPARABLE, "the baseline measured something else"
        changes = measured.mismatch
    elif outcome is Outcome.NO_BASELINE and not commands.options.baselines.is_dir():
        reason = (
            f"there is no baseline yet: the folder {shown_path(commands.options.baselines)} does not exist"
        )
    elif baseline:
        changes = (*measured.mismatch, *(one for one in changes if one not in measured.mismatch))
        caveats += baseline_caveats(baseline.provenance, provenance)
        named = commands.options.image or commands.options.commit
        if named and provenance.build.is_surely(baseline.provenance.build):
            caveats += (f"{named} is the baseline's own build, so no other build was tested",)
    # What the old build gave: today if it ran today, or else when it was accepted.
    today, now = _like_with_like(judgement)
    stored = [start.values for start in baseline.level_starts] if baseline and not measured.mismatch else []
    if outcome is Outcome.REGRESSED:
        if where := where_time_went(medians(today or stored), now):
            findings = (Finding(kind="time_went", message=where), *findings)
        findings = (*lost_shares(medians(today or stored), now), *findings)
    elif not outcome.red and (tail := slower_tail(today or stored, now, case.policy)):
        findings = (tail, *findings)
    broken = [sample for sample in judgement.samples if sample.broken and sample.arm == "candidate"]
    under_stress = any(sample.stress for sample in judgement.samples)
    has_served = baseline or references or under_stress or (judgement.crash and judgement.crash.requests)
    changed = judgement.output_changed
    searches = commands.searches(case, old, provenance, changes, output_changed=changed) if has_served else ()
    steps = commands.after(case.id, outcome, searches)
    if outcome is Outcome.FAILED and broken and (broken[0].wrong_output or under_stress):
        steps = commands.after_wrong_output(case.id, searches, changed=changed)
    elif any(finding.kind == NOT_ACCEPTED for finding in findings):
        steps = (f"or have the gate judge it: {commands.run(case.id)}",)
    can_shrink = runtime_of(case.target).launches and not case.workload.pools
    if broken and broken[0].broke_under_load and can_shrink:
        steps = (commands.shrink(case.id), *steps)
    seed = [f"seed={case.workload.seed}"] if case.workload.stress else []
    sound = [sample.answers for sample in usable(judgement.samples) if sample.answers]
    repo, commit = case.target.build and case.target.build.repo, provenance.build.commit
    return CaseResult(
        id=case.id,
        outcome=outcome,
        reason=reason,
        starts=judgement.starts,
        crash=judgement.crash,
        metrics=judgement.metrics,
        findings=findings,
        verdicts=judgement.verdicts,
        limits=judgement.limits,
        differences=changes,
        caveats=(*caveats, *journal.caveats(judgement.samples)),
        next_steps=(*judgement.next_steps, *steps),
        reproduce=commands.run(case.id, *seed),
        seconds=seconds,
        log=starts[(broken[0] if broken else measured.screen).start].log,
        case=case,
        provenance=provenance,
        samples=judgement.samples,
        baseline=baseline,
        prompt_file_sha256=measured.key.prompt_file_sha256,
        profiles=journal.profiles(case, judgement.samples),
        against=commands.options.against,
        answers_checked=judgement.answers_checked,
        answers=known_from(sound) if keeps_a_baseline(case) or not case.workload.stability else None,
        subjects=last_subjects(repo, commit) if repo and commit else {},
    )


def _like_with_like(judgement: Judgement) -> tuple[list[Values], Values]:
    """The values of the reference's starts, and the candidate's medians: from pairs only if need be."""
    references = [one for one in judgement.samples if one.arm == "reference" and not one.broken]
    alone = [one.values for one in references if not one.side_by_side]
    if alone or not references:
        return alone, judgement.metrics
    ours = [one for one in judgement.samples if one.arm == "candidate" and one.side_by_side]
    # An engine's own clock runs on while it is frozen.
    before, after = ([without_engine_times(one.values) for one in side] for side in (references, ours))
    return before, medians(after)
