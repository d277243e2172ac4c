"""Looks at what a long load leaves behind: a leak, a slower engine, requests that never end.

A cache grows with new requests just as a leak does, and may take hours to fill. So a leak is sought while the
same few requests are sent over and over, by which no cache grows.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice
from time import perf_counter

import psutil

from tokendyno.common.text import encodable
from tokendyno.data.aftermath import FEWEST_READINGS, Aftermath, Growth, Resource
from tokendyno.data.launch import Dialect
from tokendyno.data.workload import Sampling, Workload
from tokendyno.launch.accelerators import ACCELERATORS
from tokendyno.launch.runtimes.base import Server
from tokendyno.measure.caller import Caller
from tokendyno.measure.monitor.sampler import watch_any_engine
from tokendyno.measure.monitor.usage import family_of, seconds_of_others
from tokendyno.measure.traffic.greedy import limit_of, with_limit
from tokendyno.measure.traffic.prompts import Prompt, call_for
from tokendyno.measure.traffic.script import Call, choices_in, inputs_in, with_inputs
from tokendyno.measure.traffic.words import Writer

_STREAMS = 4
_PACE_TOKENS, _PACE_WAVES = 8, 5
_RECOVERY_S = 20  # for which a slower engine is tried again
_LATE_GAUGES_S = 45  # SGLang sets its gauges only every 30 s once it is idle
_IDLE_GAUGES = {"running": 0, "waiting": 0, "kv_used": 0.005}  # what each may have risen by
_MOST_S = 30  # for a first look
_ROUNDS = 16  # in the time for a first look
_CONFIRMING_S = 90
_OTHER_CORES = 0.3  # more than before, which others may have used while the engine was timed

Key = tuple[Resource, str]


def share_for_leaks(workload: Workload) -> float:
    """In seconds."""
    return min((workload.duration_s or 0) / 10, _MOST_S)


def shortened(call: Call) -> Call:
    """A leak is counted by the request, so the more of them the better."""
    if inputs := inputs_in(call.body):
        # An engine also cuts a large batch into steps of ever new shapes, and may keep kernels for each.
        return call._replace(body=with_inputs(call.body, inputs[:_STREAMS]))
    tokens = min(limit_of(call.body) or _PACE_TOKENS, _PACE_TOKENS)
    return call._replace(body=with_limit(call.body, tokens), output_tokens=tokens * choices_in(call.body))


class AftermathWatch:
    """Make it before the load, while the engine is warm and idle."""

    def __init__(self, caller: Caller, server: Server, dialect: Dialect, seconds: float) -> None:
        """`seconds` are for the first look for a leak. Only a doubt takes longer."""
        self._caller, self._server, self._dialect, self._seconds = caller, server, dialect, seconds
        self._writer = Writer(caller.client.tokenizer)
        self._idle_gauges = self._gauges()
        before_ms, self._others_before = self._pace()
        self.found = Aftermath(before_ms=before_ms)

    def seek_leaks(self, calls: Sequence[Call]) -> None:
        if not self._amounts():
            self.found = self.found.replace(unwatched="the engine's processes are not on this host")
            return
        warming = self._caller.send(calls, _STREAMS)
        seen = [exchange.call for exchange in warming if not exchange.stream.error] or calls
        began = perf_counter()
        first = self._watch(self._rounds(seen, _STREAMS), self._seconds * 2 / 3, lambda _: False)
        in_time = self.found.repeated * _CONFIRMING_S / (perf_counter() - began)
        suspects = {(one.resource, one.owner) for one in first if one.could_show_in(in_time)}
        if not suspects:
            return

        def is_settled(growths: Sequence[Growth]) -> bool:
            own = [one for one in growths if (one.resource, one.owner) in suspects]
            enough = all(len(one.readings) >= 2 * FEWEST_READINGS for one in own)
            return enough and (any(one.is_a_leak for one in own) or not any(one.is_suspect for one in own))

        # Requests that meet make batches of ever new shapes, and an engine may keep kernels for each.
        streams = 1 if any("memory" in resource for resource, _ in suspects) else _STREAMS
        self._caller.send(seen, streams)
        further = self._watch(self._rounds(seen, streams), _CONFIRMING_S, is_settled)
        steady = [one for one in further if (one.resource, one.owner) in suspects and one.is_steady]
        self.found = self.found.replace(growths=steady)

    def time_again(self) -> None:
        """Cancelled requests may keep it busy for a while, so only its best counts."""
        until = perf_counter() + _RECOVERY_S
        while True:
            after_ms, others = self._pace()
            if not after_ms:
                return
            best_ms = min(after_ms, self.found.after_ms or after_ms)
            self.found = self.found.replace(after_ms=best_ms)
            if not self.found.is_slower:
                return
            if others > self._others_before + _OTHER_CORES:
                self.found = self.found.replace(slower_excuse="other programs kept the host busy meanwhile")
            if self._server.launched_at is None:
                self.found = self.found.replace(slower_excuse="others may be using this server")
            if perf_counter() > until:
                return
            time.sleep(1)

    def await_idle(self) -> None:
        """Others may be using a server that we did not start."""
        began = perf_counter()
        while self._server.launched_at is not None and (busy := self._busy_gauges()):
            if (waited_s := perf_counter() - began) > _LATE_GAUGES_S:
                self.found = self.found.replace(still_busy=busy, waited_s=round(waited_s))
                return
            time.sleep(0.25)

    def _busy_gauges(self) -> dict[str, float]:
        before, now = self._idle_gauges, self._gauges()
        known = before.keys() & now.keys()
        return {name: now[name] for name in sorted(known) if now[name] > before[name] + _IDLE_GAUGES[name]}

    def _gauges(self) -> dict[str, float]:
        watch = watch_any_engine(self._server.url, self._caller.client.headers)
        watch.read(first=False, last=False)
        return next((sample.gauges for sample in watch.samples()), {})

    def _pace(self) -> tuple[float | None, float]:
        """The best time of a few waves of short requests, and the cores that others used meanwhile."""
        began, others_s, times = perf_counter(), self._seconds_of_others(), []
        for wave in range(_PACE_WAVES):
            prompts = [Prompt(self._writer.write(8), 8, _PACE_TOKENS) for _ in range(_STREAMS)]
            sent = self._caller.send([call_for(one, Sampling(), self._dialect) for one in prompts], _STREAMS)
            if all(one.served and one.output_tokens > one.call.output_tokens / 2 for one in sent):
                times.append(1e3 * (max(one.ended for one in sent) - sent[0].sent))
            if wave and perf_counter() > began + self._seconds / 8:
                break
        cores = (self._seconds_of_others() - others_s) / max(perf_counter() - began, 0.2)
        return round(min(times), 1) if times else None, cores

    def _seconds_of_others(self) -> float:
        if not self._server.pid:
            return 0
        return seconds_of_others([os.getpid(), *(process.pid for process in family_of(self._server.pid))])

    def _rounds(self, calls: Sequence[Call], streams: int) -> Iterator[dict[Key, int]]:
        """Endless. Each gives the amounts at rest after it."""
        endless, size = cycle(calls), _STREAMS
        while True:
            began = perf_counter()
            self._caller.send(list(islice(endless, size)), streams)
            self.found = self.found.replace(repeated=self.found.repeated + size)
            pace = size / (perf_counter() - began)
            size = max(_STREAMS, min(2 * size, int(pace * self._seconds / 2 / _ROUNDS)))
            yield self._amounts()

    def _watch(
        self, rounds: Iterator[dict[Key, int]], seconds: float, is_settled: Callable[[list[Growth]], bool]
    ) -> list[Growth]:
        until, growths = perf_counter() + seconds, []
        readings: dict[Key, list[tuple[int, int]]] = defaultdict(list)
        for number, amounts in enumerate(rounds, 1):
            for key, amount in amounts.items():
                readings[key].append((self.found.repeated, amount))
            growths = [Growth(resource=key[0], owner=key[1], readings=readings[key]) for key in amounts]
            if number >= _STREAMS and (perf_counter() > until or is_settled(growths)):
                break
        return growths

    def _amounts(self) -> dict[Key, int]:
        amounts: dict[Key, int] = {}
        for process in family_of(self._server.pid) if self._server.pid else ():
            with suppress(psutil.Error, OSError), process.oneshot():
                owner = f"process {encodable(process.name())} ({process.pid})"
                amounts["host memory", owner] = process.memory_info().rss
                amounts["threads", owner] = process.num_threads()
                amounts["open files", owner] = process.num_fds()  # last: another user's cannot be counted
        accelerator = ACCELERATORS[self._caller.client.target.hardware.accelerator]
        for sample in accelerator.sample(self._server.watched_devices):
            if sample.memory_bytes is not None:
                amounts["device memory", f"device {sample.device}"] = sample.memory_bytes
        return amounts
