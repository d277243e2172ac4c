"""A target's settings as named texts, so that two starts or two nights can be set side by side."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from tokendyno.data.measurement_key import Difference
from tokendyno.data.records import Provenance
from tokendyno.data.redaction import redacted
from tokendyno.data.roles import Role, fields_with
from tokendyno.data.specs import Target

Settings = dict[str, str | None]
_OPTION = re.compile(r"(--?[A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)


def changed(
    before: Mapping[str, str | None], after: Mapping[str, str | None], prefix: str = ""
) -> Iterator[Difference]:
    for name in {**before, **after}:
        old, new = before.get(name), after.get(name)
        if old != new:
            yield Difference(what=prefix + name, before=old, after=new)


def written_settings(target: Target, *, same_program: bool) -> Settings:
    """The same program at another path, as in another checkout, is no difference."""
    values = {key: getattr(target, key) for key in fields_with(Target, Role.SHOWN)}
    values |= {f"limit on {name}": value for name, value in target.limits}
    values["start command"] = shlex.join(target.start) if isinstance(target.start, tuple) else target.start
    if kubernetes := target.hardware.kubernetes:
        values["Pod"] = json.dumps(kubernetes.pod, sort_keys=True)
    values["Docker options"] = shlex.join(target.docker_args) or None
    program = [PurePath(word).name if same_program else word for word in target.command[:1]]
    values |= by_option((*program, *target.command[1:], *target.args))
    values |= {f"variable {name}": value for name, value in target.env.items()}
    return {name: None if value is None else str(value) for name, value in values.items()}


def by_option(words: Sequence[str]) -> Settings:
    """So that the order of arguments does not count."""
    values: dict[str, list[str]] = {}
    name = "command"
    for argument in words:
        if option := _OPTION.fullmatch(argument):
            name, argument = f"argument {option[1]}", option[2]
        values.setdefault(name, []).extend([argument] if argument else [])
    return {name: shlex.join(given) or "set" for name, given in values.items()}


def settings_to_keep(provenance: Provenance) -> dict[str, str]:
    """What a history holds of a start besides its build, to say later why a level changed."""
    target = redacted(provenance.target)
    price = target.hardware.price_per_hour
    settings = written_settings(target, same_program=True) | {
        "device": provenance.device,
        "model revision": provenance.model_revision,
        "engine version": provenance.facts.version,
        "driver": provenance.driver,
        "price_per_hour": f"{price:g}" if price else None,
    }
    settings |= {f"fingerprint of {name}": value for name, value in provenance.inputs.items()}
    return {name: value for name, value in settings.items() if value is not None}
