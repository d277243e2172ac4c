"""One log holds all ranks of an engine. The lines of all but the first are marked."""

import re
from collections.abc import Iterable, Iterator, Sequence

from tokendyno.data.evidence import Crash

_PREFIX = re.compile(r"\[node rank (\d+)\] ")  # not torch's own `[rank1]:`, which counts devices
_LOST_A_PEER = re.compile(
    r"Connection (?:reset|closed) by peer|remote (?:worker hanging|process exited)|ncclRemoteError"
    r"|collective operation timeout|RPC call to \w+ timed out"
)


def rank_prefix(rank: int) -> str:
    return f"[node rank {rank}] " if rank else ""


def lines_of_rank(lines: Iterable[str], rank: int) -> Iterator[str]:
    for line in lines:
        marked = _PREFIX.match(line)
        if (int(marked[1]) if marked else 0) == rank:
            yield line[marked.end() :] if marked else line


def rank_at_fault(logged: Sequence[Crash | None], first_to_end: int | None) -> int | None:
    """`logged` is what each rank's lines show. One that has only lost a peer may be the quickest to exit."""
    lost_a_peer = [bool(crash and _LOST_A_PEER.search(crash.line)) for crash in logged]
    if first_to_end is not None and not lost_a_peer[first_to_end]:
        return first_to_end
    causes = (rank for rank, crash in enumerate(logged) if crash and not lost_a_peer[rank])
    return next(causes, first_to_end)
