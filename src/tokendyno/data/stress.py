"""What a stress load reached, and what went wrong in it."""

import re
from typing import Literal

from tokendyno.data.base import Spec

# A "fault" is red. The engine turned the others away in a way that it documents, under load or even alone.
ErrorClass = Literal["fault", "shed", "refused"]
_CARRIER = re.compile(r"^(?:HTTP \d+|error event): ")  # which depends on whether the stream had begun
_VARYING = re.compile(r"(?<!^HTTP )\b[\w-]*\d[\w-]*|(?<=at pos ).*")


def gist_of(message: str) -> str:
    """What tells one error from another: not numbers and ids, nor the answer that llama.cpp quotes."""
    return _VARYING.sub("N", _CARRIER.sub("", message))


class RequestError(Spec):
    """All the requests that failed with one message, its numbers aside."""

    kind: ErrorClass
    message: str
    count: int = 1
    first_s: float  # from the start of the load
    features: tuple[str, ...] = ()  # that every one of them had
    shows_in_a_replay: bool = True  # or else only the stress load checks for it

    @property
    def gist(self) -> str:
        return gist_of(self.message)

    def __str__(self) -> str:
        shared = f" (all with {', '.join(self.features)})" if self.features and self.count > 2 else ""
        return f"{self.count:,} x {self.message}{shared}"


class OpenRequest(Spec):
    line: int  # in the file of what was sent, from 1
    sent_s: float
    input_tokens: int
    output_tokens: int  # that had come
    features: tuple[str, ...] = ()


class Stress(Spec):
    seed: int
    features: tuple[str, ...] = ()  # that the engine took when asked for each alone
    left_out: dict[str, str] = {}  # the other features, and why
    context_tokens: int | None = None  # as far as it is known
    served: int = 0
    cancelled: int = 0
    errors: tuple[RequestError, ...] = ()  # the rarest first
    longest_prompt: int = 0  # that was served, like the next
    longest_answer: int = 0
    most_streams: int = 0
    cache_share: float | None = None  # the most that was in use
    preemptions: int | None = None
    seconds: float = 0
    open_at_the_end: tuple[OpenRequest, ...] = ()  # when the engine died or hung

    def of_kind(self, kind: ErrorClass) -> list[RequestError]:
        return [error for error in self.errors if error.kind == kind]

    @property
    def failed(self) -> int:
        return sum(error.count for error in self.of_kind("fault"))
