"""Hides the secrets in data field by field, so that what a stored file means is never touched."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, JsonValue

from tokendyno.common.secret_places import (
    HIDDEN,
    Span,
    hide,
    in_any_text,
    in_arguments,
    in_script,
    in_variable,
    is_literal,
    is_secret_name,
)
from tokendyno.common.secrets import hide_values, scrub
from tokendyno.data.evidence import Facts
from tokendyno.data.records import Provenance
from tokendyno.data.specs import Kubernetes, Recipe, Reference, Sampling, Target, Workload

Model = TypeVar("Model", bound=BaseModel)

# Fields that identify something, or that code acts on. They stay as they are in whichever type has them.
# Any field that is not named here counts as free text, so a new one is scrubbed unless it is added.
_KEPT = {
    # of cases, starts and files
    "id", "name", "case", "against", "workload_name", "start", "record", "log", "folder", "matrix", "key",
    "reproduce", "tags", "runs_on", "hardware", "traces", "records", "from_starts",
    # of what is served, and where
    "engine", "engine_version", "model_file", "model_revision", "quantization", "mounts", "api_key_env",
    "scripts_folder", "require", "cpuset", "memory", "accelerator", "device", "driver", "prompt_file_sha256",
    "namespace", "context", "resource", "device_label", "weights_claim", "fetch_image",
    # of builds
    "image", "own_image", "digest", "commit", "version", "revision", "branch", "wheels", "dockerfile",
    "stage", "packages", "culprit", "candidates", "rest",
    # of verdicts
    "kind", "metric", "metrics", "stopped", "disturbed_by", "throttled_by", "cases",
    # of requests
    "form", "optional_fields", "tokens",
}  # fmt: skip
_ADDRESSES = {"model", "tokenizer"}  # kept too, but for the credentials in a URL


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
    if isinstance(model, Target | Reference | Recipe):
        if name in ("command", "args", "start", "stop"):
            return scrub(hide(value, in_script(value))) if isinstance(value, str) else hidden_arguments(value)
        if name in ("env", "build_args", "headers"):
            return {variable: hidden_variable(variable, text) for variable, text in value.items()}
    if isinstance(model, Kubernetes) and name == "pod":
        return _in_pod(value, lambda text, spans: scrub(hide(text, spans)))
    if isinstance(model, Sampling):
        return _request_field(name, value)
    if isinstance(model, Provenance) and name in ("launch", "facts"):
        value = _without_old_secrets(value, model.target)
    if name in _ADDRESSES and isinstance(value, str):
        return hidden_address(value)
    return _inside(value, free_text=name not in _KEPT)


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
    return tuple(scrub(hide(word, spans)) for word, spans in zip(words, in_arguments(words), strict=True))


def hidden_variable(name: str, value: str) -> str:
    return scrub(hide(value, in_variable(name, value)))


def hidden_address(address: str) -> str:
    """Like a request field, it decides whether a baseline applies, so nothing but its own text counts."""
    return hide(address, in_any_text(address))


def _request_field(name: str, value: JsonValue) -> JsonValue:
    if isinstance(value, dict):
        return {key: _request_field(key, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_request_field(name, inner) for inner in value]
    if is_secret_name(name) and is_literal(str(value)):
        return HIDDEN
    return hidden_address(value) if isinstance(value, str) else value


def _in_pod(part: JsonValue, change: Callable[[str, list[Span]], str], key: str = "") -> JsonValue:
    """A copy with each text changed, given the secrets in it.

    Kubernetes' own keys mark none: `key` and `secretName` hold names. The names that a user chooses do.
    """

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


def _pod_places(pod: JsonValue) -> list[tuple[str, list[Span]]]:
    places = []

    def note(text: str, spans: list[Span]) -> str:
        places.append((text, spans))
        return text

    _in_pod(pod, note)
    return places


def written_secrets(spec: Target | Workload) -> set[str]:
    """What stands in the places that `redacted` hides, as it is written."""
    places = _target_places(spec) if isinstance(spec, Target) else _workload_places(spec)
    return {text[start:end] for text, spans in places for start, end in spans}


def _target_places(target: Target) -> Iterator[tuple[str, list[Span]]]:
    reference, recipe = target.reference or Reference(), target.build or Recipe()
    for command, args in ((target.command, target.args), (reference.command or (), reference.args or ())):
        # An option may end one, and its value begin the other.
        for words in (
            command,
            (*command[-1:], *args),
        ):
            yield from zip(words, in_arguments(words), strict=True)
    for variables in (target.env, target.headers, reference.env or {}, recipe.build_args):
        yield from ((value, in_variable(name, value)) for name, value in variables.items())
    for script in filter(None, (recipe.command, target.start, target.stop)):
        if isinstance(script, str):
            yield script, in_script(script)
        else:
            yield from zip(script, in_arguments(script), strict=True)
    for address in filter(None, (target.model, target.tokenizer, target.route, recipe.repo)):
        yield address, in_any_text(address)
    if target.hardware.kubernetes:
        yield from _pod_places(target.hardware.kubernetes.pod)


def _workload_places(workload: Workload) -> Iterator[tuple[str, list[Span]]]:
    for sampling in workload.sampling:
        for name, text in _leaves("", sampling.extra):
            whole = [(0, len(text))] if is_secret_name(name) else []
            yield text, whole + in_any_text(text)


def _leaves(name: str, value: JsonValue) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(name, inner)
    else:
        yield name, str(value)
