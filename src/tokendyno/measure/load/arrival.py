"""How long ago a connection's newest bytes arrived. The kernel counts that in ticks of a few milliseconds."""

import socket
import struct
import time

_MONOTONIC_COARSE = 6  # the clock that TCP goes by; Python has no name for it
TICK_S = time.clock_getres(_MONOTONIC_COARSE)
LEAST_TELLING_S = 1.5 * TICK_S  # one tick may pass in no time at all
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # in `struct tcp_info`, in milliseconds


def age_s(connected: socket.socket) -> float:
    """0 where the kernel does not say, as in some sandboxes."""
    try:
        info = connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
        return float(_LAST_DATA_RECEIVED.unpack(info)[0] / 1e3)
    except (OSError, struct.error):
        return 0
