"""How far two sets of answers lie apart. Equal text cannot be the test: harmless changes move it too."""

import math
import re
from collections.abc import Sequence
from enum import IntEnum
from statistics import mean
from typing import NamedTuple

from tokendyno.common.text import common_length
from tokendyno.data.answers import Noise, Replies, Reply

# Set between the harmless and the harmful changes that benchmarks/README.md lists.
WARN_DISTANCE, WRONG_DISTANCE = 0.08, 0.2
WARN_PARTING, WRONG_PARTING = 0.04, 0.1  # the rate must be above these with 99.5% confidence
_Z = 2.58
_WARN_NOISES, _WRONG_NOISES = 2, 3  # an engine that is noisy by itself gets this many times its noise
UNTHINKABLE = 3.0  # a token that became 20 times less likely did not lose a near tie
_ANOTHER_VECTOR = 0.4  # of the distance between two different texts

_WORD = re.compile(r"\w+|\S")


class Level(IntEnum):
    SAME = 0
    CHANGED = 1
    WRONG = 2


class ReplyPair(NamedTuple):
    """Two answers to one prompt, compared up to and including the first place where they differ."""

    before: Reply
    after: Reply
    shifts: list[float]  # in the log-probability of each of `before`'s tokens; empty if a side has none
    words: int  # that were compared
    parted: bool

    @property
    def of_vectors(self) -> bool:
        """Then its one shift is their distance, as a share of that between different texts."""
        return bool(self.before.vector)

    @property
    def unrelated(self) -> bool:
        """Whether no near tie can explain the difference."""
        if self.of_vectors:
            return self.parted
        if self.shifts:
            return self.parted and self.shifts[-1] >= UNTHINKABLE
        before, after = (set(_WORD.findall(reply.text)) for reply in (self.before, self.after))
        return self.parted and not before & after


class Drift:
    """Of the prompts that both sides answered. A pair counts by its numbers, or else by text."""

    def __init__(self, before: Replies, after: Replies) -> None:
        by_prompt = {reply.prompt: reply for reply in before}
        self.pairs = [_pair(by_prompt[reply.prompt], reply) for reply in after if reply.prompt in by_prompt]
        self.of_vectors = any(pair.of_vectors for pair in self.pairs)
        self._scored = [pair for pair in self.pairs if pair.shifts]
        self._by_text = [pair for pair in self.pairs if not pair.shifts]

    @property
    def distance(self) -> float:
        """The mean absolute change in log-probability, or the mean shift of the vectors."""
        return mean([shift for pair in self._scored for shift in pair.shifts] or [0])

    @property
    def noise(self) -> Noise:
        """For when nothing was changed. `parting` is the share of words at which two texts part."""
        parted, words = _partings(self.pairs)
        return Noise(distance=round(self.distance, 3), parting=round(parted / max(words, 1), 3))

    def level(self, noise: Noise, in_a_batch: Noise | None = None) -> Level:
        """What is usual `in_a_batch` widens the limits, but excuses no unrelated answers."""
        parting = _least_rate(*_partings(self._by_text))
        usual = louder(noise, in_a_batch or noise)

        def beyond(distance: float, rate: float, noises: int) -> bool:
            far = self.distance > max(distance, noises * usual.distance)
            return far or parting > max(rate, noises * usual.parting)

        # A fault may hit only some requests of a batch, which a mean would hide.
        unthinkable = sum(pair.unrelated for pair in self._scored)
        unrelated = sum(pair.unrelated for pair in self._by_text)
        partly_wrong = unthinkable >= (1 if self.of_vectors else 2) or unrelated >= max(
            4, len(self.pairs) / 2
        )
        if beyond(WRONG_DISTANCE, WRONG_PARTING, _WRONG_NOISES) or (partly_wrong and is_quiet(noise)):
            return Level.WRONG
        if beyond(WARN_DISTANCE, WARN_PARTING, _WARN_NOISES) or unthinkable or unrelated >= 3:
            return Level.CHANGED
        return Level.SAME

    @property
    def worst(self) -> ReplyPair:
        return max(self.pairs, key=lambda one: (one.parted, one.unrelated, sum(one.shifts[-1:]), -one.words))

    def __str__(self) -> str:
        if self.of_vectors:
            most = max(sum(pair.shifts) for pair in self.pairs)
            moved = f"moved by {self.distance:.1%} on average and {most:.1%} at most"
            return f"{len(self.pairs)} results {moved}, where different texts are 100% apart"
        differing = f"{sum(pair.parted for pair in self.pairs)} of {len(self.pairs)} differ"
        if not self._scored:
            return f"{differing}; by text, as there are no log-probabilities"
        return f"{differing}; log-probabilities moved by {self.distance:.2f}"


def louder(one: Noise, other: Noise) -> Noise:
    return Noise(distance=max(one.distance, other.distance), parting=max(one.parting, other.parting))


def is_quiet(noise: Noise) -> bool:
    return noise.distance <= WARN_DISTANCE and noise.parting <= WRONG_PARTING


def _pair(before: Reply, after: Reply) -> ReplyPair:
    if before.vector:
        comparable = len(before.vector) == len(after.vector) and before.spread
        shift = (
            math.dist(before.vector, after.vector) / before.spread if comparable else float(before != after)
        )
        return ReplyPair(before, after, [shift], 1, shift >= _ANOTHER_VECTOR)
    length = None  # of the text that both were asked for
    if before.extended != after.extended:
        length = len((after if before.extended else before).text)
    old, new = _WORD.findall(before.text[:length]), _WORD.findall(after.text[:length])
    same = common_length(old, new)
    parted = old != new
    shifts = _shifts(before, after) if before.is_scored and after.is_scored else []
    if parted and shifts and before.tokens[: len(after.tokens)] == after.tokens[: len(before.tokens)]:
        shifts = []  # one only stops sooner, of which log-probabilities say nothing
    return ReplyPair(before, after, shifts, same + parted, parted)


def _shifts(before: Reply, after: Reply) -> list[float]:
    same = common_length(before.tokens, after.tokens)
    shifts = [abs(before.logprobs[at] - after.logprobs[at]) for at in range(same)]
    if same == min(len(before.tokens), len(after.tokens)):
        return shifts
    likeliest = after.likeliest[same] if after.likeliest else {}
    if before.tokens[same] in likeliest:
        return [*shifts, abs(before.logprobs[same] - likeliest[before.tokens[same]])]
    # It is no likelier than any token that is listed, nor than what the chosen one leaves over.
    chosen = after.logprobs[same]
    at_most = min(chosen, *likeliest.values(), math.log(max(1 - math.exp(chosen), 1e-3)))
    return [*shifts, max(0, before.logprobs[same] - at_most)]


def _partings(pairs: Sequence[ReplyPair]) -> tuple[int, int]:
    return sum(pair.parted for pair in pairs), sum(pair.words for pair in pairs)


def _least_rate(events: int, chances: int) -> float:
    """The lower end of Wilson's interval."""
    if not chances:
        return 0
    margin = _Z * math.sqrt(events * (1 - events / chances) + _Z**2 / 4)
    return (events + _Z**2 / 2 - margin) / (chances + _Z**2)
