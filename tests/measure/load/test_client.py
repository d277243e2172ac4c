"""The client over real sockets. Times are bounded only in ways that hold on an overloaded machine."""

import asyncio
import resource
import socket
import ssl
import struct
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import psutil
import pytest
import trustme

from tests.measure.load.wire_server import DIALECT, DONE, HEAD, serve, text, usage
from tests.support import factories
from tokendyno.common.errors import InputError
from tokendyno.data.workload import Deadlines, Sampling, Sweep
from tokendyno.measure.load.driver import Driver
from tokendyno.measure.load.send import run_workload
from tokendyno.measure.load.stream import Stream


def errors(timings):
    return Counter(timings.info.errors.values())


async def forever():
    await asyncio.sleep(3600)


def test_a_clean_load(load):
    with serve(lambda exchange: exchange.answer(0.03, 0.005)) as server:
        timings = load(server.url, prompts=6, concurrency=2)
    assert timings.ok.all()
    assert (timings.input_tokens.tolist(), timings.output_tokens.tolist()) == ([16] * 6, [8] * 6)
    assert (timings.first - timings.sent >= 0.029).all()  # the headers came at once
    assert (timings.due <= timings.sent).all()
    open_then = [((timings.sent <= at) & (timings.last > at)).sum() for at in timings.sent]
    assert (max(open_then), server.connections, len(server.requests)) == (2, 2, 6)


def test_refusals_are_not_retried(load):
    async def script(exchange):
        if exchange.number % 5:
            return await exchange.answer()
        return exchange.reply(503, {"error": {"message": "full"}})

    with serve(script) as server:
        timings = load(server.url, prompts=10, concurrency=2)
    assert (len(server.requests), errors(timings)) == (10, {"HTTP 503: full": 2})


@pytest.mark.parametrize("concurrency", [1, 6])
def test_a_request_that_was_read_and_dropped_is_not_sent_again(load, concurrency):
    async def script(exchange):
        return exchange.writer.close() if exchange.number == 3 else await exchange.answer()

    with serve(script) as server:
        timings = load(server.url, prompts=6, concurrency=concurrency)
    assert len(server.requests) == 6
    assert errors(timings) == {"the server closed the connection without answering": 1}


@pytest.mark.parametrize("linger_s", [0, 0.01])
def test_a_server_that_closes_after_each_answer_without_saying_so(load, linger_s):
    async def script(exchange):
        await exchange.answer()
        time.sleep(linger_s)  # the next request arrives, and is never read
        exchange.writer.close()

    with serve(script) as server:
        timings = load(server.url, prompts=12, concurrency=1)
    assert (errors(timings), len(server.requests)) == ({}, 12)


def test_a_dialect_without_keep_alive_sends_each_request_on_a_new_connection(tokenizer):
    with serve() as server:
        workload = factories.workload(prompts=6, concurrency=1)
        (timings,) = run_workload(server.url, replace(DIALECT, keep_alive=False), workload, tokenizer)
    assert (errors(timings), timings.info.resent, server.connections) == ({}, 0, 6)


def test_idle_connections_may_be_closed(load):
    with serve(idle_s=0.05) as server:
        timings = load(server.url, prompts=4, rate=5, arrivals="constant")
    assert (errors(timings), len(server.requests)) == ({}, 4)


@pytest.mark.parametrize("shape", [{}, {"concurrency": 8}, {"rate": 400}])
def test_idle_connections_do_not_starve_a_server_with_few_threads(load, shape):
    with serve(threads=2) as server:
        assert load(server.url, prompts=40, deadlines=Deadlines(progress_s=10), **shape).ok.all()


def test_there_is_no_hidden_pool_limit(load):
    everybody = asyncio.Barrier(150)

    async def script(exchange):
        await everybody.wait()
        await exchange.answer()

    with serve(script) as server:
        assert load(server.url, prompts=150, output_tokens=2, deadlines=Deadlines(progress_s=20)).ok.all()


