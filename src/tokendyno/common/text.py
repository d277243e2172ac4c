"""Reads text files as people save them: any byte-order mark, UTF-16, any line ending."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader, TextIOWrapper
from pathlib import Path

from tokendyno.common.errors import InputError

MIB = 1 << 20
STOP_MARK = "tokendyno: stopping the engine"  # a line of the engine's log
_GZIP = b"\x1f\x8b"
TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")


@contextmanager
def open_text(
    path: Path, what: str, errors: str = "strict", *, unpack: bool = False
) -> Iterator[TextIOWrapper]:
    """Opens a file for reading with universal newlines. `what` names it in errors: "matrix", "log".

    With `unpack` it may be gzipped, whatever its name: browsers unpack a download and keep the `.gz`.
    """
    try:
        with path.open("rb") as raw:
            assert isinstance(raw, BufferedReader)
            file = gzip.GzipFile(fileobj=raw) if unpack and raw.peek(2).startswith(_GZIP) else raw
            # Docker's raw logs, and those truncated under their writer, begin with zeros but are UTF-8.
            head = file.peek(4)[:4].replace(bytes(3), b"")
            yield TextIOWrapper(file, json.detect_encoding(head), errors)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: the {what} is cut short or damaged: {error}", "copy it again") from error
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10].decode(error.encoding, "replace")
        problem = f"{path}: the {what} is not UTF-8 or UTF-16 text, near {near!r}"
        raise InputError(problem, "save it as UTF-8") from error


def read_text(path: Path, what: str, limit: int) -> str:
    with open_text(path, what) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path}: the {what} is larger than the limit of {limit / MIB:g} MiB")
    return text


def encodable(text: str) -> str:
    """JSON may hold half a character, as where an answer was cut off. UTF-8 cannot, so it becomes `?`."""
    return text.encode(errors="replace").decode()


def common_length(one: Sequence[str], other: Sequence[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (first, second) in pairs if first != second), min(len(one), len(other)))
