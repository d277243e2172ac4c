"""Connections: opened just ahead of need and closed as soon as nothing needs them.

An idle connection is not free. llama-server gives each a thread, for which other requests then wait,
and most servers close it after five seconds.
"""

import asyncio
import errno
import os
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tokendyno.common.errors import RunnerError
from tokendyno.measure.load.connection import Connection, Owner
from tokendyno.measure.load.endpoint import Endpoint
from tokendyno.measure.load.socket_watcher import SocketWatcher

_AT_ONCE = 64  # more would overflow short listen queues, and a dropped attempt is repeated a second later
_NARROW_SEGMENT, _NARROW_BUFFER = 536, 8192  # bytes
_OUR_FAULT = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


async def _narrow_socket(family: int, address: Any) -> socket.socket:
    narrow = socket.socket(family)
    try:
        narrow.setblocking(False)
        narrow.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _NARROW_SEGMENT)
        narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _NARROW_BUFFER)
        await asyncio.get_running_loop().sock_connect(narrow, address)
    except BaseException:
        narrow.close()
        raise
    return narrow


class Pool:
    def __init__(self, endpoint: Endpoint, owner: Owner, settled: Callable[[str | None], None]) -> None:
        """`settled` hears of each attempt to connect: None, or why it failed."""
        self.idle: deque[Connection] = deque()  # oldest first, the order in which a server takes them up
        self.opening: set[asyncio.Task[None]] = set()
        self._endpoint, self._owner, self._settled = endpoint, owner, settled
        self._address = endpoint.host
        self._watcher = SocketWatcher()

    def take(self, fresh: bool = False) -> Connection | None:
        while self.idle:
            connection = self.idle.popleft()
            if connection.usable and not (fresh and connection.used):
                return connection
            connection.close()
        return None

    def keep(self, wanted: int) -> None:
        while len(self.idle) > wanted:
            self.idle.pop().close()
        while len(self.idle) + len(self.opening) < wanted and len(self.opening) < _AT_ONCE:
            self.opening.add(asyncio.get_running_loop().create_task(self._open()))

    async def close(self) -> None:
        self.keep(0)
        attempts = list(self.opening)
        for attempt in attempts:
            attempt.cancel()
        await asyncio.gather(*attempts, asyncio.sleep(0), return_exceptions=True)
        self._watcher.close()

    async def _destination(self) -> dict[str, Any]:
        """On loopback the kernel would buffer megabytes for the server, unless segments are small."""
        if not self._endpoint.narrow:
            return {"host": self._address, "port": self._endpoint.port}
        loop, port = asyncio.get_running_loop(), self._endpoint.port
        *others, last = await loop.getaddrinfo(self._address, port, type=socket.SOCK_STREAM)
        for family, *_, address in others:
            with suppress(OSError):
                return {"sock": await _narrow_socket(family, address)}
        return {"sock": await _narrow_socket(last[0], last[-1])}

    async def _open(self) -> None:
        endpoint, failure = self._endpoint, None
        try:
            transport, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(self._owner, self._watcher),
                **await self._destination(),
                ssl=endpoint.tls,
                server_hostname=endpoint.host if endpoint.tls else None,
            )
        except OSError as error:
            plain = error.errno and error.errno > 0 and not isinstance(error, ssl.SSLError)
            reason = os.strerror(error.errno or 0) if plain else str(error) or type(error).__name__
            failure = f"cannot connect to {endpoint.host}:{endpoint.port}: {reason}"
            if error.errno in _OUR_FAULT:
                fault = RunnerError(f"the client {failure}", "raise `ulimit -n`, or lower the load")
                asyncio.get_running_loop().call_exception_handler({"message": failure, "exception": fault})
        else:
            if peer := transport.get_extra_info("peername"):
                self._address = peer[0]  # the name is looked up once
            self.idle.append(connection)
        self.opening.discard(asyncio.current_task())
        self._settled(failure)