def test_the_file_limit_is_raised_only_for_the_load(load):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    with serve() as server:
        low = psutil.Process().num_fds() + 32  # earlier tests of this process may have left files open
        resource.setrlimit(resource.RLIMIT_NOFILE, (low, before[1]))
        try:
            assert load(server.url, prompts=128, output_tokens=1).ok.all()
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == low
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_a_late_send_does_not_move_the_next(load):
    polls = iter(range(10**6))

    def hold_up():
        time.sleep(0.6 if next(polls) == 1 else 0)

    with serve() as server:
        timings = load(server.url, prompts=150, output_tokens=1, rate=100, arrivals="constant", abort=hold_up)
    late = timings.sent - timings.due
    np.testing.assert_allclose(timings.due, np.arange(150) / 100)
    assert late.min() >= 0
    assert late.max() > 0.5
    assert late[-30:].min() < 0.3
    assert timings.info.client.late_ms > 50


@pytest.mark.parametrize(("ttft_s", "harmful"), [(0.3, True), (1.4, False)])
def test_a_hold_up_counts_only_if_tokens_were_waiting(load, ttft_s, harmful):
    polls = iter(range(10**6))
    with serve(lambda exchange: exchange.answer(ttft_s)) as server:
        timings = load(server.url, abort=lambda: time.sleep(0 if next(polls) else 0.8))
    assert (timings.info.client.held_ms > 700) == harmful


def test_a_suspension_at_the_very_end_of_a_load_is_noted(load, monkeypatch):
    finished = Driver.finished

    def suspended_first(*arguments):
        time.sleep(1.5)
        finished(*arguments)

    monkeypatch.setattr(Driver, "finished", suspended_first)
    with serve() as server:
        assert load(server.url, prompts=1).info.suspended_s > 1


def test_a_client_that_is_only_busy_was_held_up_and_not_suspended(load, monkeypatch):
    finished = Driver.finished

    def busy_first(*arguments):
        until = time.monotonic() + 1.3
        while time.monotonic() < until:
            pass
        finished(*arguments)

    monkeypatch.setattr(Driver, "finished", busy_first)
    with serve() as server:
        info = load(server.url, prompts=1).info
    assert info.suspended_s == 0
    assert info.client.held_ms > 1000


def test_proxy_settings_are_ignored(load, monkeypatch):
    with serve() as proxy, serve() as server:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        assert load(server.url).ok.all()
    assert proxy.connections == 0


def test_a_stream_that_falls_silent_meets_the_progress_deadline(load):
    async def script(exchange):
        if exchange.number < 2:
            return await exchange.answer()
        exchange.begin(text("a"))
        while True:
            await asyncio.sleep(0.05)
            exchange.send(b": keep-alive\n\n")

    with serve(script) as server:
        timings = load(server.url, prompts=5, concurrency=1, deadlines=Deadlines(progress_s=1))
    reason = "no token came on any stream for 1 s"
    assert (timings.info.stopped, errors(timings)) == ("no_progress", {reason: 1, f"never sent: {reason}": 2})
    assert np.isnan(timings.sent).tolist() == [False] * 3 + [True] * 2


def test_a_pause_between_arrivals_is_not_a_hang(load):
    with serve() as server:
        timings = load(server.url, prompts=2, rate=0.8, deadlines=Deadlines(progress_s=1))
    assert timings.ok.all()


@pytest.mark.parametrize(
    ("burst", "deadlines", "stopped", "reason"),
    [
        (1, Deadlines(total_s=0.3), "deadline", "past its deadline"),
        (400, Deadlines(), None, "ran on far beyond"),
    ],
)
def test_a_stream_that_never_stops_talking(load, burst, deadlines, stopped, reason):
    async def script(exchange):
        exchange.begin()
        while not exchange.writer.is_closing():
            exchange.send(text("a") * burst)
            await asyncio.sleep(0.02)

    with serve(script) as server:
        timings = load(server.url, prompts=1, deadlines=deadlines)
    assert timings.info.stopped == stopped
    assert reason in timings.info.errors[0]


def test_the_first_token_deadline_fails_only_its_request(load):
    with serve(lambda exchange: exchange.answer() if exchange.number else forever()) as server:
        timings = load(server.url, prompts=3, deadlines=Deadlines(first_token_s=1))
    assert (timings.info.stopped, errors(timings)) == (None, {"no first token within 1 s": 1})


def test_abort_ends_the_load(load):
    with serve(lambda _: forever()) as server:
        timings = load(server.url, prompts=5, concurrency=2, abort=lambda: len(server.requests) == 2)
    assert (timings.info.stopped, timings.ok.tolist()) == ("aborted", [False] * 5)


