"""Reads every answer of a stress load, and chooses those that the idle engine has time to be asked about."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest

from tokendyno.common.secrets import scrub
from tokendyno.data.timings import GivenAnswer
from tokendyno.measure.caller import Exchange
from tokendyno.measure.load.kept_answers import Reservoir, answers_in
from tokendyno.measure.traffic.greedy import is_greedy

_RUN = 5  # words of a list in a row, which no chance brings into another answer
_SHORTEST = 4  # tokens
_LONG = 64
_KEPT = 100  # of each kind
_MOST_FOREIGN = 20


class Suspects:
    """A trained model repeats its prompt's word list for ever, so an answer with other words stands out."""

    def __init__(self) -> None:
        self._owners: dict[tuple[str, ...], int] = {}  # of each run of words, the line that sent it
        self._astray, self._long, self._others = Reservoir(_KEPT), Reservoir(_KEPT), Reservoir(_KEPT)
        self.foreign: list[str] = []

    def read(self, exchanges: Sequence[Exchange]) -> None:
        for one in exchanges:
            self._owners |= dict.fromkeys(_runs(one.call.words), one.line)
        for one in exchanges:
            call = one.call
            # Without a stream, a chat's text may come stripped, and could not be set against a streamed one.
            checkable = is_greedy(call.body) and not (
                "unstreamed" in call.features and "messages" in call.body
            )
            name = f"line {one.line}" + (f" ({', '.join(call.features)})" if call.features else "")
            for answer in () if one.stream.error else answers_in(name, call.path, call.body, one.stream):
                words = re.findall(r"\w+", "".join(answer.chunks))
                self._seek_foreign(one, name, words)
                if checkable and max(len(answer.chunks), len(words)) >= _SHORTEST:
                    self._kind_of(one, answer, words).offer(answer)
                elif checkable and answer.stopped and call.body.get("ignore_eos"):
                    self._astray.offer(answer)

    def _kind_of(self, exchange: Exchange, answer: GivenAnswer, words: Sequence[str]) -> Reservoir:
        own = exchange.call.words
        if own and "messages" not in answer.body:
            strays = sum(word not in own for word in words[:-1])  # the last may be cut off
            has_lost_its_words = len(words) < len(answer.chunks) / 4
            if strays >= 3 or has_lost_its_words or answer.stopped:
                return self._astray
        return self._long if len(answer.chunks) >= _LONG else self._others

    def _seek_foreign(self, exchange: Exchange, name: str, words: Sequence[str]) -> None:
        others = (run for run in _runs(words) if self._owners.get(run, exchange.line) != exchange.line)
        run = next(others, None)
        if run and len(self.foreign) < _MOST_FOREIGN and " ".join(run) not in str(exchange.call.body):
            said = scrub(" ".join(run))
            self.foreign.append(
                f"the answer of {name} has '{said}', which only line {self._owners[run]} sent"
            )

    def in_order(self) -> list[GivenAnswer]:
        """Half of the time goes to those that went astray."""
        astray = self._astray.answers
        turns = zip_longest(astray[::2], self._long.answers, astray[1::2], self._others.answers)
        return [answer for answer in chain.from_iterable(turns) if answer]


def _runs(words: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(words[at : at + _RUN]) for at in range(len(words) - _RUN + 1)]
