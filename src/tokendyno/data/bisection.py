"""What a bisect measures and what it concludes."""

from datetime import datetime
from typing import Literal

from tokendyno.data.answers import KnownAnswers, Work
from tokendyno.data.base import Spec, Stored
from tokendyno.data.catalog import label
from tokendyno.data.evidence import Crash
from tokendyno.data.measurement_key import Difference
from tokendyno.data.profiles import SourceProfile

CRASH, ANSWERS = "crash", "answers"
# A start shows these symptoms or does not. Any other symptom is the name of a metric.
EVENTS = (CRASH, ANSWERS)

# Why a search ended. Only `found` names a culprit.
Ending = Literal["found", "does_not_reproduce", "hidden_by_skips", "out_of_budget", "older_than_range"]


def symptom_label(symptom: str) -> str:
    return {CRASH: "crashes", ANSWERS: "wrong answers"}.get(symptom, label(symptom))


class Probe(Spec):
    """One attempt to start one revision."""

    revision: str
    at: datetime
    starts: int = 1  # if it has a record. Side by side, the good end is started too
    lost_starts: int = 0  # made on the way and not used, such as a pair that did not fit
    build_s: float = 0
    start_s: float = 0
    skipped: str | None = None  # why nothing could be measured
    served: bool = True  # it got past start-up
    crash: Crash | None = None  # failed requests too
    faults: tuple[str, ...] = ()  # under stress, all that it showed, whether or not they were sought
    values: dict[str, float] = {}
    disturbed_by: str | None = None  # the kind of a finding
    alone_because: str = ""  # why it was not measured side by side, though that was wanted
    record: str | None = None  # relative to the bisect's folder
    wrong_answers: str | None = None  # how, less work included; empty if they are right, None if not seen
    work: Work | None = None  # this and the next only of the good end, to which the others are held
    answers: KnownAnswers | None = None


class Revision(Spec):
    name: str  # a full SHA, or a release as it was listed
    author: str | None = None
    subject: str | None = None

    @property
    def label(self) -> str:
        return self.name if self.author is None else self.name[:10]


class Level(Spec):
    """What one revision measured: a metric's value, or the share of starts that showed the event."""

    revision: Revision
    position: int  # the good end is 0
    values: tuple[float | None, ...] = ()  # one a start; None is a start that gave no value
    value: float | None = None
    interval: tuple[float, float] | None = None  # 95%
    skipped: str | None = None


class Answer(Stored):
    case: str
    outcome: Ending
    reason: str = ""
    metric: str  # the symptom
    culprit: str | None = None
    candidates: tuple[str, ...] = ()
    confidence: float = 0  # that the culprit, or else one of the candidates, is to blame
    builds: int = 0  # this and `starts` leave out the two ends
    starts: int = 0
    end_starts: int = 0
    minutes: float = 0
    suspects: tuple[Revision, ...] = ()  # the candidates, with authors and subjects
    merges: tuple[Revision, ...] = ()  # through which the search went, outermost first
    good: Level
    bad: Level
    before: Level | None = None  # this and the next lie on either side of the candidates
    after: Level | None = None
    explains: float | None = None  # the share of the gap between the ends
    rest: tuple[tuple[str, str], ...] = ()  # good and bad ends of ranges that hold the rest of the gap
    crash: Crash | None = None
    wrong_answers: str | None = None
    differences: tuple[Difference, ...] = ()
    levels: tuple[Level, ...] = ()  # of every revision tried, oldest first
    caveats: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
    folder: str = ""  # holds the probes' records and logs
    profiles: tuple[SourceProfile, ...] = ()  # of the culprit against the revision before it
