"""What all kinds of traffic come to: conversations, most of them of one request."""

from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

Body = dict[str, Any]
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_new_tokens", "n_predict")
LARGEST_COUNT = 10_000_000  # of tokens, prompts or turns; more is a typing error


class Call(NamedTuple):
    """One request, before it is encoded."""

    path: str
    body: Body
    input_tokens: int  # as we count them
    output_tokens: int  # the most that may come, or 0 for no limit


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
    numbers = {name: count for name in (*LIMIT_FIELDS, "n") if (count := as_count(fields.get(name)))}
    limit = next((numbers[name] for name in LIMIT_FIELDS if name in numbers), otherwise)
    return limit * numbers.get("n", 1)
