"""A few greedy answers of a load, kept in bounded memory to be checked once it is over."""

from random import Random
from typing import Generic, TypeVar

from tokendyno.common.text import encodable
from tokendyno.data.timings import GivenAnswer
from tokendyno.measure.load.stream import Stream
from tokendyno.measure.traffic.greedy import limit_of
from tokendyno.measure.traffic.script import Body, choices_in

Kept = TypeVar("Kept")


def answers_in(name: str, path: str, body: Body, stream: Stream) -> list[GivenAnswer]:
    """One for each choice that has text."""
    answers, several = [], choices_in(body)
    for choice in stream.choices:
        tokens = max(0, stream.output_tokens) if several == 1 else 0
        if several > 1 and choice.ending == "length":
            tokens = limit_of(body)
        if stream.cancelled or choice.thoughts:  # its count does not tell whether the text is all of it
            tokens = 0
        stopped = choice.ending == "stop" and not body.get("stop")
        if chunks := tuple(map(encodable, choice.texts)):
            answers.append(GivenAnswer(name, path, body, chunks, tokens, stopped))
    return answers


class Reservoir(Generic[Kept]):
    """Every answer that is offered has the same chance to be among those that are kept."""

    def __init__(self, size: int) -> None:
        self.answers: list[Kept] = []
        self._size, self._offered, self._random = size, 0, Random(0)

    def offer(self, answer: Kept) -> None:
        self._offered += 1
        place = self._random.randrange(self._offered)
        if len(self.answers) < self._size:
            self.answers.insert(place, answer)
        elif place < self._size:
            self.answers[place] = answer
