"""A night's work, split over runners."""

from typing import Literal

from tokendyno.data.launch import Build
from tokendyno.data.specs import Spec


class Shard(Spec):
    name: str
    hardware: str
    runs_on: tuple[str, ...]
    cases: tuple[str, ...]


class Plan(Spec):
    format: Literal[1] = 1
    shards: tuple[Shard, ...]
    builds: dict[str, Build] = {}  # by target id, so that every shard tests the same code
