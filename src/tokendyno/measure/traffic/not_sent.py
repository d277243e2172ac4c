"""Counts what a file holds and no request carries, so that it can be named."""

from collections import Counter
from collections.abc import Mapping

from tokendyno.common.text import encodable

_MOST_KINDS = 20  # a file may have other keys on every line


class NotSent:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, counts: Mapping[str, int]) -> None:
        for what, count in counts.items():
            has_room = what in self._counts or len(self._counts) < _MOST_KINDS
            self._counts[what if has_room else "something else"] += count

    @property
    def notes(self) -> tuple[str, ...]:
        kinds = ", ".join(f"{what} ({count:,} x)" for what, count in self._counts.most_common())
        return (encodable(f"not sent: {kinds}"),) if kinds else ()
