"""Whether Docker answers, and whether it can hand the devices to a container."""

import re
import shutil
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from docker import DockerClient
from docker.errors import ImageNotFound

from tokendyno.common.errors import RunnerError
from tokendyno.data.launch import LOOPBACK, Grant, Launch, Mount
from tokendyno.data.specs import Hardware, Target
from tokendyno.jobs.doctor.check import Check, failed, size_text
from tokendyno.jobs.doctor.host import free_bytes
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.matching import matching_devices
from tokendyno.launch.docker_daemon import connect, docker_faults
from tokendyno.launch.runtimes.container import ContainerServer
from tokendyno.launch.runtimes.host import open_files_for

_ROOM_FOR_IMAGE = 30e9  # an engine's CUDA image, with the layers that it is unpacked from
_NVIDIA_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")

_LIMIT_S = 60
_LOOK = "ls -1 /dev; cat /proc/net/tcp"


def checks(targets: Sequence[Target]) -> Iterator[Check]:
    boxed: dict[Hardware, list[Target]] = defaultdict(list)
    for target in (one for one in targets if one.in_container and one.on_this_host):
        boxed[target.hardware].append(target)
    try:
        with closing(connect()) as client, docker_faults("reach Docker"):
            info = client.info()
            yield Check("ok", "docker", f"version {info.get('ServerVersion')}")
            wanted = {target.image for target in targets if target.image and target.on_this_host}
            present = {name for name in wanted if _has_image(client, name)}
            for hardware, own in boxed.items():
                yield from _access(info, hardware, [target for target in own if target.image in present])
            yield from _room(info, len(wanted - present))
    except RunnerError as error:
        if targets and not boxed:
            yield Check("ok", "docker", "not reachable, and no selected target needs it")
        else:
            yield failed("docker", error, stops=bool(boxed))


def _has_image(client: DockerClient, name: str) -> bool:
    with docker_faults(f"look for the image {name}"), suppress(ImageNotFound):
        return bool(client.images.get(name))
    return False


def _access(info: dict[str, Any], hardware: Hardware, startable: list[Target]) -> Iterator[Check]:
    grant = ACCELERATORS[hardware.accelerator].grant(matching_devices(hardware)[:1], hardware, True)
    for target in {(one.image, one.docker_args): one for one in startable}.values():
        yield try_out(target, grant)
    if startable:
        return
    if lack := what_is_lacking(info, grant):
        yield Check("problem", "docker", *lack)
    else:
        text = f"no image of '{hardware.name}' is here yet, so no container was tried"
        yield Check("warning", "docker", text, "pull one, and run `tokendyno doctor` again")


def what_is_lacking(info: dict[str, Any], grant: Grant) -> tuple[str, str] | None:
    """What the daemon's description shows, for when no image is here to try: a problem and its fix."""
    runtimes = info.get("Runtimes") or {}
    if grant.runtime and grant.runtime not in runtimes:
        fix = "install the vendor's container runtime, add it to /etc/docker/daemon.json and restart Docker"
        return f"Docker has no `{grant.runtime}` runtime", fix
    if grant.cdi_devices and not info.get("CDISpecDirs"):
        fix = "use Docker 25 or newer with `features.cdi` on in /etc/docker/daemon.json, or take `cdi` out"
        return "Docker does not read CDI specs", fix
    # `--gpus` needs only a hook on the daemon's PATH, which cannot be seen from inside a container.
    toolkit = "nvidia" in runtimes or any(map(shutil.which, _NVIDIA_HOOKS)) or Path("/.dockerenv").exists()
    if grant.gpus and not toolkit:
        fix = "install the NVIDIA Container Toolkit and restart Docker"
        return "Docker cannot give GPUs to containers", fix
    return None


def image_folder(info: dict[str, Any]) -> Path:
    """From Docker 29 on, containerd keeps the images, wherever Docker's own data root has been moved."""
    in_containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
    rootless = "name=rootless" in (info.get("SecurityOptions") or ())  # it has a containerd of its own
    if in_containerd and not rootless:
        return Path("/var/lib/containerd")
    return Path(info.get("DockerRootDir") or "/var/lib/docker")


def _room(info: dict[str, Any], missing: int) -> Iterator[Check]:
    if not missing:
        return
    text = f"{missing} of the targets' images will be pulled"
    root = image_folder(info)
    free = free_bytes(root) if root.parent.exists() else None
    if free is not None and free < missing * _ROOM_FOR_IMAGE:
        fix = f"allow {size_text(_ROOM_FOR_IMAGE)} for a GPU image; `docker system df` shows what is kept"
        yield Check("warning", "docker", f"{text}, and {root} has {size_text(free)} free", fix)
    else:
        yield Check("ok", "docker", text)


def try_out(target: Target, grant: Grant) -> Check:
    """Starts a container as an engine would be started, and looks at what it can see.

    That it starts proves little. Podman ignores a request for GPUs, and under rootless Docker or a remote
    daemon the host's network is not the one that the harness is on. NVIDIA's hook also refuses here an image
    whose CUDA is too new for the driver.
    """
    mounts = tuple(one for one in map(Mount.written_as, target.mounts) if Path(one.host).exists())
    launch = Launch(
        image=target.image,
        entrypoint=("sh",),
        argv=("-c", _LOOK),
        grant=grant,
        mounts=mounts,
        open_files=open_files_for(target),
        docker_args=target.docker_args,
    )
    with socket.create_server((LOOPBACK, 0)) as listener:
        try:
            seen = _output_of(launch)
        except RunnerError as error:
            if "executable file" not in error.problem:
                return failed("docker", error)
            seen = ""
        return judge(seen, listener.getsockname()[1], str(target.image), target.hardware)


def _output_of(launch: Launch) -> str:
    with TemporaryDirectory() as folder:
        log = Path(folder, "log")
        with ContainerServer(launch, log) as server:
            server.ending(wait_s=_LIMIT_S)
        return log.read_text(errors="replace")


def judge(seen: str, port: int, image: str, hardware: Hardware) -> Check:
    """`seen` is the container's list of devices and of sockets, while we listened on `port`."""
    if "local_address" not in seen:
        return Check(
            "warning", "docker", f"{image} has no working shell, so its view of the host is unchecked"
        )
    if f":{port:04X} " not in seen:
        text = "containers do not share this host's loopback, so no engine in one could be reached"
        fix = "use this host's own Docker, not a rootless or remote one; in a container, add --network host"
        return Check("problem", "docker", text, fix)
    device_file = ACCELERATORS[hardware.accelerator].device_file
    if not device_file:
        return Check("ok", "docker", f"{image} starts on this host's network")
    if not re.search(f"^(?:{device_file})$", seen, re.MULTILINE):
        text = f"{image} starts, but without a device of '{hardware.name}'"
        fix = "install the vendor's container toolkit; under Podman, also set `cdi: true` on the hardware"
        return Check("problem", "docker", text, fix)
    return Check("ok", "docker", f"{image} starts with a device of '{hardware.name}'")
