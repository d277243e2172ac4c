"""The samples of a load, device by device: one slow device holds back all the others."""

from tokendyno.data.evidence import DeviceSample
from tokendyno.data.records import Record


def samples_by_device(record: Record) -> dict[str, list[DeviceSample]]:
    by_device: dict[str, list[DeviceSample]] = {}
    for sample in record.evidence.devices:
        by_device.setdefault(sample.device, []).append(sample)
    return by_device
