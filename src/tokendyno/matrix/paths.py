"""Relative paths in a matrix start at its folder, wherever the command is run from."""

import os
from pathlib import Path

from tokendyno.common.git import REMOTE
from tokendyno.matrix.nodes import Node

_FILLED_LATER = ("{checkout}", "$")


def beside(folder: Path, text: str) -> str:
    # Links are left alone: a virtual environment's python is one, and must be started by its own name.
    if text.startswith(_FILLED_LATER):
        return text
    return os.path.normpath(folder / os.path.expanduser(text))  # noqa: PTH111, as Path's raises for a stranger


def checkpoint(folder: Path, text: str) -> str:
    """A model or tokenizer is a Hub id unless it is written as a path, or is really there."""
    if text in (".", "..") or text.startswith(("./", "../", "/", "~")):
        return beside(folder, text)
    signs = [text] if "/" in text or text.endswith((".gguf", ".json")) else []
    signs += [f"{text}/config.json", f"{text}/tokenizer.json"]
    there = any(os.path.exists(folder / sign) for sign in signs)  # noqa: PTH110, as Path's raises on long names
    return beside(folder, text) if there else text


def repository(folder: Path, text: str) -> str:
    return text if REMOTE.match(text) else beside(folder, text)


def program(folder: Path, command: tuple[str, ...]) -> tuple[str, ...]:
    return (beside(folder, command[0]), *command[1:]) if command and "/" in command[0] else command


def mount(folder: Path, node: Node) -> str:
    mode = ":rw" if node.text.endswith(":rw") else ""
    host, colon, inside = node.text.removesuffix(mode or ":ro").partition(":")
    if not host or (colon and (not inside.startswith("/") or ":" in inside)):
        raise node.error("a mount is HOST or HOST:/PATH/IN/CONTAINER", "add :rw to make it writable")
    return beside(folder, host) + colon + inside + mode


def request_file(folder: Path, node: Node, what: str) -> str:
    path = beside(folder, node.text)
    # An absolute path may exist only on the runner that has the hardware.
    if not node.text.startswith(("/", "~")) and not os.path.isfile(path):  # noqa: PTH113
        raise node.error(f"there is no {what} {path}", "a relative path starts at the matrix's folder")
    return path
