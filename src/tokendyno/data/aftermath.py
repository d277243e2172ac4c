"""The state in which a long load leaves an engine: what it holds on to, how fast it is, what still runs."""

from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from tokendyno.data.base import Spec

Resource = Literal["host memory", "device memory", "open files", "threads"]


class _Least(NamedTuple):
    a_request: float
    in_all: float  # allocators grow in steps, and pools up to a size


_LEAST: dict[Resource, _Least] = {
    "host memory": _Least(5e3, 5e6),
    "device memory": _Least(5e3, 64e6),
    "open files": _Least(0.01, 32),
    "threads": _Least(0.01, 32),
}
_PARTS = 4
_STEADY = 0.4  # every part adds at least this much of the mean step: neither one jump nor levelling off
_JUMPS = 6  # at least. A heap that settles grows in a few, as vLLM's does on a CPU
_SWINGS = 3  # a garbage collector's, which growth must exceed
FEWEST_READINGS = 2 * _PARTS
SLOWER = 1.5  # times as long. Heat costs a device less than that


class Growth(Spec):
    """One resource, read at rest between rounds of the same requests. No cache grows by those."""

    resource: Resource
    owner: str  # a process or a device
    readings: tuple[tuple[int, int], ...]  # the requests so far, and the amount

    @property
    def floors(self) -> list[tuple[int, int]]:
        """The lowest reading of each part, since garbage comes and goes on top of a leak."""
        edges = [len(self.readings) * part // _PARTS for part in range(_PARTS + 1)]
        parts = (self.readings[begin:end] for begin, end in pairwise(edges))
        return [min(part, key=lambda reading: reading[1]) for part in parts if part]

    @property
    def grown(self) -> int:
        return self.floors[-1][1] - self.floors[0][1]

    @property
    def requests(self) -> int:
        return self.floors[-1][0] - self.floors[0][0]

    @property
    def a_request(self) -> float:
        return self.grown / max(1, self.requests)

    @property
    def swing(self) -> int:
        """The most that it ever fell by."""
        amounts = [amount for _, amount in self.readings]
        return max(peak - amount for peak, amount in zip(accumulate(amounts, max), amounts, strict=True))

    @property
    def is_suspect(self) -> bool:
        amounts = [amount for _, amount in self.floors]
        late = amounts[-1] > amounts[max(0, len(amounts) - 3)]
        return late and self.grown > self.swing / 2 and self.a_request >= _LEAST[self.resource].a_request

    @property
    def is_steady(self) -> bool:
        steps = [after - before for (_, before), (_, after) in pairwise(self.floors)]
        enough = (
            len(self.readings) >= FEWEST_READINGS and self.is_suspect and self.grown > _SWINGS * self.swing
        )
        jump = max(after - before for (_, before), (_, after) in pairwise(self.readings))
        return enough and min(steps) >= _STEADY * self.grown / len(steps) and self.grown >= _JUMPS * jump

    def could_show_in(self, requests: float) -> bool:
        return self.is_suspect and self.a_request * requests >= _LEAST[self.resource].in_all

    @property
    def is_a_leak(self) -> bool:
        return self.is_steady and self.grown >= _LEAST[self.resource].in_all


class Aftermath(Spec):
    repeated: int = 0  # requests, over which the resources were watched
    unwatched: str = ""  # why they were not
    growths: tuple[Growth, ...] = ()  # of suspects, over further requests than those that raised the doubt
    before_ms: float | None = None  # for a few short requests, at best, like the next
    after_ms: float | None = None
    slower_excuse: str = ""  # what else may have slowed it
    still_busy: dict[str, float] = {}  # by `Gauge`: those that were 0 before, and stayed above that
    waited_s: float = 0  # for them to fall
    broke_on: str = ""  # how many of these requests, and how. A stress load counts them with its own

    @property
    def is_slower(self) -> bool:
        return bool(self.before_ms and self.after_ms and self.after_ms > SLOWER * self.before_ms + 20)
