"""Where an engine runs, one file a runtime."""

from tokendyno.data.launch import Build
from tokendyno.data.specs import Target
from tokendyno.launch.runtimes.base import Leftover, Runtime
from tokendyno.launch.runtimes.container import ContainerRuntime
from tokendyno.launch.runtimes.kubernetes import KubernetesRuntime
from tokendyno.launch.runtimes.process import ProcessRuntime
from tokendyno.launch.runtimes.remote import RemoteRuntime
from tokendyno.launch.runtimes.scratch import leftover_folders
from tokendyno.launch.runtimes.start_stop import StartStopRuntime

# The first that takes a target runs it.
RUNTIMES: list[Runtime] = [
    StartStopRuntime(),
    RemoteRuntime(),
    KubernetesRuntime(),
    ContainerRuntime(),
    ProcessRuntime(),
]


def runtime_of(target: Target, build: Build | None = None) -> Runtime:
    return next(runtime for runtime in RUNTIMES if runtime.takes(target, build or Build()))


def find_leftovers() -> list[Leftover]:
    engines = [leftover for runtime in RUNTIMES for leftover in runtime.leftovers()]
    return [*engines, *leftover_folders()]
