"""Follows a planner with made-up starts."""

from tokendyno.analysis.planner import Event, follow
from tokendyno.common.errors import DynoError, RunnerError


def _no_pairs(_):
    raise RunnerError("only one engine can be started at a time")


def followed(planner, alone, pair=_no_pairs, seconds=0):
    """`alone(side, orders)` gives a sample for each case id, and `pair(orders)` two. Either may raise."""

    def carry_out(request):
        sides, orders, side_by_side, _ = request
        try:
            if side_by_side:
                return Event(sides, pair(orders), seconds=seconds)
            return Event(sides, {name: [one] for name, one in alone(*sides, orders).items()}, seconds=seconds)
        except DynoError as error:
            return Event(sides, error=error)

    return follow(planner, carry_out)
