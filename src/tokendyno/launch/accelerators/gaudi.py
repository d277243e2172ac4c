"""Intel Gaudi through hl-smi. Containers get devices by index, and processes choose them by module."""

import csv
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Device, DeviceSample
from tokendyno.data.launch import Grant
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators.base import (
    Accelerator,
    bytes_of,
    scaled,
    visible,
    visible_outside_container,
)
from tokendyno.launch.accelerators.tool import Tool, number

_SMI = Tool("hl-smi", "/usr/bin", "load the driver (`sudo modprobe habanalabs`), and see what `dmesg` says")
_ECC = "ecc.errors.uncorrected.volatile.total"
_BASIC = ("utilization.aip", "memory.used", "power.draw")
# One field that a release does not know fails the whole query.
_FULLEST_FIRST = [(*_BASIC, "clocks.current.soc", "clocks.max.soc", _ECC), _BASIC]


class _Card(NamedTuple):
    module: str  # `N/A` on PCIe cards
    device: Device


def _query(*fields: str) -> dict[str, dict[str, str]]:
    """Each device's fields, by index."""
    output = _SMI.run("-Q", ",".join(("index", *fields)), "-f", "csv,noheader,nounits")
    rows = [[cell.strip() for cell in row] for row in csv.reader(output.splitlines())]
    whole = [row for row in rows if len(row) == len(fields) + 1 and row[0].isdigit()]
    found = {row[0]: dict(zip(fields, row[1:], strict=True)) for row in whole}
    if not found:
        raise _SMI.fault(f"listed no device: {output.strip()[:200]!r}")
    return found


def _sample(device: Device, row: dict[str, str]) -> DeviceSample:
    errors = number(row.get(_ECC))
    return DeviceSample(
        at=time.time(),
        device=device.id,
        utilization=scaled(number(row["utilization.aip"]), 0.01),
        memory_bytes=bytes_of(number(row["memory.used"])),
        power_w=number(row["power.draw"]),
        clock_mhz=number(row.get("clocks.current.soc")),
        max_clock_mhz=number(row.get("clocks.max.soc")),
        ecc_errors=None if errors is None else int(errors),
    )


class Gaudi(Accelerator):
    device_file = r"accel\d*|hl\d+"
    torch_device = "hpu"
    _queries = _FULLEST_FIRST

    @cached_property
    def _cards(self) -> list[_Card]:
        cards = [
            _Card(
                row["module_id"],
                Device(
                    id=index,
                    name=row["name"],
                    memory_bytes=bytes_of(number(row["memory.total"])),
                    driver=row["driver_version"],
                ),
            )
            for index, row in _query("module_id", "name", "memory.total", "driver_version").items()
        ]
        # Part of a server is supported only as neighbouring modules: 0-1, 2-3, 0-3, 4-7.
        return sorted(cards, key=lambda card: (number(card.module) or 0, int(card.device.id)))

    def detect(self) -> tuple[Device, ...]:
        if not _SMI.path:
            return ()
        cards = self._cards
        mounted = visible_outside_container(cards, "HABANA_VISIBLE_DEVICES", lambda card: (card.device.id,))
        chosen = visible(cards, "HABANA_VISIBLE_MODULES", lambda card: (card.module,))
        return tuple(card.device for card in cards if card in mounted and card in chosen)

    def grant(self, devices: Sequence[Device], hardware: Hardware, container: bool) -> Grant:
        env = {"HABANA_VISIBLE_DEVICES": ",".join(device.id for device in devices)}
        with suppress(RunnerError):
            modules = [card.module for card in self._cards if card.device in devices]
            if modules and all(module.isdigit() for module in modules):
                env["HABANA_VISIBLE_MODULES"] = ",".join(modules)
        if not container:
            return Grant(env=env)
        env["OMPI_MCA_btl_vader_single_copy_mechanism"] = "none"
        return Grant(env=env, runtime="habana", cap_add=("SYS_NICE",))

    def sample(self, devices: Sequence[Device]) -> tuple[DeviceSample, ...]:
        for fields in self._queries:
            with suppress(RunnerError):
                rows = _query(*fields)
                self._queries = [fields]  # so that one passing failure does not drop its fields for good
                return tuple(_sample(device, rows[device.id]) for device in devices if device.id in rows)
        return ()
