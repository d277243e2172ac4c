"""Checks a runner before it is paid for by the minute, and says what to fix."""

from collections.abc import Collection, Iterator, Sequence

from tokendyno.data.specs import Target
from tokendyno.jobs.doctor import cluster, containers, host, models, peaks, profilers, programs
from tokendyno.jobs.doctor.check import Check
from tokendyno.jobs.doctor.devices import Inventory


def examine(targets: Sequence[Target], asked: Collection[str]) -> Iterator[Check]:
    """`asked` is the hardware that the user named. With no targets nothing can be stopped, only warned of."""
    inventory = Inventory(targets, asked)
    yield from inventory.checks()
    yield from cluster.checks(targets, asked)
    for part in (containers, programs, models, host, profilers):
        yield from part.checks(inventory.runnable)  # the others would be skipped, whatever else they lack
    yield from peaks.checks(inventory)
