"""The mix. It comes in episodes, each with a width and a few features of its own.

A fault that needs three features at once is met far sooner if some episodes have little else, than if every
request draws from all of them.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from random import Random
from typing import NamedTuple

from tokendyno.measure.stress.features import SHAPES
from tokendyno.measure.stress.requests import RequestWriter, Shape
from tokendyno.measure.stress.sizing import Size
from tokendyno.measure.traffic.script import Call, Reader

_WIDTHS = (2, 3, 4, 8, 8, 16, 16, 16, 32, 64, 128, 256, 1024)
_BLOCKS = (16, 16, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192)
_USUAL_INPUT, _USUAL_OUTPUT = 512, 48
_MOST_REQUESTS = 2048  # of an episode
_MOST_OUTPUT = 4096
_FLOOD_STEPS = 5  # the most that filling the cache may take
_OVERFILL = 2


class Episode(NamedTuple):
    calls: list[Call]
    streams: int
    seconds: float  # after which no more go out
    gap_s: float = 0  # between the first requests
    pause_s: float = 0  # afterwards


class _Room(NamedTuple):
    """For one request, in tokens."""

    input: int
    output: int
    least_share: float = 0.5  # of either, that a long one takes


class Mix:
    """Each episode follows from the seed and its number alone."""

    def __init__(
        self, writer: RequestWriter, size: Size, features: Sequence[str], seed: int, step_s: float
    ) -> None:
        self._writer, self._size, self._seed, self._step_s = writer, size, seed, step_s
        self.features = [
            name for name in (*features, *SHAPES) if name != "context_limit" or size.at_the_limit
        ]
        writer.begin(f"{seed} stems")
        self._lasting_stems = [writer.stem(size.longest) for _ in range(2)]  # evicted, and then wanted again
        self._stems = self._lasting_stems

    def __iter__(self) -> Iterator[Episode]:
        """Endless. The first few make sure of what a slow engine might never get to."""
        yield from map(self.episode, range(3))
        yield self._after_cancellations()
        yield from map(self.episode, count(3))

    def _after_cancellations(self) -> Episode:
        """Every other request is broken off, and the next has an answer that is long enough to be checked."""
        random = Random(f"{self._seed} cancellations")
        self._writer.begin(f"{self._seed} cancellations")
        shares = [{"cancel": 1 - number % 2, "long_answer": 1.0} for number in range(24)]
        return Episode([self._call(random, one, _Room(64, 12)) for one in shares], 2, self._step_s)

    def episode(self, number: int) -> Episode:
        random = Random(f"{self._seed} {number}")
        self._writer.begin(f"{self._seed} {number}")
        self._stems = [*self._lasting_stems, self._writer.stem(self._size.longest)]
        chosen = {name: random.choice((0.15, 0.4, 0.8)) for name in self.features if random.random() < 0.35}
        streams = min(random.choice(_WIDTHS), self._size.streams)
        if number == 0:
            return self._usual(random, dict.fromkeys(self.features, 0.15), min(16, self._size.streams))
        if number == 1:
            return self._flood(random, {"block_border": 0.4}, _FLOOD_STEPS) or self._usual(
                random, {"long_prompt": 1}, streams
            )
        if number == 2:
            chosen = {"long_answer": 0.7, "shared_prefix": 0.3, "cancel": 0.2, "stall": 0.4, "logprobs": 0.6}
            chosen = {name: share for name, share in chosen.items() if name in self.features}
            return self._usual(random, chosen, min(8, self._size.streams))
        # Most are short, so that there is time for many.
        scale = random.choice((1, 0.5, 0.25, 0.25, 0.12, 0.12))
        is_quick = self._size.cache or self._size.streams >= 64  # or even the least flood would take long
        flood = self._flood(random, chosen, scale / 2) if is_quick and random.random() < 0.25 else None
        pause_s = self._step_s if number == 6 else random.choice((0, 0, 0.005, 0.03)) * self._step_s
        return (flood or self._usual(random, chosen, streams, scale))._replace(pause_s=pause_s)

    def to_repeat(self) -> list[Call]:
        """Short requests that have every feature often, since a leak may need one."""
        random = Random(f"{self._seed} repeated")
        self._writer.begin(f"{self._seed} repeated")
        brief = [name for name in self.features if name not in SHAPES or name in ("cancel", "shared_prefix")]
        room = _Room(min(self._room(32).input, 128), 4)
        return [self._call(random, dict.fromkeys(brief, 0.3), room) for _ in range(16)]

    def _room(self, streams: int, scale: float = 1) -> _Room:
        """So that all the open requests together take about so many steps."""
        size, each_s = self._size, scale * self._step_s / streams
        output = min(size.writing * scale * self._step_s, size.writing_in_a_batch * each_s, _MOST_OUTPUT)
        return _Room(max(16, min(size.longest, int(size.reading * each_s))), max(4, int(output)))

    def _usual(self, random: Random, shares: dict[str, float], streams: int, scale: float = 1) -> Episode:
        size, room, calls = self._size, self._room(streams, scale), list[Call]()
        seconds = scale * self._step_s
        if "context_limit" in shares:  # those take their time, however many there are
            at_once = max(1, size.reading * seconds / size.longest)
            shares = shares | {"context_limit": min(shares["context_limit"], at_once / streams)}
        work_s = 0.0
        while len(calls) < streams or (work_s < seconds / 2 and len(calls) < _MOST_REQUESTS):
            calls.append(self._call(random, shares, room))
            work_s += (
                calls[-1].input_tokens / size.reading + calls[-1].output_tokens / size.writing_in_a_batch
            )
        gap_s = random.choice((0, 0, 0.1, 0.3)) * seconds / len(calls)
        return Episode(calls, streams, max(seconds, self._step_s / 2), gap_s)

    def _flood(self, random: Random, shares: dict[str, float], steps: float) -> Episode | None:
        """More at once than the cache holds, with answers that go on growing once it is full."""
        size = self._size
        cache = size.cache or size.reading * min(steps, 1) * self._step_s / _OVERFILL  # or what time allows
        if cache / max(size.reading, size.best_reading) > steps * self._step_s:
            return None
        seconds = max(min(steps, 1) * self._step_s, cache / size.reading)
        length = int(min(size.longest, max(64, cache / 4)))
        streams = min(max(4, math.ceil(_OVERFILL * cache / length)), size.most_streams)
        in_time = min(size.writing * seconds / 2, size.writing_in_a_batch * seconds / streams)
        output = max(8, int(min(length / 2, in_time)))
        room = _Room(length - output, output, least_share=0.9)
        shares = shares | {"long_prompt": 1, "long_answer": 1, "context_limit": 0}
        return Episode(
            [self._call(random, shares, room) for _ in range(streams)], streams, max(seconds, self._step_s)
        )

    def _call(self, random: Random, shares: dict[str, float], room: _Room) -> Call:
        drawn = [name for name, share in shares.items() if random.random() < share]
        features = [name for name in drawn if self._writer.added_to([name]) < self._size.longest - 16]
        input_tokens, output_tokens = self._lengths(random, features, room)
        shape = Shape(input_tokens, output_tokens, reader=self._reader(random, features, output_tokens))
        if "shared_prefix" in features:
            shared = random.choice((input_tokens, _at_a_border(random, input_tokens, (0,))))
            shape = shape._replace(stem=random.choice(self._stems), shared_tokens=shared)
        return self._writer.call(random, shape, features)

    def _lengths(self, random: Random, features: Sequence[str], room: _Room) -> tuple[int, int]:
        longest, added = self._size.longest, self._writer.added_to(features)
        output = _between(random, 1, min(_USUAL_OUTPUT, room.output))
        if "long_answer" in features:
            output = random.randint(int(room.least_share * room.output), room.output)
        output = max(1, min(output, longest - added - 32, longest * 3 // 4))
        prompt = added + _between(random, random.choice((1, 24, 24)), min(_USUAL_INPUT, room.input))
        if "long_prompt" in features:
            prompt = random.randint(int(room.least_share * room.input), room.input)
        prompt = max(1, min(prompt, longest - output))
        if "context_limit" in features:
            return longest - max(2, output), max(2, output)  # as when it was tried
        if "block_border" in features and random.random() < 0.7:
            prompt = _at_a_border(random, prompt, (-1, 0, 0, 1))
        elif "block_border" in features:
            prompt = max(1, _at_a_border(random, prompt + output, (-1, 0, 0, 1)) - output)
        return prompt, output

    def _reader(self, random: Random, features: Sequence[str], output_tokens: int) -> Reader | None:
        answer_s = min(output_tokens / self._size.writing, self._step_s)  # so that the buffers fill
        stall_s = round(random.uniform(0.3, 1.2) * answer_s, 3) if "stall" in features else 0
        if "cancel" not in features:
            return Reader(stall_s=stall_s) if stall_s else None
        stages = [
            Reader(cancel_s=0.01, unsent_bytes=random.randint(1, 20)),
            Reader(cancel_s=random.uniform(0, 0.03)),
            Reader(cancel_s=random.uniform(0, 0.03)),
            Reader(cancel_s=_between(random, 1, int(250 * self._step_s)) / 1e3),  # queued, or being read
            Reader(cancel_s=_between(random, 1, int(250 * self._step_s)) / 1e3),
        ]
        if "unstreamed" not in features:
            tokens = (
                1,
                random.randint(1, output_tokens),
                random.randint(1, output_tokens),
                output_tokens - 1,
            )
            stages += [Reader(cancel_tokens=max(1, count)) for count in tokens]
        return random.choice(stages)._replace(stall_s=stall_s)


def _between(random: Random, least: int, most: int) -> int:
    """Each order of magnitude is as likely."""
    most = max(1, most)
    return round(math.exp(random.uniform(math.log(min(least, most)), math.log(most))))


def _at_a_border(random: Random, tokens: int, offsets: Sequence[int]) -> int:
    """Near the end of a block, and no longer than `tokens`."""
    blocks = [block for block in _BLOCKS if block < tokens]
    if not blocks:
        return tokens
    block = random.choice(blocks)
    count = random.choice((1, (tokens - 1) // block, (tokens - 1) // block))
    return block * count + random.choice(offsets)
