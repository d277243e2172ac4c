"""A scripted OpenAI-style server for exact timing and faults. It is not an engine: it runs no model."""

import argparse
import asyncio
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

WORDS = [" the", " quick", " brown", " fox", " jumps", " over", " a", " lazy", " dog"]


def make_parser():
    """`@FILE` reads further arguments from a file, one a line."""
    parser = argparse.ArgumentParser(description=__doc__, fromfile_prefix_chars="@")
    add = parser.add_argument
    add("--port", type=int, required=True)
    add("--host", default="127.0.0.1")
    add("--ttft-ms", type=float, default=40)
    add("--itl-ms", type=float, default=20)
    add("--vary", type=float, default=0, help="the deviation of one start's pace, as a fraction")
    add("--burn-ms", type=float, default=0, help="CPU to burn for each token")
    add("--starts-file", type=Path, help="append `start PID` here, and `overlap` if the last one still lives")
    add("--say", action="append", default=[], help="a line to log at start-up")
    add("--say-under-load", help="a line to log with every request")
    add("--startup-s", type=float, default=0)
    add("--exit-at-startup", action="store_true")
    add("--crash-after", type=int, help="die on the request after this many")
    add("--crash-chance", type=float, default=1, help="the share of starts in which --crash-after applies")
    add("--crash-line", default="RuntimeError: CUDA error: an illegal memory access was encountered")
    add("--hang-after", type=int, help="send no token to requests after this many")
    add("--fail-every", type=int, help="answer 503 to every Nth request")
    add("--reject", action="append", default=[], help="answer 422 to a request with this field")
    add("--cached-history", type=float, help="call this share of a chat's earlier messages cached")
    add("--api-key")
    add("--stubborn-child", action="store_true", help="start a child in its own session that ignores SIGTERM")
    return parser


async def reply(writer, status, body):
    text = json.dumps(body).encode()
    writer.write(b"HTTP/1.1 %d X\r\ncontent-type: application/json\r\n" % status)
    writer.write(b"content-length: %d\r\n\r\n%s" % (len(text), text))
    await writer.drain()


def send(writer, event):
    data = b"data: %s\n\n" % (event if isinstance(event, bytes) else json.dumps(event).encode())
    writer.write(b"%x\r\n%s\r\n" % (len(data), data))


def burn(ms):
    until = time.process_time() + ms / 1e3
    while time.process_time() < until:
        pass


async def generate(options, writer, body, number):
    began = time.monotonic()
    if options.say_under_load:
        print(options.say_under_load, flush=True)
    if options.crash_after is not None and number > options.crash_after:
        print(options.crash_line, flush=True)
        os._exit(1)
    if options.fail_every and number % options.fail_every == 0:
        return await reply(writer, 503, {"error": {"message": "scripted overload"}})
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    if options.hang_after is not None and number > options.hang_after:
        await asyncio.sleep(3600)
    chat = "messages" in body
    wanted = body.get("max_tokens") or body.get("max_completion_tokens") or 16
    for token in range(wanted):
        await asyncio.sleep(began + (options.ttft_ms + token * options.itl_ms) / 1e3 - time.monotonic())
        burn(options.burn_ms)
        word = WORDS[token % len(WORDS)]
        text = {"delta": {"content": word}} if chat else {"text": word}
        finish = "length" if token == wanted - 1 else None
        send(writer, {"choices": [{"index": 0, **text, "finish_reason": finish}]})
        await writer.drain()
    texts = [message["content"] for message in body["messages"]] if chat else [body["prompt"]]
    words = [len(str(text).split()) for text in texts]
    usage = {"prompt_tokens": sum(words), "completion_tokens": wanted}
    if options.cached_history is not None:
        usage["prompt_tokens_details"] = {"cached_tokens": int(options.cached_history * sum(words[:-1]))}
    send(writer, {"choices": [], "usage": usage})
    send(writer, b"[DONE]")
    writer.write(b"0\r\n\r\n")
    return await writer.drain()


async def serve(options, generate, metrics_page=None):
    numbers = itertools.count(1)

    async def connection(reader, writer):
        try:
            while True:
                request, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
                headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
                body = json.loads(await reader.readexactly(int(headers.get("content-length", 0))) or "{}")
                method, path, _ = request.split()
                if path == "/metrics" and metrics_page:
                    page = metrics_page().encode()
                    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(page), page))
                elif method == "GET":
                    await reply(writer, 200 if path == "/health" else 404, {})
                elif options.api_key and headers.get("authorization") != f"Bearer {options.api_key}":
                    await reply(writer, 401, {"error": "wrong key"})
                elif any(field in body for field in options.reject):
                    await reply(writer, 422, {"error": "unknown field"})
                else:
                    await generate(options, writer, body, next(numbers))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    server = await asyncio.start_server(connection, options.host, options.port, backlog=8192)
    print("listening", flush=True)
    await server.serve_forever()


def note_start(starts):
    earlier = [line.split()[1] for line in starts.read_text().splitlines()] if starts.exists() else []
    with starts.open("a") as file:
        overlap = " overlap" if earlier and Path("/proc", earlier[-1], "cwd").exists() else ""
        file.write(f"start {os.getpid()}{overlap}\n")


def main(options, generate, metrics_page=None):
    if options.starts_file:
        note_start(options.starts_file)
    if options.stubborn_child:
        child = subprocess.Popen(
            ["sleep", "600"],
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN),
        )
        print(f"child {child.pid}", flush=True)
    for line in options.say:
        print(os.path.expandvars(line), flush=True)
    time.sleep(options.startup_s)
    if options.exit_at_startup:
        sys.exit(3)
    if random.random() >= options.crash_chance:
        options.crash_after = None
    asyncio.run(serve(options, generate, metrics_page))


if __name__ == "__main__":
    options = make_parser().parse_args()
    pace = random.gauss(1, options.vary)
    options.ttft_ms, options.itl_ms = pace * options.ttft_ms, pace * options.itl_ms
    main(options, generate)
