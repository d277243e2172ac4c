"""A scripted server of embeddings and rankings, with planted faults. It is not an engine: it counts words."""

import asyncio
import base64
import random
import struct
from functools import cache

import scripted_engine
from scripted_engine import reply

FAULTS = (
    "none", "rounding", "first_word", "unnormalized", "cut", "same", "random", "zeros", "nan", "short",
    "swapped", "late_in_a_batch", "when_busy", "ascending", "dies_in_a_large_batch",
)  # fmt: skip
DIMENSIONS, CONTEXT = 48, 256
state = {"open": 0}


@cache
def of_word(word):
    draw = random.Random(word)
    return [draw.gauss(0, 1) for _ in range(DIMENSIONS)]


def embedded(text, fault):
    words = text.lower().split()[: {"first_word": 1, "cut": 32}.get(fault)]
    words = {"same": ["same"], "random": [str(random.random())]}.get(fault, words)
    vector = [sum(column) for column in zip(*map(of_word, words), strict=True)]
    length = 1 if fault == "unnormalized" else sum(number**2 for number in vector) ** 0.5
    error = {"rounding": random.gauss(1, 0.005), "zeros": 0, "nan": float("nan")}.get(fault, 1)
    return [error * number / length for number in vector]


def vectors_of(texts, fault):
    vectors = [embedded(text, fault) for text in texts]
    if fault == "swapped":
        return vectors[::-1]
    if (fault == "late_in_a_batch" and len(texts) > 32) or (fault == "when_busy" and state["open"] > 2):
        return [*vectors[:-1], embedded("left over", fault)]
    return vectors[:-1] if fault == "short" and len(texts) > 1 else vectors


def results_of(body, vectors, fault):
    if "query" in body:
        query = embedded(body["query"], "none")
        scores = (sum(one * other for one, other in zip(query, vector, strict=True)) for vector in vectors)
        ranked = sorted(enumerate(scores), key=lambda pair: pair[1], reverse=fault != "ascending")
        return {"results": [{"index": at, "relevance_score": one} for at, one in ranked[: body.get("top_n")]]}
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack(f"<{DIMENSIONS}f", *one)).decode() for one in vectors]
    return {"data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]}


async def generate(options, writer, body, _):
    texts = body.get("documents") or body.get("input")
    if not texts:
        return await reply(writer, 404, {"detail": "Not Found"})
    texts = [texts] if isinstance(texts, str) else texts
    lengths = [len(f"{body.get('query', '')} {text}".split()) for text in texts]
    if max(lengths) > CONTEXT:
        return await reply(writer, 400, {"error": "the input is too long"})
    if options.needs and options.needs not in body:
        return await reply(writer, 422, {"error": "a field is missing"})
    if options.fault == "dies_in_a_large_batch" and len(texts) > 32:
        options.crash_after = 0
        await scripted_engine.generate(options, writer, body, 1)
    state["open"] += 1
    try:
        await asyncio.sleep((options.ttft_ms + options.itl_ms * state["open"]) / 1e3)
        results = results_of(body, vectors_of(texts, options.fault), options.fault)
    finally:
        state["open"] -= 1
    return await reply(writer, 200, results | {"usage": {"prompt_tokens": sum(lengths)}})


if __name__ == "__main__":
    parser = scripted_engine.make_parser()
    parser.add_argument("--fault", choices=FAULTS, default="none")
    parser.add_argument("--needs", help="a field of each request")
    parser.set_defaults(ttft_ms=10, itl_ms=0)
    scripted_engine.main(parser.parse_args(), generate)
