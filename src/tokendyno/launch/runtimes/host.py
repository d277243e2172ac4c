"""What processes and containers share: they run on this host, on leased devices and a free port."""

import ipaddress
import random
import resource
import shlex
import socket
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Device
from tokendyno.data.launch import LOOPBACK, Build, Command, Launch
from tokendyno.data.specs import Target
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.lease import lease
from tokendyno.launch.accelerators.matching import matching_devices
from tokendyno.launch.models.weights import DOWNLOADED, Weights, unfetched
from tokendyno.launch.runtimes.base import Deployment, Runtime, Server
from tokendyno.launch.runtimes.kept_server import KeptServer
from tokendyno.launch.runtimes.launches import PORTS, SHOWN_PORT, environment, launch_of, with_shown_port

_USUAL = 65536  # what vLLM and SGLang raise their own limit to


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


class HostRuntime(Runtime):
    @abstractmethod
    def _adapted(self, launch: Launch, deployment: Deployment, command: Command) -> Launch:
        """With what only this runtime needs, such as mounts."""

    @abstractmethod
    def _server(self, launch: Launch, target: Target, log: Path) -> HostServer:
        """Not yet entered. Raises if the launch cannot work."""

    @abstractmethod
    def pasteable(self, launch: Launch) -> str:
        """As a shell command, with secrets by name only."""

    def devices(self, target: Target) -> tuple[Device, ...]:
        return matching_devices(target.hardware)

    @contextmanager
    def start(
        self, deployment: Deployment, log: Path, progress: Progress, offline: Workload | None = None
    ) -> Iterator[Server]:
        target = deployment.target
        with lease(target.hardware, target.devices, progress) as devices, reserved_port() as port:
            launch = self._launch(deployment, devices, port, offline)
            server = self._server(launch, target, log)
            server.devices = devices
            server.command_line = with_shown_port(self.pasteable(launch), launch.port)
            with server:
                yield server

    def shown(self, target: Target, offline: Workload | None = None) -> str:
        deployment = Deployment(target, Build(), unfetched(target))
        benchmark = offline and ENGINES[target.engine].offline(target, self.site(deployment), offline)
        if benchmark and benchmark.beside_server:
            program = benchmark.command.entrypoint or ()
            return shlex.join(["docker", "exec", "-it", "CONTAINER", *program, *benchmark.command.argv])
        devices = [Device(id=str(number), name=target.hardware.name) for number in range(target.devices)]
        launch = self._launch(deployment, devices, SHOWN_PORT, offline)
        revision = ["--revision", target.revision] if target.revision else []
        download = shlex.join(["hf", "download", "--quiet", target.model, target.model_file or "", *revision])
        return self.pasteable(launch).replace(DOWNLOADED, f'"$({download})"')

    def _trial_launch(self, target: Target) -> Launch:
        """For `check`: raises where a variable is missing."""
        launch = self._launch(Deployment(target, Build(), Weights(target.model)), (), SHOWN_PORT, None)
        environment(launch)
        return launch

    def _launch(
        self, deployment: Deployment, devices: Sequence[Device], port: int, offline: Workload | None
    ) -> Launch:
        target = deployment.target
        launch, command = launch_of(deployment, self.site(deployment, port), offline)
        grant = ACCELERATORS[target.hardware.accelerator].grant(devices, target.hardware, self.container)
        launch = launch.replace(grant=grant, open_files=open_files_for(target))
        return self._adapted(launch, deployment, command)


@contextmanager
def reserved_port() -> Iterator[int]:
    """An engine may load for minutes before it binds, and another harness must not choose its port meanwhile.

    The claim is a socket without a file, which every user sees and the kernel frees when its holder dies.
    """
    for port in random.SystemRandom().sample(PORTS, min(200, len(PORTS))):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0tokendyno-port-{port}")
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError:
                continue
            yield port
            return
    raise RunnerError(f"no free port between {PORTS.start} and {PORTS.stop}", "run `tokendyno clean`")


def open_files_for(target: Target) -> int:
    """How many files an engine may open. Docker 29 and most shells allow 1,024, and each request holds one.

    Never above this user's hard limit, which is all that a process or a rootless daemon can grant.
    """
    wanted = max(_USUAL, 4 * target.demand.open_requests)  # a router also has a connection to its worker
    return min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
