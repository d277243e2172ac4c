"""Writes an engine's output to its log: without secrets, up to a size, and never blocking the engine."""

import shutil
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tokendyno.common.secrets import scrub
from tokendyno.common.text import MIB, STOP_MARK

if TYPE_CHECKING:
    from tokendyno.engines.logs.crashes import CrashSieve

_LARGEST = 64 * MIB
_SHARE_OF_FREE_SPACE = 0.25  # the records must still fit
_LONGEST_LINE = MIB
_END_KEPT = 32_000  # characters


class LogWriter:
    """Beyond its size, a log gets only the lines that bear on a crash, and at last the end of the output."""

    def __init__(self, path: Path, report_loss: Callable[[str], None]) -> None:
        self._path, self._report_loss = path, report_loss
        self._room = min(_LARGEST, shutil.disk_usage(path.parent).free * _SHARE_OF_FREE_SPACE)
        self._end = ""  # of what was left out
        self._sieve: CrashSieve | None = None  # once the log is full
        self._lost = False
        self._lock = threading.Lock()

    def copy(self, chunks: Iterable[bytes]) -> None:
        held = b""  # a secret may be split between two chunks
        for chunk in chunks:
            held += chunk
            end = len(held) if len(held) > _LONGEST_LINE else max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
            self._take(held[:end])
            held = held[end:]
        self._take(held)
        with self._lock:
            self._write_end()

    def mark_stop(self) -> None:
        """Engines log "died" lines as they shut down, which after this mark do not read as a crash."""
        with self._lock:
            self._write_end()
            self._write(f"{STOP_MARK}\n")

    def _take(self, lines: bytes) -> None:
        text = scrub(lines.decode(errors="replace"))
        with self._lock:
            if self._sieve:
                self._leave_out(text, self._sieve)
                return
            self._room -= len(lines)
            self._write(text)
            if self._room <= 0:
                self._write("\ntokendyno: the log is full; only crash lines and its end follow\n")
                self._sieve = self._new_sieve()

    def _new_sieve(self) -> "CrashSieve":
        """It knows the log's last lines, since the engine may yet outlive a fault among them."""
        from tokendyno.engines.logs.crashes import CrashSieve  # slow to import, and seldom needed

        sieve = CrashSieve()
        with suppress(OSError), self._path.open("rb") as file:  # a loss is reported as it is written
            file.seek(max(0, self._path.stat().st_size - _END_KEPT))
            sieve.read(file.read())
        return CrashSieve() if sieve.fatal else sieve  # what looks fatal may be the end of an echoed prompt

    def _leave_out(self, text: str, sieve: "CrashSieve") -> None:
        self._end = (self._end + text)[-_END_KEPT:]
        for line in sieve.sift(text):
            self._write(f"{line}\n")

    def _write_end(self) -> None:
        self._write(self._end.partition("\n")[2] if len(self._end) == _END_KEPT else self._end)
        self._end = ""

    def _write(self, text: str) -> None:
        if not text:
            return
        try:
            with self._path.open("ab") as file:
                file.write(text.encode())
        except OSError as error:
            if not self._lost:
                self._report_loss(f"cannot write {self._path}: {error.strerror}")
            self._lost = True
