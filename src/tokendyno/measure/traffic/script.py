"""What all kinds of traffic come to: conversations, most of them of one request."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

Body = dict[str, Any]
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_new_tokens", "n_predict")
LARGEST_COUNT = 10_000_000  # of tokens, prompts or turns; more is a typing error


class Reader(NamedTuple):
    """How a client breaks off its request, or holds up the answer."""

    cancel_s: float | None = None  # after sending
    cancel_tokens: int = 0  # once so many have come
    unsent_bytes: int = 0  # of the request's end, which never go out
    stall_s: float = 0  # before it reads anything

    def written(self) -> dict[str, float]:
        return {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}


class Call(NamedTuple):
    """One request, before it is encoded."""

    path: str
    body: Body
    input_tokens: int  # as we count them
    output_tokens: int  # the most that may come, or 0 for no limit
    reader: Reader | None = None
    features: tuple[str, ...] = ()  # of a stress load's request
    words: tuple[str, ...] = ()  # a list that no other request holds
    expected: tuple[str, ...] = ()  # the words with which a trained model goes on


Calls = Generator[Call, str, None]  # is sent each answer's text, and yields the next request


class Script(NamedTuple):
    turns: int
    calls: Calls


def single(call: Call) -> Script:
    def calls() -> Calls:
        yield call

    return Script(1, calls())


def as_count(value: object) -> int:
    """0 for what sets no limit, such as llama.cpp's -1. pandas saves 64 as 64.0."""
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0


def output_limit(fields: Mapping[str, Any], otherwise: int) -> int:
    """A user's own fields may set another limit, or ask for several answers."""
    limits = (as_count(fields.get(name)) for name in LIMIT_FIELDS)
    return next(filter(None, limits), otherwise) * choices_in(fields)


def prompts_in(fields: Mapping[str, Any]) -> int:
    """A list is several prompts, unless it is one prompt's token ids."""
    prompt = fields.get("prompt")
    several = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
    return len(fields["prompt"]) if several and not fields.get("messages") else 1


def inputs_in(fields: Mapping[str, Any]) -> list[str]:
    """The texts to embed or to rank. Empty for a request that generates."""
    if "prompt" in fields or "messages" in fields:
        return []
    given = fields.get("documents") or fields.get("input") or []
    return [given] if isinstance(given, str) else given


def with_inputs(body: Body, inputs: Sequence[str]) -> Body:
    return body | {"documents" if "query" in body else "input": list(inputs)}


def choices_in(fields: Mapping[str, Any]) -> int:
    """How many answers a request asks for. `n_cmpl` is llama.cpp's own name for `n`."""
    return (as_count(fields.get("n_cmpl")) or as_count(fields.get("n")) or 1) * prompts_in(fields)
