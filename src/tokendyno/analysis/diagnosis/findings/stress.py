"""What a stress load met, or could not reach."""

from collections.abc import Sequence

from tokendyno.common.formatting import percent
from tokendyno.data.records import Record
from tokendyno.data.stress import RequestError
from tokendyno.data.verdicts import Finding

_FULL = 0.9


def _listed(errors: Sequence[RequestError]) -> str:
    return "".join(f"\n  {error}" for error in errors)


def nothing_served(record: Record) -> Finding | None:
    """An engine must not get through by shedding or refusing nearly everything."""
    stress = record.stress
    if not stress or record.crash:
        return None
    turned_away = sum(error.count for error in stress.errors if error.kind != "fault")
    if turned_away <= 20 * stress.served:
        return None
    return Finding(
        kind="nothing_served",
        message=f"the engine turned nearly all requests away ({turned_away:,}; it served {stress.served:,})",
        advice="read the log; if it is meant to admit so few, give the workload a `concurrency`",
        fails=True,
    )


def shed_load(record: Record) -> Finding | None:
    if not (record.stress and (errors := record.stress.of_kind("shed"))):
        return None
    return Finding(
        kind="shed_load",
        message=f"the engine shed load, in a way that it documents:{_listed(errors)}",
        advice="if your clients do not retry, give it a larger cache or queue",
    )


def features_left_out(record: Record) -> Finding | None:
    stress = record.stress
    if not (stress and (stress.left_out or stress.of_kind("refused"))):
        return None
    alone = "".join(f"\n  {name}: {why}" for name, why in stress.left_out.items())
    message = f"the engine does not take these, so they were not tested:{alone}"
    return Finding(kind="features_left_out", message=message + _listed(stress.of_kind("refused")))


def cache_not_filled(record: Record) -> Finding | None:
    stress = record.stress
    if not stress or record.crash or record.case.workload.pools:
        return None
    if stress.preemptions or (stress.cache_share or 0) >= _FULL:
        return None
    if stress.cache_share is None:
        message = "the load may never have filled the KV cache, whose size the engine does not tell"
        return Finding(kind="cache_not_filled", message=message)
    return Finding(
        kind="cache_not_filled",
        message=f"the load never filled the KV cache ({percent(stress.cache_share)} at most), so preemption "
        "was not tested",
        advice="raise `duration_s`, or stress a copy of the target with a smaller cache",
    )
