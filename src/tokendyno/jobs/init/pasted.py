"""Turns the command that production runs into a target, and names whatever differs from it."""

import re
from itertools import dropwhile
from typing import NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.data.launch import Build, Site
from tokendyno.data.redaction import hidden_arguments
from tokendyno.data.specs import Target
from tokendyno.engines import ENGINES
from tokendyno.engines.options import flags_in, given, without
from tokendyno.jobs.init import compose
from tokendyno.jobs.init.arguments import read_arguments
from tokendyno.jobs.init.devices import settle_accelerator, settle_devices
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.finding import find_engine
from tokendyno.jobs.init.model import settle_model
from tokendyno.jobs.init.shell_line import read_commands
from tokendyno.jobs.init.starter import DEFAULT_HARDWARE, hardware_entry
from tokendyno.jobs.init.syntax import SYNTAX

_CODE_FENCE = re.compile(r"(?m)^[ \t]*```\w*")
_MANIFEST = re.compile(r"(?m)^apiVersion:")
_RANKS = re.compile(r"(?i)rerank|cross-encoder|\b(rank|score|classify)$")
_PLUMBING = re.compile(r"HF_|\w+_(SOCKET_IFNAME|HOST_IP|NO_USAGE_STATS)")  # addresses, caches and telemetry


class Told(NamedTuple):
    """What the user says besides the command."""

    engine: str | None = None
    model: str | None = None
    tokenizer: str | None = None
    hardware: str | None = None
    in_cluster: bool = False


def target_from(text: str, told: Told) -> Draft:
    text = _CODE_FENCE.sub("", text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " "))
    if _MANIFEST.search(text):
        remedy = "give its container as `docker run IMAGE ARGUMENTS`, with --kubernetes"
        raise InputError("a Kubernetes manifest is not read", remedy)
    commands = compose.read_services(text) if compose.SIGN.search(text) else read_commands(text)
    draft, arguments, _ = find_engine(commands, told.engine)
    program = (draft.keys.get("image", ""), *draft.keys.get("command", ()))
    if any("$" in word for word in program) or hidden_arguments(program) != program:
        raise InputError("the command does not spell out its image or program", "write its plain name there")
    read_arguments(arguments, draft)
    settle_accelerator(draft)
    settle_model(draft, told.model, told.tokenizer)
    draft.hardware = _hardware(draft, told.hardware)
    settle_devices(draft, on_cpu=draft.hardware == "cpu", in_cluster=told.in_cluster)
    draft.api = _api(draft)
    return draft


def _hardware(draft: Draft, named: str | None) -> str:
    if named:
        if draft.accelerator not in (None, hardware_entry(named)["accelerator"]):
            draft.assume(f"it runs on {named}, though the command is written for {draft.accelerator}")
        return named
    # Other engines are built for a GPU, and would not start without one.
    usual = "cpu" if draft.keys["engine"] == "llamacpp" else "nvidia"
    return DEFAULT_HARDWARE[draft.accelerator or usual]


def _api(draft: Draft) -> str | None:
    """None where it generates. Most engines have one option for both, and leave the rest to the model."""
    target = draft.as_target()
    option = ENGINES[target.engine].pooling_option(target)
    if not option:
        return None
    signs = (option, given(target, "--pooling LLAMA_ARG_POOLING") or "", draft.keys["model"])
    api, other = ("rerank", "embeddings") if any(map(_RANKS.search, signs)) else ("embeddings", "rerank")
    draft.assume(f"with {option}, the workloads get `api: {api}`; the other choice is `{other}`")
    return api


def additions(target: Target) -> list[str]:
    """The options and variables that a launch has besides the pasted ones, its model and its address."""
    engine = ENGINES[target.engine]
    version = engine.version_of(target, Build())
    site = Site(port=0, container=target.in_container, version=version, model=target.model, hub_cache="")
    command = engine.command(target.replace(command=()), site)
    pasted = " ".join([*flags_in(target.args), *SYNTAX[target.engine].key_options.values()])
    words = without(command.argv, f"{pasted} {engine.host_option} --port --served-model-name")
    words = list(dropwhile(lambda word: not word.startswith("--"), words))
    variables = [name for name in command.env if name not in target.env and not _PLUMBING.match(name)]
    return [*words, *(f"{name}={command.env[name]}" for name in variables)]
