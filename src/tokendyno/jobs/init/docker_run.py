"""The options of a pasted `docker run`, as the keys of a target."""

import re
from collections.abc import Mapping, Sequence

from tokendyno.common.errors import InputError
from tokendyno.data.docker_args import DECIDED_ELSEWHERE, OPTIONS, split_options
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.shell_line import LOST_BACKSLASH

_LIMITS = {"--cpus": "cpus", "--cpuset-cpus": "cpuset", "--memory": "memory"}
_MANAGED = (
    "--detach",
    "--init",
    "--interactive",
    "--name",
    "--restart",
    "--rm",
    "--tty",
    "--pull",
    "--label",
)
# Options and devices that show the accelerator. tokendyno gives them to the container itself.
_VENDORS = {
    "nvidia": r"--gpus=|--runtime=nvidia|--device=(nvidia\.com|/dev/nvidia)",
    "amd": "--device=/dev/(kfd|dri)",
    "gaudi": "--runtime=habana",
}
_MODEL_CACHE = re.compile(r".*/\.cache/huggingface(/hub)?/?|/root/\.ollama/?")


def read_docker_run(
    words: Sequence[str], env: Mapping[str, str], draft: Draft
) -> tuple[list[str], list[str]]:
    """`words` follow `run`. Returns the entrypoint, if one is named, and the words after the image."""
    options, rest = split_options(words)
    if not rest:
        raise InputError("the `docker run` names no image", LOST_BACKSLASH)
    draft.keys["image"], entrypoint = rest[0], []
    for flag, value in options:
        vendor = next((name for name, sign in _VENDORS.items() if re.match(sign, f"{flag}={value}")), None)
        if vendor:
            draft.accelerator = vendor
            draft.granted = _gpu_count(value) if flag == "--gpus" else draft.granted
        elif flag == "--entrypoint":
            entrypoint = [value] if value else []
        elif flag == "--env":
            name, equals, text = value.partition("=")
            draft.set_variable(name, text if equals else env.get(name))
        else:
            _read_option(flag, value, draft)
    return entrypoint, rest[1:]


def _read_option(flag: str, value: str, draft: Draft) -> None:
    if flag == "--volume":
        host, inside, modes = [*value.split(":"), "", ""][:3]
        _read_mount(host, inside, "ro" in modes.split(","), draft)
    elif flag == "--mount":
        fields = dict(field.partition("=")[::2] for field in value.split(","))
        host = fields.get("source") or fields.get("src") or ""
        inside = fields.get("target") or fields.get("destination") or fields.get("dst") or ""
        _read_mount(host, inside, fields.get("readonly", fields.get("ro")) in ("", "true", "1"), draft)
    elif flag in _LIMITS and "$" not in value:
        size = re.sub(r"(?i)(?<=[kmg])i?b$", "", value)
        draft.keys.setdefault("limits", {})[_LIMITS[flag]] = size
    elif flag in OPTIONS and "$" not in value and re.fullmatch(OPTIONS[flag].form, value):
        draft.add("docker_args", f"{flag}={value}")
    elif flag in OPTIONS:
        draft.leave_out(flag, f"write it out under `docker_args`, as in {flag}={OPTIONS[flag].example}")
    elif flag in _MANAGED:
        draft.leave_out(flag, "tokendyno starts and removes the container itself")
    else:
        draft.leave_out(flag, DECIDED_ELSEWHERE.get(flag, "`docker_args` does not take it"))


def _read_mount(host: str, inside: str, read_only: bool, draft: Draft) -> None:
    host = draft.path_of(host) if host.startswith((".", "$")) else host
    what = f"the mount at {inside or host}"
    if _MODEL_CACHE.fullmatch(inside):
        draft.leave_out(what, "the runner's own cache of models is mounted")
    elif not inside or "$" in host or not host.startswith(("/", "~")):
        draft.leave_out(what, "`mounts` takes a folder of the host, written out")
    else:
        draft.add("mounts", f"{host}:{inside}{'' if read_only else ':rw'}")


def _gpu_count(request: str) -> int | None:
    request = request.strip("\"'")
    if request.isdecimal():
        return int(request)
    return len(request.split(",")) if request.startswith("device=") else None
