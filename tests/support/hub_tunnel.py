"""An HTTPS proxy through which the test cluster, which has no route out, reaches the Hub and nothing else."""

import ctypes
import re
import select
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.cluster import GATEWAY

_HUB = re.compile(rb"CONNECT ((?:[\w-]+\.)*(?:huggingface\.co|hf\.co)):443 ")
_CLONE_NEWNET = 0x40000000


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        wanted = _HUB.match(self.request.recv(4096))
        if not wanted:
            return
        with suppress(OSError), socket.create_connection((wanted[1].decode(), 443)) as hub:
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            peers = {self.request: hub, hub: self.request}
            while True:
                for one in select.select(list(peers), [], [])[0]:
                    chunk = one.recv(1 << 16)
                    if not chunk:
                        return
                    peers[one].sendall(chunk)


@contextmanager
def hub_tunnel(cluster):
    """Yields the variables that make a client use it."""

    def listen():  # in a thread of its own, which alone moves into the cluster's network
        with Path(f"/proc/{cluster.inside[2]}/ns/net").open() as network:
            assert not ctypes.CDLL(None).setns(network.fileno(), _CLONE_NEWNET)
        return socketserver.ThreadingTCPServer((GATEWAY, 0), _Tunnel)

    with ThreadPoolExecutor(1) as once:
        server = once.submit(listen).result()
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield {"HTTPS_PROXY": f"http://{GATEWAY}:{server.server_address[1]}", "NO_PROXY": GATEWAY}
    finally:
        server.shutdown()
        server.server_close()
