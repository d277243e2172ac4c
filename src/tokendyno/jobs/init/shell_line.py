"""Splits a script as people paste it. No shell runs it, and nothing is taken from the environment."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.common.secret_places import is_secret_name
from tokendyno.data.redaction import hidden_variable

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?[-=]([^{}]*)|:?\?[^{}]*)?\}|(\w+))")
LOST_BACKSLASH = "end each line but the last with \\"
_UNKNOWN = "${}"  # stands for a value that the paste does not spell out
_QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*\""""
_ELSEWHERE = r"\$\((?:[^()]|\([^()]*\))*\)|`[^`\n]*`"  # the output of another command
_PLACEHOLDER = r"<\w(?:[\w ./:-]*\w)?>"
# A continued line with the next one's prompt, one whose end the paste has lost, spaces, a comment, a prompt.
_GAP = r"\\[ \t]*\n(?:> (?=\s*-))?|(?<=\s)\\[ \t]|[^\S\n]+|#[^\n]*|\$(?= )"
_PART = rf"{_QUOTED}|{_ELSEWHERE}|{_PLACEHOLDER}|\$\{{[^{{}}]*\}}|\\(?![ \t]*\n).|[^\s'\"\\;&|<>()]"
_TOKEN = re.compile(
    rf"(?P<gap>{_GAP})"
    rf"|(?P<redirection>(?!{_PLACEHOLDER})[\d&]?[<>]+&?[ \t]*(?:{_PART})*)"
    rf"|(?P<word>(?:{_PART})+)"
    r"|(?P<end>[;&|()\n]+)"
    r"|(?P<stray>.)",
    re.DOTALL,
)
_WITHIN_A_WORD = re.compile(rf"{_QUOTED}|\\.|{_ELSEWHERE}|{_PLACEHOLDER}|{VARIABLE.pattern}", re.DOTALL)
_TYPOGRAPHIC = re.compile(r"(?:[\w-]+=)?[\u2010-\u2015\u2018\u201c\u2212]")


class Pasted(NamedTuple):
    """One command, with what the commands before it have set."""

    words: list[str]
    env: dict[str, str]
    folder: str = ""  # where `cd` has led
    notes: tuple[str, ...] = ()


def read_commands(text: str, inherited: Mapping[str, str] | None = None) -> list[Pasted]:
    """`inherited` are the variables of the shell or container that runs the text."""
    commands, folder = [], ""
    env: dict[str, str] = {}
    shell_only: set[str] = set()  # variables that are not exported, and that the text itself reads
    read = {variable[1] or variable[3] for variable in VARIABLE.finditer(text)}
    standing_notes: list[str] = []
    for written, notes in _split(text):
        own, words = _assignments_and_words(written, {**(inherited or {}), **env}, notes)
        if written[:1] == ["export"]:
            shell_only -= {*own, *words}
        elif not words:
            shell_only |= (own.keys() - env.keys()) & read
        if written[:1] == ["export"] or not words:
            env |= own
            standing_notes += notes
        elif words[0] == "cd" and len(words) == 2:
            folder = posixpath.join(folder, words[1])
        elif words[0] != "set":
            exported = {name: value for name, value in env.items() if name not in shell_only}
            commands.append(Pasted(words, exported | own, folder, (*standing_notes, *notes)))
    return commands


def _assignments_and_words(
    written: Sequence[str], env: Mapping[str, str], notes: list[str]
) -> tuple[dict[str, str], list[str]]:
    own: dict[str, str] = {}
    words: list[str] = []
    for word in written[1:] if written and written[0] == "export" else written:
        assignment = ASSIGNMENT.fullmatch(word)
        if assignment and not words:
            own[assignment[1]] = " ".join(_expanded(assignment[2], {**env, **own}, notes))
        else:
            words += _expanded(word, {**env, **own}, notes)
    return own, words


def value_of(variable: re.Match[str], env: Mapping[str, str], notes: list[str]) -> str | None:
    """What the paste itself has set, or else the default that it gives. Never a secret."""
    name, default = variable[1] or variable[3], variable[2]
    value = env.get(name, default)
    if value is None or is_secret_name(name) or hidden_variable(name, value) != value:
        return None
    if name not in env:
        notes.append(f"what ${name} holds outside the paste: its default is used")
    return value


def _split(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """Each command's words as they are written, and what is left out of it."""
    text = re.sub(r"\$\(pwd\)|`pwd`", "${PWD}", text) + "\n"
    words: list[str] = []
    notes: list[str] = []
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if kind == "stray":
            raise _refusal(token, "the command cannot be split into words", "check its quotes")
        if kind == "word" and _TYPOGRAPHIC.match(token[0]):
            raise _refusal(token, "a dash or quote is typographic", 'type it as a plain - or "')
        if kind == "word" and not words and token[0].startswith("-"):
            raise _refusal(token, "an option stands without its command", LOST_BACKSLASH)
        if kind == "word":
            words.append(token[0])
        elif kind == "redirection":
            notes.append("where its output goes: each start keeps its own log")
        elif kind == "end":
            yield words, notes
            words, notes = [], []


def _refusal(token: re.Match[str], problem: str, remedy: str) -> InputError:
    line = token.string.count("\n", 0, token.start()) + 1
    return InputError(f"line {line}: {problem}", remedy)


def _expanded(word: str, env: Mapping[str, str], notes: list[str]) -> list[str]:
    """Without its quotes. As in a shell, a variable outside them may hold several words."""

    def quoted(variable: re.Match[str]) -> str:
        value = value_of(variable, env, notes)
        return variable[0] if value is None else re.sub(r'["\\]', r"\\\g<0>", value)

    def part(found: re.Match[str]) -> str:
        if found[0].startswith('"'):
            return VARIABLE.sub(quoted, re.sub(_ELSEWHERE, _UNKNOWN, found[0])).replace("\\\n", "")
        if found[0].startswith(("'", "\\")):
            return found[0]
        variable = VARIABLE.fullmatch(found[0])
        if not variable:
            return _UNKNOWN
        value = value_of(variable, env, notes)
        return shlex.quote(found[0]) if value is None else shlex.join(value.split())

    try:
        return shlex.split(_WITHIN_A_WORD.sub(part, word))
    except ValueError:
        raise InputError("the command cannot be split into words", "check its quotes") from None
