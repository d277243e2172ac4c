"""Requests that are cancelled, stalled or unstreamed, on the wire."""

import asyncio
import time

import pytest

from tests.measure.load.wire_server import DIALECT, DONE, serve, text
from tokendyno.data.workload import Deadlines
from tokendyno.measure.load.endpoint import Endpoint
from tokendyno.measure.load.send import run_untimed
from tokendyno.measure.load.unstreamed import Unstreamed
from tokendyno.measure.traffic.script import Call, Reader


def sent(url, reader=None, stream=None):
    endpoint = Endpoint(url, DIALECT, None)
    endpoint.narrow = bool(reader and reader.stall_s)
    request = endpoint.request(Call(DIALECT.path, {"prompt": "a", "max_tokens": 1000}, 1, 1000, reader))
    request.stream = stream or request.stream
    run_untimed(endpoint, [request], 1, Deadlines(), lambda: False)
    return request.stream


@pytest.mark.parametrize(
    ("reader", "arrives"),
    [
        (Reader(cancel_tokens=3), True),
        (Reader(cancel_s=0.3), True),
        (Reader(cancel_s=0.1, unsent_bytes=5), False),
    ],
)
def test_a_cancelled_request_is_no_failure(reader, arrives):
    with serve(lambda exchange: exchange.answer(gap_s=0.05)) as server:
        stream = sent(server.url, reader)
    assert (stream.cancelled, stream.error, bool(server.requests)) == (True, None, arrives)
    assert reader.cancel_tokens <= len(stream.times) < 100


def test_a_failure_before_the_cancellation_still_counts():
    async def refuse(exchange):
        exchange.reply(500, {"error": "broken"})

    with serve(refuse) as server:
        assert sent(server.url, Reader(cancel_s=5)).error == "HTTP 500: broken"


def test_a_refusal_that_has_begun_is_read_to_its_end():
    async def refuse_slowly(exchange):
        exchange.writer.write(b"HTTP/1.1 500 No\r\nContent-Length: 4\r\n\r\n")
        await asyncio.sleep(1.5)
        exchange.writer.write(b"full")

    with serve(refuse_slowly) as server:
        assert sent(server.url, Reader(cancel_s=1)).error == "HTTP 500: full"


def test_a_reader_that_stalls_holds_up_the_server_and_then_gets_everything():
    held_s = []

    async def write_much(exchange):
        began = time.monotonic()
        exchange.begin(*[text("x" * 400)] * 1000)
        await exchange.writer.drain()
        held_s.append(time.monotonic() - began)
        exchange.end(DONE)
        await asyncio.sleep(0)

    with serve(write_much) as server:
        stream = sent(server.url, Reader(stall_s=1))
    assert (stream.error, len(stream.times)) == (None, 1000)
    assert held_s[0] > 0.5


@pytest.mark.parametrize(
    ("choices", "texts"),
    [
        ([{"text": "one", "finish_reason": "stop"}], [["one"]]),
        (
            [{"index": at, "message": {"content": "ab"[at]}, "finish_reason": "stop"} for at in (0, 1)],
            [["a"], ["b"]],
        ),
    ],
)
def test_an_unstreamed_answer_is_read(choices, texts):
    async def reply(exchange):
        exchange.reply(200, {"choices": choices, "usage": {"completion_tokens": 2}})

    with serve(reply) as server:
        stream = sent(server.url, stream=Unstreamed())
    assert (stream.error, stream.output_tokens) == (None, 2)
    assert [choice.texts for choice in stream.choices] == texts


@pytest.mark.parametrize("body", [{"error": {"message": "out of blocks"}}, {"choices": []}, "fine"])
def test_an_unstreamed_reply_without_an_answer_fails(body):
    async def reply(exchange):
        exchange.reply(200, body)

    with serve(reply) as server:
        assert sent(server.url, stream=Unstreamed()).error
