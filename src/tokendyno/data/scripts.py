"""A target's own `start` and `stop` commands, and the placeholders that tell them what to run."""

import re
import shlex
from collections.abc import Mapping, Sequence

from tokendyno.common.errors import InputError
from tokendyno.data.specs import Script, Target

_PLACEHOLDER = re.compile(r"(?<!\$)\{(image|revision|checkout|args)\}")  # `${image}` is the shell's own

Values = Mapping[str, Sequence[str]]  # the words that each placeholder stands for


def placeholders(*scripts: Script | None) -> set[str]:
    texts = (script if isinstance(script, str) else " ".join(script) for script in scripts if script)
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def told_to_start(target: Target) -> set[str]:
    """The placeholders that reach `start`: in itself, in its variables, or in the arguments that it takes."""
    if not target.start:
        return set()
    told = placeholders(target.start, *target.env.values())
    return told | placeholders(target.args) if "args" in told else told


def check_told(target: Target) -> None:
    """What `start` is never told would be reported as tested, while something else ran."""
    told = told_to_start(target)
    for name, given in (("image", target.in_container), ("args", target.args)):
        if target.start and given and name not in told:
            problem = f"`start` of {target.id} is never told its `{name}`"
            raise InputError(problem, f"put {{{name}}} in `start`, or in a variable of `env`")


def filled(text: str, values: Values, *, quoted: bool = False) -> str:
    """A placeholder that `values` lacks stays as it is. Arguments are always quoted, to keep them apart."""

    def fill(found: re.Match[str]) -> str:
        words = values.get(found[1])
        if words is None:
            return found[0]
        return shlex.join(words) if quoted or found[1] == "args" else words[0]

    return _PLACEHOLDER.sub(fill, text)


def argv_of(script: Script, values: Values) -> list[str]:
    if isinstance(script, str):
        return ["bash", "-c", filled(script, values, quoted=True)]
    argv: list[str] = []
    for word in script:
        argv += values["args"] if word == "{args}" else [filled(word, values)]
    return argv
