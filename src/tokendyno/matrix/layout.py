"""The keys of a matrix file. They follow from the specs; only what the file writes differently is listed."""

from collections.abc import Collection
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tokendyno.data.base import Spec
from tokendyno.data.known import KnownEntry
from tokendyno.data.specs import Comparison, Hardware, Policy, Target
from tokendyno.data.workload import Workload
from tokendyno.matrix import shapes
from tokendyno.matrix.shapes import Choice, Fraction, Keys, Many, Number, Section, Shape, Table, Text

WORKLOAD_AXES = {
    "prompts": "n",
    "input_tokens": "in",
    "output_tokens": "out",
    "batch": "b",
    "concurrency": "c",
    "rate": "r",
}
EXCLUSION_AXES = ("model", "quantization", "hardware", "devices", "workload")

_PLAIN: dict[Any, Shape] = {int: Number(whole=True), float: Number(), bool: shapes.Flag()}
_BY_KEY: dict[str, Shape] = {
    "args": shapes.Words(),
    "docker_args": shapes.Words(),
    "start": shapes.Script(),
    "stop": shapes.Script(),
    "env": Table(Text(verbatim=True)),
    "headers": Table(Text(verbatim=True)),
    "build_args": Table(Text(verbatim=True)),
    "share": Fraction(may_be_all=True),
    "extra": Table(shapes.Json()),
    "pod": Table(shapes.Json()),
}


def _shape(key: str, annotation: Any) -> Shape:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if key in _BY_KEY:
        return _BY_KEY[key]
    if origin is Annotated:
        return _shape(key, arguments[0])
    if origin in (Union, UnionType) and get_origin(arguments[-1]) is Literal:
        return shapes.OrWord(_shape(key, arguments[0]), *get_args(arguments[-1]))
    if origin in (Union, UnionType):
        forms = [_shape(key, argument) for argument in arguments if argument is not NoneType]
        return forms[0] if len(forms) == 1 else shapes.Either(*forms)
    if origin is Literal:
        return Choice(f"`{key}` value", arguments)
    if origin is tuple:
        return shapes.Words() if key == "command" else Many(_shape(key, arguments[0]))
    if origin is dict:
        return Table(_shape(key, arguments[1]))
    if isinstance(annotation, type) and issubclass(annotation, Spec):
        return Keys(annotation.__name__.lower(), _keys(annotation))
    return _PLAIN.get(annotation, Text())


def _keys(spec: type[Spec], *derived: str) -> dict[str, Shape]:
    return {key: _shape(key, one.annotation) for key, one in spec.model_fields.items() if key not in derived}


_METRIC = shapes.MetricName()
_BOUNDS = shapes.ByMetric("bounds", Number())
POLICY_KEYS: dict[str, Shape] = {
    **_keys(Policy, "tolerances"),
    "metrics": Many(_METRIC),
    "tolerance": shapes.ByMetric("tolerance", Fraction(), "default"),
    "at_least": _BOUNDS,
    "at_most": _BOUNDS,
}


def layout(engines: Collection[str], accelerators: Collection[str]) -> Keys:
    hardware = {**_keys(Hardware, "name"), "accelerator": Choice("accelerator", accelerators)}
    workload = {**_keys(Workload), "lengths": Text(), **POLICY_KEYS}
    workload.update({key: Many(workload[key], axis=True) for key in (*WORKLOAD_AXES, "lengths")})
    comparison = {**_keys(Comparison, "name"), "metric": _METRIC, "tolerance": Fraction()}
    target = _target(engines)
    sections: dict[str, Shape] = {
        "defaults": target,
        "hardware": Section(Keys("hardware", hardware)),
        "workloads": Section(Keys("workload", workload)),
        "targets": Section(target),
        "comparisons": Section(Keys("comparison", comparison)),
        "known": Many(Keys("known", _keys(KnownEntry))),
    }
    return Keys("matrix", sections)


def _target(engines: Collection[str]) -> Keys:
    """A quantization is chosen first and the hardware second, and neither may set what came before it."""
    names = Many(Text(), axis=True)
    override = {
        **_keys(Target, "id", "name", "demand", "scripts_folder", "hardware", "quantization"),
        "engine": Choice("engine", engines),
        "model": names,
        "devices": Many(Number(whole=True), axis=True),
        "workloads": Many(Keys("use", {"name": Text(), **POLICY_KEYS}, "name"), axis=True),
        "exclude": Many(Keys("exclusion", dict.fromkeys(EXCLUSION_AXES, names))),
        **POLICY_KEYS,
    }
    placed = {**override, "hardware": names, "overrides": Section(Keys("override", override))}
    quantization = Keys("quantization", {"name": Text(), "quantization": Text(), **placed}, "name")
    return Keys("target", {**placed, "quantization": Many(quantization, axis=True)})
