"""A folder through which an engine hands files to the harness, under the same path in its container."""

import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from tokendyno.common.errors import RunnerError
from tokendyno.common.folders import cache_folder
from tokendyno.launch.runtimes.base import Leftover
from tokendyno.launch.runtimes.owner import is_dead, is_of_another_boot, own_mark

_STALE_S = 7 * 24 * 3600  # far longer than any start lasts


class Scratch:
    """Any user of a container can write `shared`, and no other user of the host can reach it.

    The engine may be a stranger's build. So the harness writes there only before the engine starts,
    and reads only through `file`.
    """

    def __init__(self, folder: Path) -> None:
        self.private, self.shared = folder, folder / "shared"

    @contextmanager
    def file(self, path: Path) -> Iterator[Path]:
        """A path that keeps leading to that plain file. A link could lead to any file of the host."""
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise RunnerError(f"the engine left something other than a plain file as {path.name}")
            yield Path(f"/proc/self/fd/{descriptor}")
        finally:
            os.close(descriptor)


@contextmanager
def scratch_folder() -> Iterator[Scratch]:
    """Not among the results, since its files may hold secrets."""
    name = "_".join((*own_mark().split(":"), uuid.uuid4().hex[:8]))  # a mount cannot have a colon
    scratch = Scratch(cache_folder("scratch", name).absolute())
    scratch.private.mkdir(0o700, parents=True)
    try:
        scratch.shared.mkdir()
        scratch.shared.chmod(0o777)
        yield scratch
    finally:
        shutil.rmtree(scratch.private, ignore_errors=True)


def leftover_folders() -> list[Leftover]:
    return [
        Leftover(f"folder {folder}", partial(shutil.rmtree, folder, ignore_errors=True))
        for folder in sorted(cache_folder("scratch").glob("*"))
        if _is_abandoned(folder)
    ]


def _is_abandoned(folder: Path) -> bool:
    mark = ":".join(folder.name.split("_")[:-1])
    if is_of_another_boot(mark):  # only its age tells a reboot from another host with the same home
        with suppress(FileNotFoundError):
            return time.time() - folder.stat().st_mtime > _STALE_S
    return is_dead(mark)
