"""Reads every answer of a stress load, and chooses those that the idle engine has time to be asked about."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest

from tokendyno.common.secrets import scrub
from tokendyno.data.answers import Answers
from tokendyno.data.timings import GivenAnswer
from tokendyno.measure.answers.depth import Depth
from tokendyno.measure.caller import Exchange
from tokendyno.measure.load.kept_answers import Reservoir, answers_in
from tokendyno.measure.traffic.greedy import is_checkable

_RUN = 5  # words of a list in a row, which no chance brings into another answer
_SHORTEST = 4  # tokens
_LONG = 64
_ON_COURSE = 2  # words
_KEPT = 100  # of each kind
_MOST_FOREIGN = 20
_Kept = Reservoir[GivenAnswer]


class TextResults:
    """Where an answer leaves its known course, the model may be at fault, or the engine."""

    def __init__(self, depth: Depth) -> None:
        self._depth = depth
        self._owners: dict[tuple[str, ...], int] = {}  # of each run of words, the line that sent it
        self._odd_later, self._odd_at_once = _Kept(_KEPT), _Kept(_KEPT)
        self._long, self._short = _Kept(_KEPT), _Kept(_KEPT)
        self._foreign: list[str] = []

    def read(self, exchanges: Sequence[Exchange], streams: int) -> None:
        for one in exchanges:
            self._owners |= dict.fromkeys(_runs(one.call.words), one.line)
        for one in exchanges:
            call = one.call
            name = f"line {one.line}" + (f" ({', '.join(call.features)})" if call.features else "")
            for answer in () if one.stream.error else answers_in(name, call.path, call.body, one.stream):
                self._seek_foreign(one, answer)
                if is_checkable(call.body):
                    self._keep(answer, call.expected)

    def _keep(self, answer: GivenAnswer, expected: Sequence[str]) -> None:
        text = "".join(answer.chunks)
        odd_at = _leaves_its_course(text, expected)
        if odd_at is None and answer.stopped and answer.body.get("ignore_eos"):
            odd_at = len(text)
        if odd_at is not None:
            was_on_course = len(text[:odd_at].split()) >= _ON_COURSE
            (self._odd_later if was_on_course else self._odd_at_once).offer(answer._replace(odd_at=odd_at))
        if len(answer.chunks) >= _SHORTEST:
            (self._long if len(answer.chunks) >= _LONG else self._short).offer(answer)

    def _seek_foreign(self, exchange: Exchange, answer: GivenAnswer) -> None:
        runs = _runs(re.findall(r"\w+", "".join(answer.chunks)))
        run = next((run for run in runs if self._owners.get(run, exchange.line) != exchange.line), None)
        if run and len(self._foreign) < _MOST_FOREIGN and " ".join(run) not in str(exchange.call.body):
            said, owner = scrub(" ".join(run)), self._owners[run]
            self._foreign.append(f"the answer of {answer.name} has '{said}', which only line {owner} sent")

    def ask_again(self, seconds: float) -> None:
        odd = _in_turns(self._odd_later, self._odd_at_once)
        self._depth.follow(_in_turns(self._short, self._long), seconds, odd)

    @property
    def answers(self) -> Answers:
        return self._depth.answers.replace(foreign=self._foreign)


def _in_turns(one: _Kept, other: _Kept) -> list[GivenAnswer]:
    return list(filter(None, chain.from_iterable(zip_longest(one.answers, other.answers))))


def _leaves_its_course(text: str, expected: Sequence[str]) -> int | None:
    for word, wanted in zip(re.finditer(r"\S+", text), expected, strict=False):
        is_cut_off = word.end() == len(text) and wanted.startswith(word[0])
        if word[0] != wanted and not is_cut_off:
            return word.start()
    return None


def _runs(words: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(words[at : at + _RUN]) for at in range(len(words) - _RUN + 1)]
