"""A target in the making: its keys as the matrix writes them, and how it differs from the command."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tokendyno.common.secret_places import VARIABLE, is_secret_name
from tokendyno.data.launch import Mount
from tokendyno.data.redaction import hidden_variable
from tokendyno.data.specs import Hardware, Target

_SHELL_VARIABLE = re.compile(r"\$([A-Za-z_]\w*)")
_SET_AT_LAUNCH = re.compile(
    r"\w+_VISIBLE_(DEVICES|MODULES)|HF_HOME|HF_HUB_CACHE|HUGGINGFACE_HUB_CACHE|OLLAMA_(HOST|MODELS)|PORT"
    r"|LLAMA_ARG_(HOST|PORT)|VLLM_HOST_IP"
)
_SERVER_KEYS = ("VLLM_API_KEY", "LLAMA_API_KEY", "API_KEY")  # the last is TGI's
_HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")


@dataclass
class Draft:
    keys: dict[str, Any] = field(default_factory=dict)
    accelerator: str | None = None  # where the command shows it
    granted: int | None = None  # devices, where it names or counts them
    hardware: str = ""
    api: str | None = None  # of a server that does not generate
    folder: str = ""  # where the command's relative paths start
    variables: dict[str, str] = field(default_factory=dict, repr=False)  # as pasted, secrets included
    unread: str = ""  # why some of its options are unknown
    left_out: list[str] = field(default_factory=list)
    assumed: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)  # edits without which it cannot run

    def add(self, key: str, *values: str) -> None:
        self.keys.setdefault(key, []).extend(values)

    def leave_out(self, what: str, why: str) -> None:
        """`what` is a name and never a value, which may be a secret."""
        self.left_out.append(f"{what}: {why}")

    def assume(self, what: str) -> None:
        self.assumed.append(what)

    def as_target(self) -> Target:
        """Enough of one for its engine to read the arguments."""
        known = {key: self.keys[key] for key in ("engine", "args", "env") if key in self.keys}
        return Target(id="", name="", model="", hardware=Hardware(name="", accelerator=""), **known)

    def path_of(self, path: str) -> str:
        """Of this host, and whole: in a matrix, a relative path would start at the matrix's folder."""
        folder, path = (_from_home(one) for one in (self.folder, path))
        path = path if path.startswith("~") else str(Path(folder, path))
        return path if path.startswith("~") else os.path.abspath(path)  # noqa: PTH100, as links must stay

    def for_matrix_in(self, folder: Path) -> Self:
        """With the project's own files by relative paths, so that the matrix works in any checkout."""
        project, keys = folder.absolute().parent, dict(self.keys)
        for key in ("tokenizer",) if "image" in keys else ("model", "tokenizer"):
            if Path(keys.get(key, "")).is_relative_to(project):
                path = os.path.relpath(keys[key], folder)
                keys[key] = path if path.startswith("../") else f"./{path}"
        return replace(self, keys=keys)

    def on_host(self, path: str) -> str:
        """Of a path in the container."""
        for mount in map(Mount.written_as, self.keys.get("mounts", [])):
            if Path(path).is_relative_to(mount.inside):
                return str(Path(mount.host) / Path(path).relative_to(mount.inside))
        return path

    def set_variable(self, name: str, value: str | None) -> None:
        """With no value it is passed on from the runner."""
        if value is not None:
            self.variables[name] = value
        if name in _HUB_TOKENS:
            self.leave_out(name, "export HF_TOKEN on the runner, and it is passed on")
        elif name in _SERVER_KEYS:
            self.keys["api_key_env"] = name
            self.leave_out(
                f"the value of {name}", "export it on the runner, for the server and for its client"
            )
        elif _SET_AT_LAUNCH.fullmatch(name):
            self.leave_out(name, "it is set for each start")
            if name.endswith("_VISIBLE_DEVICES") and value and value != "all":
                self.granted = len(value.split(","))
        else:
            self.keys.setdefault("env", {})[name] = self._written(name, value)

    def _written(self, name: str, value: str | None) -> str:
        own = f"${{{name}}}"
        if value is None or value in (own, f"${name}"):
            return own
        written = _SHELL_VARIABLE.sub(r"${\1}", value)
        passed_on = re.fullmatch(r"\$\{[A-Z_][A-Z0-9_]*\}", written)
        if not passed_on and (is_secret_name(name) or hidden_variable(name, written) != written):
            self.leave_out(f"the value of {name}", "it looks secret, so export it on the runner")
            return own
        if re.search(r"\$[({]", VARIABLE.sub("", written)):
            self.leave_out(f"the value of {name}", "it is not written out, so export it on the runner")
            return own
        return written


def _from_home(path: str) -> str:
    path = re.sub(r"^\$\{?HOME\}?(?=/|$)", "~", path)
    return re.sub(r"^\$\{?PWD\}?(?=/|$)", ".", path)
