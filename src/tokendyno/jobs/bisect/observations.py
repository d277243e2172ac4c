"""What each probe says about a symptom: a crash, wrong answers, or one metric."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from tokendyno.analysis.gate.samples import REDOS
from tokendyno.analysis.gate.scale import scale_of
from tokendyno.data.bisection import ANSWERS, CRASH, EVENTS, Probe
from tokendyno.data.catalog import METRICS, is_share
from tokendyno.jobs.bisect.likelihood import Reading, crash_grid, metric_grid
from tokendyno.jobs.bisect.posterior import Posterior, infer

_TOO_SLOW = ("hang", "timeout")
_FRUITLESS_STARTS = REDOS + 1  # after this many without a reading, a revision is skipped


def badness(metric: str, value: float) -> float:
    if is_share(metric):
        return scale_of(metric).loss(value)
    return math.log(max(value, 1e-9)) * (-1 if METRICS[metric].higher_is_better else 1)


def value_of(symptom: str, badness: float) -> float:
    if symptom in EVENTS:
        return badness
    if is_share(symptom):
        return scale_of(symptom).value(badness)
    return round(math.exp(-badness if METRICS[symptom].higher_is_better else badness), 8)


@dataclass(frozen=True)
class Observations:
    """The probes on one line of revisions, in the order they were made, read for one symptom."""

    symptom: str
    line: Sequence[str]
    probes: Sequence[Probe]

    @property
    def last(self) -> int:
        return len(self.line) - 1

    @cached_property
    def position_of(self) -> dict[str, int]:
        return {revision: position for position, revision in enumerate(self.line)}

    @cached_property
    def readings(self) -> list[Reading]:
        values = ((self.position_of[probe.revision], self.read(probe)) for probe in self.probes)
        return [Reading(position, value) for position, value in values if value is not None]

    def at(self, position: int) -> list[float]:
        return [reading.badness for reading in self.readings if reading.position == position]

    @cached_property
    def skipped(self) -> dict[int, str]:
        """The positions that cannot be judged, and why."""
        judged = {reading.position for reading in self.readings}
        tries: Counter[int] = Counter()
        skipped = {}
        for probe in self.probes:
            position = self.position_of[probe.revision]
            tries[position] = tries[position] + 1 if self.read(probe) is None else 0
            patience = _FRUITLESS_STARTS if probe.served or position in judged else 2
            if probe.skipped or tries[position] >= patience:
                failure = probe.crash and probe.crash.headline
                disturbed = probe.disturbed_by and f"its starts had the finding {probe.disturbed_by}"
                skipped[position] = probe.skipped or failure or disturbed or f"it gives no {self.symptom}"
        return skipped

    @cached_property
    def gap(self) -> float | None:
        """From the good end to the bad, in badness. None until both have a value."""
        good, bad = ([value for value in self.at(end) if math.isfinite(value)] for end in (0, self.last))
        if not (good and bad):
            return None
        if self.symptom in EVENTS:
            return sum(bad) / len(bad) - sum(good) / len(good)
        return median(bad) - median(good)

    @cached_property
    def posterior(self) -> Posterior:
        """Needs a `gap`."""
        grid = crash_grid(self.readings) if self.symptom in EVENTS else metric_grid(self.readings, self.last)
        return infer(grid, self.readings, self.last)

    def read(self, probe: Probe) -> float | None:
        if probe.skipped:
            return None
        if self.symptom == ANSWERS:
            return None if probe.wrong_answers is None else float(bool(probe.wrong_answers))
        if self.symptom == CRASH:
            return None if self._broken_otherwise(probe) else float(probe.crash is not None)
        if probe.crash:
            return math.inf if probe.served and probe.crash.kind in _TOO_SLOW else None
        if probe.disturbed_by or self.symptom not in probe.values:  # it timed the client or a hot device
            return None
        return badness(self.symptom, probe.values[self.symptom])

    def _broken_otherwise(self, probe: Probe) -> bool:
        """A revision that never comes up says nothing, unless that is just how the bad end fails."""
        if probe.served or probe.crash is None or probe.revision == self.line[0]:
            return False
        return not any(
            (other.revision == probe.revision and other.served and not other.skipped)
            or (other.revision == self.line[-1] and not other.served and _kind(other) == probe.crash.kind)
            for other in self.probes
        )


def _kind(probe: Probe) -> str | None:
    return probe.crash.kind if probe.crash else None
