"""Reading the replies of the embeddings and rerank APIs."""

import base64
import json
import struct

import pytest

from tokendyno.measure.load.pooled import PooledStream

EMBED, RANK = {"input": ["a", "b"]}, {"query": "q", "documents": ["a", "b"]}
PACKED = base64.b64encode(struct.pack("<2f", 1, 2)).decode()


def read(request, reply):
    stream, body = (
        PooledStream(request, reads_all=True),
        reply if isinstance(reply, str) else json.dumps(reply),
    )
    stream.feed(body[:5].encode(), 1)
    stream.feed(body[5:].encode(), 2)
    stream.close()
    return stream


def embedded(*vectors):
    return {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}


@pytest.mark.parametrize(
    ("request_body", "reply", "results"),
    [
        (EMBED, embedded([1, 2.5], PACKED), {0: [1, 2.5], 1: [1, 2]}),
        (EMBED, {"data": [{"index": 1, "embedding": [3]}, {"index": 0, "embedding": [4]}]}, {1: [3], 0: [4]}),
        ({"input": "a"}, {"data": [{"embedding": [1]}]}, {0: [1]}),
        (RANK, [{"index": 1, "score": 2}, {"index": 0, "score": 0}], {1: [2], 0: [0]}),
        (RANK | {"top_n": 1}, {"results": [{"index": 1, "relevance_score": -1}]}, {1: [-1]}),
    ],
)
def test_each_form_gives_its_results_at_the_time_of_the_last_byte(request_body, reply, results):
    stream = read(request_body, reply)
    assert (stream.error, list(stream.times)) == (None, [2])
    assert {index: list(vector) for index, vector in stream.vectors.items()} == results


@pytest.mark.parametrize(
    ("request_body", "reply", "error"),
    [
        (EMBED, embedded([1]), "has 1 results, where 2"),
        (EMBED, embedded([1], [1, 2]), "differ in their number of dimensions"),
        (EMBED, embedded([1], [None]), "a result has no vector: [null]"),
        (EMBED, embedded([1], [[1]]), "a result has no vector"),
        (EMBED, embedded([1], []), "empty"),
        (EMBED, embedded([1], [float("nan")]), "holds NaN"),
        (EMBED, {"data": [{"index": 0, "embedding": [1]}] * 2}, "indexes"),
        (EMBED, {"data": [{}, {}]}, "a result has no vector"),
        (EMBED, {"error": {"message": "no such model"}}, "no results: no such model"),
        (EMBED, "<html>Sign in</html>", "is not a list of results: <html>"),
        (RANK, {"results": [{"index": 0, "relevance_score": None}, {"index": 1}]}, "has no score"),
    ],
)
def test_a_reply_that_cannot_be_used_fails_its_request(request_body, reply, error):
    stream = read(request_body, reply)
    assert error in stream.error
    assert not stream.times


def test_an_error_never_quotes_the_documents_that_a_reply_repeats():
    result = {"index": 0, "document": {"text": "private"}, "relevance_score": float("nan")}
    assert [read(RANK, reply).error for reply in ({"results": [result]}, [result])] == [
        "the reply holds NaN"
    ] * 2
