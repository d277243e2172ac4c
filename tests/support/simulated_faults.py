"""Made-up loads with a planted fault, for the shrinker's planner. No request is sent."""

from random import Random
from typing import NamedTuple

from tokendyno.analysis.planner import follow
from tokendyno.data.shrinking import Tried
from tokendyno.jobs.shrink.search import LINE, LONG_PROMPT, PAUSES, TIMING, Request, Search, times_of

FEATURES = ("n", "schema", "tools", "logprobs", "stop", "cancel", "stall", "shared_prefix", LONG_PROMPT)
START_S = 300


class Fault(NamedTuple):
    requests: list[Request]
    things: list[tuple[int, str]]  # a line and a part of it
    moment: float
    rate: float

    def is_in(self, kept):
        return all({(line, LINE), (line, part)} <= kept for line, part in self.things)

    def is_near(self, load):
        """Within twice the least case, in requests and in features."""
        if load is None or not self.is_in(load.kept):
            return False
        least = len(self.things)
        return len(load.lines) <= 2 * least and len(load.kept) - len(load.lines) <= 2 * least


def draw_load(random, count=2000, seconds=180):
    requests = []
    for at_s in sorted(random.uniform(0, seconds) for _ in range(count)):
        parts = {TIMING, PAUSES, *(name for name in FEATURES if random.random() < 0.25)}
        requests.append(Request(at_s, at_s + random.uniform(0.2, 4), frozenset(parts)))
    return requests


def draw_fault(random):
    """It strikes as its last request comes. Most of the others are open then, and some are long over."""
    requests = draw_load(random)
    usable = [line for line, one in enumerate(requests) if one.parts & set(FEATURES)]
    last = random.choice(usable[200:])
    moment = requests[last].at_s + 0.1
    requests = [one for one in requests if one.at_s <= moment]  # a crash ends the load
    earlier = [line for line in usable if line < last]
    lines = {last}
    for _ in range(random.randrange(4)):
        is_open = [line for line in earlier if requests[line].ended_s > moment and line not in lines]
        lines.add(random.choice(is_open if random.random() < 0.8 else earlier[-200:]))
    things = [(line, random.choice(sorted(requests[line].parts & set(FEATURES)))) for line in sorted(lines)]
    return Fault(requests, things, moment, random.uniform(0.3, 1))


class Simulation:
    """Stands in for the engine. `shows` may be replaced, and is given what the live engine has had before."""

    def __init__(self, fault, seed=0, start_s=START_S, most_s=float("inf")):
        self.fault, self.requests, self.random = fault, fault.requests, Random(seed)
        self.start_s, self.most_s = start_s, most_s
        self.starts, self.seconds = 0, 0
        self.had, self.setup = None, None

    def shows(self, asked, had):
        return self.fault.is_in(asked.load.kept) and self.random.random() < self.fault.rate

    def send(self, asked):
        if self.seconds > self.most_s:
            return None
        setup, load = (asked.without, asked.change), asked.load
        starts = self.had is None or setup != self.setup or (asked.fresh and bool(self.had - {load}))
        if starts:
            self.had, self.setup = set(), setup
        had, times = self.had, times_of(load, self.requests)
        seconds = 0.5 + max(
            at + self.requests[line].ended_s - self.requests[line].at_s for line, at in times.items()
        )
        shown = self.shows(asked, had)
        self.had = None if shown else had | {load}
        self.starts += starts
        self.seconds += seconds + starts * self.start_s
        return Tried(
            shown=shown,
            failing=self.open_at_the_crash(load) if shown else (),
            alone=not had - {load},
            seconds=seconds,
            starts=starts,
            start_s=self.start_s,
        )

    def open_at_the_crash(self, load):
        spans = {line: self.requests[line] for line in load.lines}
        return [line for line, one in spans.items() if one.at_s <= self.fault.moment < one.ended_s]

    def shrink(self, options=(), changes=()):
        search = Search(self.requests, [self.fault.moment], options, changes)
        return follow(search.plan(), self.send), search
