"""Bytes that the watcher saw keep its time; bytes that came later never do."""

import socket
from time import perf_counter
from unittest.mock import Mock

from tokendyno.measure.load.connection import Connection
from tokendyno.measure.load.socket_watcher import SocketWatcher
from tokendyno.measure.load.stream import Stream

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
TOKEN = b'data: {"choices": [{"text": "a"}]}\n\n'


def test_one_read_is_split_at_what_each_glance_saw():
    ours, theirs = socket.socketpair()
    watcher, request = SocketWatcher(), Mock(stream=Stream(), asked_output=3, reader=None)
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
