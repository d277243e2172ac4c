"""Whether Docker answers, and whether it can hand the devices to a container."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from docker import DockerClient
from docker.errors import ImageNotFound

from tokendyno.common.errors import RunnerError
from tokendyno.data.launch import Grant
from tokendyno.data.specs import Hardware, Target
from tokendyno.jobs.doctor.check import Check, failed, size_text
from tokendyno.jobs.doctor.container_trial import try_out
from tokendyno.jobs.doctor.host import free_bytes
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.accelerators.matching import matching_devices
from tokendyno.launch.docker_daemon import connect, docker_faults

_ROOM_FOR_IMAGE = 30e9  # an engine's CUDA image, with the layers that it is unpacked from
_NVIDIA_HOOKS = ("nvidia-container-runtime-hook", "nvidia-cdi-hook")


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
