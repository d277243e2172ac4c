"""Works out, once, which values a matrix makes secret."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from tokendyno.common.secret_places import VARIABLE, in_script
from tokendyno.common.secrets import environment_secrets, hide_values, never_hide, remember
from tokendyno.data.redaction import hidden_address, written_secrets
from tokendyno.data.roles import Role, fields_with
from tokendyno.data.specs import Case, Target

_SHELL_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)")
_LAUNCHING = set(fields_with(Target, Role.LAUNCH))
# A password that happens to be part of a folder or a tag is still worth hiding in logs.
_NAMING = set(fields_with(Target, Role.NAME)) - {"scripts_folder", "tags", "api_key_env", "engine_version"}


class Secrets(NamedTuple):
    hidden: set[str]
    # Results must spell these out, as an id or a model's path. Hiding them elsewhere would protect nothing.
    names: set[str]


def hide_secrets_of(cases: Sequence[Case]) -> None:
    """From now on, no text that this process or its keepers write holds them."""
    secrets = secrets_of(cases, os.environ)
    never_hide(secrets.names)
    for value in secrets.hidden:
        remember(value)


def secrets_of(cases: Sequence[Case], environ: Mapping[str, str]) -> Secrets:
    # Cases share these objects, and there may be 50,000 cases.
    targets = {id(case.target): case.target for case in cases}.values()
    workloads = {id(case.workload): case.workload for case in cases}.values()
    values = environment_secrets(environ)  # an engine inherits them
    for target in targets:
        values |= target_secrets(target, environ)
    for workload in workloads:
        values.update(_readings(written_secrets(workload)))
    names = "\n".join({*(case.workload_name for case in cases), *map(_names, targets)})
    paths = {value for value in values if value.startswith("/")}
    launches = "\n".join({_launch_text(target) for target in targets}) if paths else ""
    shown = {value for value in values if value in names} | {path for path in paths if path in launches}
    return Secrets(values - shown, shown)


def target_secrets(target: Target, environ: Mapping[str, str]) -> set[str]:
    """What is written in a secret's place, and every value that the target takes from a variable."""
    written = written_secrets(target)
    names = {*VARIABLE.findall(target.model_dump_json(include=_LAUNCHING)), target.api_key_env or ""}
    in_secret_places = _SHELL_VARIABLE.findall(" ".join(written))  # as in `sh -c 'serve --api-key $NAME'`
    taken = {environ[name] for name in (*names, *in_secret_places) if name in environ}
    taken |= {target.env[name] for name in in_secret_places if name in target.env}
    inside = {value[start:end] for value in taken for start, end in in_script(value)}
    return set(_readings(written | taken | inside))


def _readings(written: Iterable[str]) -> Iterator[str]:
    """A program gets a value with its escapes undone, and may log only a part of it."""
    for text in written:
        unescaped = re.sub(r"\\(.)", r"\1", text.replace("'\"'\"'", "'").replace("'\\''", "'"))
        for reading in (text, unescaped, unquote(text)):
            yield reading
            yield from reading.split(",")  # several keys
            if pair := re.fullmatch(r"(?i:basic|bearer|token) (\S+)|([^\s/:]+):([^\s/]\S*)", reading):
                yield from filter(None, pair.groups())  # the key of a header, or a user and a password


def _names(target: Target) -> str:
    addresses = [hidden_address(address) for address in (target.model, target.tokenizer or "")]
    return "\n".join([*addresses, *map(str, target.model_dump(include=_NAMING).values())])


def _launch_text(target: Target) -> str:
    return hide_values(target.model_dump_json(include=_LAUNCHING), written_secrets(target))
