"""An engine as a Docker container on this host."""

import hashlib
import re
import select
import shlex
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from docker.errors import NotFound

from tokendyno.common.errors import RunnerError
from tokendyno.common.text import TERMINAL_CODE
from tokendyno.data.docker_args import combined, sdk_options
from tokendyno.data.launch import Build, Command, Launch, Mount
from tokendyno.data.redaction import hidden_arguments
from tokendyno.data.specs import Target
from tokendyno.launch.builds.recipes import uses_checkout, with_checkout
from tokendyno.launch.docker_daemon import connect, docker_faults
from tokendyno.launch.keeper.container import CACHE_LABEL, Container
from tokendyno.launch.models.weights import hub_cache
from tokendyno.launch.runtimes import owner
from tokendyno.launch.runtimes.base import Deployment, Leftover
from tokendyno.launch.runtimes.freezers import Freezer, container_freezer
from tokendyno.launch.runtimes.host import HostRuntime, HostServer
from tokendyno.launch.runtimes.launches import assignments, environment, model_folder, writes_weights

_KERNEL_CACHE = "tokendyno-kernels-"  # how the names of such volumes begin
_BESIDE_LIMIT_S = 3600  # of silence
_LIST = "import glob,sys;print(*(f for p in sys.path for f in glob.glob(p+'/*.dist-info')),sep='\\n')"
_KEPT_BYTES = 1 << 20
_REDRAW_S = 1


class ContainerServer(HostServer):
    def _order(self) -> dict[str, Any]:
        self.name = f"tokendyno-{uuid.uuid4().hex[:12]}"
        identity = {"name": self.name, "labels": {owner.LABEL: owner.own_mark()}}
        return {"container": container_options(self.launch) | identity}

    def freezer(self) -> AbstractContextManager[Freezer]:
        return container_freezer(self.name)

    @property
    def own_pid(self) -> int:
        return 1

    def run_beside(self, argv: Sequence[str]) -> tuple[int, str]:
        with docker_faults("run a program in the engine's container"):
            container = connect(timeout_s=_BESIDE_LIMIT_S).containers.get(self.name)
            status, output = container.exec_run(list(argv), user="0")
        assert isinstance(output, bytes)
        return status or 0, output.decode(errors="replace")

    def _remove(self) -> None:
        Container({"name": self.name}).remove(grace_s=0)

    def _owns(self, ancestors: list[psutil.Process]) -> bool:
        return any(one.pid == self.pid for one in ancestors)

    def _distributions(self) -> list[Path]:
        with suppress(RunnerError), docker_faults("list packages"):
            status, output = connect().containers.get(self.name).exec_run(["python3", "-c", _LIST])
            if status == 0 and isinstance(output, bytes):
                lines = output.decode(errors="replace").splitlines()
                return [Path(line) for line in lines if line.endswith(".dist-info")]
        return []

    def run_in_terminal(self, command: Command, quit_after: str | None, limit_s: float) -> str | None:
        return run_in_terminal(self.name, command, quit_after, limit_s)


class ContainerRuntime(HostRuntime):
    container = True

    def takes(self, target: Target, build: Build) -> bool:
        return bool(build.digest or target.image)

    def _adapted(self, launch: Launch, deployment: Deployment, command: Command) -> Launch:
        target, build, weights = deployment
        image, cache = str(build.digest or target.image), str(hub_cache())
        with_port = (mount.replace("{port}", str(launch.port)) for mount in target.mounts)
        written = [with_checkout(mount, target, build) for mount in with_port]
        writes = writes_weights(launch, weights)  # no more than it must: its files would belong to root
        mounts = [Mount(host=cache, inside=cache, writable=writes)] if weights.from_hub else []
        mounts += _compile_caches(image, command) + model_folder(weights)
        mounts += map(Mount.written_as, written)
        by_place = {mount.inside: mount for mount in mounts}  # the user's own come last, and win
        return launch.replace(image=image, mounts=list(by_place.values()), docker_args=target.docker_args)

    def _server(self, launch: Launch, target: Target, log: Path) -> HostServer:
        _check_mounts(launch)
        return ContainerServer(launch, log)

    def pasteable(self, launch: Launch) -> str:
        limits, grant = launch.limits, launch.grant
        program, *before = launch.entrypoint or (None,)
        flags: dict[str, Sequence[object]] = {
            "--gpus": [grant.gpus and f'"device={",".join(grant.gpus)}"'],
            "--device": [*grant.cdi_devices, *grant.device_files],
            "--runtime": [grant.runtime],
            "--cap-add": grant.cap_add,
            "--group-add": grant.group_add,
            "--security-opt": grant.security_opt,
            "--cpus": [limits.cpus],
            "--cpuset-cpus": [limits.cpuset],
            "--memory": [limits.memory],
            "--memory-swap": [limits.memory],
            "--ulimit": [launch.open_files and f"nofile={launch.open_files}"],
            "-v": _volumes(launch),
            "--entrypoint": [program],
        }
        words = [f"docker run --rm --init --network host --ipc {_ipc_mode(launch)}"]
        for flag, values in flags.items():
            words += [f"{flag} {shlex.quote(str(value))}" for value in values if value]
        words += map(shlex.quote, launch.docker_args)
        words += [f"-e {word}" for word in assignments(launch)]
        arguments = hidden_arguments([*map(str, before), *launch.argv])
        return " ".join([*words, shlex.join([str(launch.image), *arguments])])

    def check(self, target: Target) -> None:
        launch = self._trial_launch(target)
        if not (target.build and uses_checkout(target)):  # else a build will make what is mounted
            _check_mounts(launch)

    def leftovers(self) -> Iterator[Leftover]:
        with suppress(RunnerError), docker_faults("list containers"):  # no Docker, no containers
            client = connect()
            for one in client.containers.list(all=True, filters={"label": owner.LABEL}, ignore_removed=True):
                mark = one.labels[owner.LABEL]
                ended_by_reboot = owner.is_of_another_boot(mark) and one.status == "exited"
                if owner.is_dead(mark) or ended_by_reboot:
                    yield _leftover(f"container {one.name}", partial(one.remove, force=True, v=True))
            for volume in client.volumes.list(filters={"label": CACHE_LABEL}):
                try:
                    client.images.get(volume.attrs["Labels"][CACHE_LABEL])
                except NotFound:
                    yield _leftover(f"the kernel cache {volume.name}, whose image is gone", volume.remove)


