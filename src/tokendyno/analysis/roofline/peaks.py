"""Published dense peaks of devices. Datasheets often quote sparse figures, twice these.

Sources, all compilations of the vendors' datasheets on GitHub:
[1] stas00/ml-engineering, compute/accelerator/README.md at 744d01e
[2] astroC86/gpu-datasheet, README.md at 01ede5f
[3] winston-zhang-orz/gpu-specs, specs.md at 097f0fb
[4] citsjtu2020/LLM-Prof, hardware_spec.md
[5] ai-dynamo/aiconfigurator, systems/ at 095f58a
[6] The datasheet's figure as public projects quote it; the 16-bit rates agree in at least three of them

Where a name covers several variants, or sources disagree, a ceiling needs the highest figures.
"""

import re
from typing import NamedTuple

from tokendyno.data.records import Record
from tokendyno.data.specs import Peaks


class _Row(NamedTuple):
    names: tuple[str, ...]  # the usual one, then as drivers report it
    memory_gb: float
    bandwidth_gb_s: float
    tflops: float
    fp8_tflops: float | None = None
    fp4_tflops: float | None = None


_RTX_PRO_6000 = (
    "RTX PRO 6000",
    *(f"RTX PRO 6000 Blackwell {one} Edition" for one in ("Server", "Workstation", "Max-Q Workstation")),
)
_TABLE = (
    _Row(("H100 SXM", "H100", "H100 80GB HBM3"), 80, 3350, 989, 1979),  # [1]
    _Row(("H100 PCIe",), 80, 2000, 756, 1513),  # [1]
    _Row(("H100 NVL",), 94, 3900, 835, 1671),  # [6]
    _Row(("H200 SXM", "H200"), 141, 4800, 989, 1979),  # [1]
    _Row(("H200 NVL",), 141, 4800, 835, 1671),  # [6]
    _Row(("GH200", "GH200 480GB", "GH200 120GB", "GH200 96GB HBM3"), 96, 4000, 989, 1979),  # [1]
    _Row(("GH200 144GB", "GH200 144G HBM3e"), 144, 4900, 989, 1979),  # [1] has 4,800 GB/s, [6] 4,900
    _Row(("H800 SXM", "H800"), 80, 3350, 989, 1979),  # [2]
    _Row(("H800 PCIe",), 80, 2000, 756, 1513),  # as the H100 PCIe, from which only its NVLink differs
    _Row(("H20",), 96, 4022, 148, 296),  # [4]
    _Row(("H20-3e",), 141, 4800, 148, 296),  # [4]
    _Row(("B200",), 180, 8000, 2250, 4500, 9000),  # [1]
    _Row(("GB200",), 186, 8000, 2500, 5000, 10000),  # [1]
    _Row(("B300", "B300 SXM6 AC", "B300 SXM6 PC"), 288, 8000, 2250, 4500, 15000),  # [1]
    _Row(("GB300",), 288, 8000, 2500, 5000, 15000),  # [1]
    _Row(_RTX_PRO_6000, 96, 1792, 504, 1008, 2015),  # [5], at the workstation edition's 2,617 MHz
    _Row(("A100 SXM 80GB", "A100", "A100-SXM4-80GB"), 80, 2039, 312),  # [3]
    _Row(("A100 PCIe 80GB",), 80, 1935, 312),  # [3]
    _Row(("A100 40GB", "A100-SXM4-40GB", "A100-PCIE-40GB"), 40, 1555, 312),  # [3]
    _Row(("A800 SXM", "A800", "A800-SXM4-80GB"), 80, 2039, 312),  # [4]
    _Row(("A800 PCIe", "A800 80GB PCIe"), 80, 1935, 312),  # as the A100 PCIe
    _Row(("A40",), 48, 696, 149.7),  # [2]
    _Row(("A10",), 24, 600, 125),  # [2]
    _Row(("A10G",), 24, 600, 70),  # [6]
    _Row(("L40",), 48, 864, 181, 362),  # [6]
    _Row(("L20",), 48, 864, 119.5, 239),  # [4]
    _Row(("L40S",), 48, 864, 362, 733),  # [3]
    _Row(("L4",), 24, 300, 121, 242),  # [3]
    _Row(("T4",), 16, 320, 65),  # [3] has 300 GB/s, [6] 320
    _Row(("V100 16GB", "V100-SXM2-16GB", "V100-PCIE-16GB"), 16, 900, 125),  # [3]
    _Row(("V100", "V100-SXM2-32GB", "V100-PCIE-32GB"), 32, 900, 125),  # [3]
    _Row(("MI300X",), 192, 5300, 1307, 2610),  # [1]
    _Row(("MI325X",), 256, 6000, 1307, 2610),  # [1]
    _Row(("MI350X",), 288, 8000, 2300, 4600, 9200),  # [1] for memory, [6]
    _Row(("MI355X",), 288, 8000, 2500, 5000, 10100),  # [1]
    _Row(("Gaudi2", "HL-225"), 96, 2460, 432, 865),  # [1]
    _Row(("Gaudi3", "HL-325L"), 128, 3700, 1677, 1677),  # [1]
)
DEVICE_NAMES = tuple(row.names[0] for row in _TABLE)
# A VF is a whole device, in a virtual machine.
_BRAND_WORDS = {"nvidia", "tesla", "amd", "instinct", "oam", "intel", "habana", "vf"}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower())) - _BRAND_WORDS


def _row(device_name: str) -> _Row | None:
    # Every word must agree: an H200 NVL or a MIG slice is another device than its namesake.
    words = _words(device_name)
    return next((row for row in _TABLE if words in map(_words, row.names)), None)


def listed_name(device_name: str) -> str | None:
    row = _row(device_name)
    return row.names[0] if row else None


def peaks_of(device_name: str) -> Peaks | None:
    row = _row(device_name)
    return row and Peaks(**{name: getattr(row, name) for name in Peaks.model_fields})


def peaks_in(record: Record) -> Peaks:
    """Figure by figure: what the matrix gives, else the table, else what `doctor` measured."""
    start = record.start
    sources = (start.measured_peaks, peaks_of(start.provenance.device), record.case.target.hardware.peaks)
    figures: dict[str, float] = {}
    for peaks in sources:
        figures |= peaks.model_dump(exclude_none=True) if peaks else {}
    return Peaks(**figures)
