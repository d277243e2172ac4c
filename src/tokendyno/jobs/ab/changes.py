"""From one option of the command line to one variant of the target."""

import re
import shlex
from typing import Literal, NamedTuple

from tokendyno.common.errors import InputError, suggest
from tokendyno.data.redaction import hidden_address, hidden_arguments, hidden_variable
from tokendyno.data.specs import Target
from tokendyno.engines.options import flags_in, without
from tokendyno.jobs.run.variants import with_image

Kind = Literal["args", "image", "env", "without"]


class Change(NamedTuple):
    """One option, as it was typed."""

    kind: Kind
    text: str

    @property
    def name(self) -> str:
        """Without secrets."""
        if self.kind == "args":
            words = self._words()
            hidden = list(hidden_arguments(words))
            return (self.text.strip() if hidden == words else shlex.join(hidden)) or "unchanged"
        if self.kind == "env":
            name, value = self._assignment()
            return f"{name}={hidden_variable(name, value)}"
        return f"without {self.text}" if self.kind == "without" else hidden_address(self.text)

    def applied_to(self, target: Target) -> Target:
        if self.kind == "image":
            if not (self.text.strip() and (target.in_container or target.track)):
                problem = f"--image '{self.text}' cannot stand in for {target.id}"
                raise InputError(problem, "name an image, and a case whose target runs in one")
            return with_image(target, self.text.strip()).replace(build=None)
        if self.kind == "env":
            return target.replace(env=target.env | dict([self._assignment()]))
        if self.kind == "args":
            words = self._words()
            return target.replace(args=(*without(target.args, " ".join(flags_in(words))), *words))
        return self._removed_from(target)

    def _words(self) -> list[str]:
        try:
            return shlex.split(self.text)
        except ValueError as error:
            raise InputError(f"an --args cannot be split into words: {str(error).lower()}") from None

    def _assignment(self) -> tuple[str, str]:
        name, equals, value = self.text.partition("=")
        if not (equals and re.fullmatch(r"[A-Za-z_]\w*", name)):
            raise InputError("an --env is not of the form NAME=VALUE")
        return name, value

    def _removed_from(self, target: Target) -> Target:
        if self.text in target.env:
            return target.replace(env={name: one for name, one in target.env.items() if name != self.text})
        flag, known = self.text.replace("_", "-"), [*flags_in(target.command), *flags_in(target.args)]
        if flag not in known:
            choices = suggest(self.text, {*known, *target.env})
            raise InputError(f"{target.id} has no argument or variable '{self.text}'; {choices}")
        return target.replace(command=without(target.command, flag), args=without(target.args, flag))


def names_of(changes: list[Change], taken: str) -> list[str]:
    """One each. The same variant may be given twice, to see the noise."""
    names: list[str] = []
    for change in changes:
        name, copy = change.name, 1
        while name in (taken, *names):
            copy += 1
            name = f"{change.name} ({copy})"
        names.append(name)
    return names
