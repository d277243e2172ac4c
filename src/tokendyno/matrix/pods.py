"""Refuses what cannot work in a cluster, before any Pod is made."""

from tokendyno.data.redaction import hidden_variable
from tokendyno.data.specs import Target
from tokendyno.matrix.nodes import Names, Node

_PARTS = Names("part of a Pod", ("metadata", "spec"))
# The harness reads or adds to these. The rest is for the cluster to judge.
_MAPPINGS = ("metadata", "labels", "spec", "nodeSelector", "affinity", "nodeAffinity")
_NAMED_LISTS = ("containers", "volumeMounts", "env")


def check_pod(pod: Node | None) -> None:
    for name, part in pod.entries.items() if pod else ():
        if name != _PARTS.find(name, part.key_place):
            raise part.key_place.error(f"Kubernetes spells it `{name.lower()}`")
        _check(name, part)


def _check(key: str, node: Node) -> None:
    if key in _MAPPINGS and not isinstance(node.value, dict):
        raise node.error(f"`{key}` must be a mapping")
    if key in _NAMED_LISTS:
        if not (isinstance(node.value, list) and all(map(_has_name, node.value))):
            raise node.error(f"`{key}` must be a list of mappings, each with a `name`")
        for item in node.items:
            _refuse_secret(item)
            if key == "containers":
                _refuse_other_engine(item)
    if isinstance(node.value, dict) and key not in ("labels", "annotations", "nodeSelector"):
        for name, entry in node.value.items():
            _check(name, entry)
    elif isinstance(node.value, list):
        for item in node.value:
            _check("", item)


def _has_name(item: Node) -> bool:
    name = item.get("name") if isinstance(item.value, dict) else None
    return bool(name and isinstance(name.value, str))


def _refuse_secret(variable: Node) -> None:
    name, value = variable.entries["name"].text, variable.get("value")
    if value and isinstance(value.value, str) and hidden_variable(name, value.text) != value.text:
        remedy = "write it as ${NAME} in the target's `env`, which goes into a Secret, or use `valueFrom`"
        raise value.error(f"{name} would stand in the Pod for all to read", remedy)


def _refuse_other_engine(container: Node) -> None:
    """The candidate, the reference and each step of a bisect would all run it."""
    for key in ("image", "command", "args") if container.entries["name"].text == "engine" else ():
        if entry := container.entries.get(key):
            raise entry.key_place.error(f"the engine's `{key}` is what is under test", "set it in the target")


def check_placement(target: Target, settings: Node) -> None:
    if target.nodes > 1:
        nodes = settings.entries["nodes"]
        if not target.in_cluster:
            remedy = "give the hardware a `kubernetes` entry; for Slurm and the like, use `start` and `stop`"
            raise nodes.key_place.error("`nodes` needs an image on hardware in a cluster", remedy)
        if target.devices % target.nodes:
            problem = f"{target.devices} devices cannot be shared out among {target.nodes} nodes"
            raise nodes.error(problem, "`devices` counts those of all nodes together")
    if not target.in_cluster:
        return
    recipe = target.build
    if recipe and (recipe.dockerfile or recipe.wheels):
        problem = "a cluster cannot pull an image that is built here"
        remedy = "push it in `build.command`, and name it in `build.image`"
        raise settings.entries["build"].key_place.error(problem, remedy)
    if not (target.in_container or (target.track and target.track.image)):
        problem = f"'{target.hardware.name}' is in a cluster, where an engine needs an `image`"
        raise settings.key_place.error(problem, "give the target one, or other hardware")
