"""On a busy core, a token would wait a tick or more to be seen, until another thread's time slice is over.

From Linux 6.12, a thread that asks for shorter slices goes first when it wakes. That takes no privilege,
and gives it no larger share of the core.
"""

import ctypes
import os
import platform
import struct
from collections.abc import Iterator
from contextlib import contextmanager

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Python has no wrapper, and glibc only from 2.41
_SCHED_ATTR = struct.Struct("I4xQi4xQ16x")  # its size, the flags, the nice value and the slice
_KEEP_POLICY = 0x08
_SHORTEST_NS, _USUAL_NS = 100_000, 0


@contextmanager
def waking_at_once() -> Iterator[None]:
    _ask_for_slices(_SHORTEST_NS)
    try:
        yield
    finally:  # the next engine would inherit them
        _ask_for_slices(_USUAL_NS)


def _ask_for_slices(length_ns: int) -> None:
    """A refusal does no harm: the client measures its lag in any case."""
    if call := _SCHED_SETATTR.get(platform.machine()):
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, _KEEP_POLICY, nice, length_ns)
        ctypes.CDLL(None).syscall(call, 0, attributes, 0)
