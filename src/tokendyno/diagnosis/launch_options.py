"""Reads from a target's own arguments the few settings that change what a token costs."""

import re
from collections.abc import Sequence

from tokendyno.data.specs import Target

_OPTION = re.compile(r"--?[A-Za-z][\w.-]*(=|$)")


def grouped(arguments: Sequence[str]) -> list[tuple[str, ...]]:
    """Each option with its values, whether it was written `--name value` or `--name=value`."""
    groups: list[list[str]] = []
    for argument in arguments:
        if _OPTION.match(argument):
            groups.append(argument.split("=", 1))
        elif groups:
            groups[-1].append(argument)
        else:
            groups.append([argument])
    return [tuple(group) for group in groups]


def options_of(target: Target) -> dict[str, str]:
    """By name, with hyphens for underscores. A switch has the value "", and the last mention wins."""
    groups = grouped((*target.command, *target.args))
    options = {name.replace("_", "-"): values[0] if values else "" for name, *values in groups}
    if not target.engine.startswith("tgi"):
        return options
    # TGI reads each of its options from the environment as well.
    return {f"--{name.lower().replace('_', '-')}": value for name, value in target.env.items()} | options


def option(target: Target, *names: str) -> str | None:
    """The value of the first of these that is given."""
    options = options_of(target)
    return next((options[name] for name in names if name in options), None)
