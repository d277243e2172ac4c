"""The scale on which every metric is judged: a loss is a logarithm, signed so that more is worse."""

import math
from collections.abc import Iterable
from functools import cache

from tokendyno.data.catalog import HIGHEST_GOOD_LOAD, METRICS, is_share

# Changes smaller than these, in the metric's unit, come from timers and polling, however many percent they
# are. TPOT is a mean over many gaps, so it resolves much finer than one gap does.
_RESOLUTION_BY_UNIT = {"ms": 1.0, "s": 0.5}
_RESOLUTION_BY_FAMILY = {"tpot_ms": 0.05, "itl_ms": 0.2}
_COUNTED = ("kv_capacity_tokens",)
_ZERO = 1e-6  # stands in for 0, which has no logarithm
_WIDEST = 100.0  # keeps exp() finite


class Scale:
    is_ratio = True  # so a change from 0 has no size

    def __init__(self, metric: str) -> None:
        described = METRICS[metric]
        self.counted = metric in _COUNTED  # the engine states it; nothing is timed
        self.stepped = metric == HIGHEST_GOOD_LOAD
        self._sign = -1 if described.higher_is_better else 1
        by_unit = _RESOLUTION_BY_UNIT.get(described.unit, 0.0)
        self._resolution = _RESOLUTION_BY_FAMILY.get(metric.partition(".")[0], by_unit)

    def loss(self, value: float) -> float:
        return self._sign * math.log(max(value, _ZERO))

    def losses(self, values: Iterable[float]) -> list[float]:
        return [self.loss(value) for value in values]

    def value(self, loss: float) -> float:
        value = float(f"{self._factor(loss):.10g}")  # undoes the rounding of log and exp
        return value if value > _ZERO else 0.0

    def change(self, loss: float) -> float:
        """A difference of losses as a signed fraction of the value."""
        return round(self._factor(loss) - 1, 6) + 0.0

    def change_between(self, before: float, after: float) -> float:
        return self.change(self.loss(after) - self.loss(before))

    def loss_of(self, change: float) -> float:
        """The other way round."""
        return self.loss(1 + change)

    def margin(self, tolerance: float, level: float) -> float:
        """The loss that a tolerance allows at a level, widened to what a timer can resolve there."""
        allowed = max(tolerance, self._resolution / self._factor(level))
        return self.loss(1 + self._sign * allowed)

    def _factor(self, loss: float) -> float:
        return math.exp(max(-_WIDEST, min(_WIDEST, self._sign * loss)))


class ShareScale(Scale):
    """A share may be 0, and from 1% to 2% is no doubling of anything. So here a loss is a difference."""

    is_ratio = False

    def loss(self, value: float) -> float:
        return -value

    def value(self, loss: float) -> float:
        return min(max(round(-loss, 10), 0.0), 1.0) + 0.0

    def change(self, loss: float) -> float:
        return round(-loss, 6) + 0.0

    def loss_of(self, change: float) -> float:
        return -change

    def margin(self, tolerance: float, level: float) -> float:
        return tolerance


@cache
def scale_of(metric: str) -> Scale:
    return ShareScale(metric) if is_share(metric) else Scale(metric)
