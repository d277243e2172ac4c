"""What one start shows: the sample that the gate sees, and whether it met its target's `require`."""

from tokendyno.analysis.diagnosis import diagnose
from tokendyno.analysis.metrics import duration_s, values
from tokendyno.analysis.work import work_of
from tokendyno.data.records import Provenance, Record
from tokendyno.data.timings import commonest_error, completed_in, failed_in
from tokendyno.data.verdicts import Sample

_FEWEST_REPEATED = 40


def assess(record: Record) -> Sample:
    completed = completed_in(record.loads)
    seconds = sum(duration_s(load) or 0 for load in record.loads)
    sample = Sample(
        start=record.start.id,
        at=record.start.at,
        arm=record.start.arm,
        values=values(record),
        completed=record.offline.requests if record.offline else completed,
        failed=failed_in(record.loads),
        error=commonest_error(record.loads),
        crash=record.crash,
        findings=diagnose(record),
        record=record.path,
        work=work_of(record),
        answers=record.answers,
        busy_cores=record.cpu_s / seconds if record.cpu_s and seconds else None,
        idle_share=_idle_share(record, seconds),
        starved_share=round(min(1, record.evidence.starved_s / seconds), 3) if seconds else 0,
        side_by_side=record.start.side_by_side,
        unchecked=_unchecked(record),
    )
    if not (stress := record.stress):
        return sample
    commonest = next((error.message for error in reversed(stress.of_kind("fault"))), None)
    return sample.replace(stress=stress, completed=stress.served, failed=stress.failed, error=commonest)


def _unchecked(record: Record) -> str | None:
    if record.crash or not (after := record.aftermath):
        return None
    if after.unwatched:
        return f"leaks were not sought: {after.unwatched}"
    if after.repeated < _FEWEST_REPEATED:
        return f"only a large leak could show, in {after.repeated} repeated requests; raise `duration_s`"
    if not (after.before_ms and after.after_ms):
        return (
            "whether the load left the engine slower is unknown: the requests for that failed or ended early"
        )
    return None


def _idle_share(record: Record, seconds: float) -> float | None:
    runnable_s = record.evidence.runnable_s
    if runnable_s is None or not seconds or record.case.target.hardware.accelerator != "cpu":
        return None
    return round(max(0, 1 - runnable_s / seconds), 3)


def unmet_requirement(provenance: Provenance) -> str | None:
    facts = provenance.facts
    known = {**facts.packages, "version": facts.version, "commit": facts.commit, **facts.choices}
    for name, wanted in provenance.target.require.items():
        found = known.get(name.lower())
        if not found:
            choices = ", ".join(f"{key} {value}" for key, value in facts.choices.items())
            told = choices or "none of its choices"
            return f"the target requires {name} '{wanted}', which the engine did not report; it told: {told}"
        if wanted.casefold() not in found.casefold():
            return f"the target requires {name} '{wanted}', but the engine has {found}"
    return None
