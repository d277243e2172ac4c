"""What a launch takes from the runner without the target spelling it out: variables, files and the program.

Each has a short fingerprint, so that a change can be named, and is not handed on to a reference build.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tokendyno.common.errors import DynoError
from tokendyno.common.secret_places import hide, in_script, is_secret_name
from tokendyno.data.launch import Mount
from tokendyno.data.records import PROGRAM
from tokendyno.data.redaction import redacted
from tokendyno.data.roles import Role, fields_with
from tokendyno.data.specs import Target
from tokendyno.launch.runtimes import runtime_of
from tokendyno.launch.runtimes.process import packages_beside

_DIGITS = 4  # enough to notice a change, and far too few to tell a value that turns out to be secret
_LARGEST_READ, _LARGEST_TEXT = 16 * 2**20, 64 * 2**10  # bytes; of a larger file only the size counts
_MOST_FILES = 200  # a larger folder holds data or a cache, which may change for no reason
_TAKING = set(fields_with(Target, Role.LAUNCH | Role.SETTING))
_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]*)\}?|\$\{(\w+)\}")
_MARKED = re.compile(r"taken0from0(\w+?)0end")
# An option or a redirection that names a file to write.
_WRITTEN = re.compile(r"(-(out|output|log|stats|dump|results?|trace|metrics)(-[\w-]+)?[= ]|>\s*)\S+")
_WORD = re.compile(r"[\w./~+-]+")
_SETTINGS = {
    ".sh",
    ".py",
    ".sbatch",
    ".yaml",
    ".yml",
    ".json",
    ".toml",
    ".conf",
    ".cfg",
    ".ini",
    ".env",
    ".jinja",
}
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", ".env")


def inputs_of(target: Target) -> dict[str, str]:
    """By a name that is the same in every checkout."""
    if target.url and not target.start:
        return {}
    found = {PROGRAM: _program(target)}
    found |= {f"${{{name}}}": _variable(name) for name in _variables(target)}
    files = _files(target)
    for name in sorted({path.name for path in files}):
        found[f"file {name}"] = fingerprint(*(path for path in files if path.name == name))
    for mount in map(Mount.written_as, target.mounts if target.on_this_host else ()):
        found[mount.input_name] = "" if mount.writable else fingerprint(Path(mount.host))
    return {name: value for name, value in found.items() if value}


def fingerprint(*paths: Path) -> str:
    """Of files and small folders. Empty if one is absent, unreadable or too large to go through."""
    parts = []
    try:
        for path in paths:
            inside = sorted(islice(_files_under(path), _MOST_FILES + 1)) if path.is_dir() else [path]
            if len(inside) > _MOST_FILES:
                return ""
            parts += [f"{file.relative_to(path)} {_content(file)}" for file in inside]
    except OSError:
        return ""
    return _short(parts)


def _short(parts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode(errors="replace")).hexdigest()[:_DIGITS]


def _without_secrets(text: str) -> str:
    """A new key is no change."""
    return hide(text, in_script(text))


def _files_under(folder: Path) -> Iterator[Path]:
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        yield from filter(Path.exists, (Path(root, name) for name in names))


def _content(file: Path) -> str:
    size = file.stat().st_size
    if size > _LARGEST_READ or not file.is_file():
        return str(size)
    content = file.read_bytes()
    if size <= _LARGEST_TEXT:
        text = content.decode(errors="replace")
        text = re.sub(r"\A#!.*", "", text)  # an installer writes its own path there
        content = _without_secrets(text).encode()
    return hashlib.sha256(content).hexdigest()


def _variables(target: Target) -> list[str]:
    """Each is given a stand-in value. Where hiding removes that, the variable holds a secret."""
    written = target.model_dump_json(include=_TAKING)
    if not _VARIABLE.search(written):
        return []
    marked = _VARIABLE.sub(lambda found: f"taken0from0{found[1] or found[2]}0end", written)
    filled = target.replace(**json.loads(marked))
    names = _MARKED.findall(redacted(filled).model_dump_json(include=_TAKING))
    return sorted({name for name in names if not is_secret_name(name)} - {target.api_key_env})


def _variable(name: str) -> str:
    return _short([name, _without_secrets(os.environ[name])]) if name in os.environ else "unset"


def _files(target: Target) -> list[Path]:
    """The scripts and settings that the launch names, and those that these name in turn."""
    if not target.start and (target.in_container or not target.on_this_host):
        return []
    start = (target.start,) if isinstance(target.start, str) else target.start or ()
    words = [*start, *target.command, *target.args, *target.env.values()]
    # A build's engine runs in its checkout, whose files are part of the build.
    folder = Path(target.scripts_folder or (os.devnull if target.build else "."))
    found: set[Path] = set()
    written = [one[0] for one in _WRITTEN.finditer(" ".join(words))]
    waiting = [(folder, word) for word in words if not any(one.endswith(f" {word}") for one in written)]
    while waiting and len(found) < _MOST_FILES:
        beside, text = waiting.pop()
        for path in _named_in(text, {folder, beside}, folders=bool(start)):
            if path not in found:
                found.add(path)
                with suppress(OSError):
                    is_script = path.suffix in ("", ".sh", ".sbatch") and path.stat().st_size <= _LARGEST_TEXT
                    waiting += [(path.parent, path.read_text(errors="replace"))] if is_script else []
    return sorted(found)


def _named_in(text: str, places: set[Path], *, folders: bool) -> Iterator[Path]:
    """With `folders`, also charts and the like."""
    words = {text, *_WORD.findall(_WRITTEN.sub("", text))}
    words |= {word.partition("/")[2] for word in words if "$" in text}  # as in "$(dirname "$0")/values.yaml"
    if words & {"compose", "docker-compose"}:
        words |= set(_COMPOSE_FILES)
    for word in words:
        for path in (Path(os.path.abspath(place / word)) for place in places):  # noqa: PTH100
            with suppress(OSError, ValueError):  # a word may be no name at all
                if (path.is_file() and _is_read_by_the_launch(path)) or (
                    folders and any((path / name).is_file() for name in ("Chart.yaml", "kustomization.yaml"))
                ):
                    yield path


def _is_read_by_the_launch(file: Path) -> bool:
    """An installed program belongs to the runner, and a file of another type may be one that is written."""
    in_environment = any((file.parent.parent / name).exists() for name in ("pyvenv.cfg", "conda-meta"))
    installed = file.parent.name in ("bin", "sbin") and (
        in_environment or not file.is_relative_to(Path.cwd())
    )
    return (os.access(file, os.X_OK) and not installed) or (file.suffix or file.name) in _SETTINGS


def _program(target: Target) -> str:
    """With the libraries beside it, and the Python packages of its environment."""
    program = None
    if target.on_this_host and not target.in_container:
        with suppress(DynoError):  # the launch says what is wrong
            program = runtime_of(target).check(target)
    if not program:
        return ""
    folder = program.resolve().parent
    libraries = sorted([*folder.glob("*.so*"), *folder.parent.glob("lib/libggml*.so*")])
    packages = sorted(path.name for path in packages_beside(program))
    return _short([fingerprint(program, *libraries), *packages])
