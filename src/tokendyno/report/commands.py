"""Tells the commands in a verdict's text from the words around them, so that each can be copied alone."""

import re

# By name, since sentences too begin with "tokendyno".
SUBCOMMANDS = (
    "ab", "accept", "bench", "bisect", "bundle", "clean", "compare", "doctor", "expect", "explain", "init",
    "list", "nightly", "profile", "prune", "report", "run", "shrink",
)  # fmt: skip
_OURS = rf"(?:tokendyno (?:{'|'.join(SUBCOMMANDS)})\b|pytest(?= .*--dyno-)|tools/bisect\.py\b)"
_COMMAND = re.compile(
    rf"(?:^|(?<=: ))({_OURS}.*)"  # to the end of its line
    rf"|`((?:{_OURS}|(?:docker|kubectl|git|pip) )[^`\n]*)`"
    r"|\b(pip install (?:'[^'\n]+'|[\w-]+))",
    re.MULTILINE,
)


def with_commands(text: str) -> list[tuple[str, bool]]:
    """The parts of a text in order, and whether each is a command."""
    parts = _COMMAND.split(text)
    return [(part, bool(number % (_COMMAND.groups + 1))) for number, part in enumerate(parts) if part]
