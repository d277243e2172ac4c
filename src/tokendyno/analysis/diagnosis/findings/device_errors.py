"""A device reported faults during the load."""

from tokendyno.analysis.diagnosis.lookups import samples_by_device
from tokendyno.data.records import Record
from tokendyno.data.verdicts import Finding
from tokendyno.engines.logs.signatures import HARDWARE_XIDS


def find(record: Record) -> Finding | None:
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
