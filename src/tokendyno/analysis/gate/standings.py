"""The arithmetic of a race: every variant that is still in it gets one start in each pass."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from tokendyno.analysis.gate.estimate import Estimate
from tokendyno.analysis.gate.noise import (
    ASSUMED_NOISE,
    LEAST_NOISE,
    Reading,
    Variance,
    between_rounds,
    mean_of,
)

Pass = Mapping[str, Reading]  # by variant. Each pass has only variants that the one before had


class Standings:
    """What a pass has in common, such as a busy minute of the runner, cancels out."""

    def __init__(self, passes: Sequence[Pass], *, side_by_side: bool) -> None:
        self._passes, self._side_by_side = passes, side_by_side

    def readings(self, name: str) -> list[Reading]:
        return [one[name] for one in self._passes if name in one]

    def between(self, before: str, after: str) -> Estimate | None:
        """From the passes that had both."""
        shared = [one for one in self._passes if before in one and after in one]
        if not shared:
            return None
        old, new = ([one[name] for one in shared] for name in (before, after))
        error = self.noise.deviation * math.sqrt(2 / len(shared))
        return Estimate(mean_of(old), mean_of(new), error, self.noise.df, sides=(old, new))

    @cached_property
    def noise(self) -> Variance:
        """Of one start: how far each variant departs from its earlier mean, beyond what all did."""
        noise = Variance()
        for earlier, one in enumerate(self._passes[1:], 1):
            departures = [
                reading.mean - mean_of(self.readings(name)[:earlier]) for name, reading in one.items()
            ]
            own = Variance.within([departures])
            noise = noise.pooled(Variance(own.squares * earlier / (earlier + 1), own.df))
        counts = [len(reading.rounds) for one in self._passes for reading in one.values()]
        floor = self._between_rounds() * sum(1 / count for count in counts) / max(1, len(counts))
        return noise.filled(ASSUMED_NOISE**2).at_least(max(floor, LEAST_NOISE**2))

    def _between_rounds(self) -> float:
        groups = [list(one.values()) for one in self._passes]
        if not self._side_by_side:
            return between_rounds(groups).value
        differences = [[reading.less(group[0]) for reading in group[1:]] for group in groups]
        return between_rounds(differences).value / 2
