"""Command-line options that give way to the user's own.

An option is named by all its spellings, separated by spaces: "--parallel -np LLAMA_ARG_N_PARALLEL". The first
is the one that is written; a name in capitals is an environment variable.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from tokendyno.data.specs import Target

Options = Mapping[str, str | int | bool | None]  # True is a bare flag; None and False leave it out

_FLAG = re.compile(r"--?[A-Za-z]")


def given(target: Target, option: str) -> str | None:
    """The value that the user gives the option ("" for a bare flag), or None."""
    names = spellings(option)
    # A one-letter flag in the command is a wrapper's: `taskset -c`, `python -m`.
    flags = [*(found for found in _flags(target.command) if len(found[0]) > 2), *_flags(target.args)]
    values = [value for flag, value, _ in flags if flag in names]
    return values[-1] if values else next((target.env[name] for name in names if name in target.env), None)


def given_as(target: Target, option: str) -> str | None:
    """The spelling in which the user gives it."""
    return next((name for name in option.split() if given(target, name) is not None), None)


def all_given(target: Target, option: str) -> list[str]:
    """Every value of an option that takes several."""
    values = []
    for flag, first, span in _flags(target.args):
        if flag in spellings(option):
            attached = [first] if "=" in target.args[span.start] else []
            values += attached + [target.args[index] for index in span[1:]]
    return values


def is_flag(word: str) -> bool:
    return bool(_FLAG.match(word))


def abbreviated(flag: str) -> str:
    """The spellings that Python's argparse takes for a flag that shares no beginning with another."""
    return " ".join(flag[:length] for length in range(len(flag), 7, -1))


def has_dummy_weights(target: Target) -> bool:
    return target.dummy_weights or given(target, "--load-format") == "dummy"


def given_number(target: Target, option: str) -> int | None:
    value = given(target, option) or ""
    return int(value) if re.fullmatch(r"0*[1-9][0-9]{0,11}", value) else None


def written(target: Target, options: Options) -> list[str]:
    """The options as arguments, except those that the user gives."""
    arguments = []
    for option, value in options.items():
        if value is not None and value is not False and given(target, option) is None:
            arguments += option.split()[:1] + ([] if value is True else [str(value)])
    return arguments


def flags_in(arguments: Sequence[str]) -> list[str]:
    return [flag for flag, _, _ in _flags(arguments)]


def without(arguments: Sequence[str], unwanted: str) -> list[str]:
    """The arguments less some options and their values."""
    names = spellings(unwanted)
    dropped = {index for flag, _, span in _flags(arguments) if flag in names for index in span}
    return [argument for index, argument in enumerate(arguments) if index not in dropped]


def spellings(option: str) -> list[str]:
    return [name.replace("_", "-") if name.startswith("-") else name for name in option.split()]


def _flags(arguments: Sequence[str]) -> Iterator[tuple[str, str, range]]:
    """Each flag in its usual spelling, its first value, and the positions that it and its values take."""
    starts = [index for index, argument in enumerate(arguments) if _FLAG.match(argument)]
    for start, end in zip(starts, [*starts[1:], len(arguments)], strict=False):
        flag, equals, value = arguments[start].partition("=")
        if not equals and end > start + 1:
            value = arguments[start + 1]
        yield flag.replace("_", "-"), value, range(start, end)
