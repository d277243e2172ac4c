"""The raw result of one load: timestamps and counts, from which every metric is derived later."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokendyno.data.base import IfSet, Spec
from tokendyno.data.workload import POOLING, Api

Times = NDArray[np.float64]
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]
# What each request gets where a stored record lacks the array. Every array that is added goes here.
OPTIONAL_ARRAYS = {
    "due": np.nan,
    "input_tokens": -1,
    "cached_tokens": -1,
    "turn": 0,
    "hidden_tokens": 0,
    "later_choices": None,  # it is not by request, and so stays empty
}


class ClientLag(Spec):
    """How far the load generator itself fell behind."""

    lag_ms: float = 0  # how long a chunk waited to be read, on average
    held_ms: float = 0  # 1% of the chunks were read after a hold-up of this length or more
    late_ms: float = 0  # how long a due request waited with a connection at hand, on average
    cores: float = 0
    # How late the times of first and of last chunks are, on average. They are noted before they are read.
    first_ms: float | None = None
    last_ms: float | None = None


class ErrorKind(Spec):
    """Why a request failed, for code to act on. The message is only for people."""

    kind: str = "stream"  # a bad or broken stream; or "connect", "http", "timeout", "stopped"
    status: int | None = None  # of an "http" error

    @property
    def of_the_form(self) -> bool:
        """The server does not know the path or a field, as opposed to taking the request and breaking."""
        return self.status in (400, 404, 405, 415, 422, 501)

    @property
    def broke(self) -> bool:
        """The server took the request and failed at it, as opposed to refusing it or shedding load."""
        return self.kind == "stream" or self.status in (500, 502)


class Validity(Spec):
    """Of the successful requests that had a schema or tools."""

    valid: int = 0
    invalid: dict[str, int] = {}  # by reason, like the next
    unjudged: dict[str, int] = {}


class LoadInfo(Spec):
    started_at: float  # Unix time of second 0
    concurrency: int | None = None
    rate: float | None = None  # of a replay at its own times, the mean
    errors: dict[int, str] = {}  # by request, like the next
    error_kinds: dict[int, ErrorKind] = {}
    # "no_progress", "deadline", "aborted", "failing" or "refused"; None if it ran out
    stopped: str | None = None
    api: Api = "completions"
    optional_fields: tuple[str, ...] = ()  # as in `Dialect`
    suspended_s: float = 0  # the longest that the client did not run at all, if over a second
    estimated: int = 0  # successful requests with no count from the server: their chunks are counted instead
    degenerate: int = 0  # successful requests whose text is blank, all symbols or one token repeated
    looping: int = 0  # further ones that repeat two or three tokens, as healthy models do after random words
    stuck: int | None = None  # successful requests with a stretch anywhere that is a loop or all symbols
    stuck_alike: int | None = None  # the most of those that have the same loop
    degenerate_example: str = ""
    token_length: float | None = None  # characters of text for each counted token: the mean over requests
    token_length_sd: float = 0
    resent: int = 0  # requests that met a connection which the server had closed without reading them
    client: ClientLag = ClientLag()
    draft_tokens: int = 0  # this and the next are sums over the requests that told them
    accepted_draft_tokens: int = 0
    recorded_text: bool = False  # prompts came with parts that we cannot count, and answers may stop early
    not_as_written: tuple[str, ...] = ()  # how the requests differ from their file
    validity: Validity | None = None  # None unless an answer had a schema or tools to meet
    # Only a search for capacity has these two. It overloads the engine on purpose.
    turned_away: IfSet[tuple[int, ...]] = ()  # failed requests that were shed or took too long
    cut_short: IfSet[bool] = False  # it sent no more, since it could no longer be good

    @property
    def pools(self) -> bool:
        return self.api in POOLING

    @property
    def faults(self) -> dict[int, str]:
        """The errors that count against the engine."""
        excused = set(self.turned_away)
        return {request: error for request, error in self.errors.items() if request not in excused}


class GivenAnswer(NamedTuple):
    """A greedy answer, with all that it takes to ask for it again."""

    name: str
    path: str
    body: dict[str, Any]
    chunks: tuple[str, ...]
    tokens: int  # as the server counted them, or 0
    stopped: bool  # the model ended it
    odd_at: int | None = None  # the character at which it leaves its known course; then only that is checked


@dataclass(frozen=True)
class Timings:
    """One entry a request, in seconds from the start of the load. NaN and -1 mean absent."""

    info: LoadInfo
    due: Times
    sent: Times
    first: Times
    last: Times
    ok: Flags
    asked_input: Counts
    asked_output: Counts  # 0 where a recorded request sets no limit
    input_tokens: Counts  # the server's counts
    output_tokens: Counts
    cached_tokens: Counts
    chunk_times: Times  # of all token-bearing chunks; request i has [chunk_offsets[i], chunk_offsets[i + 1])
    chunk_offsets: Counts
    turn: Counts  # within its conversation, from 0
    hidden_tokens: Counts  # of the output tokens: reasoning that was counted, but not streamed as it was made
    # A request's chunks are grouped by choice. These are the places where its second and later ones begin.
    later_choices: Counts
    answers: tuple[GivenAnswer, ...] = ()  # a few to check afterwards; never stored


def completed_in(loads: Iterable[Timings]) -> int:
    return sum(int(load.ok.sum()) for load in loads)


def failed_in(loads: Iterable[Timings]) -> int:
    return sum(int((~load.ok).sum()) - len(load.info.turned_away) for load in loads)


def commonest_error(loads: Iterable[Timings]) -> str | None:
    errors = Counter(error for load in loads for error in load.info.faults.values())
    return errors.most_common(1)[0][0] if errors else None
