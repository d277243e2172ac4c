"""From a workload to the requests of each of its loads, in the order in which they are due."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, cycle, repeat, takewhile

import numpy as np
from tokenizers import Tokenizer

from tokendyno.common.text import encodable
from tokendyno.data.launch import Dialect
from tokendyno.data.timings import GivenAnswer, Timings
from tokendyno.data.workload import Workload, mean_length
from tokendyno.measure.load.choices import ChoicesStream
from tokendyno.measure.load.endpoint import Endpoint, Request
from tokendyno.measure.load.kept_answers import Reservoir, answers_in
from tokendyno.measure.load.pooled import PooledStream
from tokendyno.measure.load.steps import Steps
from tokendyno.measure.load.stream import KeptStream
from tokendyno.measure.load.unstreamed import Unstreamed
from tokendyno.measure.traffic.conversations import Conversations
from tokendyno.measure.traffic.greedy import is_checkable
from tokendyno.measure.traffic.prompts import Prompts, call_for
from tokendyno.measure.traffic.replay import Replay
from tokendyno.measure.traffic.script import Body, Call, Script, choices_in, inputs_in, prompts_in, single
from tokendyno.measure.traffic.validity import AnswerChecks, demands_in

_KEPT_ANSWERS = 16


class Schedule:
    """One load. `requests` are the first of each conversation, and each leads to its next."""

    def __init__(self, step: Workload, requests: Iterator[Request]) -> None:
        self.step, self.requests = step, requests
        self.count = step.prompts and step.prompts * (step.turns or 1)  # None in a soak
        self.rate = step.rate
        self.span_s = step.duration_s or 0  # for which it goes on sending, however fast the server is
        self.at_once = step.concurrency or (0 if step.rate else step.prompts or 0)
        self.least_s = 0 if self.count else self.span_s  # a soak ends early once it has sent its `prompts`
        self.is_lost: Callable[[Request], bool] = lambda _: False  # as in `Steps`

    def share_done(self, finished: int, tokens: int, seconds: float) -> float:
        """Goes by tokens too: a burst can stream for a minute before its first request finishes."""
        share = seconds / self.span_s if self.span_s else 0
        if not self.count:
            return share
        asked = self.count * mean_length(self.step.output_tokens)
        return max(share, finished / self.count, tokens / asked if asked else 0)

    def abandon(self) -> None:
        """What has not been built yet will never be sent."""

    def completed(self, timings: Timings) -> Timings:
        """With what only the requests' writer knows. Call it once no load is running."""
        return timings


class Scripted(Schedule):
    """Of a workload's own requests."""

    def __init__(
        self, step: Workload, endpoint: Endpoint, scripts: Iterable[Script], notes: tuple[str, ...] = ()
    ) -> None:
        self._endpoint, self._notes, self._checks = endpoint, notes, AnswerChecks()
        self._kept = Reservoir[GivenAnswer](_KEPT_ANSWERS)
        super().__init__(step, self._first_requests(scripts))

    def completed(self, timings: Timings) -> Timings:
        info = timings.info.replace(not_as_written=self._notes, validity=self._checks.judge())
        return replace(timings, info=info, answers=tuple(self._kept.answers))

    def _due_times(self) -> Iterator[float]:
        return due_times(self.step)

    def _first_requests(self, scripts: Iterable[Script]) -> Iterator[Request]:
        index = 0
        for due, script in zip(self._due_times(), scripts, strict=False):
            request = self._request(script, next(script.calls), index, 0)
            request.due = due
            yield request
            index += script.turns

    def _request(self, script: Script, call: Call, index: int, turn: int) -> Request:
        request, demands = self._endpoint.request(call, index), demands_in(call.body)
        request.turn = turn
        if inputs_in(call.body):
            request.stream = PooledStream(call.body)
        elif call.body.get("stream") is False:
            request.stream = Unstreamed()
        elif choices_in(call.body) > 1:
            request.stream = ChoicesStream(prompts_in(call.body), keeps_events=bool(demands))
        elif demands:
            request.stream = KeptStream()
        checkable = self.step.shares_prefixes and is_checkable(call.body)
        if demands or checkable or turn + 1 < script.turns:
            request.then = partial(self._after, script, demands, as_it_is(call) if checkable else None)
        return request

    def _after(
        self, script: Script, demands: Body, checkable: Call | None, request: Request
    ) -> Request | None:
        stream = request.stream
        if checkable and not stream.error:
            for given in answers_in(f"request {request.index + 1}", checkable.path, checkable.body, stream):
                self._kept.offer(given)
        if demands and isinstance(stream, KeptStream) and not (stream.error or stream.cancelled):
            self._checks.add(demands, stream.events)
            stream.events = []
        if request.turn + 1 == script.turns:
            return None
        answer = encodable("".join(stream.choices[0].texts))
        return self._request(script, script.calls.send(answer), request.index + 1, request.turn + 1)


def as_it_is(call: Call) -> Call:
    """A conversation goes on adding to its list of messages."""
    messages = call.body.get("messages")
    return call._replace(body=call.body | {"messages": list(messages)}) if messages else call


