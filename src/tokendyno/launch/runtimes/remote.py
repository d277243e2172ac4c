"""A server that is already running at a `url`."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from urllib.parse import urlsplit

from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.common.web import server_root
from tokendyno.data.evidence import Device
from tokendyno.data.launch import Build
from tokendyno.data.specs import Target
from tokendyno.data.workload import Workload
from tokendyno.launch.accelerators.matching import matching_devices
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes.base import Deployment, Runtime, Server


class RemoteRuntime(Runtime):
    launches = False
    grants_devices = False
    alone_because = "a server at a `url` cannot be frozen or moved"

    def takes(self, target: Target, build: Build) -> bool:
        return bool(target.url)

    def devices(self, target: Target) -> tuple[Device, ...]:
        """Known only where the server is on this host and uses all that match."""
        found = matching_devices(target.hardware)
        local = urlsplit(str(target.url)).hostname in ("localhost", "127.0.0.1", "::1")
        return found if local and len(found) == target.devices else ()

    def start(
        self, deployment: Deployment, log: Path, progress: Progress, offline: Workload | None = None
    ) -> AbstractContextManager[Server]:
        target = deployment.target
        if offline:  # only a `reference` gets here: the matrix refuses it for a target
            raise InputError("an offline benchmark cannot run at a `url`", "give the `reference` an image")
        return nullcontext(Server(server_root(str(target.url)), self.devices(target)))

    def shown(self, target: Target, offline: Workload | None = None) -> str:
        return str(target.url)

    def weights(self, target: Target, progress: Progress) -> Weights:
        return Weights(target.model, target.revision, target.revision)
