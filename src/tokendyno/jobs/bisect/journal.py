"""Hands a search its probes: saved ones first, so that resuming is a replay, then new ones on a budget."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from tokendyno.common.formatting import counted, duration
from tokendyno.common.progress import Progress
from tokendyno.data.bisection import ANSWERS, CRASH, EVENTS, Probe
from tokendyno.data.catalog import GATED_BY_DEFAULT, format_value, label
from tokendyno.jobs.bisect.choice import Costs
from tokendyno.jobs.bisect.probe import OutOfStarts, Prober
from tokendyno.jobs.bisect.search import SearchStatus, Wanted


@dataclass
class Journal:
    probes: list[Probe]
    prober: Prober
    save: Callable[[list[Probe]], None]
    progress: Progress
    starts: float = math.inf  # this and the next are what is left of the budget
    deadline: float = math.inf  # by time.monotonic
    skip: Collection[str] = ()

    def probe(self, wanted: Wanted) -> Probe | None:
        revision, status = wanted.revision.name, wanted.status
        if revision in self.skip:
            return Probe(revision=revision, at=datetime.now(UTC), skipped="--skip names it")
        saved = [probe for probe in self.probes if probe.revision == revision]
        if wanted.earlier < len(saved):
            return saved[wanted.earlier]
        costs = Costs.of(self.probes)
        needed_s = costs.start_s if saved else costs.start_s + costs.build_s
        needed_starts = self.prober.starts_of_a_probe(status.symptom)
        if self.starts < needed_starts or time.monotonic() + needed_s > self.deadline:
            return None
        role = f"the {wanted.end} end, " if wanted.end else ""
        self.progress.note(f"{_where(status)}: {role}{wanted.revision.label}")
        try:
            probe = self.prober(revision, status.symptom, self.starts)
        except OutOfStarts:
            self.starts = 0
            return None
        self.probes.append(probe)
        self.save(self.probes)
        self.starts -= probe.starts + probe.lost_starts if probe.record else 0
        if seen := _seen(probe, status):
            self.progress.note(f"  {seen}")
        return probe


def _where(status: SearchStatus) -> str:
    if status.symptom is None:
        return "comparing the ends"
    return f"{counted(status.candidates, 'candidate')} left, about {duration(status.seconds_left)} to go"


def _seen(probe: Probe, status: SearchStatus) -> str:
    """What the start's own line of progress does not say."""
    if probe.skipped:
        return f"skipped: {probe.skipped}"
    if probe.crash:
        return probe.crash.headline
    if probe.wrong_answers and status.symptom in (None, ANSWERS):
        return probe.wrong_answers.partition("\n")[0]
    if status.symptom in EVENTS:
        return "no crash" if status.symptom == CRASH else "right answers"
    if not status.symptom or (status.symptom in GATED_BY_DEFAULT and probe.starts == 1):
        return ""
    return f"{label(status.symptom)} {format_value(status.symptom, probe.values.get(status.symptom))}"
