"""The planner: which smaller load to try next. It knows of requests only their times and their parts.

A load that shows the fault costs a start, since the engine is then dead or in doubt. One that does not costs
only its seconds. So the search goes up from the smallest loads, and each start brings a large step.
"""

import math
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, cycle, islice, repeat
from random import Random
from typing import NamedTuple, TypeVar

from tokendyno.data.shrinking import Ending, Tried

LINE = ""  # the part that is the request itself
PAUSES, TIMING, LONG_PROMPT, LONG_ANSWER = "quiet_spells", "timing", "long_prompt", "long_answer"
OWN_TEXT = "own_text"
CORE_DUMP = "core dump"

_SENDS = 7  # without the fault, by which one that shows in 30% of them is ruled out nine times in ten
_WHOLE_SENDS = 12  # before a fault is said not to come again
_FEW = 12  # of which each is left out in turn
_QUICK_START_S = 15
_LEAST_EFFORT_S = 2  # at one size
_COUNTING_S = 30  # beyond the two starts that a count takes in any case
_SHORTER = (1 / 8, 1 / 4, 1 / 2, 3 / 4)
_DOUBT, _MOST_SENDS = 0.02, 100
_SUSPECT = 4  # times as likely to be needed


class Request(NamedTuple):
    """A line of the load that failed."""

    at_s: float
    ended_s: float
    parts: frozenset[str]  # what can be taken out of it


class Load(NamedTuple):
    kept: frozenset[tuple[int, str]]  # lines, and their parts
    prompt_share: float = 1  # of each long one, like the next
    answer_share: float = 1

    @property
    def lines(self) -> list[int]:
        return sorted(line for line, part in self.kept if part == LINE)

    @property
    def parts(self) -> list[str]:
        return sorted({part for _, part in self.kept} - {LINE})

    @property
    def details(self) -> list[tuple[int, str]]:
        return sorted(one for one in self.kept if one[1] != LINE)

    def only(self, keeps: Callable[[int, str], bool]) -> "Load":
        return self._replace(kept=frozenset(one for one in self.kept if keeps(*one)))

    def is_within(self, other: "Load") -> bool:
        shorter = self.prompt_share <= other.prompt_share and self.answer_share <= other.answer_share
        return shorter and self.kept <= other.kept


class Try(NamedTuple):
    """Asks for a load to be sent once."""

    load: Load
    fresh: bool = False  # to an engine that has had no other load
    without: tuple[str, ...] = ()  # options of the target
    change: str = ""  # the name of a switch, or CORE_DUMP


class _OutOfTime(Exception):
    pass


Result = TypeVar("Result")
Atom = TypeVar("Atom", bound=Hashable)
Trying = Generator[Try, Tried | None, Result]  # is sent None once the budget is spent


