"""The probes of one bisect, saved as they are made."""

from pathlib import Path

from tokendyno.common.errors import InputError
from tokendyno.data.base import Stored
from tokendyno.data.bisection import Probe
from tokendyno.data.store.files import read_model, write_model

PROBES = "probes.json"


class SavedProbes(Stored):
    key: str  # a hash of everything that a probe's result depends on
    probes: tuple[Probe, ...] = ()
    finished: bool = False  # asking again would not go on from these
    from_starts: tuple[str, ...] = ()  # of the run that `--from` named, which resuming reads again


def read_probes(folder: Path, key: str) -> SavedProbes:
    if not (folder / PROBES).exists():
        return SavedProbes(key=key)
    try:
        saved = read_model(folder / PROBES, SavedProbes, "saved bisect")
    except InputError as error:
        remedy = "upgrade tokendyno if it is newer, or start over with --fresh"
        raise InputError(error.problem, remedy) from error
    if saved.key != key:
        raise InputError(f"{folder / PROBES} belongs to another bisect", "start over with --fresh")
    return saved


def write_probes(folder: Path, saved: SavedProbes, probes: list[Probe]) -> None:
    write_model(folder / PROBES, saved.replace(probes=probes))
