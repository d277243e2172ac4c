"""What every runtime provides, and the handle that it returns."""

import signal
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Crash, Device
from tokendyno.data.launch import Build, Command, Site
from tokendyno.data.specs import Target
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.launch.accelerators.matching import describe_found
from tokendyno.launch.models.weights import Weights, fetch_other_model, fetch_weights, hub_cache
from tokendyno.launch.runtimes.freezers import Freezer


class Deployment(NamedTuple):
    """What a start launches."""

    target: Target
    build: Build
    weights: Weights


class Leftover(NamedTuple):
    """Something whose harness and keeper both died, as in a power cut or a killed runner."""

    description: str
    remove: Callable[[], None]


class Ending(NamedTuple):
    status: int
    out_of_memory: bool = False
    rank: int | None = None  # of an engine on several nodes, the first to end

    def __str__(self) -> str:
        if -self.status in set(signal.Signals):
            return f"was killed by {signal.Signals(-self.status).name}"
        return f"exited with status {self.status}"


class Server:
    """The handle on one engine. As it stands it knows only an address; runtimes add what they can see."""

    log: Path | None = None
    pid: int | None = None  # on this host, where CPU and memory use are read
    launched_at: float | None = None  # by `time.monotonic`; None if somebody else launched it
    command_line = ""  # pasteable, with secrets by name only
    on_this_host = True  # whether its devices can be read from here
    host: str | None = None  # where it runs, if that is known to be another host
    nodes: tuple[str, ...] = ()  # of a cluster, by rank
    digest: str | None = None  # of its image, where only the launch could tell

    def __init__(self, url: str, devices: tuple[Device, ...] = ()) -> None:
        self.url, self.devices = url, devices

    @property
    def watched_devices(self) -> tuple[Device, ...]:
        return self.devices if self.on_this_host else ()

    def ending(self, wait_s: float = 0) -> Ending | None:
        """How the engine ended, or None while it runs. Raises if it can no longer be watched."""
        return None

    def delayed_ending(self) -> Ending | None:
        """For an engine that shows trouble, and whose end would be heard of late.

        Raises if the trouble is not the engine's.
        """
        return None

    def is_over(self) -> bool:
        try:
            return self.ending() is not None
        except RunnerError:
            return True

    def log_lost(self) -> str | None:
        """Why some of the engine's output could not be written, if that happened."""
        return None

    def packages(self) -> dict[str, str]:
        """The versions of the Python packages under the engine: one of them can be the whole regression."""
        return {}

    def check_start_up(self, failure: Crash | None) -> None:
        """Is told how start-up ended. Raises if nothing shows that a failure was the engine's."""

    def check_listener(self) -> str | None:
        """Raises if a stranger holds the engine's port, and returns a warning if it is open too widely."""
        return None

    def freezer(self) -> AbstractContextManager[Freezer]:
        """The engine runs again when the block ends."""
        raise RunnerError("a server that somebody else started cannot be frozen")

    @property
    def own_pid(self) -> int | None:
        """The engine's first process, as a program beside it sees that."""
        return self.pid

    def run_beside(self, argv: Sequence[str]) -> tuple[int, str]:
        """Runs a program where it can see the engine's processes, and gives its exit status and output."""
        raise RunnerError("nothing can be run beside a server that somebody else started")

    def run_in_terminal(self, command: Command, quit_after: str | None, limit_s: float) -> str | None:
        """Runs a full-screen program beside the engine: the end of its output, or None after the limit."""
        raise InputError("this benchmark runs only in a Docker container", "give the target an `image`")


class Runtime(ABC):
    """One way to get a running engine. Any number of its servers can be alive."""

    launches = True  # False where the engine is somebody else's, and outlives its starts
    grants_devices = True  # False where the engine brings its own
    alone_because = ""  # why two of its engines cannot be measured side by side
    container = False

    @abstractmethod
    def takes(self, target: Target, build: Build) -> bool:
        """Whether the target is written for this runtime."""

    @abstractmethod
    def devices(self, target: Target) -> tuple[Device, ...]:
        """Those that a start could be given. Nothing is reserved."""

    def describe_found(self, target: Target) -> str:
        """All that there is in place of the target's devices, to follow "this runner has"."""
        return describe_found()

    def keep_together(self, one: Target, other: Target) -> None:  # noqa: B027  (on one host they are)
        """These two will be compared, so their starts should be on the same machine."""

    @abstractmethod
    def start(
        self, deployment: Deployment, log: Path, progress: Progress, offline: Workload | None = None
    ) -> AbstractContextManager[Server]:
        """Launches the engine, or its `offline` benchmark, and does not wait for it to answer.

        The engine is gone and its devices are free when the block ends, or when the harness dies.
        """

    @abstractmethod
    def shown(self, target: Target, offline: Workload | None = None) -> str:
        """How to do the same by hand. Nothing is detected or fetched, so the text is the same every time."""

    def weights(self, target: Target, progress: Progress) -> Weights:
        engine = ENGINES[target.engine]
        weights = fetch_weights(target, engine.weight_patterns(target), progress)
        if weights.from_hub:  # the engine is then kept offline, and cannot fetch them itself
            for model, patterns in engine.other_models(target).items():
                fetch_other_model(model, patterns, progress)
        return weights

    def site(self, deployment: Deployment, port: int = 0) -> Site:
        target, build, weights = deployment
        return Site(
            port=port,
            container=self.container,
            version=ENGINES[target.engine].version_of(target, build),
            model=weights.model,
            revision=weights.revision,
            hub_cache=str(hub_cache()),  # mounted at the same path, so that links into it hold
            cache=str(cache_folder("engines")),
            checkpoint=weights.info.config,
        )

    def check(self, target: Target) -> Path | None:
        """Raises what would stop a launch. Returns the program, where it is one of this host."""
        return None

    def leftovers(self) -> Iterable[Leftover]:
        return ()
