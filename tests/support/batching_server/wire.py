"""HTTP/1.1 with keep-alive on loopback. A disconnect cancels the handler."""

import asyncio
import json
import socket
from http import HTTPStatus


class WatchedReader(asyncio.StreamReader):
    """Notices a disconnect even while the handler is not reading."""

    handler = None

    def feed_eof(self):
        super().feed_eof()
        self.cancel_handler()

    def set_exception(self, error):
        super().set_exception(error)
        self.cancel_handler()

    def cancel_handler(self):
        if self.handler:
            self.handler.cancel()


class Connection:
    def __init__(self, reader, writer):
        self.reader = reader
        self.writer = writer
        self.keep_alive = True

    async def read_request(self):
        head = await self.reader.readuntil(b"\r\n\r\n")
        first, *lines = head.decode("latin-1").strip().split("\r\n")
        method, target, version = first.split()
        headers = {}
        for line in lines:
            name, _, value = line.lower().partition(":")
            headers[name] = value.strip()
        self.keep_alive = version == "HTTP/1.1" and headers.get("connection") != "close"
        if headers.get("expect") == "100-continue":
            self.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await self.reader.readexactly(int(headers.get("content-length", 0)))
        return method, target.partition("?")[0], body

    def write_head(self, status, *headers):
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *headers, "", ""]
        self.writer.write("\r\n".join(lines).encode())

    async def reply(self, status, body):
        plain = isinstance(body, str)
        data = (body if plain else json.dumps(body, ensure_ascii=False)).encode(errors="replace")
        kind = "text/plain; charset=utf-8" if plain else "application/json"
        self.write_head(status, f"content-type: {kind}", f"content-length: {len(data)}")
        self.writer.write(data)
        await self.writer.drain()

    def begin_stream(self):
        self.write_head(200, "content-type: text/event-stream; charset=utf-8", "transfer-encoding: chunked")

    async def send(self, event):
        text = json.dumps(event, ensure_ascii=False, separators=(",", ":"))
        self.write_chunk(f"data: {text}\n\n".encode())
        await self.writer.drain()

    async def end_stream(self):
        self.write_chunk(b"data: [DONE]\n\n")
        self.write_chunk(b"")
        await self.writer.drain()

    def write_chunk(self, data):
        self.writer.write(b"%x\r\n%s\r\n" % (len(data), data))


async def listen(port, handle):
    async def converse(reader, writer):
        reader.handler = asyncio.current_task()
        # Loopback's own buffers would hide a slow reader for longer than any answer lasts.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16384)
        writer.transport.set_write_buffer_limits(4096)
        connection = Connection(reader, writer)
        try:
            while connection.keep_alive:
                await handle(connection, *await connection.read_request())
        except (asyncio.CancelledError, asyncio.LimitOverrunError, EOFError, ConnectionError, ValueError):
            pass  # The client has gone, or does not speak HTTP.
        finally:
            writer.close()

    def make_protocol():
        return asyncio.StreamReaderProtocol(WatchedReader(), converse)

    return await asyncio.get_running_loop().create_server(make_protocol, "127.0.0.1", port, backlog=2048)
