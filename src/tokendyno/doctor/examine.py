"""Runs every check for the selected cases."""

from collections.abc import Iterator, Sequence

from tokendyno.data.specs import Case
from tokendyno.doctor import containers, host, models, peaks, programs
from tokendyno.doctor.check import Check
from tokendyno.doctor.devices import Inventory


def examine(cases: Sequence[Case]) -> Iterator[Check]:
    """With no cases nothing can be stopped, so the machine is only described and warned about."""
    inventory = Inventory(list({case.target.id: case.target for case in cases}.values()))
    targets = inventory.runnable  # the others would be skipped, whatever else they lack
    yield from inventory.checks()
    yield from containers.checks(targets)
    yield from programs.checks(targets)
    yield from models.checks(targets)
    yield from host.checks(targets)
    yield from peaks.checks(inventory)
