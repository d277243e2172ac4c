"""AMD GPUs through amd-smi, ROCm 6.1 and newer. They go by HIP's index, which is not amd-smi's."""

import json
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tokendyno.common.errors import RunnerError
from tokendyno.data.evidence import Device, DeviceSample
from tokendyno.data.launch import Grant
from tokendyno.data.specs import Hardware
from tokendyno.launch.accelerators.base import Accelerator, bytes_of, scaled, visible
from tokendyno.launch.accelerators.tool import Tool, number

_SMI = Tool(
    "amd-smi", "/opt/rocm/bin", "load the amdgpu driver, and add this user to the `render` and `video` groups"
)
_BASIC = ("--usage", "--mem-usage", "--power", "--clock")
# amd-smi refuses what it cannot read: throttling before ROCm 6.3, and energy in a virtual machine.
_FULLEST_FIRST = [(*_BASIC, "--ecc", "--energy", "--throttle"), (*_BASIC, "--ecc", "--energy"), _BASIC]
_THROTTLES = ("prochot", "socket_thermal", "vr_thermal", "hbm_thermal")  # not `ppt`, the power cap
_COMPUTE_FILE = Path("/dev/kfd")


class _Gpu(NamedTuple):
    smi_index: int
    uuid: str  # as ROCR_VISIBLE_DEVICES takes it
    device: Device


def _query(*arguments: str) -> dict[int, Any]:
    """Each GPU's entry, by amd-smi's index."""
    output = _SMI.run(*arguments, "--json")
    try:
        # Some releases print a warning first, and some print the document twice.
        start = re.search(r"^[\[{]\s*$|^[\[{]\s*[\"{]", output, re.MULTILINE)
        document = json.JSONDecoder().raw_decode(output, start.start() if start else 0)[0]
        entries = document["gpu_data"] if isinstance(document, dict) else document  # a dict from ROCm 7
        return {int(entry["gpu"]): entry for entry in entries if "gpu" in entry}
    except (ValueError, KeyError, TypeError) as error:
        raise _SMI.fault(f"{arguments[0]} printed no list of GPUs: {output[:200]!r}") from error


def _field(entry: Any, *path: str) -> Any:
    """Any level may be `N/A`, and a reading is either bare or a value with its unit."""
    for key in path:
        entry = entry.get(key) if isinstance(entry, dict) else None
    value = entry.get("value") if isinstance(entry, dict) else entry
    return None if value == "N/A" else value


def _sample(device: Device, entry: Any) -> DeviceSample:
    errors = number(_field(entry, "ecc", "total_uncorrectable_count"))
    return DeviceSample(
        at=time.time(),
        device=device.id,
        utilization=scaled(number(_field(entry, "usage", "gfx_activity")), 0.01),
        memory_bytes=bytes_of(number(_field(entry, "mem_usage", "used_vram"))),
        power_w=number(_field(entry, "power", "socket_power")),
        energy_j=number(_field(entry, "energy", "total_energy_consumption")),
        clock_mhz=number(_field(entry, "clock", "gfx_0", "clk")),
        max_clock_mhz=number(_field(entry, "clock", "gfx_0", "max_clk")),
        throttled_by=tuple(
            name for name in _THROTTLES if _field(entry, "throttle", f"{name}_violation_status") == "ACTIVE"
        ),
        ecc_errors=None if errors is None else int(errors),
    )


class Amd(Accelerator):
    device_file = "kfd"
    _queries = _FULLEST_FIRST

    @cached_property
    def _gpus(self) -> list[_Gpu]:
        static, listed = _query("static", "--asic", "--driver", "--vram"), _query("list")
        # HIP counts in the order of the kernel's topology nodes, which ROCm 6.3 and newer list.
        order = sorted(static, key=lambda index: (number(_field(listed.get(index), "node_id")) or 0, index))
        return [
            _Gpu(
                index,
                "GPU-" + str(_field(static[index], "asic", "asic_serial")).lower().removeprefix("0x"),
                Device(
                    id=str(place),
                    name=_field(static[index], "asic", "market_name") or "AMD GPU",
                    memory_bytes=bytes_of(number(_field(static[index], "vram", "size"))),
                    driver=_field(static[index], "driver", "version"),
                ),
            )
            for place, index in enumerate(order)
        ]

    def detect(self) -> tuple[Device, ...]:
        if not _SMI.path:
            return ()
        gpus = visible(self._gpus, "ROCR_VISIBLE_DEVICES", lambda gpu: (gpu.device.id, gpu.uuid))
        # HIP counts within what ROCR leaves, and takes CUDA's variable where its own is not set.
        variable = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
        chosen = visible(gpus, variable, lambda gpu: (str(gpus.index(gpu)), gpu.uuid))
        return tuple(sorted((gpu.device for gpu in chosen), key=lambda device: int(device.id)))

    def grant(self, devices: Sequence[Device], hardware: Hardware, container: bool) -> Grant:
        # All three are set, so that none is inherited; the last two count within the first.
        within = ",".join(map(str, range(len(devices))))
        env = {
            "ROCR_VISIBLE_DEVICES": ",".join(device.id for device in devices),
            "HIP_VISIBLE_DEVICES": within,
            "CUDA_VISIBLE_DEVICES": within,
        }
        if not container:
            return Grant(env=env)
        # By number, because few images have a `render` group, and none with the host's id.
        render = (str(_COMPUTE_FILE.stat().st_gid),) if _COMPUTE_FILE.exists() else ()
        return Grant(
            env=env,
            device_files=(str(_COMPUTE_FILE), "/dev/dri"),
            group_add=("video", *render),
            cap_add=("SYS_PTRACE",),
            security_opt=("seccomp=unconfined",),
        )

    def _smi_indices(self, devices: Sequence[Device]) -> dict[int, Device]:
        return {gpu.smi_index: one for one in devices for gpu in self._gpus if gpu.device.id == one.id}

    def sample(self, devices: Sequence[Device]) -> tuple[DeviceSample, ...]:
        for options in self._queries:
            with suppress(RunnerError):
                wanted = self._smi_indices(devices)
                entries = _query("metric", "--gpu", *map(str, wanted), *options)
                self._queries = [options]  # so that one passing failure does not drop its fields for good
                return tuple(_sample(wanted[index], entries[index]) for index in wanted if index in entries)
        return ()

    def interconnect(self, devices: Sequence[Device]) -> str | None:
        if len(devices) < 2:
            return None
        try:
            wanted = self._smi_indices(devices)
            entries = _query("topology", "--link-type")
        except RunnerError:
            return None
        links = ((index, link) for index in wanted for link in _field(entries.get(index), "links") or ())
        kinds = {link.get("link_type") for own, link in links if link.get("gpu") in wanted.keys() - {own}}
        return "PCIE" if "PCIE" in kinds else "XGMI" if kinds == {"XGMI"} else None