def test_an_interrupt_in_the_middle_of_parsing_is_not_taken_for_a_failed_request(load, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Stream, "feed", interrupted)
    with serve() as server, pytest.raises(KeyboardInterrupt):
        load(server.url)


def chunked(*chunks):
    return HEAD + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks)


ANSWER = text("a") + text("b", "length") + usage(2)
CUT = "the server closed the connection in mid-stream"


@pytest.mark.parametrize(
    ("reply", "then", "error"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n" + ANSWER, "close", None),
        (b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(ANSWER), ANSWER), "wait", None),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + chunked(ANSWER, b""), "wait", None),
        (chunked(ANSWER, DONE), "close", None),
        (chunked(ANSWER, DONE), "wait", None),
        (chunked(ANSWER), "close", CUT),
        (chunked(text("a")), "reset", CUT),
        (b"HTTP/1.0 200 OK\r\n\r\n" + text("a"), "close", "the stream ended without"),
        (chunked(b'data: {"error": "died"}\n\n'), "wait", "error event: died"),
        (b"HTTP/1.0 502 Bad Gateway\r\n\r\nno\nupstream", "close", "HTTP 502: no upstream"),
        (b"HTTP/1.1 307 X\r\nlocation: /x\r\ncontent-length: 0\r\n\r\n", "wait", "HTTP 307"),
        (b"SSH-2.0-OpenSSH\r\n", "wait", "the reply is not valid HTTP"),
    ],
)
def test_ways_in_which_a_reply_ends(load, reply, then, error):
    async def script(exchange):
        exchange.writer.write(reply)
        if then == "reset":
            await asyncio.sleep(0.05)
            raw = exchange.writer.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if then != "wait":
            exchange.writer.close()

    with serve(script) as server:
        timings = load(server.url, prompts=1)
    assert timings.info.errors[0].startswith(error) if error else timings.ok.all()


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("shape", [{}, {"concurrency": 3}, {"rate": 500}])
def test_nothing_listens(load, closed_port, shape):
    ((error, count),) = errors(load(closed_port, prompts=100, **shape)).items()
    assert (error.endswith("Connection refused"), count) == (True, 100)


def test_a_soak_gives_up_on_a_dead_server(load, closed_port):
    assert load(closed_port, prompts=None, duration_s=600, concurrency=4).info.stopped == "failing"


@pytest.mark.parametrize("shape", [{"concurrency": 3}, {"rate": 100, "arrivals": "constant"}])
def test_a_soak_sends_for_its_duration_and_lets_requests_finish(load, shape):
    with serve(lambda exchange: exchange.answer(0.02)) as server:
        timings = load(server.url, prompts=None, duration_s=0.5, **shape)
    assert timings.ok.all()
    assert len(timings.ok) == len(server.requests) >= 3
    assert timings.due.max() <= 0.5 <= timings.last.max() + 0.3


def test_a_sweep_gives_a_load_a_step_and_mixes_sampling(tokenizer):
    sampling = (Sampling(), Sampling(temperature=0.7))
    workload = factories.workload(prompts=4, sweep=Sweep(concurrency=(1, 4)), sampling=sampling)
    with serve() as server:
        loads = run_workload(server.url, DIALECT, workload, tokenizer)
    assert [(load.info.concurrency, load.ok.sum()) for load in loads] == [(1, 4), (4, 4)]
    assert [request.body["temperature"] for request in server.requests[:4]] == [0, 0.7, 0, 0.7]


def test_https_with_a_key_and_a_path(load, tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serve(tls=tls) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in load(server.url, prompts=1).info.errors[0]
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert load(
            f"{server.url}/llm/v1/", headers={"Authorization": "Bearer a-planted-key"}, concurrency=2
        ).ok.all()
    assert server.requests[0].head.startswith("POST /llm/v1/completions ")
    assert "Authorization: Bearer a-planted-key\r\n" in server.requests[0].head


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8000", "ftp://127.0.0.1", "http://", "http://127.0.0.1:port", "http://me:pw@127.0.0.1"]
)
def test_bad_addresses_are_refused(load, url):
    with pytest.raises(InputError):
        load(url)
