"""Hides the secrets in data field by field, so that what a stored file means is never touched."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, JsonValue

from tokendyno.common.secret_places import (
    Span,
    hide,
    in_any_text,
    in_arguments,
    in_script,
    in_variable,
    is_secret_name,
)
from tokendyno.common.secrets import hide_values, scrub
from tokendyno.data.base import Spec
from tokendyno.data.evidence import Facts
from tokendyno.data.records import Provenance
from tokendyno.data.roles import Role, roles_of
from tokendyno.data.specs import Reference, Target

Model = TypeVar("Model", bound=BaseModel)
Change = Callable[[str, list[Span]], str]  # of a text, given where its secrets are

_PLACES = Role.ADDRESS | Role.COMMAND | Role.VARIABLES | Role.POD | Role.REQUEST

# Fields of results that identify something, or that code acts on. Those of the matrix have a `Role` instead.
# Any field that is not named here counts as free text, so a new one is scrubbed unless it is added.
_KEPT = {
    # of cases, starts and files
    "id", "name", "case", "against", "workload_name", "start", "record", "log", "folder", "matrix", "key",
    "reproduce", "runs_on", "hardware", "traces", "records", "from_starts",
    # of what is served, and where
    "engine", "model_revision", "mounts", "device", "driver", "prompt_file_sha256",
    # of builds
    "image", "own_image", "digest", "commit", "version", "revision", "packages", "culprit", "candidates",
    "rest",
    # of verdicts
    "kind", "metric", "metrics", "stopped", "disturbed_by", "throttled_by", "cases", "unsound",
    # of requests
    "form", "optional_fields", "tokens",
}  # fmt: skip


def redacted(model: Model) -> Model:
    """A copy that may be stored or shown. Doing it again changes nothing."""
    changes = {}
    for name, value in model:
        hidden = _field(model, name, value)
        if hidden != value:
            changes[name] = hidden
    return model.model_copy(update=changes) if changes else model


def _field(model: BaseModel, name: str, value: Any) -> Any:
    if value is None or isinstance(value, int | float) or name in _choices(type(model)):
        return value
    if role := roles_of(type(model)).get(name):
        if role & _PLACES:
            # An address or a request decides whether a baseline applies, so nothing but its own text counts.
            return _in_places(role, value, hide if role & (Role.ADDRESS | Role.REQUEST) else _hidden)
        return _inside(value, free_text=Role.NAME not in role)
    if isinstance(model, Provenance) and name in ("launch", "facts"):
        value = _without_old_secrets(value, model.target)
    if name == "model" and isinstance(value, str):
        return hidden_address(value)
    return _inside(value, free_text=name not in _KEPT)


def _hidden(text: str, spans: list[Span]) -> str:
    return scrub(hide(text, spans))


def _without_old_secrets(value: str | Facts, target: Target) -> str | Facts:
    """An earlier release left some secrets in a stored target, and so in its command and its log's lines."""
    old = written_secrets(target)
    if isinstance(value, str):
        return hide_values(value, old)
    warnings = [hide_values(line, old) for line in value.warnings]
    slow_paths = {kind: hide_values(line, old) for kind, line in value.slow_paths.items()}
    return value.replace(warnings=warnings, slow_paths=slow_paths)


def _inside(value: Any, *, free_text: bool) -> Any:
    if isinstance(value, BaseModel):
        return redacted(value)
    if isinstance(value, dict):
        return {key: _inside(inner, free_text=free_text) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_inside(inner, free_text=free_text) for inner in value)
    return scrub(value) if free_text and type(value) is str else value  # an enum's member is no plain `str`


@cache
def _choices(kind: type[BaseModel]) -> set[str]:
    """The fields that take one of a few fixed words."""

    def is_choice(annotation: Any) -> bool:
        return get_origin(annotation) is Literal or any(map(is_choice, get_args(annotation)))

    return {name for name, field in kind.model_fields.items() if is_choice(field.annotation)}


def hidden_arguments(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(map(_hidden, words, in_arguments(words)))


def hidden_variable(name: str, value: str) -> str:
    return _hidden(value, in_variable(name, value))


def hidden_address(address: str) -> str:
    """Without the credentials in a URL."""
    return hide(address, in_any_text(address))


def _in_places(role: Role, value: Any, change: Change) -> Any:
    """A copy of a field's value, with each of its texts changed."""
    if Role.POD in role:
        return _in_pod(value, change)
    if Role.REQUEST in role:
        return _in_request("", value, change)
    if Role.VARIABLES in role:
        return {name: change(text, in_variable(name, text)) for name, text in value.items()}
    if Role.COMMAND in role and isinstance(value, str):
        return change(value, in_script(value))
    if Role.COMMAND in role:
        return tuple(map(change, value, in_arguments(value)))
    return change(value, in_any_text(value))


def _in_request(name: str, value: JsonValue, change: Change) -> JsonValue:
    if isinstance(value, dict):
        return {key: _in_request(key, inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_in_request(name, inner, change) for inner in value]
    text = str(value)
    changed = change(text, [(0, len(text))] * is_secret_name(name) + in_any_text(text))
    return value if changed == text else changed


def _in_pod(part: JsonValue, change: Change, key: str = "") -> JsonValue:
    """Kubernetes' own keys mark no secret: `key` and `secretName` hold names. Those of a user do."""

    def named(name: JsonValue, value: JsonValue) -> JsonValue:
        if value is None or isinstance(value, dict | list):
            return _in_pod(value, change)
        changed = change(str(value), in_variable(str(name), str(value)))
        return value if changed == str(value) else changed

    if isinstance(part, dict):
        names = {inner: inner if key == "annotations" else "" for inner in part}
        names["value"] = str(part.get("name", ""))  # of a variable, or of a probe's header
        return {
            inner: named(names[inner], value) if names[inner] else _in_pod(value, change, inner)
            for inner, value in part.items()
        }
    if isinstance(part, list) and key in ("command", "args"):
        words = list(map(str, part))
        changed = map(change, words, in_arguments(words))
        return [item if new == word else new for item, word, new in zip(part, words, changed, strict=True)]
    if isinstance(part, list):
        return [_in_pod(item, change) for item in part]
    return change(part, in_script(part)) if isinstance(part, str) else part


def written_secrets(spec: Spec) -> set[str]:
    """What stands in the places that `redacted` hides, as it is written."""
    found: set[str] = set()

    def note(text: str, spans: list[Span]) -> str:
        found.update(text[start:end] for start, end in spans)
        return text

    for name, role in roles_of(type(spec)).items():
        value = getattr(spec, name)
        if value and role & _PLACES:
            _in_places(role, value, note)
        elif Role.NAME not in role:
            for item in value if isinstance(value, tuple) else [value]:
                if isinstance(item, Spec):
                    found |= written_secrets(item)
                elif isinstance(item, str):
                    note(item, in_any_text(item))
    if isinstance(spec, Target | Reference) and spec.command and spec.args:
        # An option may end one, and its value begin the other.
        _in_places(Role.COMMAND, (spec.command[-1], *spec.args), note)
    return found
