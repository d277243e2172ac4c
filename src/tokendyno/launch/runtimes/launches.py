"""From a deployment to the command line and variables of its engine, wherever that will run."""

import os
import random
import re
import shlex
from pathlib import Path

from tokendyno.common.secret_places import HIDDEN, VARIABLE
from tokendyno.data.launch import Command, Launch, Mount, Site
from tokendyno.data.redaction import hidden_arguments, hidden_variable
from tokendyno.data.workload import Workload
from tokendyno.engines import ENGINES
from tokendyno.launch.builds.recipes import from_runner, with_checkout
from tokendyno.launch.models.weights import Weights, hub_cache
from tokendyno.launch.runtimes.base import Deployment

SHOWN_PORT = 8000  # in printed commands, which must read the same every time
# Below Linux's ephemeral range, from which any outgoing connection could take a port meanwhile.
# Every second one, since TGI also takes the next.
PORTS = range(20000, 30000, 2)
# Outside a cluster, `{host}` inside other text may be the program's own, as in a log format.
_HOST_AS_ADDRESS = re.compile(r"(^(?:--?[\w-]+=)?|--host[ =])\{host\}(?=$|:\{port\}| --)")


def random_port() -> int:
    return random.SystemRandom().choice(PORTS)


def with_shown_port(command: str, port: int) -> str:
    return re.sub(rf"\b{port}\b", str(SHOWN_PORT), command)


def launch_of(deployment: Deployment, site: Site, offline: Workload | None) -> tuple[Launch, Command]:
    """The part that all runtimes share, and the engine's own command that it was made of."""
    target, build, weights = deployment
    engine = ENGINES[target.engine]
    command = engine.offline(target, site, offline).command if offline else engine.command(target, site)
    env = dict(command.env)
    if weights.from_hub and weights.identity:  # the Hub's rate limits strike even when all is cached
        env = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": site.hub_cache} | env
    if target.api_key_env:
        env.setdefault(target.api_key_env, f"${{{target.api_key_env}}}")

    def fill(text: str) -> str:
        if target.in_cluster:
            text = text.replace("{host}", site.host)
        text = _HOST_AS_ADDRESS.sub(lambda found: found[1] + site.host, text)
        return with_checkout(text.replace("{port}", str(site.port)), target, build)

    launch = Launch(
        port=site.port,
        argv=tuple(map(fill, command.argv)),
        entrypoint=command.entrypoint and tuple(map(fill, command.entrypoint)),
        env={name: fill(value) for name, value in env.items()},
        limits=target.limits,
    )
    return launch, command


def writes_weights(launch: Launch, weights: Weights) -> bool:
    """Whether the engine must download or convert. If not, the Hub's cache is mounted read-only."""
    return launch.env.get("HF_HUB_OFFLINE") != "1" or weights.pickled


def model_folder(weights: Weights) -> list[Mount]:
    model = Path(weights.model)
    if weights.from_hub or not (weights.identity and model.is_absolute()):
        return []
    # A split GGUF has siblings, and a snapshot's files are links into the Hub's cache.
    own_folder = model if model.is_dir() else model.parent
    folder = hub_cache() if model.is_relative_to(hub_cache()) else own_folder
    return [Mount(host=str(folder), inside=str(folder))]


def environment(launch: Launch) -> dict[str, str]:
    """The launch's own variables, with each `${NAME}` filled in."""
    env = {}
    for name, value in (launch.grant.env | launch.env).items():
        alone = VARIABLE.fullmatch(value)
        if not alone or alone[1] in os.environ:  # one that is only an unset `${NAME}` is left out
            env[name] = from_runner(value, "the target's `env`")
    return env


def assignments(launch: Launch) -> list[str]:
    """The same variables as shell words."""

    def shell_word(value: str) -> str:
        pieces = VARIABLE.split(value)  # text and names in turn
        quoted = (f'"${one}"' if at % 2 else one and shlex.quote(one) for at, one in enumerate(pieces))
        return "".join(quoted)

    words = []
    for name, value in (launch.grant.env | launch.env).items():
        shown = hidden_variable(name, value)
        if shown not in (HIDDEN, f"${{{name}}}"):
            words.append(f"{shlex.quote(name)}={shell_word(shown)}")
        elif launch.image:  # a process inherits it anyway
            words.append(shlex.quote(name))
    return words


def shell_line(launch: Launch) -> str:
    """The command of a process, with secrets by name only."""
    pinned = ["taskset", "-c", launch.limits.cpuset] if launch.limits.cpuset else []
    folder = [f"cd {shlex.quote(str(launch.cwd))} &&"] if launch.cwd else []
    return " ".join([*folder, *assignments(launch), shlex.join([*pinned, *hidden_arguments(launch.argv)])])
