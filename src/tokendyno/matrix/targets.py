"""Makes one Target of settings whose axes have been chosen, and refuses keys that contradict each other."""

import re
from pathlib import Path
from typing import Any

from tokendyno.common.errors import InputError
from tokendyno.common.web import server_root
from tokendyno.data.docker_args import sdk_options
from tokendyno.data.specs import Target
from tokendyno.matrix import paths
from tokendyno.matrix.convert import build
from tokendyno.matrix.nodes import Node
from tokendyno.matrix.pods import check_placement

# These say how to start an engine, and a `url` is one that somebody else starts.
_NOT_FOR_SCRIPTS = ("command", "mounts", "docker_args", "limits")  # `start` cannot be told of them
LAUNCH_KEYS = ("image", "args", "env", "build", "track", *_NOT_FOR_SCRIPTS)
_BUILD_WAYS = ("image", "wheels", "dockerfile")


def target_of(settings: Node, folder: Path, **derived: Any) -> Target:
    target = build(Target, settings.only(Target.model_fields), **derived)
    _check_scripts(settings)
    _check_serving(settings)
    _check_builds(settings)
    _check_docker_args(target, settings)
    check_placement(target, settings)
    return target.replace(**_with_paths(target, settings, folder))


def _refuse_together(node: Node, key: str, others: tuple[str, ...], why: str) -> None:
    if first := node.get(key):
        for other in others:
            if other != key and (second := node.get(other)) and second.value:
                problem = f"`{other}` contradicts `{key}` on line {first.key_place.line}: {why}"
                raise second.key_place.error(problem, "remove one, or set it to null where it is inherited")


def _check_scripts(settings: Node) -> None:
    for key, other in (("start", "stop"), ("stop", "start")):
        for needed in ("url", other):
            if (script := settings.get(key)) and not settings.get(needed):
                remedy = "`start` brings up the server at `url`, and `stop` takes it down"
                raise script.key_place.error(f"`{key}` needs `{needed}`", remedy)
    _refuse_together(settings, "start", _NOT_FOR_SCRIPTS, "how the engine runs is up to `start`")
    command = settings.get("start") and settings.table("reference").get("command")
    if command and not command.null:
        raise command.key_place.error("a target with `start` has no `command`", "name an image or a revision")


def _check_serving(node: Node) -> None:
    if not node.get("start"):
        _refuse_together(node, "url", LAUNCH_KEYS, "without `start`, a server at a URL is already running")
    if url := node.get("url"):
        try:
            server_root(url.text)
        except InputError:  # its message quotes the URL, which may hold a secret
            problem = "`url` should look like http://127.0.0.1:8000"
            raise url.error(problem, "a key goes in `api_key_env`") from None
    for name, value in node.table("env").items():
        if not re.fullmatch(r"[^\s=\0]+", name):
            raise value.key_place.error("not the name of a variable", "write `NAME: value`")
    key = node.get("api_key_env")
    if key and not re.fullmatch(r"[A-Za-z_]\w*", key.text):
        raise key.error("`api_key_env` takes the name of the variable that holds the key, with no `$`")
    command = node.listed("command")
    if command and (setting := re.match(r"(\w+)=", command[0].text)):
        raise command[0].error(f"`command` is not run by a shell, so it cannot set {setting[1]}", "use `env`")


def _check_docker_args(target: Target, settings: Node) -> None:
    try:
        sdk_options(target.docker_args)
    except InputError as error:
        raise settings.entries["docker_args"].error(error.problem, error.remedy) from None


def _check_builds(settings: Node) -> None:
    recipe = settings.get("build")
    if recipe:
        for way in _BUILD_WAYS:
            _refuse_together(recipe, way, _BUILD_WAYS, "an image is made in one way")
        stage = recipe.get("stage")
        if stage and not recipe.get("dockerfile"):
            raise stage.key_place.error("`stage` needs `dockerfile`")
    if track := settings.get("track"):
        if bool(track.get("image")) == bool(track.get("branch")):
            raise track.key_place.error("`track` follows either an `image` or a `branch`")
        if track.get("branch") and not (recipe and recipe.get("repo")):
            raise track.key_place.error("tracking a branch needs `build: {repo: ...}`")
    if reference := settings.get("reference"):
        _refuse_together(reference, "url", ("revision",), "a server at a URL is already running")
        _refuse_together(reference, "revision", ("image",), "each names a build")
        _check_serving(reference)
        revision = reference.get("revision")
        if revision and not recipe:
            raise revision.key_place.error("a reference `revision` needs `build`, which says how to build it")


def _with_paths(target: Target, settings: Node, folder: Path) -> dict[str, Any]:
    recipe, reference = target.build, target.reference
    image = target.image or (target.track.image if target.track else None)
    in_container = image or target.in_container  # where `./program` is the image's
    if recipe and recipe.repo:
        recipe = recipe.replace(repo=paths.repository(folder, recipe.repo))
    if reference and reference.command and not (reference.image or in_container):
        reference = reference.replace(command=paths.program(folder, reference.command))
    return {
        "image": image,
        "model": target.model if target.url else paths.checkpoint(folder, target.model),
        "tokenizer": target.tokenizer and paths.checkpoint(folder, target.tokenizer),
        "command": target.command if in_container else paths.program(folder, target.command),
        "mounts": tuple(paths.mount(folder, mount) for mount in settings.listed("mounts")),
        "scripts_folder": str(folder) if target.start else None,
        "build": recipe,
        "reference": reference,
    }
