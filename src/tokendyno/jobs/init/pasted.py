"""Turns the command that production runs into a target, and names whatever it leaves out."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tokendyno.common.errors import InputError
from tokendyno.common.secret_places import is_secret_name
from tokendyno.data.launch import Mount
from tokendyno.data.redaction import hidden_address, hidden_arguments
from tokendyno.data.specs import Hardware, Target
from tokendyno.engines import ENGINES
from tokendyno.engines.options import is_flag, spellings
from tokendyno.jobs.init.docker_run import read_docker_run
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.shell_line import read_line

_ADDRESS = ("--host", "--hostname", "--port", "--uds")
_FROM_THE_SHELL = re.compile(r"\$[{(@*\w]")
_KEYS = ("--api-key", "--hf-token", "-hft")  # whatever follows is their value, even if it begins with a dash


class _Syntax(NamedTuple):
    program: str  # a pattern for the words that start the server
    image: str  # one for the name of an image whose entrypoint does
    model: str = "--model"  # the option that names the model, if it does not come first
    context_length: str = ""


_PYTHON = r"\S*python[\d.]* -m "
_SYNTAX = {
    "vllm": _Syntax(
        rf"\S*vllm serve|{_PYTHON}vllm\.entrypoints\.openai\.api_server", "vllm", "--model", "--max-model-len"
    ),
    "sglang": _Syntax(
        rf"{_PYTHON}sglang\.launch_server|\S*sglang serve",
        "sglang",
        "--model-path --model",
        "--context-length",
    ),
    "tgi": _Syntax(r"\S*text-generation-launcher", "text-generation-inference", "--model-id"),
    "tgi-gaudi": _Syntax(r"(?!)", "tgi-gaudi", "--model-id"),
    "trtllm": _Syntax(r"\S*trtllm-serve( serve)?", "tensorrt-llm", "", "--max_seq_len"),
    "llamacpp": _Syntax(r"\S*llama-server", r"llama\.cpp", "--model -m"),
    "transformers": _Syntax(r"\S*transformers serve", r"(?!)", ""),
}
_INTERPRETER = re.compile(r"\S*python[\d.]*|(\S*/)?(ba)?sh|\S+\.(sh|py)")


def target_from(text: str) -> Draft:
    line = read_line(text)
    draft, words = Draft(left_out=line.left_out), line.words
    entrypoint: list[str] = []
    if re.match(r"\S*(docker|podman)( container)? run ", " ".join([*words[:3], ""])):
        entrypoint, words = read_docker_run(words[words.index("run") + 1 :], draft)
        for name in filter(is_secret_name, line.env):
            draft.leave_out(f"the value of {name}", "export it on the runner")
    else:
        for name, value in line.env.items():
            draft.set_variable(name, value)
    words = [*entrypoint, *words]
    if len(words) == 3 and re.fullmatch(r"\S*sh -l?c", " ".join(words[:2])):
        inner = read_line(words[2])
        entrypoint, words = inner.words[:1], inner.words
        draft.left_out += inner.left_out
        for name, value in inner.env.items():
            draft.set_variable(name, value)
    engine, arguments = _engine_and_arguments(words, draft, names_program=bool(entrypoint))
    draft.keys["engine"] = "tgi-gaudi" if engine == "tgi" and draft.accelerator == "gaudi" else engine
    syntax = _SYNTAX[engine]
    options = {
        "model": syntax.model,
        "revision": "--revision --hf_revision",
        "context_length": syntax.context_length,
    }
    read_arguments(arguments, options, draft)
    _settle_model(draft)
    _count_devices(draft)
    return draft


def _engine_and_arguments(
    words: Sequence[str], draft: Draft, *, names_program: bool
) -> tuple[str, list[str]]:
    for engine, syntax in _SYNTAX.items():
        for length in (3, 2, 1):
            if len(words) >= length and re.fullmatch(syntax.program, " ".join(words[:length])):
                _keep_program(engine, words[:length], draft)
                return engine, list(words[length:])
    image = draft.keys.get("image", "")
    engine = next((name for name, syntax in _SYNTAX.items() if re.search(syntax.image, image)), "")
    if not engine or names_program or (words and _INTERPRETER.fullmatch(words[0])):
        remedy = f"it reads {', '.join(_SYNTAX)}; write any other target by hand, as docs/engines.md shows"
        raise InputError("the command starts no engine that is known by its program or image", remedy)
    return engine, list(words[1:] if words and words[0] == "serve" else words)


def _keep_program(engine: str, program: Sequence[str], draft: Draft) -> None:
    """One that is named by its path belongs to an environment of its own."""
    path, *rest = program
    if "/" not in path:
        return
    if "image" not in draft.keys:
        path = _from_here(path)
    if engine == "vllm" and "-m" in rest:  # that module is deprecated, and `vllm` is beside Python
        path, rest = f"{path.rpartition('/')[0]}/vllm", []
    draft.keys["command"] = [path, *rest]


def _from_here(path: str) -> str:
    """In a matrix, a relative path would start at the matrix's folder."""
    return path if path.startswith("~") else os.path.abspath(path)  # noqa: PTH100, as links must stay


