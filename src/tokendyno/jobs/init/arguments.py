"""An engine's own arguments, as the keys of a target."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from tokendyno.common.errors import InputError
from tokendyno.common.secret_places import is_secret_name
from tokendyno.common.text import MIB, read_text
from tokendyno.data.redaction import hidden_arguments
from tokendyno.engines.options import flags_in, is_flag, spellings
from tokendyno.jobs.init.draft import Draft
from tokendyno.jobs.init.syntax import SYNTAX

_ADDRESS = ("--host", "--hostname", "--port", "--uds")
_FROM_THE_SHELL = re.compile(r"\$[{(@*\w]")
_KEYS = ("--api-key", "--hf-token", "-hft")  # whatever follows is their value, even if it begins with a dash
# Flags that take no value, so that a model after one is not taken for that.
_SWITCH = re.compile(
    r"--((no|enable|disable|trust|enforce|skip|use|is)-.*|async-scheduling|continuous-batching|\S+-only)|-ep"
)
_PATH_OR_HUB_ID = re.compile(r"[^=\s]*/[^=\s]*")


def read_arguments(words: Sequence[str], draft: Draft) -> None:
    syntax = SYNTAX[draft.keys["engine"]]
    keys = {flag: key for key, option in syntax.key_options.items() for flag in spellings(option)}
    env = draft.keys.get("env", {})
    for name in [name for name in env if name in keys]:
        draft.keys[keys[name]] = env.pop(name)
    rest = list(words)
    first = rest.pop(0) if rest and not is_flag(rest[0]) and syntax.bare_model else None
    rest = _with_config(rest, syntax.config_option, draft)
    model_is_late = syntax.bare_model and not first and "model" not in map(keys.get, flags_in(rest))
    while rest:
        if is_flag(rest[0]):
            _read_option(_take_option(rest, model_is_late=model_is_late), keys, draft)
        elif model_is_late and _PATH_OR_HUB_ID.fullmatch(rest[0]):
            draft.keys["model"], model_is_late = rest.pop(0), False
        else:  # a further value of the option before it
            _add_word(rest.pop(0), draft)
    if first:
        draft.keys["model"] = first


def _read_option(written: Sequence[str], keys: dict[str, str], draft: Draft) -> None:
    flag, equals, attached = written[0].partition("=")
    flag, value = flag.replace("_", "-"), attached if equals else "".join(written[1:2])
    key = keys.get(flag)
    if key == "model" and value:
        draft.keys[key] = value
    elif why := _why_left_out(flag, value, written):
        draft.leave_out(flag, why)
    elif key == "context_length" and value.isdecimal():
        draft.keys[key] = int(value)
    elif key in ("revision", "model_file") and value:
        draft.keys[key] = value
    else:
        draft.add("args", *written)


def _take_option(rest: list[str], *, model_is_late: bool) -> list[str]:
    """A flag and its first value. One that takes secrets takes every value."""
    written = [rest.pop(0)]
    flag = written[0].replace("_", "-")
    takes_value = "=" not in flag and not (model_is_late and _SWITCH.fullmatch(flag))
    if takes_value and rest and (not is_flag(rest[0]) or (flag in _KEYS and rest[0][:2] != "--")):
        written.append(rest.pop(0))
    while (flag in _KEYS or is_secret_name(flag)) and rest and not is_flag(rest[0]):
        written.append(rest.pop(0))
    return written


def _add_word(word: str, draft: Draft) -> None:
    if _FROM_THE_SHELL.search(word):
        draft.leave_out("a variable or placeholder among the arguments", "write what it holds under `args`")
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
        return "its value is a variable or a placeholder; write both out under `args`"
    return None


def _with_config(words: list[str], option: str, draft: Draft) -> list[str]:
    """The file's options come first, as in the engine. Left in it, its devices and key would go unseen."""
    if not option or option not in words[:-1]:
        return words
    at = words.index(option)
    path = Path(draft.on_host(words[at + 1]) if "image" in draft.keys else draft.path_of(words[at + 1]))
    if not path.expanduser().is_file():
        draft.unread = f"the file of {option} is not here"
        draft.assume(f"{draft.unread}, so it is taken to set no parallelism; check `devices`")
        return words
    try:
        config = yaml.safe_load(read_text(path.expanduser(), "config file", MIB))
        options = list(_as_options(config, draft))
    except (yaml.YAMLError, AttributeError, TypeError):  # the parser's message may quote a secret
        raise InputError(f"the file of {option} is no YAML mapping of options", "check it") from None
    draft.leave_out(option, "the file's options are written out in the target")
    return [*options, *words[:at], *words[at + 2 :]]


def _as_options(config: dict[str, Any], draft: Draft) -> Iterator[str]:
    for key, value in config.items():
        if value is False:
            draft.leave_out(f"{key}: false", f"if it is on by default, add --no-{key} to `args`")
        elif value is True:
            yield f"--{key}"
        elif value not in (None, []):
            yield f"--{key}"
            values = value if isinstance(value, list) else [value]
            yield from (json.dumps(one) if isinstance(one, dict) else str(one) for one in values)
