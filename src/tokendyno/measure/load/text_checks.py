"""Whether a load's answers look like language."""

import re
from array import array
from collections import Counter

import numpy as np

from tokendyno.common.text import encodable
from tokendyno.data.timings import LoadInfo
from tokendyno.measure.load.stream import Stream

_SHORTEST_JUDGED = 16  # a few tokens may well be all punctuation
_LONGEST_LOOP = 3  # tokens
_STRETCH, _LONGEST_PERIOD = 96, 32  # characters, since the same text may come in any chunks
_ALPHANUMERIC = re.compile(r"[^\W_]")


class TextChecks:
    def __init__(self) -> None:
        self._degenerate = self._looping = 0
        self._example = ""
        self._stuck: Counter[str] = Counter()  # answers, by what they were stuck on
        self._token_lengths = array("f")

    def add(self, stream: Stream) -> None:
        """A request counts as its worst choice."""
        answers, tokens = [choice.texts for choice in stream.choices], stream.output_tokens
        whole = ["".join(texts) for texts in answers]
        if tokens:
            self._token_lengths.append(sum(map(len, whole)) / tokens)
        if stuck_on := next(filter(None, map(_stuck_on, whole)), None):
            self._stuck[stuck_on] += 1
        long_enough = tokens - stream.hidden_tokens >= _SHORTEST_JUDGED * len(answers)
        if long_enough and (degenerate := list(filter(_degenerate, answers))):
            self._degenerate += 1
            self._example = self._example or "".join(degenerate[0][:40])[:40]
        elif any(map(_looping, answers)):
            self._looping += 1

    def added_to(self, info: LoadInfo) -> LoadInfo:
        info = info.replace(
            degenerate=self._degenerate,
            degenerate_example=encodable(self._example),
            looping=self._looping,
            stuck=self._stuck.total(),
            stuck_alike=max(self._stuck.values(), default=0),
        )
        if not self._token_lengths:
            return info
        lengths = np.asarray(self._token_lengths)
        return info.replace(token_length=float(lengths.mean()), token_length_sd=float(lengths.std()))


def _stuck_on(text: str) -> str | None:
    """A name for the last stretch that is a loop or all symbols, the same wherever in the loop it begins."""
    for end in range(len(text), _STRETCH - 1, -_STRETCH):
        stretch = text[end - _STRETCH : end]
        if not _ALPHANUMERIC.search(stretch):
            return "symbols"
        period = stretch.find(stretch[:-_LONGEST_PERIOD], 1)
        if period > 0:
            return "".join(sorted(stretch[:period]))
    return None


def _looping(texts: list[str]) -> bool:
    begins_so = len(texts) >= _SHORTEST_JUDGED and len(set(texts[1:_SHORTEST_JUDGED])) <= _LONGEST_LOOP
    return begins_so and len(set(texts[1:])) <= _LONGEST_LOOP


def _degenerate(texts: list[str]) -> bool:
    repeated = len(texts) >= _SHORTEST_JUDGED and texts[1:-1] == texts[2:]
    return repeated or not any(character.isalnum() for text in texts for character in text)
