"""Energy is gated or has a limit, but the load gave no figure for it."""

from tokendyno.analysis.delivery import is_miscounted
from tokendyno.analysis.diagnosis.lookups import samples_by_device
from tokendyno.analysis.metrics import SHORTEST_METERED_S, duration_s, joules_per_token
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding


def find(record: Record) -> Finding | None:
    seconds = sum(duration_s(load) or 0 for load in record.loads)
    if "joules_per_token" not in record.case.policy.judged or not seconds or joules_per_token(record):
        return None
    if any(map(is_miscounted, record.loads)):  # which has a finding of its own
        return None
    reporting = [
        any(sample.energy_j is not None or sample.power_w for sample in samples)
        for samples in samples_by_device(record).values()
    ]
    if reporting and all(reporting):
        why = f"it needs readings {SHORTEST_METERED_S} s apart within the load, which took {seconds:.2f} s"
        advice = "lengthen the workload: raise `prompts`, or set `duration_s: 30`"
    else:
        why = "a device's power could not be read"
        advice = "judge `joules_per_token` only on accelerators of the runner itself that report their power"
    return Finding(kind="unmetered_energy", message=f"there is no energy per token: {why}", advice=advice)
