"""What each revision measured by itself, with intervals. The reader checks the search against these."""

import math
from statistics import mean, median

from tokendyno.analysis.gate.estimate import t_critical
from tokendyno.data.bisection import EVENTS, Level
from tokendyno.jobs.bisect.observations import Observations, value_of
from tokendyno.jobs.bisect.revisions import RevisionRange

_Z = 1.96  # standard errors to each side, for 95%


class Levels:
    def __init__(self, seen: Observations, line: RevisionRange) -> None:
        self._observations, self._line = seen, line
        tried = sorted({seen.position_of[probe.revision] for probe in seen.probes})
        self._values = {one: [value for value in seen.at(one) if math.isfinite(value)] for one in tried}
        # Two or three starts cannot show a revision's own noise, so all repeats are pooled.
        repeats = [values for values in self._values.values() if len(values) > 1]
        df = sum(len(values) - 1 for values in repeats)
        squares = sum((value - mean(values)) ** 2 for values in repeats for value in values)
        self._margin_of_one = t_critical(0.025, df) * math.sqrt(squares / df) if df else None

    def all(self) -> tuple[Level, ...]:
        return tuple(map(self.at, self._values))

    def at(self, position: int) -> Level:
        symptom, centre, bounds = self._observations.symptom, self._centre(position), self._bounds(position)
        ends = sorted(value_of(symptom, bound) for bound in bounds or ())
        return Level(
            revision=self._line.revisions[position],
            position=position,
            values=tuple(
                value_of(symptom, one) if math.isfinite(one) else None
                for one in self._observations.at(position)
            ),
            value=None if centre is None else value_of(symptom, centre),
            interval=(ends[0], ends[1]) if ends else None,
            skipped=self._observations.skipped.get(position),
        )

    def _centre(self, position: int) -> float | None:
        """In badness."""
        values = self._values.get(position)
        return (mean if self._observations.symptom in EVENTS else median)(values) if values else None

    def clearly_worse(self, position: int, than: int) -> bool:
        worse, better = self._centre(position), self._centre(than)
        above, below = self._bounds(position), self._bounds(than)
        if worse is None or better is None or above is None or below is None:
            return False
        return worse - better > math.hypot(worse - above[0], below[1] - better)

    def _bounds(self, position: int) -> tuple[float, float] | None:
        centre, count = self._centre(position), len(self._values.get(position, ()))
        if centre is None:
            return None
        if self._observations.symptom in EVENTS:  # Wilson's interval
            middle = (centre * count + _Z**2 / 2) / (count + _Z**2)
            margin = _Z * math.sqrt(count * centre * (1 - centre) + _Z**2 / 4) / (count + _Z**2)
            return max(middle - margin, 0), min(middle + margin, 1)
        if self._margin_of_one is None:
            return None
        margin = self._margin_of_one * math.sqrt((math.pi / 2 if count > 2 else 1) / count)  # of a median
        return centre - margin, centre + margin
