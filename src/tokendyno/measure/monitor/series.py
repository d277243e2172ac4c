"""Samples over time, in bounded memory however long a soak lasts."""

from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
LONGEST = 512


class Series(Generic[Item]):
    """Halves its resolution whenever it is full. The first sample and the newest are kept."""

    def __init__(self, merge: Callable[[Item, Item], Item] = lambda earlier, later: later) -> None:
        self.items: list[Item] = []
        self._merge = merge
        self._per_item = 1
        self._in_last = 1

    def add(self, item: Item) -> None:
        if self._in_last < self._per_item:
            self.items[-1] = self._merge(self.items[-1], item)
            self._in_last += 1
            return
        if len(self.items) > LONGEST:
            self.items = [self.items[0], *map(self._merge, self.items[1::2], self.items[2::2])]
            self._per_item *= 2
        self.items.append(item)
        self._in_last = 1
