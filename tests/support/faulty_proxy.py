"""Starts a server, and stands before it with one planted fault.

    faulty_proxy.py --fault=NAME llama-server ... --port PORT ...

It changes only the text of an answer, or the pictures of a request.
The log-probabilities and the counts stay the engine's.
"""

import base64
import http.client
import io
import json
import random
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAULTS = (
    "none", "late", "cached", "cancelled", "leak", "refuses_n", "breaks_on_n", "sheds", "noisy",
    "refuses_long", "lacks_a_kernel", "sheds_most", "sheds_a_while", "breaks_on_repeats",
    "drops_pictures", "shuffles_pictures", "swaps_colours",
)  # fmt: skip
LATE_TOKENS, SHARED_CHARACTERS, LEAKED_BYTES = 100, 100, 50_000
WARM = 60  # requests, by when the first questions are over


class State:
    fault = ""
    engine_port = 0
    openings = set()
    kept = []
    requests = 0
    prompts = Counter()
    sheds_until = 0
    was_cancelled = False


def garbled_from(body):
    """The token from which this answer is garbage."""
    prompt = body.get("prompt") or str(body.get("messages"))
    opening = prompt[:SHARED_CHARACTERS]
    is_cached = len(opening) == SHARED_CHARACTERS and opening in State.openings
    State.openings.add(opening)
    after_a_cancellation, State.was_cancelled = State.was_cancelled, False
    if State.fault == "leak":
        State.kept.append(random.randbytes(LEAKED_BYTES))
    if {"cached": is_cached, "cancelled": after_a_cancellation}.get(State.fault):
        return 0
    return LATE_TOKENS if State.fault == "late" else float("inf")


def refusal_of(body):
    """A status and a message."""
    State.requests += 1
    if State.fault == "refuses_n" and "n" in body:
        return 400, "n is not allowed"
    if State.fault in ("breaks_on_n", "noisy") and State.requests > WARM:
        if "n" in body and "stop" in body and State.fault == "breaks_on_n":
            return 500, f"slot {State.requests} lost its choice"
        if State.requests % 10 == 0:
            return 500, f"request {State.requests} met an old bug"
    if State.fault == "sheds" and State.requests > WARM and State.requests % 10 == 0:
        return 503, "the queue is full"
    prompt = str(body.get("prompt") or body.get("messages"))
    State.prompts[prompt] += 1
    if State.fault == "refuses_long" and len(prompt.split()) > 200 and body.get("max_tokens") == 2:
        return 400, "the prompt is too long"  # only where the limit is sought, since words are not tokens
    if State.fault == "lacks_a_kernel" and "n" in body:
        return 500, "NotImplementedError: unsupported head size, kernel not implemented"
    if State.fault == "sheds_most" and State.requests > WARM and body.get("max_tokens") != 2:
        return 503, "the queue is full"
    if State.fault == "sheds_a_while":
        State.sheds_until = time.monotonic() + 3 if State.requests == 2 * WARM else State.sheds_until
        return (503, "the queue is full") if time.monotonic() < State.sheds_until else None
    if State.fault == "breaks_on_repeats" and State.requests > WARM and State.prompts[prompt] > 2:
        return (500, "a stale entry") if body.get("max_tokens") != 2 else None
    return None


def garbled(line):
    event = json.loads(line[5:])
    for choice in event["choices"]:
        holder, key = (choice["delta"], "content") if "delta" in choice else (choice, "text")
        if holder.get(key):
            holder[key] = " " + random.choice(("zebra", "quartz", "of", "nickel", "why", "lamp", "seven"))
    return b"data: " + json.dumps(event).encode() + b"\n"


def spoiled(url):
    import numpy as np
    from PIL import Image

    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))
    if State.fault == "swaps_colours":
        pixels = pixels[..., ::-1]
    else:
        patches = pixels.reshape(16, 32, 16, 32, 3).swapaxes(1, 2).reshape(256, 32, 32, 3)
        patches = np.random.default_rng(0).permutation(patches)
        pixels = patches.reshape(16, 16, 32, 32, 3).swapaxes(1, 2).reshape(pixels.shape)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def with_spoiled_pictures(body):
    for message in body.get("messages", ()):
        if isinstance(message["content"], list):
            text, *pictures = message["content"]
            message["content"] = [text] if State.fault == "drops_pictures" else [text, *pictures]
            for picture in message["content"][1:]:
                picture["image_url"]["url"] = spoiled(picture["image_url"]["url"])
    return json.dumps(body).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.forward(None, float("inf"))

    def do_POST(self):
        size = int(self.headers["content-length"])
        content = self.rfile.read(size)
        if len(content) < size:
            return
        body = json.loads(content)
        if refusal := refusal_of(body):
            self.send_response(refusal[0])
            self.end_headers()
            self.wfile.write(json.dumps({"error": refusal[1]}).encode())
        else:
            content = (
                with_spoiled_pictures(body) if State.fault.endswith(("_pictures", "_colours")) else content
            )
            self.forward(content, garbled_from(body))

    def forward(self, content, garbage_from):
        with closing(http.client.HTTPConnection("127.0.0.1", State.engine_port)) as engine:
            try:
                engine.request(self.command, self.path, content, {"content-type": "application/json"})
            except ConnectionRefusedError:
                return self.send_error(503)
            with suppress(ConnectionError), closing(engine.getresponse()) as response:
                self.send_response(response.status)
                self.end_headers()
                tokens = 0
                for line in response:
                    is_event = line.startswith(b"data: {") and b'"choices"' in line
                    tokens += is_event
                    self.wfile.write(garbled(line) if is_event and tokens > garbage_from else line)
                return None
            State.was_cancelled = True
            return None

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 4096


def main(fault, *command):
    """`@FILE` reads the first argument from a file."""
    fault = Path(fault[1:]).read_text().split()[-1] if fault.startswith("@") else fault
    State.fault, command = fault.removeprefix("--fault="), list(command)
    assert State.fault in FAULTS
    at = command.index("--port") + 1
    server = Server(("127.0.0.1", int(command[at])), Handler)
    with socket.create_server(("127.0.0.1", 0)) as free:
        State.engine_port = free.getsockname()[1]
    command[at] = str(State.engine_port)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.exit(subprocess.run(command).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
