"""The response to a request for embeddings or a ranking: one JSON body, with a result for each input."""

import base64
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from tokendyno.measure.load.events import Count, error_message
from tokendyno.measure.load.stream import KeptStream
from tokendyno.measure.traffic.script import Body, as_count, inputs_in

Vector = NDArray[np.float64]  # of a reranker, the score alone
_LARGEST_BODY = 512 << 20


class _Result(msgspec.Struct, gc=False):
    index: Annotated[int, msgspec.Meta(ge=0)] | None = None
    embedding: msgspec.Raw = msgspec.Raw()  # left unread, since its numbers are nearly all of the body
    relevance_score: float | None = None
    score: float | None = None  # SGLang's name


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: Count | None = None
    total_tokens: Count | None = None


class _Reply(msgspec.Struct, gc=False):
    data: list[_Result] | None = None
    results: list[_Result] | None = None
    usage: _Usage | None = None


_REPLY = msgspec.json.Decoder(_Reply | list[_Result])
_EMBEDDING = msgspec.json.Decoder(list[float] | str)


def _complaint(body: bytearray) -> str:
    """What the server says instead. Results are never quoted, since they may repeat the user's documents."""
    is_results = body.lstrip().startswith(b"[") or b'"results"' in body or b'"data"' in body
    return "" if is_results else f": {error_message(bytes(body[:2000]))}"


class PooledStream(KeptStream):
    """It counts as one chunk, which comes with the body's last byte."""

    __slots__ = ("_body", "_heard_at", "_inputs", "_reads_all", "_wanted", "is_ranking", "vectors")

    def __init__(self, request: Body, *, reads_all: bool = False) -> None:
        """Unless it `reads_all`, it reads only the first and the last vector, and keeps none."""
        super().__init__()
        self._body, self._heard_at, self._reads_all = bytearray(), 0.0, reads_all
        self.is_ranking, self._inputs = "documents" in request, len(inputs_in(request))
        self._wanted = min(as_count(request.get("top_n")) or self._inputs, self._inputs)
        self.vectors: dict[int, Vector] = {}  # by input, in the order in which they came

    def feed(self, chunk: bytes, now: float) -> None:
        self._body += chunk
        self._heard_at = now
        if len(self._body) > _LARGEST_BODY:
            self.fail(f"the reply is larger than {_LARGEST_BODY >> 20} MiB")

    def close(self) -> None:
        body, self._body = self._body, bytearray()
        if self.error:
            return
        try:
            self._read(body)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            what = "holds NaN" if b"NaN" in body else "is not a list of results"
            self.fail(f"the reply {what}{_complaint(body)}")
        except ValueError as error:
            self.fail(str(error))
        else:
            self.times.append(self._heard_at)
            self.ending, self.output_tokens = "stop", 0

    def _read(self, body: bytearray) -> None:
        reply = _REPLY.decode(body)
        reply = _Reply(results=reply) if isinstance(reply, list) else reply
        results = reply.data or reply.results
        if not results:
            raise ValueError(f"the reply has no results{_complaint(body)}")
        if len(results) != self._wanted:
            raise ValueError(f"the reply has {len(results):,} results, where {self._wanted:,} were asked for")
        by_input = {place if one.index is None else one.index: one for place, one in enumerate(results)}
        if len(by_input) < len(results) or max(by_input) >= self._inputs:
            raise ValueError("the indexes of the results are not those of the inputs")
        read = by_input if self._reads_all or self.is_ranking else {min(by_input), max(by_input)}
        vectors = {index: self._vector_of(by_input[index]) for index in read}
        if len({len(vector) for vector in vectors.values()}) > 1:
            raise ValueError("the vectors of one reply differ in their number of dimensions")
        self.vectors = vectors if self._reads_all else {}
        if usage := reply.usage:
            self.input_tokens = usage.prompt_tokens or usage.total_tokens or -1

    def _vector_of(self, result: _Result) -> Vector:
        if self.is_ranking:
            score = result.score if result.relevance_score is None else result.relevance_score
            if score is None:
                raise ValueError("a result has no score")
            return np.array([score])
        try:
            given = _EMBEDDING.decode(result.embedding)
            numbers = np.frombuffer(base64.b64decode(given), "<f4") if isinstance(given, str) else given
        except (msgspec.DecodeError, ValueError):
            raise ValueError(
                f"a result has no vector: {error_message(bytes(result.embedding)[:2000])}"
            ) from None
        vector = np.asarray(numbers, np.float64)
        if not (vector.any() and np.isfinite(vector).all()):
            raise ValueError("a vector is empty, all zeros, or holds NaN")
        return vector
