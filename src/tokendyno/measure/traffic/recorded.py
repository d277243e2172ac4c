"""What a line of a recording asks for, whatever its format."""

from typing import NamedTuple

from tokendyno.data.workload import Api
from tokendyno.measure.traffic.script import Body, Reader

BLOCK_TOKENS = 512  # for which one of Mooncake's hashes stands


class TraceRow(NamedTuple):
    """Lengths without text."""

    input_tokens: int
    output_tokens: int  # 0 where the line states none
    blocks: tuple[int | str, ...] = ()  # rows that begin with the same ones share that prefix
    block_tokens: int = BLOCK_TOKENS


class RecordedRequest(NamedTuple):
    api: Api
    body: Body
    input_tokens: int = 0  # counted later
    reader: Reader | None = None
    as_is: bool = False  # no words are put before it, and it is streamed only if it says so
    answer: str = ""  # the recorded one, whose length becomes the request's limit
    to_its_limit: bool = False  # the model may not end its answer early


class Message(NamedTuple):
    role: str
    text: str | None  # None for an answer that the engine is to give
    tokens: int = 0  # counted later


class RecordedConversation(NamedTuple):
    messages: tuple[Message, ...]

    @property
    def answers(self) -> list[int]:
        """Where its answers to a user stand. Each takes one request."""
        roles = [message.role for message in self.messages]
        return [at for at in range(1, len(roles)) if roles[at - 1 : at + 1] == ["user", "assistant"]]


Content = TraceRow | RecordedRequest | RecordedConversation
