"""One log holds all ranks of an engine. The lines of all but the first are marked."""

import re
from collections.abc import Iterable, Iterator

_PREFIX = re.compile(r"\[node rank (\d+)\] ")  # not torch's own `[rank1]:`, which counts devices


def rank_prefix(rank: int) -> str:
    return f"[node rank {rank}] " if rank else ""


def lines_of_rank(lines: Iterable[str], rank: int) -> Iterator[str]:
    for line in lines:
        marked = _PREFIX.match(line)
        if (int(marked[1]) if marked else 0) == rank:
            yield line[marked.end() :] if marked else line
