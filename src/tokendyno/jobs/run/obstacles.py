"""Why engines cannot be measured side by side. An empty text means that they can."""

from collections.abc import Sequence

import psutil

from tokendyno.common.formatting import counted, gigabytes
from tokendyno.data.specs import Case, Target
from tokendyno.launch.accelerators.lease import groups
from tokendyno.launch.runtimes import runtime_of
from tokendyno.measure.side_by_side import takes_turns


def obstacle(case: Case, targets: Sequence[Target], memory_mb: float | None) -> str:
    """`memory_mb` is what one engine was seen to take. Ask while none is alive."""
    first = targets[0]
    for target in targets:
        if why := runtime_of(target).alone_because:
            return why
    if any((target.hardware, target.devices) != (first.hardware, first.devices) for target in targets):
        return "the engines need different devices, which they could not swap"
    if case.workload.offline:
        return "an offline benchmark keeps its own time"
    if "startup_s" in case.policy.metrics:
        return "start-up is gated, and engines that start together slow each other"
    needed, free = len(targets) * 1e6 * (memory_mb or 0), psutil.virtual_memory().available
    if needed > free:
        return f"{len(targets)} engines need {gigabytes(needed)} of memory, and {gigabytes(free)} is free"
    return _on_a_cpu(case, targets) if takes_turns(first) else _on_devices(first, len(targets))


def _on_a_cpu(case: Case, targets: Sequence[Target]) -> str:
    workload = case.workload
    if workload.rate or workload.duration_s or (workload.sweep and workload.sweep.rate):
        return "a `rate` or `duration_s` goes on while an engine is frozen"
    if workload.replay or workload.think_s:
        return "the clock of a `replay` or of `think_s` goes on while an engine is frozen"
    if any(target.limits.cpus for target in targets):
        return "an engine would save up its `limits.cpus` while it is frozen"
    return ""


def _on_devices(target: Target, engines: int) -> str:
    found = runtime_of(target).devices(target)
    if len(groups(found, target.devices)) >= engines:
        return ""
    needed = counted(engines * target.devices, "device")
    return f"{engines} engines need {needed}, and this runner has {len(found)}"
