"""Finds the command that starts the engine among those that were pasted, behind its wrappers."""

import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from enum import IntEnum
from pathlib import PurePath
from typing import NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.common.secret_places import is_secret_name
from tokendyno.data.redaction import hidden_arguments
from tokendyno.engines import ENGINES
from tokendyno.jobs.init.docker_run import read_docker_run
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.shell_line import ASSIGNMENT, Pasted, read_commands
from tokendyno.jobs.init.syntax import PYTHON, SYNTAX

# These choose the engine's environment or its cores, so they stay in the target's `command`.
_KEPT_WRAPPERS = (
    "uv", "uvx", "poetry", "pipenv", "pdm", "pixi", "conda", "mamba", "micromamba",
    "numactl", "taskset", "nice",
)  # fmt: skip
# These only keep it running, or give it rights.
_DROPPED_WRAPPERS = ("sudo", "nohup", "exec", "env", "time", "timeout", "setsid", "stdbuf")
_DOCKER_RUN = r"\S*(docker|podman|nerdctl)( container)? run"
_SHELL = r"(\S*/)?(ba|da|z)?sh( -\w+)* -\w*c"
_OTHER_PROGRAM = rf"({PYTHON}( -m)? |(\S*/)?(ba)?sh )?[^\s-]\S*( serve)?"
_INTERPRETER = re.compile(rf"{PYTHON}|(\S*/)?(ba)?sh|\S+\.(sh|py)")
_LONGEST_PROGRAM = 4  # words


class Doubt(IntEnum):
    """The least doubtful command counts: `pkill llama-server` names the program too."""

    NONE = 0
    UNKNOWN_WRAPPER = 1
    UNKNOWN_IMAGE = 2
    UNKNOWN_PROGRAM = 3


class Found(NamedTuple):
    draft: Draft
    arguments: list[str]  # the engine's own
    doubt: Doubt = Doubt.NONE


def find_engine(commands: Sequence[Pasted], named: str | None) -> Found:
    """`named` is the engine that the user says is there."""
    if not commands:
        raise InputError("there is no command", "give the one that starts the engine")
    found = [one for one in _among(commands, Draft(), named) if named in (None, one.draft.keys["engine"])]
    if not found:
        what = f"engine {named}" if named else "engine that is known by its program or image"
        remedy = f"name it with --engine ({', '.join(SYNTAX)}), or write the target as docs/engines.md shows"
        raise InputError(f"the command starts no {what}", remedy)
    least = min(one.doubt for one in found)
    best = [one for one in found if one.doubt == least]
    if len(best) > 1:
        raise InputError(f"{len(best)} of the commands could start the engine", "give one of them")
    return best[0]


def _among(commands: Sequence[Pasted], outer: Draft, named: str | None) -> Iterator[Found]:
    for command in commands:
        draft = deepcopy(outer)
        draft.left_out += command.notes
        if others := len(commands) - 1:
            why = "only the engine is started; do beforehand whatever it needs"
            draft.leave_out(f"the other commands or services ({others})", why)
        if command.folder:
            draft.folder = command.folder
            draft.leave_out("cd", "the engine starts where you run tokendyno; check any paths in `args`")
        yield from _in_command(command.words, command.env, draft, named)


def _in_command(words: list[str], env: dict[str, str], draft: Draft, named: str | None) -> Iterator[Found]:
    if "image" not in draft.keys and (span := _span_of(_DOCKER_RUN, words)):
        env = env | _drop_wrappers(words[: span.start], draft)
        yield from _in_container(words[span.stop :], env, draft, named)
        return
    for name, value in env.items():
        draft.set_variable(name, value)
    if (span := _span_of(_SHELL, words)) and words[span.stop :]:
        for name, value in _drop_wrappers(words[: span.start], draft).items():
            draft.set_variable(name, value)
        yield from _among(read_commands(words[span.stop], draft.variables), draft, named)
        return
    for engine, syntax in SYNTAX.items():
        if span := _span_of(syntax.program, words):
            yield _behind_wrappers(engine, words, span, draft)
            return
    first = next((at for at, word in enumerate(words) if word not in _DROPPED_WRAPPERS), 0)
    if named and (span := _span_of(_OTHER_PROGRAM, words, first)):
        draft.assume(f"the program takes the arguments of {named}; `tokendyno list` shows what it is given")
        yield _behind_wrappers(named, words, span, draft)._replace(doubt=Doubt.UNKNOWN_PROGRAM)


