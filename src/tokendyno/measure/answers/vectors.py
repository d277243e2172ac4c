"""The texts that an embedding model or a reranker is asked about, and its results as replies."""

from collections.abc import Sequence
from functools import cache
from hashlib import shake_128
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tokendyno.common.secrets import scrub
from tokendyno.data.answers import Replies, Reply
from tokendyno.data.workload import Api
from tokendyno.measure.answers.questions import Question
from tokendyno.measure.load.pooled import PooledStream, Vector
from tokendyno.measure.traffic.words import Writer, added_by_the_server

# A baseline knows each by its words. Some answer the query, some come near it and some are far off.
QUERY = "Why does bread rise?"
PASSAGES = (
    "Bread rises because yeast turns sugar into gas, which the dough traps.",
    "Bread is baked in a hot oven until its crust is brown.",
    "The night train to the coast leaves at ten.",
    "Warm dough rises faster than cold dough.",
    "def mean(numbers): return sum(numbers) / len(numbers)",
    "The price of bread rose again last winter.",
    "Carbon dioxide from fermentation makes a loaf expand.",
    "Please send the signed contract back by Friday.",
    "The sun rises in the east.",
    "Mein Bruder spielt jeden Abend Klavier.",
    "Baking powder lifts a cake without any yeast.",
    "Jupiter has more than ninety moons.",
    "Flour",
    "The patient was given 20 mg twice a day, and the fever fell.",
    "A sourdough starter holds wild yeast that makes bread rise slowly, over many hours.",
    "Our team lost the final by two goals.",
)
_LONG_TEXTS = 4
_KEPT_NUMBERS = 32


def passage_questions(own_prompts: Sequence[str]) -> list[Question]:
    return [Question(text, text) for text in dict.fromkeys((*PASSAGES, *own_prompts))]


def long_passages(tokenizer: Tokenizer, api: Api, input_tokens: int) -> list[Question]:
    """The second half of each is about something else, so an input that is cut gives another result."""
    writer = Writer(tokenizer)
    tokens = input_tokens - added_by_the_server(tokenizer, api) - (api == "rerank") * writer.count(QUERY)
    if tokens < 4 * _LONG_TEXTS:
        return []

    def repeated(passage: str, length: int) -> str:
        return writer.cut(" ".join([passage] * (1 + length // writer.count(passage))), length)

    questions = []
    for opening, ending in zip(PASSAGES[7::2], PASSAGES[::3][:_LONG_TEXTS], strict=False):
        text = f"{repeated(opening, tokens - tokens // 2)} {repeated(ending, tokens // 2)}"
        questions.append(
            Question(f"[{input_tokens} tokens] {opening} ... {ending}", writer.cut(text, tokens))
        )
    return questions


def reply_in(stream: PooledStream, place: int, name: str, spread: float = 0) -> Reply | None:
    """For the input at that place. None if the request failed, or left it out."""
    if (vector := stream.vectors.get(place)) is None:
        return None
    if stream.is_ranking:
        return Reply(prompt=scrub(name), text=f"{vector[0]:.4g}", vector=_rounded(vector), spread=spread)
    opening = ", ".join(f"{number:.3g}" for number in vector[:4])
    text = f"[{opening}, ...], {len(vector):,} dimensions, length {np.linalg.norm(vector):.3g}"
    return Reply(prompt=scrub(name), text=text, vector=_rounded(vector @ _signs(len(vector))), spread=spread)


def with_spread(alone: Replies) -> Replies:
    """The root of the mean squared distance between two of them, which is how far a result can move."""
    built_in = [one.vector for one in alone[: len(PASSAGES)]]
    spread = np.sqrt(2 * np.var(built_in, axis=0).sum()) if alone else 0
    return tuple(one.replace(spread=float(f"{spread:.4g}")) for one in alone)


def is_unsorted(stream: PooledStream) -> bool:
    scores = (float(vector[0]) for vector in stream.vectors.values())
    return stream.is_ranking and any(first < second for first, second in pairwise(scores))


@cache
def _signs(dimensions: int) -> NDArray[np.float64]:
    """A random projection keeps distances within a tenth or so. A hash gives the same in every release."""
    bits = np.frombuffer(shake_128(b"%d" % dimensions).digest(dimensions * _KEPT_NUMBERS // 8), np.uint8)
    signs: NDArray[np.float64] = (2.0 * np.unpackbits(bits) - 1) / np.sqrt(_KEPT_NUMBERS)
    return signs.reshape(dimensions, _KEPT_NUMBERS)


def _rounded(vector: Vector) -> tuple[float, ...]:
    return tuple(float(f"{number:.5g}") for number in vector)
