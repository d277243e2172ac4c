"""The loads of a workload, one after the other: a single one, a sweep's, or those of a search."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tokendyno.data.capacity import Step, broke_off, capacity_of, steps_in
from tokendyno.data.timings import Timings
from tokendyno.data.workload import Workload
from tokendyno.engines.limits import sheds
from tokendyno.measure.load.endpoint import Request

MOST_LOADS = 12
AT_ONCE = 1e9  # requests a second. It stands in for the times of a recording
_GROWTH = 4
_PRECISION = math.log(1.025)  # half the usual tolerance
_STEEPEST = 3  # a latency that rises faster than this power of the load has a cliff between two loads
_FIRST_STREAMS = 4
_GAIN = 1.2  # less than this, from a load to the next larger one, is none
_JUDGED_WAVES, _FEWEST_JUDGED = 2, 10
_FEWEST_ARRIVALS, _LATENCIES_LONG = 50, 10  # of a load at a rate
_SHORTEST_S = 2  # or one hiccup would decide a load


class Steps:
    """Each load is given to `add` before the next is asked for."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.loads: list[Timings] = []

    def __iter__(self) -> Iterator[Workload]:
        sweep = self.workload.sweep
        if not sweep:
            return iter([self.workload])
        return (self.workload.replace(**{sweep.axis: size, "sweep": None}) for size in sweep.steps)

    def label(self, label: str) -> str:
        sweep = self.workload.sweep
        return f"{label}, step {len(self.loads) + 1} of {len(sweep.steps)}" if sweep else label

    def is_lost(self, request: Request) -> bool:
        """Is told of each request that has ended, and says whether its load need send no more."""
        return False

    def add(self, load: Timings) -> None:
        self.loads.append(load)