class Search:
    """Its public fields are the answer so far, at any moment."""

    def __init__(
        self,
        requests: Sequence[Request],
        moments: Sequence[float],
        options: Sequence[str] = (),
        changes: Sequence[str] = (),
    ) -> None:
        """`moments` are when the fault showed. `options` are the target's, and each of `changes` is tried."""
        self._requests, self._moments, self._options, self._changes = requests, moments, options, changes
        self._random = Random(0)
        self._start_s = 0.0
        self._missed: list[Load] = []
        self._sure: Load | None = None  # the latest best that showed it on an engine of its own
        self._unconfirmed: tuple[Load, Tried] | None = None
        self._chosen_at = 0  # in the history: when the best load or its arguments last changed
        self.stage = "making it come again"
        self.best: Load | None = None
        self.shown = Tried()  # the latest time that the best did
        self.without: tuple[str, ...] = ()
        self.load_is_least = self.options_tried = False
        self.restarts = False  # before every load, since what one leaves in the engine has misled
        self.changed: dict[str, Tried] = {}
        self.history: list[tuple[Try, Tried]] = []

    def plan(self) -> Trying[Ending]:
        try:
            if not (yield from self._smallest()):
                return "does_not_reproduce"
            self.load_is_least = True
            yield from self._count()
            yield from self._try_changes()
            self.stage = "arguments"
            yield from self._drop(self._options, self.sends_to_be_sure())
            self.options_tried = True
            yield from self._count()
        except _OutOfTime:
            if self._unconfirmed and not self.best:
                self._accept(*self._unconfirmed)
            return "out_of_budget"
        return "shrunk"

    def rate(self) -> tuple[int, int]:
        """How often the best load has shown the fault on engines of its own, and how often it was sent.

        The hit for which it was chosen is left out, since it would flatter the count.
        """
        own = [
            tried
            for asked, tried in self.history[self._chosen_at :]
            if (asked.load, asked.without, asked.change) == (self.best, self.without, "") and tried.alone
        ]
        return sum(tried.shown for tried in own), len(own)

    def sends_to_be_sure(self) -> int:
        """After so many without the fault, it is gone. This is Laplace's rule of succession."""
        (shown, sends), chance, count = self.rate(), 1.0, 0
        while chance > _DOUBT and count < _MOST_SENDS:
            chance *= 1 - (shown + 1) / (sends + count + 2)
            count += 1
        return count

    def _smallest(self) -> Trying[bool]:
        """What earlier loads leave in an engine can cause the fault, or hide it. Then it all begins again."""
        if not (yield from self._reproduce()):
            return False
        yield from self._reduce()
        assert self.best
        self.stage = "confirming"
        may_be_hidden = len(self.best.lines) > 4
        is_hidden = may_be_hidden and not (yield from self._send(Try(self.best), _SENDS)).shown
        if self._sure != self.best:
            yield from self._send(Try(self.best, fresh=True), _WHOLE_SENDS)
        if self._sure == self.best and not is_hidden:
            return True
        self.restarts, self.best, self._missed = True, self._sure, []
        if not (self.best or (yield from self._reproduce())):
            return False
        yield from self._reduce()
        return True

    def _reproduce(self) -> Trying[bool]:
        """With ever more of the requests nearest to the fault, and at last with all, as they were."""
        whole = Load(
            frozenset((line, part) for line, one in enumerate(self._requests) for part in (LINE, *one.parts))
        )
        orders = [self._nearest_first(moment) for moment in self._moments]
        size = 1
        while size < len(self._requests):
            windows = [
                _of_lines(whole, order[:size]).only(lambda _, part: part != PAUSES) for order in orders
            ]
            if (yield from self._sample(cycle(windows), max(2, len(orders)), _SENDS * len(orders))):
                return True
            size *= 4 if self._is_dear else 2
        tried = yield from self._send(Try(whole, fresh=True), _WHOLE_SENDS)
        if tried.shown:
            self._accept(whole, tried)
        return tried.shown

    def _nearest_first(self, moment: float) -> list[int]:
        def distance(line: int) -> tuple[bool, float, float]:
            one = self._requests[line]
            return one.at_s > moment, max(0, moment - one.ended_s), abs(moment - one.at_s)

        return sorted(range(len(self._requests)), key=distance)

    def _reduce(self) -> Trying[None]:
        assert self.best
        self.stage = "features"
        yield from self._fewer(lambda load: load.parts, _of_parts, self._suspect_parts)
        self.stage = "requests"
        yield from self._fewer(lambda load: load.lines, _of_lines, lambda: self.shown.failing, least=1)
        self.stage = "features of each request"
        if len(self.best.lines) <= _FEW:
            yield from self._fewer(lambda load: load.details, _of_details, tuple)
        self.stage = "lengths"
        if LONG_PROMPT in self.best.parts:
            yield from self._first_of([self.best._replace(prompt_share=share) for share in _SHORTER])
        if LONG_ANSWER in self.best.parts:
            yield from self._first_of([self.best._replace(answer_share=share) for share in _SHORTER])

    def _first_of(self, loads: Sequence[Load]) -> Trying[None]:
        for load in loads:
            if (yield from self._sample(repeat(load), 2, _SENDS)):
                return

    def _suspect_parts(self) -> set[str]:
        """Those that all the failing requests have."""
        failing = [self._requests[line].parts for line in self.shown.failing]
        return set(frozenset.intersection(*failing)) if failing else set()

    def _fewer(
        self,
        atoms_of: Callable[[Load], Sequence[Atom]],
        keep: Callable[[Load, Iterable[Atom]], Load],
        suspects: Callable[[], Iterable[Atom]],
        least: int = 0,
    ) -> Trying[None]:
        """Tries random subsets, of rising size, and begins again from each that shows the fault."""
        assert self.best
        floor = 0.5 if self._is_dear else 0.0  # the least share that is worth a try
        sizes = _sizes(len(atoms_of(self.best)), least, floor)
        while sizes:
            size, atoms = sizes.pop(0), atoms_of(self.best)
            loads = map(partial(keep, self.best), self._subsets(atoms, size, set(suspects())))
            subsets = math.comb(len(atoms), size)
            most = _SENDS * min(subsets, _FEW)
            if sizes:
                is_shown = yield from self._sample(loads, 2, most)
            else:  # after this size it gives up
                fewest = 3 * subsets if subsets <= _FEW else _SENDS
                is_shown = yield from self._sample(loads, fewest, most, efforts=4)
            if is_shown:
                floor = max(floor, size / len(atoms) / 2) if size > _FEW else floor
                sizes = _sizes(size, least, floor)

    def _subsets(self, atoms: Sequence[Atom], size: int, suspects: set[Atom]) -> Iterator[Sequence[Atom]]:
        """Endless. Where there are few, each comes once before any comes again."""
        if math.comb(len(atoms), size) <= _SENDS * _FEW:
            subsets = list(combinations(atoms, size))
            self._random.shuffle(subsets)
            yield from cycle(sorted(subsets, key=lambda subset: -len(suspects.intersection(subset))))
        weights = {atom: _SUSPECT if atom in suspects else 1 for atom in atoms}
        while True:
            yield sorted(atoms, key=lambda atom: self._random.expovariate(weights[atom]))[:size]

    def _sample(self, loads: Iterable[Load], fewest: int, most: int, efforts: int = 1) -> Trying[bool]:
        """Until one shows the fault. Beyond the `fewest`, only while that is cheap beside a start."""
        spent_s = 0.0
        for number, load in enumerate(islice(loads, most)):
            if number >= fewest and spent_s >= efforts * max(self._start_s / 2, _LEAST_EFFORT_S):
                break
            if sum(map(load.is_within, self._missed)) >= _SENDS:
                continue
            tried = yield from self._send(Try(load, self.restarts), 3 if self._is_dear else 1)
            spent_s += tried.seconds + tried.starts * tried.start_s * self.restarts
            if tried.shown and self._start_s < _QUICK_START_S:  # or a lucky try would make the fault rarer
                self._unconfirmed = load, tried
                tried = yield from self._send(Try(load, fresh=True), 3)
            if tried.shown:
                self._accept(load, tried)
                return True
            self._missed += [load] * tried.sends
        return False

    @property
    def _is_dear(self) -> bool:
        """Whether every try is."""
        return self.restarts and self._start_s >= _QUICK_START_S

    def _accept(self, load: Load, tried: Tried) -> None:
        self._chosen_at = self._chosen_at if load == self.best else len(self.history)
        self.best, self.shown = load, tried
        self._sure = load if tried.alone else self._sure
        self._missed = [one for one in self._missed if not load.is_within(one)]

    def _count(self) -> Trying[None]:
        self.stage = "counting how often it shows"
        assert self.best
        wanted = min(max(2, _COUNTING_S // (self._start_s + self.shown.seconds + 0.1)), 10)
        while self.rate()[0] < wanted and (left := 2 * _WHOLE_SENDS - self.rate()[1]) > 0:
            yield from self._send(Try(self.best, fresh=True, without=self.without), left)

    def _try_changes(self) -> Trying[None]:
        assert self.best
        for change in self._changes:
            self.stage = change
            asked = Try(self.best, fresh=True, change=change)
            self.changed[change] = yield from self._send(asked, self.sends_to_be_sure())

    def _drop(self, options: Sequence[str], sends: int) -> Trying[None]:
        """All of them, or else each half. Every try costs a start here."""
        assert self.best
        if not options:
            return
        without = (*self.without, *options)
        tried = yield from self._send(Try(self.best, fresh=True, without=without), sends)
        if tried.shown:
            self.without, self.shown, self._chosen_at = without, tried, len(self.history)
        elif len(options) > 1:
            yield from self._drop(options[: len(options) // 2], sends)
            yield from self._drop(options[len(options) // 2 :], sends)

    def _send(self, asked: Try, sends: int = 1) -> Trying[Tried]:
        """Until it shows the fault, or others come instead. Gives the last, with the cost of all."""
        own, troubles = list[Tried](), 1 if asked.change or asked.without else 3
        while len(own) < sends and troubles and not (own and own[-1].shown):
            tried = yield asked
            if tried is None:
                raise _OutOfTime
            own.append(tried)
            troubles -= bool(tried.trouble)
            self.history.append((asked, tried))
            self._start_s = self._start_s or tried.start_s
        seconds, starts = sum(one.seconds for one in own), sum(one.starts for one in own)
        tried = own[-1].replace(sends=len(own), seconds=seconds, starts=starts)
        if tried.shown and (asked.load, asked.without, asked.change) == (self.best, self.without, ""):
            self._accept(asked.load, tried)
        return tried


def _sizes(count: int, least: int, floor: float) -> list[int]:
    """Rising, and below `count`. Of many, a twentieth is the least that is worth taking away."""
    shares = (1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95)
    sizes = {least, 1, 2, *(int(share * count) for share in shares)}
    return sorted(size for size in sizes if max(least, int(floor * count)) <= size < count)


def _of_lines(load: Load, lines: Iterable[int]) -> Load:
    wanted = set(lines)
    return load.only(lambda line, _: line in wanted)


def _of_parts(load: Load, parts: Iterable[str]) -> Load:
    wanted = {LINE, *parts}
    return load.only(lambda _, part: part in wanted)


def _of_details(load: Load, details: Iterable[tuple[int, str]]) -> Load:
    wanted = set(details)
    return load.only(lambda line, part: part == LINE or (line, part) in wanted)


def times_of(load: Load, requests: Sequence[Request]) -> Mapping[int, float]:
    """When each line is due. Without PAUSES it soon follows the last to end; without TIMING it is first."""
    times, shift_s, busy_until = {}, 0.0, None
    for line in sorted(load.lines, key=lambda line: requests[line].at_s):
        one = requests[line]
        if busy_until is None:
            shift_s = one.at_s
        elif (line, PAUSES) not in load.kept:
            shift_s += max(0, one.at_s - busy_until - 0.05)
        busy_until = max(busy_until or 0, one.ended_s)
        times[line] = one.at_s - shift_s if (line, TIMING) in load.kept else 0
    return times
