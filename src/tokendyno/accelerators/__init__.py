"""One file a vendor: which devices there are, how an engine gets them, and how they are doing."""

from tokendyno.accelerators.amd import Amd
from tokendyno.accelerators.base import Accelerator
from tokendyno.accelerators.cpu import Cpu
from tokendyno.accelerators.gaudi import Gaudi
from tokendyno.accelerators.nvidia import Nvidia

ACCELERATORS: dict[str, Accelerator] = {"nvidia": Nvidia(), "amd": Amd(), "gaudi": Gaudi(), "cpu": Cpu()}
