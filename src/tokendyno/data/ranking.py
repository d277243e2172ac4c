"""What `tokendyno ab` concludes."""

from tokendyno.data.base import Spec
from tokendyno.data.evidence import Crash
from tokendyno.data.verdicts import LimitVerdict, Outcome, Values

CURRENT = "current"  # the name of the target as it stands


class RankedVariant(Spec):
    name: str
    outcome: Outcome  # against the target as it stands
    reason: str = ""
    rank: int | None = None  # None if it broke, missed a limit or was never measured
    value: float | None = None
    change: float | None = None  # a signed fraction of the current value, like the next
    interval: tuple[float, float] | None = None  # 95%
    dropped: bool = False  # it was clearly behind, and got no further starts
    starts: int = 0
    metrics: Values = {}  # medians
    limits: tuple[LimitVerdict, ...] = ()
    crash: Crash | None = None
    log: str | None = None


class Ranking(Spec):
    case: str
    metric: str
    tolerance: float
    best: str | None
    reason: str  # why that one, or why none
    current: RankedVariant
    variants: tuple[RankedVariant, ...]  # in the order given
    headline: tuple[str, ...] = ()  # the metrics that its table shows besides
    side_by_side: bool = False
    caveats: tuple[str, ...] = ()
    next_steps: tuple[str, ...] = ()