def _leftover(description: str, remove: Callable[[], None]) -> Leftover:
    def remove_if_present() -> None:
        with docker_faults(f"remove {description}"), suppress(NotFound):
            remove()

    return Leftover(description, remove_if_present)


def _check_mounts(launch: Launch) -> None:
    for mount in launch.mounts:
        is_ours = mount.host.startswith(_KERNEL_CACHE) or mount.host == str(hub_cache())
        if not is_ours and not Path(mount.host).exists():  # Docker would make an empty folder of it
            raise RunnerError(f"the mount {mount.host} does not exist", "correct the target's `mounts`")


def _compile_caches(image: str, command: Command) -> list[Mount]:
    """Per image: a cold compile takes minutes, and another build's kernels must never be reused."""
    mounts = []
    for inside in command.compile_caches:
        name = hashlib.sha256(f"{image} {inside}".encode()).hexdigest()[:16]
        mounts.append(Mount(host=_KERNEL_CACHE + name, inside=inside, writable=True))
    return mounts


def _ipc_mode(launch: Launch) -> str:
    """The host's by default: workers share tensors through /dev/shm, which is 64 MB otherwise."""
    return str(sdk_options(launch.docker_args).get("ipc_mode", "host"))


def _volumes(launch: Launch) -> list[str]:
    return [f"{mount.host}:{mount.inside}:{'rw' if mount.writable else 'ro'}" for mount in launch.mounts]


def container_options(launch: Launch) -> dict[str, Any]:
    grant, limits = launch.grant, launch.limits
    requests: list[dict[str, object]] = [
        {"Driver": "", "DeviceIDs": grant.gpus, "Capabilities": [["gpu"]]},
        {"Driver": "cdi", "DeviceIDs": grant.cdi_devices},
    ]
    options = {
        "image": launch.image,
        "entrypoint": launch.entrypoint,
        "command": launch.argv,
        "environment": environment(launch),
        "network_mode": "host",  # no proxy in the measured path; engines bind to loopback
        "ipc_mode": _ipc_mode(launch),
        "ulimits": launch.open_files
        and [{"Name": "nofile", "Soft": launch.open_files, "Hard": launch.open_files}],
        "init": True,  # as process 1, an engine would ignore the signals with which it aborts itself
        "volumes": _volumes(launch),
        "device_requests": [request for request in requests if request["DeviceIDs"]],
        "devices": grant.device_files,
        "runtime": grant.runtime,
        "cap_add": grant.cap_add,
        "group_add": grant.group_add,
        "security_opt": grant.security_opt,
        "nano_cpus": limits.cpus and round(limits.cpus * 1e9),
        "cpuset_cpus": limits.cpuset,
        "mem_limit": limits.memory,
        "memswap_limit": limits.memory,  # or the limit would show as slowness instead
    }
    chosen: dict[str, Any] = {name: value for name, value in options.items() if value}
    for name, value in sdk_options(launch.docker_args).items():
        chosen[name] = combined(chosen.get(name), value)
    if "ulimits" in chosen:  # Docker refuses two of one name
        chosen["ulimits"] = list({limit["Name"]: limit for limit in chosen["ulimits"]}.values())
    return chosen


def run_in_terminal(container: str, command: Command, quit_after: str | None, limit_s: float) -> str | None:
    """Runs a full-screen program. Gives the end of what it printed, or None if it ran out of time."""
    with docker_faults("run the benchmark in the engine's container"):
        api = connect().api
        argv = [*(command.entrypoint or ()), *command.argv]
        run = api.exec_create(container, argv, stdin=True, tty=True)["Id"]
        stream: Any = api.exec_start(run, tty=True, socket=True)
        with stream:
            terminal = stream._sock  # the SDK hands out the reading side only
            readable = select.poll()
            readable.register(terminal, select.POLLIN)
            output, began, redraws = b"", time.monotonic(), 0
            while (waited := time.monotonic() - began) < limit_s:
                if readable.poll(100):
                    chunk = terminal.recv(1 << 16)
                    if not chunk:
                        return _text(output)
                    output = (output + chunk)[-_KEPT_BYTES:]
                if quit_after and waited > (redraws + 1) * _REDRAW_S and api.exec_inspect(run)["Running"]:
                    redraws += 1
                    if re.search(quit_after, _text(output)):
                        terminal.sendall(b"q")
                        quit_after = None
                    else:  # such programs repaint only changed cells, unless the size changes
                        api.exec_resize(run, height=60, width=200 + redraws % 2)
    return None


def _text(output: bytes) -> str:
    return TERMINAL_CODE.sub(" ", output.decode(errors="replace")).replace("\r\n", "\n")
