"""The services of a Compose file, each as the `docker run` that would start it."""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import yaml

from tokendyno.common.errors import InputError
from tokendyno.jobs.init.shell_line import VARIABLE, Pasted, value_of

SIGN = re.compile(r"(?m)^[ \t]*services:[ \t]*(#.*)?$")
# Any other key has the name of its option.
_OPTIONS = {
    "container_name": "--name",
    "cpuset": "--cpuset-cpus",
    "devices": "--device",
    "environment": "--env",
    "extra_hosts": "--add-host",
    "labels": "--label",
    "mem_limit": "--memory",
    "network_mode": "--network",
    "networks": "--network",
    "ports": "--publish",
    "pull_policy": "--pull",
    "stdin_open": "--interactive",
    "sysctls": "--sysctl",
    "ulimits": "--ulimit",
    "volumes": "--volume",
    "working_dir": "--workdir",
}


class _TextLoader(yaml.SafeLoader):
    """Scalars stay text, since YAML's own guesses turn `1.10` into 1.1 and `true` into True."""

    yaml_implicit_resolvers = {
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":merge", ":null"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_services(text: str) -> list[Pasted]:
    try:
        services = yaml.load(text, _TextLoader)["services"].values()
        return [_as_command(service) for service in services]
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a secret
        mark = getattr(error, "problem_mark", None)
        where = f"line {mark.line + 1}: " if mark else ""
        raise InputError(f"{where}the Compose file is not valid YAML", "check its indentation") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        problem = "the Compose file does not have the form that Compose takes"
        raise InputError(problem, "give what `docker compose config` prints") from None


def _as_command(service: dict[str, Any]) -> Pasted:
    keys = {key: value for key, value in service.items() if value is not None}
    image = keys.pop("image", "${IMAGE}")  # one that is only built has no name
    entrypoint, command = (_words(keys.pop(key, [])) for key in ("entrypoint", "command"))
    options = [f"--entrypoint={word}" for word in entrypoint[:1]]
    for key, value in _with_resources(keys).items():
        option = _OPTIONS.get(key, "--" + key.replace("_", "-"))
        options += [f"{option}={one}" for one in _values(key, value)]
    notes: list[str] = []
    words = [_filled(word, notes) for word in (*options, image, *entrypoint[1:], *command)]
    return Pasted(["docker", "run", *words], {}, notes=tuple(notes))


def _words(command: str | list[str]) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else command


def _with_resources(keys: dict[str, Any]) -> dict[str, Any]:
    """What `deploy` says of one container, under the keys that say the same."""
    deploy = dict(keys.pop("deploy", {}))
    resources = deploy.pop("resources", {})
    requests = resources.get("reservations", {}).get("devices", [])
    return {**keys, **deploy, **resources.get("limits", {}), "gpus": keys.get("gpus", requests)}


def _values(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, one in value.items():
            if key == "ulimits" and isinstance(one, dict):
                one = f"{one['soft']}:{one['hard']}"
            yield name if one is None else f"{name}={one}"
        return
    for one in value if isinstance(value, list) else [value]:
        if key == "gpus" and isinstance(one, dict):
            ids = one.get("device_ids")
            yield f"device={','.join(ids)}" if ids else one.get("count", "all")
        elif key == "volumes" and isinstance(one, dict):
            yield f"{one.get('source', '')}:{one['target']}:{'ro' if one.get('read_only') == 'true' else ''}"
        else:
            yield str(one)


def _filled(word: str, notes: list[str]) -> str:
    """Compose fills in defaults, and leaves `$$NAME` to the container's shell."""

    def filled(variable: re.Match[str]) -> str:
        value = value_of(variable, {}, notes)
        return variable[0] if value is None else value

    return "$".join(VARIABLE.sub(filled, part) for part in word.split("$$"))
