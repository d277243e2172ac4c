"""Turns tidy nodes into specs. Pydantic converts the text; its complaints are put back at their place."""

import re
from typing import Any, TypeVar

from pydantic import JsonValue, ValidationError

from tokendyno.common.errors import InputError
from tokendyno.data.base import TYPED, Spec
from tokendyno.data.specs import Policy
from tokendyno.matrix.layout import POLICY_KEYS
from tokendyno.matrix.nodes import Node, echo

Built = TypeVar("Built", bound=Spec)

_AS_JSON = ("extra", "pod")
_JSON_WORDS: dict[str, JsonValue] = {"true": True, "false": False}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(r"[-+]?([0-9]*\.[0-9]+|[0-9]+\.|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,2})?")
_PLAINER = {
    "int_parsing": "should be a whole number",
    "float_parsing": "should be a number",
    "bool_parsing": "should be true or false",
}


def build(spec: type[Built], node: Node, **derived: Any) -> Built:
    try:
        return spec.model_validate(_plain(node) | derived, extra="forbid", context=TYPED)
    except ValidationError as error:
        raise _placed(error, node) from None


def policy_of(node: Node) -> Policy:
    entries = node.only(POLICY_KEYS).entries
    if tolerance := node.get("tolerance"):
        by_metric = dict(tolerance.entries)
        del entries["tolerance"]
        if "default" in by_metric:
            entries["tolerance"] = by_metric.pop("default")
        entries["tolerances"] = tolerance.holding(by_metric)
    policy = build(Policy, node.holding(entries))
    for metric, floor in policy.at_least.items():
        if floor > policy.at_most.get(metric, floor):
            raise node.table("at_least")[metric].error(f"`at_least` is above `at_most` for {metric}")
    return policy


def _plain(node: Node) -> Any:
    if isinstance(node.value, str):
        return node.value
    if isinstance(node.value, list):
        return [_plain(item) for item in node.value]
    given = {key: entry for key, entry in node.value.items() if not entry.null}
    verbatim = {key for key, entry in given.items() if key in _AS_JSON and isinstance(entry.value, dict)}
    return {key: _json(entry) if key in verbatim else _plain(entry) for key, entry in given.items()}


def _json(node: Node) -> JsonValue:
    """No spec says what type these have, so here quotes decide, as in JSON."""
    if isinstance(node.value, list):
        return [_json(item) for item in node.value]
    if isinstance(node.value, dict):
        return {key: _json(entry) for key, entry in node.value.items()}
    if node.quoted or node.null:
        return None if node.null else node.value
    if _WHOLE.fullmatch(node.value):
        return int(node.value)
    if _DECIMAL.fullmatch(node.value):
        return float(node.value)
    return _JSON_WORDS.get(node.value.lower(), node.value)


def _placed(error: ValidationError, root: Node) -> InputError:
    found = [(_follow(root, problem["loc"]), problem) for problem in error.errors()]
    # Each side of a union complains; the side whose form was written has the useful complaint.
    (node, key), problem = min(found, key=lambda pair: pair[1]["type"].endswith("_type"))
    if problem["type"] == "missing":
        return node.key_place.error(f"`{problem['loc'][-1]}` is missing")
    if problem["type"] == "value_error":
        return node.key_place.error(problem["msg"].removeprefix("Value error, "))
    complaint = _PLAINER.get(problem["type"]) or problem["msg"].partition(" ")[2]
    written = f", not {echo(node.value)}" if isinstance(node.value, str) else ""
    return node.error(f"`{key}` {complaint}{written}")


def _follow(node: Node, steps: tuple[int | str, ...]) -> tuple[Node, str]:
    key = ""
    for step in steps:
        if isinstance(step, str) and isinstance(node.value, dict) and node.get(step):
            node, key = node.value[step], step
        elif isinstance(step, int) and isinstance(node.value, list):
            node = node.value[step]
    return node, key