def _in_container(words: list[str], env: dict[str, str], draft: Draft, named: str | None) -> Iterator[Found]:
    for name in filter(is_secret_name, env):
        draft.leave_out(f"the value of {name}", "export it on the runner")
    entrypoint, words = read_docker_run(words, env, draft)
    image = draft.keys["image"]
    known = next((name for name, syntax in SYNTAX.items() if re.search(syntax.image, image)), None)
    if not known:
        draft.assume("the image's tag is the engine's version; if it is not, set `engine_version`")
    programs = (_span_of(syntax.program, words) for syntax in SYNTAX.values())
    if entrypoint or (words and _INTERPRETER.fullmatch(words[0])) or any(programs):
        yield from _in_command([*entrypoint, *words], {}, draft, named)
    elif engine := named or known:
        draft.keys["engine"] = engine
        if engine != known and not ENGINES[engine].keeps_entrypoint:
            program = " ".join(ENGINES[engine].program)
            draft.leave_out("the image's entrypoint", f"`{program}` is run, unless you set `command`")
        doubt = Doubt.NONE if engine == known else Doubt.UNKNOWN_IMAGE
        yield Found(draft, words[1:] if words[:1] == ["serve"] else words, doubt)


def _span_of(pattern: str, words: Sequence[str], first: int = 0) -> slice | None:
    """The earliest whole words that match, and as many as do."""
    for start in range(first, len(words)):
        for stop in range(min(start + _LONGEST_PROGRAM, len(words)), start, -1):
            if re.fullmatch(pattern, " ".join(words[start:stop])) and not ASSIGNMENT.match(words[start]):
                return slice(start, stop)
    return None


def _behind_wrappers(engine: str, words: list[str], program: slice, draft: Draft) -> Found:
    before = words[: program.start]
    names = [PurePath(word).name for word in before]
    first_kept = next((at for at, name in enumerate(names) if name in _KEPT_WRAPPERS), len(before))
    for name, value in _drop_wrappers(before[:first_kept], draft).items():
        draft.set_variable(name, value)
    kept = before[first_kept:]
    if any("$" in word for word in kept) or hidden_arguments(kept) != tuple(kept):
        draft.leave_out(names[first_kept], "it is given a variable or a secret; write it under `command`")
        kept = []
    draft.keys["engine"] = engine
    _keep_program(kept, words[program], draft)
    is_known = not names or names[0] in (*_KEPT_WRAPPERS, *_DROPPED_WRAPPERS)
    return Found(draft, words[program.stop :], Doubt.NONE if is_known else Doubt.UNKNOWN_WRAPPER)


def _drop_wrappers(words: Sequence[str], draft: Draft) -> dict[str, str]:
    """Returns the variables that they set. An unknown word is never named, since it may be a secret."""
    assignments = [ASSIGNMENT.fullmatch(word) for word in words]
    others = [word for word, assignment in zip(words, assignments, strict=True) if not assignment]
    for word in others:
        if word in _DROPPED_WRAPPERS:
            draft.leave_out(word, "tokendyno starts and stops the engine itself")
        else:
            draft.leave_out("other words before the program", "if the engine needs them, set `command`")
    return {one[1]: one[2] for one in assignments if one}


def _keep_program(wrappers: list[str], program: list[str], draft: Draft) -> None:
    usual = ENGINES[draft.keys["engine"]].program
    if program[-1].endswith(".api_server") and usual == ("vllm",):
        draft.leave_out("vllm.entrypoints.openai.api_server", "`vllm serve` starts the same server")
        program = [re.sub(r"[^/]+$", "vllm", program[0])]  # it is beside Python
    command = [*wrappers, *program]
    if tuple(command) in (usual, (*usual, "serve")):
        return
    if "/" in command[0] and "image" not in draft.keys:
        command[0] = draft.path_of(command[0])
    draft.keys["command"] = command
