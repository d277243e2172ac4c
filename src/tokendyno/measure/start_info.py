"""Names a start, and describes it for its records."""

import socket
import uuid
from datetime import UTC, datetime
from pathlib import Path

from tokendyno.data.records import Arm, Provenance, StartInfo
from tokendyno.data.redaction import redacted
from tokendyno.data.store.peaks import read_peaks
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.lines import read_lines
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.matching import device_name
from tokendyno.launch.inputs import inputs_of
from tokendyno.launch.runtimes.base import Deployment, Server


class PendingStart:
    """A start that has its id and its log file, and is yet to be launched."""

    def __init__(
        self, deployment: Deployment, arm: Arm, results: Path, *, side_by_side: bool = False
    ) -> None:
        self._side_by_side = side_by_side
        self.deployment, self._arm, self._at = deployment, arm, datetime.now(UTC)
        self._id = f"{self._at:%Y%m%d-%H%M%S}-{deployment.target.name}-{uuid.uuid4().hex[:6]}"
        self._log = f"starts/{self._id}/engine.log"
        self.log = results / self._log
        self._inputs = inputs_of(deployment.target)  # before the engine can write to any of them

    def info(
        self, server: Server, pages: dict[str, str], packages: dict[str, str], startup_s: float | None = None
    ) -> StartInfo:
        """`pages` are the engine's answers about itself, by path."""
        (target, build, weights), devices = self.deployment, server.devices
        facts = ENGINES[target.engine].facts(read_lines(server.log) if server.log else (), pages)
        accelerator, device = ACCELERATORS[target.hardware.accelerator], device_name(target.hardware, devices)
        provenance = Provenance(
            # Hidden now, as in a baseline, or every secret would show as a difference.
            target=redacted(target),
            facts=redacted(facts.replace(packages=packages)),
            build=build.replace(digest=build.digest or server.digest),
            device=device,
            model_revision=weights.identity,
            inputs=self._inputs,
            launch=server.command_line,
            host=server.host or socket.gethostname(),
            driver=devices[0].driver if devices else None,
        )
        return StartInfo(
            id=self._id,
            at=self._at,
            arm=self._arm,
            provenance=provenance,
            startup_s=startup_s,
            model=weights.info,
            measured_peaks=read_peaks(device),
            interconnect=accelerator.interconnect(devices) if len(server.watched_devices) > 1 else None,
            log=self._log if server.log else None,
            side_by_side=self._side_by_side,
        )
