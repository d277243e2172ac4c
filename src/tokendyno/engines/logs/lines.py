"""The lines of a log file, in bounded memory however the file was saved."""

import re
from collections.abc import Iterator
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import cast

from tokendyno.common.errors import InputError
from tokendyno.common.text import MIB, TERMINAL_CODE, open_text
from tokendyno.engines.logs.echoes import without_echoes

LONGEST_LINE = 16_384  # characters; a longer line comes in pieces
_OVERLAP = 256  # of two pieces, so that no signature is cut in both

_ESCAPED_COLOUR = re.compile(r"\\u001[bB]\[[0-9;]{0,32}m")  # as in Docker's json-file logs
_ARCHIVES = {b"\x1f\x8b": "zcat", b"PK\x03\x04": "unzip -p", b"\xfd7zXZ": "xzcat", b"(\xb5/\xfd": "zstdcat"}


def read_lines(path: Path, start: int = 0) -> Iterator[str]:
    """The lines from byte `start` on, without terminal codes. A carriage return ends a line too."""
    return chain.from_iterable(_batches(path, start))


def _batches(path: Path, start: int) -> Iterator[list[str]]:
    with open_text(path, "log", errors="replace") as file:
        raw = cast(BufferedReader, file.buffer)
        if start:
            raw.seek(start)
        else:
            _refuse_archive(path, raw.peek(8))
        unfinished = ""
        while text := file.read(MIB // 4):
            lines = plain(unfinished + text).split("\n")
            if max(map(len, lines)) > LONGEST_LINE:
                lines = [piece for line in lines for piece in _pieces(line)]
            unfinished = lines.pop()
            yield lines
        if unfinished:
            yield [unfinished]


def _refuse_archive(path: Path, head: bytes) -> None:
    for magic, unpack in _ARCHIVES.items():
        if head.startswith(magic):
            remedy = f"unpack it: {unpack} FILE | tokendyno explain /dev/stdin"
            raise InputError(f"{path}: the log is compressed", remedy)


def plain(text: str) -> str:
    if "\x1b" in text:
        text = TERMINAL_CODE.sub("", text)
    if "\\" in text:
        text = _ESCAPED_COLOUR.sub("", text)
    return text.replace("\xa0", " ")  # as in a log copied from a web page


def _pieces(line: str) -> list[str]:
    if len(line) > LONGEST_LINE:  # a piece from the middle of a prompt would pass for the engine's own words
        line = without_echoes(line)
    starts = range(0, max(len(line) - _OVERLAP, 1), LONGEST_LINE - _OVERLAP)
    return [line[start : start + LONGEST_LINE] for start in starts]