def _settle_model(draft: Draft) -> None:
    keys = draft.keys
    model = keys.get("model") or keys.get("env", {}).pop("MODEL_ID", "")
    if not model:
        remedy = "name it first among the engine's arguments, or with its option for a model's id or file"
        raise InputError("no model was found in the command", remedy)
    if "$" in model or "$" in keys.get("image", ""):
        raise InputError(
            "the command does not spell out its model or image", "write them in place of variables"
        )
    if hidden_address(model) != model:
        raise InputError("the model's address holds a secret", "name a Hub id or a folder")
    is_gguf = model.lower().endswith(".gguf")
    if "image" in keys:
        # Images of llama.cpp once worked in /, and its documentation still has a path from there.
        model = f"/{model}" if is_gguf and not model.startswith("/") else model
        if model.startswith("/") and not is_gguf:
            keys["tokenizer"] = _on_host(model, keys.get("mounts", []))
    elif is_gguf or model.startswith(".") or os.path.exists(model):  # noqa: PTH110, as Path's raises on long names
        model = _from_here(model)
    keys["model"] = model
    if is_gguf:
        draft.leave_out("the tokenizer", "set `tokenizer` to the Hub model that the GGUF file was made from")


def _on_host(path: str, mounts: Sequence[str]) -> str:
    for mount in map(Mount.written_as, mounts):
        if Path(path).is_relative_to(mount.inside):
            return str(Path(mount.host) / Path(path).relative_to(mount.inside))
    return path


def _count_devices(draft: Draft) -> None:
    """Those that the arguments use. llama.cpp and TGI spread over all that they are granted."""
    keys = draft.keys
    spreads = keys["engine"] in ("llamacpp", "tgi", "tgi-gaudi")
    target = Target(id="", name="", engine="", model="", hardware=Hardware(name="", accelerator="")).replace(
        args=keys.get("args", []), env=keys.get("env", {}), devices=(draft.granted or 1) if spreads else 1
    )
    used = ENGINES[keys["engine"]].parallelism(target).devices
    if used > 1:
        keys["devices"] = used
    if draft.granted and draft.granted > used:
        draft.leave_out(
            f"{draft.granted - used} of the {draft.granted} devices", "the arguments do not use them"
        )
    elif spreads and used == 1 and not draft.granted and draft.accelerator != "cpu":
        draft.leave_out("any further devices", "this engine would spread over all of a host's; set `devices`")


def read_arguments(words: Sequence[str], key_options: dict[str, str], draft: Draft) -> None:
    """`key_options` has, for each key of a target, the spellings of the option that it replaces."""
    keys = {flag: key for key, option in key_options.items() for flag in spellings(option)}
    rest = list(words)
    if rest and not is_flag(rest[0]):
        draft.keys["model"] = rest.pop(0)
    while rest:
        if not is_flag(rest[0]):  # a further value of the option before it
            _add_word(rest.pop(0), draft)
            continue
        written = _take_option(rest)
        flag, equals, attached = written[0].partition("=")
        flag, value = flag.replace("_", "-"), attached if equals else "".join(written[1:2])
        key = keys.get(flag)
        if key == "model" and value:
            draft.keys[key] = value
        elif why := _why_left_out(flag, value, written):
            draft.leave_out(flag, why)
        elif key == "revision" and value:
            draft.keys[key] = value
        elif key == "context_length" and value.isdecimal():
            draft.keys[key] = int(value)
        else:
            draft.add("args", *written)


def _take_option(rest: list[str]) -> list[str]:
    """A flag and its first value. One that takes secrets takes every value."""
    written = [rest.pop(0)]
    flag = written[0].replace("_", "-")
    if "=" not in flag and rest and (not is_flag(rest[0]) or (flag in _KEYS and rest[0][:2] != "--")):
        written.append(rest.pop(0))
    while (flag in _KEYS or is_secret_name(flag)) and rest and not is_flag(rest[0]):
        written.append(rest.pop(0))
    return written


def _add_word(word: str, draft: Draft) -> None:
    if _FROM_THE_SHELL.search(word):
        draft.leave_out("a variable among the arguments", "write what it holds under `args`")
    elif hidden_arguments([word]) != (word,):
        draft.leave_out("one of the arguments", "it holds a secret")
    else:
        draft.add("args", word)


def _why_left_out(flag: str, value: str, written: Sequence[str]) -> str | None:
    if flag in _ADDRESS:
        return "each start gets a free port of 127.0.0.1"
    if flag.startswith("--ssl-"):
        return "the engine is measured without TLS"
    if flag in _KEYS or hidden_arguments(written) != tuple(written):
        return "it holds a secret; for a key that the server demands, see `api_key_env`"
    if _FROM_THE_SHELL.search(value):
        return "what follows it comes from the shell; write both out under `args`"
    return None