class Search(Steps):
    """Each load follows from how those before it went."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        assert workload.sweep
        assert workload.goodput
        self._sweep, self._goodput = workload.sweep, workload.goodput
        self._size = 0.0  # of the present load, or 0 during the pilot
        self._spare_misses = math.inf
        self._pilot: Timings | None = None

    def __iter__(self) -> Iterator[Workload]:
        workload, whole = self.workload, bool(self._sweep.concurrency)
        first, lightest = float(_FIRST_STREAMS), 1.0
        if not whole:
            pilot = {"prompts": 2 * _FIRST_STREAMS, "concurrency": _FIRST_STREAMS, "sweep": None}
            yield workload.replace(**pilot, rate=AT_ONCE if workload.replay else None)
            first = _pace_of(self._pilot) if self._pilot else 0
            lightest = first / _GROWTH**2
        while not broke_off(self.loads):
            tried = steps_in(self.loads, workload)
            self._size = next_size(tried, first, lightest, self._sweep.heaviest, whole=whole)
            if not self._size or (whole and self._only_queues(tried)):
                return
            yield self._at_a_concurrency(tried) if whole else self._at_a_rate(_FIRST_STREAMS / first, tried)

    def _only_queues(self, tried: Sequence[Step]) -> bool:
        """Requests that wait meet any limit on TPOT, however many there are."""
        if self._goodput.limits.keys() != {"tpot_ms"} or len(tried) < 2 or capacity_of(tried).beyond:
            return False
        before, last = tried[-2:]
        return last.strain < _GAIN * before.strain and _pace_of(last.load) < _GAIN * _pace_of(before.load)

    def _fewest_prompts(self, tried: Sequence[Step]) -> int:
        """Only loads near the limit need be steady."""
        if not all(capacity_of(tried)):
            return 0
        in_time = round(_SHORTEST_S * max(map(_pace_of, self.loads)))
        return max(in_time, self.workload.prompts or 0)

    def _at_a_concurrency(self, tried: Sequence[Step]) -> Workload:
        """The first wave is not judged."""
        streams, workload = int(self._size), self.workload
        prompts = max(streams + max(_JUDGED_WAVES * streams, _FEWEST_JUDGED), self._fewest_prompts(tried))
        self._spare_misses = (1 - self._goodput.share) * (prompts * (workload.turns or 1) - streams)
        return workload.replace(sweep=None, concurrency=streams, prompts=prompts)

    def _at_a_rate(self, latency_s: float, tried: Sequence[Step]) -> Workload:
        """Many times as long as a request takes, or a queue would have no time to show."""
        rate, workload = self._size, self.workload
        if best := capacity_of(tried).best:
            latency_s = max(latency_s, float(np.nanmedian(best.load.last - best.load.sent)))
        seconds = max(_LATENCIES_LONG * latency_s, _SHORTEST_S, _FEWEST_ARRIVALS / rate)
        if workload.replay:  # there `prompts` selects lines, and these loop
            self._spare_misses = (1 - self._goodput.share) * rate * seconds
            return workload.replace(sweep=None, rate=rate, duration_s=seconds)
        prompts = max(round(rate * seconds), self._fewest_prompts(tried))
        self._spare_misses = (1 - self._goodput.share) * prompts * (workload.turns or 1)
        deadlines = workload.deadlines.replace(total_s=workload.deadlines.total_s + prompts / rate)
        return workload.replace(sweep=None, rate=rate, prompts=prompts, deadlines=deadlines)

    def label(self, label: str) -> str:
        return f"{label}, trying a {self._sweep.axis} of {self._size:g}" if self._size else label

    def is_lost(self, request: Request) -> bool:
        self._spare_misses -= bool(request.due and self._surely_missed(request))
        return self._spare_misses <= -1

    def _surely_missed(self, request: Request) -> bool:
        stream, times = request.stream, request.stream.times
        if stream.error or not times:
            return bool(stream.error)
        seconds = {"ttft_ms": times[0] - request.sent, "e2e_ms": times[-1] - request.sent}
        seconds["tpot_ms"] = (times[-1] - times[0]) / max(len(times), stream.output_tokens)
        return any(1e3 * seconds[name] > limit for name, limit in self._goodput.limits.items())

    def add(self, load: Timings) -> None:
        info = load.info.replace(turned_away=_turned_away(load), cut_short=self._spare_misses <= -1)
        excused = replace(load, info=info)
        # A server that has yet to serve anything is not overloaded.
        has_served = self._pilot or any(map(_pace_of, (*self.loads, load)))
        if not has_served or (not self._size and broke_off([excused])):
            self.loads.append(load)
        elif self._size:
            self.loads.append(excused)
        else:
            self._pilot = load


def steps_of(workload: Workload) -> Steps:
    return Search(workload) if workload.searches else Steps(workload)


def _pace_of(load: Timings) -> float:
    """Requests or conversations a second."""
    ended_s = np.nanmax(load.last, initial=0)
    return float((load.ok & (load.turn == 0)).sum() / ended_s) if ended_s else 0


def _turned_away(load: Timings) -> list[int]:
    """An overloaded engine may shed requests, or keep them past their deadline. It may not break on them."""
    excused: list[int] = []
    for request, error in load.info.errors.items():
        kind = load.info.error_kinds[request]
        follows_one = load.turn[request] > 0 and excused[-1:] == [request - 1] and kind.kind == "stopped"
        if sheds(error, kind) or kind.kind == "timeout" or follows_one:
            excused.append(request)
    return excused


def next_size(tried: Sequence[Step], first: float, lightest: float, heaviest: float, *, whole: bool) -> float:
    """The load to try next, or 0 once the search is over. `whole` numbers are for a concurrency."""

    def rounded(size: float) -> float:
        return round(size) if whole else float(f"{size:.3g}")

    best, beyond = capacity_of(tried)
    left = MOST_LOADS - len(tried)
    if not left:
        return 0
    if not beyond:
        size = min(rounded(_GROWTH * best.size if best else first), heaviest)
        return 0 if best and size <= best.size else size
    if not best:
        size = rounded(max(beyond.size / _GROWTH, lightest))
        return size if size < beyond.size else 0
    if math.log(beyond.size / best.size) > _PRECISION and not (whole and beyond.size - best.size <= 1):
        size = rounded(_between(best, beyond, left))
        return min(max(size, best.size + 1), beyond.size - 1) if whole else size
    # Where a single load was bad, a hiccup may have been why.
    return beyond.size if sum(step.size > best.size for step in tried) == 1 else 0


def _between(best: Step, beyond: Step, left: int) -> float:
    """Where the latency should reach its limit, but near enough to the middle for halving to end in time."""
    low, high = math.log(best.size), math.log(beyond.size)
    guess = middle = (low + high) / 2
    if best.by == beyond.by and beyond.strain < best.strain * (beyond.size / best.size) ** _STEEPEST:
        guess = math.log(np.interp(1, (best.strain, beyond.strain), (best.size, beyond.size)))
    # Just across the limit from the nearer end, so that one more load closes the gap.
    closing = min(0.75 * _PRECISION, (high - low) / 2)
    guess = min(max(guess, low + closing), high - closing)
    room = max(0, _PRECISION * 2 ** (left - 1) - (high - low) / 2)
    return math.exp(min(max(guess, middle - room), middle + room))