class Replayed(Scripted):
    """Of a recording, at its own times unless it has none or the workload gives a rate."""

    def __init__(self, step: Workload, endpoint: Endpoint, replay: Replay) -> None:
        recording, notes = replay.recording, replay.notes
        self._replay, self._times = replay, None if step.rate else recording.times
        if step.rate and recording.times is not None:
            notes += ("the `rate` takes the place of the recorded times",)
        span_s = 0 if self._times is None else float(self._times[-1]) / (step.replay_speed or 1)
        self._lap_s = span_s * len(recording) / max(1, len(recording) - 1)  # with a usual gap at its end
        if not step.duration_s:
            super().__init__(step.replace(prompts=len(recording)), endpoint, replay, notes)
            self.count, self.span_s, self.least_s = recording.requests, span_s, span_s
        else:
            streams = step.concurrency or (None if step.rate or span_s else len(recording))
            super().__init__(step.replace(prompts=None, concurrency=streams), endpoint, replay.laps(), notes)
        if span_s:
            self.rate, self.at_once = (len(recording) - 1) / span_s, step.concurrency or 0

    def share_done(self, finished: int, tokens: int, seconds: float) -> float:
        """At its own times, a replay gets through its span, and more slowly if the server falls behind."""
        if self._times is None or not (self.least_s and self.count):
            return super().share_done(finished, tokens, seconds)
        lines_due = self._times.searchsorted(seconds * (self.step.replay_speed or 1), side="right")
        due = self.count * int(lines_due) / len(self._times)
        return min(seconds / self.least_s, 1) * min(finished / due, 1)

    def abandon(self) -> None:
        self._replay.abandon()

    def completed(self, timings: Timings) -> Timings:
        info = timings.info.replace(recorded_text=bool(self._replay.recording.apis))
        return super().completed(replace(timings, info=info))

    def _due_times(self) -> Iterator[float]:
        if self._times is None:
            return super()._due_times()
        times, step = self._times / (self.step.replay_speed or 1), self.step
        laps = count() if step.duration_s else [0]
        due = (lap * self._lap_s + float(time) for lap in laps for time in times)
        return takewhile(lambda time: time < (step.duration_s or np.inf), due)


def schedules(
    steps: Steps, endpoint: Endpoint, tokenizer: Tokenizer, seed: str | None, *, cache_used: bool
) -> Iterator[Schedule]:
    """One a sweep step. The same `seed` gives the same prompts. `cache_used` is as for a `Replay`."""
    dialect, workload = endpoint.dialect, steps.workload
    if workload.replay:
        for number, step in enumerate(steps):
            used = cache_used or number > 0
            replay = Replay(step, tokenizer, dialect, seed and f"{seed}-{number}", cache_used=used)
            endpoint.narrow = replay.recording.stalls
            yield Replayed(step, endpoint, replay)
    elif workload.turns:
        conversations = Conversations(workload, tokenizer, dialect, seed)
        yield from (Scripted(step, endpoint, conversations) for step in steps)
    else:
        prompts = Prompts(workload, tokenizer, dialect.api, seed)
        yield from (
            Scripted(step, endpoint, _singles(prompts, step, dialect), prompts.notes) for step in steps
        )


def scripts(workload: Workload, dialect: Dialect, tokenizer: Tokenizer, seed: str) -> Iterable[Script]:
    """Of one load, as written and with no times."""
    if workload.replay:
        return Replay(workload, tokenizer, dialect, seed, cache_used=False)
    if workload.turns:
        return Conversations(workload, tokenizer, dialect, seed)
    return _singles(Prompts(workload, tokenizer, dialect.api, seed), workload, dialect)


def _singles(prompts: Prompts, workload: Workload, dialect: Dialect) -> Iterator[Script]:
    return (single(call_for(*pair, dialect)) for pair in zip(prompts, cycle(workload.sampling)))


def due_times(workload: Workload) -> Iterator[float]:
    """From the start of the load, so that a late send does not move the next. With no rate, all are 0."""
    if workload.rate is None:
        return repeat(0.0, workload.prompts) if workload.prompts else repeat(0.0)
    times = (time / workload.rate for time in _at_unit_rate(workload))
    return takewhile(lambda time: time < (workload.duration_s or np.inf), times)


def _at_unit_rate(workload: Workload) -> Iterator[float]:
    if workload.arrivals == "constant":
        yield from range(workload.prompts) if workload.prompts else count()
        return
    shape = workload.burstiness if workload.arrivals == "gamma" else 1.0
    random = np.random.RandomState((workload.seed or 0) % 2**32)  # unlike Generator's, its series is fixed
    if workload.prompts:
        # Scaled so that the offered rate is the one asked for, however few the draws.
        gaps = random.gamma(shape, size=workload.prompts - 1)
        yield 0.0
        yield from map(float, np.cumsum(gaps) * len(gaps) / (gaps.sum() or 1))
        return
    time = 0.0
    while True:
        yield time
        time += random.gamma(shape, 1 / shape)
