"""Bytes that the watcher saw keep its time; bytes that came later never do."""

import socket
from time import perf_counter, sleep
from unittest.mock import Mock

from tokendyno.measure.load import arrival
from tokendyno.measure.load.connection import Connection
from tokendyno.measure.load.endpoint import Request
from tokendyno.measure.load.socket_watcher import SocketWatcher
from tokendyno.measure.load.stream import Stream

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
TOKEN = b'data: {"choices": [{"text": "a"}]}\n\n'


def test_one_read_is_split_at_what_each_glance_saw():
    ours, theirs = socket.socketpair()
    watcher, request = SocketWatcher(), Mock(stream=Stream(), asked_output=3, reader=None, blind_s=[])
    connection = Connection(Mock(), watcher)
    connection.connection_made(Mock(get_extra_info={"socket": ours}.get))
    connection.send(request)
    moments = []
    for piece in (HEAD + TOKEN[:9], TOKEN[9:], TOKEN):
        moments.append(perf_counter())
        theirs.sendall(piece)
        watcher.poll()
    moments.append(perf_counter())
    theirs.sendall(TOKEN)
    connection.data_received(ours.recv(1000))
    first, second, third = request.stream.times
    assert moments[1] < first < moments[2] < second < moments[3] < third
    for one in (connection, watcher, ours, theirs):
        one.close()


def test_an_end_that_was_read_late_is_dated_by_the_kernel():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        theirs, _ = listener.accept()
    watcher, request = SocketWatcher(), Request(0, 0, b"", 1, 100)
    connection = Connection(Mock(), watcher)
    connection.connection_made(Mock(get_extra_info={"socket": ours}.get))
    connection.send(request)
    body = TOKEN + b"data: [DONE]\n\n"
    before = perf_counter()
    theirs.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
    after = perf_counter()
    sleep(0.2)
    kernel_tells = arrival.age_s(ours)
    connection.data_received(ours.recv(1000))
    for one in (connection, watcher, ours, theirs):
        one.close()
    assert before <= request.stream.times[-1] + 2 * arrival.TICK_S
    assert (request.stream.times[-1] < after + 0.1) == bool(kernel_tells)  # some sandboxes do not
