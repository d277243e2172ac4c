"""Marks what this harness starts, so that leftovers can be told from another harness's live engine.

The proof of life is an abstract Unix socket. The kernel closes it however its owner dies, no process id
can be reused under it, and runners in separate containers see each other's, as they share the host's network.
"""

import functools
import socket
import uuid
from pathlib import Path

LABEL = "tokendyno.owner"
VARIABLE = "TOKENDYNO_OWNER"


def _place() -> tuple[str, str]:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return boot, str(Path("/proc/self/ns/net").stat().st_ino)


@functools.cache
def _claim() -> tuple[socket.socket, str]:
    name = uuid.uuid4().hex
    proof = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    proof.bind(f"\0tokendyno-{name}")
    return proof, ":".join((*_place(), name))


def own_mark() -> str:
    return _claim()[1]


def is_of_another_boot(mark: str) -> bool:
    """Its owner died in a reboot, or lives on another host: marks travel in shared homes and Slurm's jobs."""
    return mark.count(":") == 2 and mark.partition(":")[0] != _place()[0]


def is_dead(mark: str) -> bool:
    """True only when the owner is known to be gone."""
    place, _, name = mark.rpartition(":")
    if place != ":".join(_place()):
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(f"\0tokendyno-{name}") != 0
