"""A server whose every byte a test scripts. It is not an engine."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tokendyno.data.launch import Dialect

SMALL = "--prompts 6 --input-tokens 20 --output-tokens 4"  # options of `bench`
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
DONE = b"data: [DONE]\n\n"
DIALECT = Dialect(
    "completions",
    "/v1/completions",
    lambda prompt, tokens, sampling: {
        "prompt": prompt,
        "max_tokens": tokens,
        "temperature": sampling.temperature,
    },
)


def event(**fields):
    return b"data: %b\n\n" % json.dumps(fields, ensure_ascii=False).encode()


def text(piece, finish=None, **fields):
    return event(choices=[{"text": piece, "finish_reason": finish}], **fields)


def delta(finish=None, **fields):
    return event(choices=[{"delta": fields, "finish_reason": finish}])


def usage(output, prompt=16, **fields):
    return event(choices=[], usage={"prompt_tokens": prompt, "completion_tokens": output, **fields})


@dataclass
class Exchange:
    number: int
    head: str
    body: dict
    writer: asyncio.StreamWriter
    at: float = field(default_factory=time.monotonic)

    @property
    def path(self):
        return self.head.split()[1]

    def begin(self, *chunks):
        self.writer.write(HEAD)
        self.send(*chunks)

    def send(self, *chunks):
        for chunk in chunks:
            self.writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def end(self, *chunks):
        self.send(*chunks, b"")

    def reply(self, status, body):
        content = json.dumps(body).encode()
        self.writer.write(b"HTTP/1.1 %d X\r\ncontent-length: %d\r\n\r\n%b" % (status, len(content), content))

    async def answer(self, ttft_s=0.0, gap_s=0.0):
        """A clean stream of the length asked for."""
        tokens = self.body.get("max_tokens") or self.body.get("max_completion_tokens") or 3
        prompt = self.body.get("prompt") or " ".join(str(one["content"]) for one in self.body["messages"])
        self.begin()
        for token in range(tokens):
            await asyncio.sleep(gap_s if token else ttft_s)
            self.send(text(f" w{token}", "length" if token == tokens - 1 else None))
        self.end(usage(tokens, len(str(prompt).split())), DONE)


@dataclass
class Served:
    url: str = ""
    requests: list = field(default_factory=list)  # the POSTs
    connections: int = 0


@contextmanager
def serve(script=Exchange.answer, *, pages=None, tls=None, idle_s=None, threads=None):
    """`threads` makes a connection hold one of that many workers until it closes, as llama-server does."""
    served, loop, tasks = Served(), asyncio.new_event_loop(), set()
    workers = asyncio.Semaphore(threads or 1 << 20)

    async def converse(reader, writer):
        while not writer.is_closing():
            head = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), idle_s)).decode()
            if head.startswith("GET"):
                page = (pages or {}).get(head.split()[1])
                Exchange(0, head, {}, writer).reply(404 if page is None else 200, page)
                continue
            size = int(head.lower().split("content-length:")[1].split()[0])
            body = json.loads(await reader.readexactly(size))
            served.requests.append(Exchange(len(served.requests), head, body, writer))
            await script(served.requests[-1])

    async def connection(reader, writer):
        served.connections += 1
        tasks.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
            async with workers:
                await converse(reader, writer)
        writer.close()

    async def stop():
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, asyncio.sleep(0.01), return_exceptions=True)

    server = loop.run_until_complete(asyncio.start_server(connection, "127.0.0.1", 0, backlog=2048, ssl=tls))
    served.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield served
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
