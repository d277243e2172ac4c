"""The handle on a process or container of this host."""

import ipaddress
from abc import abstractmethod
from contextlib import suppress
from pathlib import Path

import psutil

from tokendyno.common.errors import RunnerError
from tokendyno.data.launch import LOOPBACK, Launch
from tokendyno.launch.runtimes.kept_server import KeptServer


class HostServer(KeptServer):
    def __init__(self, launch: Launch, log: Path) -> None:
        super().__init__(f"http://{LOOPBACK}:{launch.port}", log)
        self.launch = launch

    @abstractmethod
    def _owns(self, ancestors: list[psutil.Process]) -> bool:
        """Whether a process is the engine's, given itself and its parents."""

    @abstractmethod
    def _distributions(self) -> list[Path]:
        """The `.dist-info` folders of the engine's Python."""

    def packages(self) -> dict[str, str]:
        pairs = (folder.stem.partition("-") for folder in self._distributions())
        return dict(sorted((name.lower().replace("_", "-"), version) for name, _, version in pairs))

    def check_listener(self) -> str | None:
        port, warning = self.launch.port, None
        for connection in psutil.net_connections("tcp"):
            address = connection.laddr
            if connection.status != psutil.CONN_LISTEN or not address or address.port != port:
                continue
            with suppress(psutil.Error):
                process = psutil.Process(connection.pid)
                if connection.pid and not self._owns([process, *process.parents()]):
                    problem = f"port {port} was taken by {process.name()} (process {process.pid})"
                    raise RunnerError(problem, "run again: each start picks a new port")
            if not ipaddress.ip_address(address.ip).is_loopback:
                warning = f"the engine listens on {address.ip}; make it bind to {LOOPBACK}"
        return warning
