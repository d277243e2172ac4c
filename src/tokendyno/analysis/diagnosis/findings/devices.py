"""What the devices report of themselves, and how they are connected."""

from tokendyno.analysis.diagnosis.lookups import advice, samples_by_device, share_of_time
from tokendyno.analysis.metrics import SHORTEST_METERED_S, duration_s, joules_per_token
from tokendyno.analysis.roofline.shapes import shape_of
from tokendyno.common.formatting import percent
from tokendyno.data.delivery import is_miscounted
from tokendyno.data.evidence import DeviceSample
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines import parallelism_of
from tokendyno.engines.logs.signatures import HARDWARE_XIDS

_MORE_THAN_A_BLIP = 0.05  # of the load

# As `nvidia-smi topo -m` names them. Behind a PCIe switch (PIX, PXB), traffic stays off the host.
_THROUGH_THE_HOST = {
    "SYS": "the link between CPU sockets",
    "NODE": "two PCIe host bridges",
    "PHB": "a PCIe host bridge",
    "PCIE": "PCIe",  # AMD's word for any link but XGMI
}


def throttled_device(record: Record) -> Finding | None:
    """A device slowed itself down, so the start measured the runner and not the engine."""
    seen = [text for samples in samples_by_device(record).values() if (text := _throttling(samples))]
    if not seen:
        return None
    remedy = "check the runner's cooling and power supply"
    return Finding(kind="throttled_device", message="; ".join(seen), advice=remedy, disturbs=True)


def _throttling(samples: list[DeviceSample]) -> str | None:
    throttled = [sample for sample in samples if sample.throttled_by]
    share = share_of_time(samples, [bool(sample.throttled_by) for sample in samples])
    if share < _MORE_THAN_A_BLIP:
        return None
    reasons = ", ".join(sorted({reason for sample in throttled for reason in sample.throttled_by}))
    text = f"device {samples[0].device} was throttled ({reasons}) for {percent(share)} of the load"
    clocks = [(one.clock_mhz, one.max_clock_mhz) for one in throttled if one.clock_mhz and one.max_clock_mhz]
    return text + (", down to {:,.0f} of {:,.0f} MHz".format(*min(clocks)) if clocks else "")


def device_errors(record: Record) -> Finding | None:
    """A device reported faults during the load."""
    seen = []
    hardware = False
    for device, samples in samples_by_device(record).items():
        counts = [sample.ecc_errors for sample in samples if sample.ecc_errors is not None]
        if counts and counts[-1] > counts[0]:
            seen.append(f"device {device} had {counts[-1] - counts[0]} uncorrected ECC errors")
            hardware = True
        if xids := {xid for sample in samples for xid in sample.xids}:
            seen.append(f"device {device} reported Xid {', '.join(map(str, sorted(xids)))}")
            hardware |= bool(xids & HARDWARE_XIDS)
    if not seen:
        return None
    if hardware:
        remedy = (
            "suspect the device before the build: read the host's kernel log, and repeat on another runner"
        )
    else:
        remedy = "a faulty kernel usually raises this: a CUDA core dump names it, as docs/crashes.md shows"
    return Finding(kind="device_errors", message="; ".join(seen), advice=remedy)


def unmetered_energy(record: Record) -> Finding | None:
    """Energy is gated or has a limit, but the load gave no figure for it."""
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


def slow_interconnect(record: Record) -> Finding | None:
    """The devices of one target talk to each other through the host."""
    devices, link = record.case.target.devices, record.start.interconnect
    spread = parallelism_of(record.case.target)
    # Replicas of a dense model never talk, and a pipeline sends one small tensor for each stage.
    shape = shape_of(record.start.model.config)
    talking = spread.expert if shape and shape.routed else spread.tensor
    if talking == 1 or link not in _THROUGH_THE_HOST:
        return None
    path = f"{_THROUGH_THE_HOST[link]} ({link})"
    message = f"traffic between the {devices} devices crosses {path}, not a direct link"
    if shape and spread.tensor > 1:
        message += f", and tensor parallelism waits for {2 * shape.layers} all-reduces in every step"
    remedy = advice(record, "tensor_parallel", "use fewer devices if the model fits, or pipeline parallelism")
    return Finding(kind="slow_interconnect", message=message, advice=remedy)
