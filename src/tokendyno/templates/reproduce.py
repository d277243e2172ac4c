"""Sends a few requests to an OpenAI-compatible server, again and again, until they show a fault.

    python reproduce.py URL [MODEL]

The exit status is 1 if the fault showed, 0 if it did not, and 2 if the server does not generate.
A key is taken from the variable API_KEY.
"""

import http.client
import json
import os
import socket
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

FAULT = ""
KIND = ""
WORDS = ""  # of the error. Without any, every broken answer counts
ROUNDS = 1
PATIENCE_S = 120  # after which a silent server has hung
SALTED = False  # whether `cache_salt` keeps a round apart from the last
# A timestamp is in milliseconds. A reader breaks its request off, or waits before it reads.
REQUESTS = []


def connect():
    url = urlsplit(sys.argv[1])
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    return kind(url.netloc, timeout=PATIENCE_S), url.path.rstrip("/").removesuffix("/v1")


def headers():
    key = os.environ.get("API_KEY")
    return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})


def served_model():
    connection, root = connect()
    with closing(connection), suppress(ValueError, LookupError, TypeError):
        connection.request("GET", f"{root}/v1/models", headers=headers())
        return json.load(connection.getresponse())["data"][0]["id"]
    return "model"


def read(response, most_events):
    """The error, if there was one, and the text of the first choice."""
    if response.status != 200:
        return f"HTTP {response.status}: {response.read().decode(errors='replace')}", ""
    text, events, ended = "", 0, False
    for line in response:
        line = line.decode(errors="replace").strip()
        event = line.removeprefix("data:").strip()
        ended = ended or event == "[DONE]"
        event = json.loads(event) if event.startswith("{") and event.endswith("}") else {}
        if line.startswith("error:") or event.get("error"):
            return line, text
        for choice in event.get("choices") or ():
            said = choice.get("delta") or choice.get("message") or {"content": choice.get("text")}
            text += "" if choice.get("index") else str(said.get("content") or "")
            events, ended = events + 1, ended or bool(choice.get("finish_reason"))
        if most_events and events >= most_events:
            return None, text
    return None if ended else "the answer broke off", text


def answer(connection, reader):
    """As `read`. It reads as late, and breaks off as early, as the `reader` says."""
    cancelled = threading.Event()

    def cancel(open_socket):
        cancelled.set()
        with suppress(OSError):
            open_socket.shutdown(socket.SHUT_RDWR)

    if "cancel_s" in reader:
        threading.Timer(reader["cancel_s"], cancel, [connection.sock]).start()
    time.sleep(reader.get("stall_s", 0))
    try:
        with closing(connection), connection.getresponse() as response:
            error, text = read(response, reader.get("cancel_tokens"))
    except (OSError, http.client.HTTPException) as problem:
        error, text = f"{type(problem).__name__}: {problem}", ""
    return None if cancelled.is_set() else error, text


def send(requests, fields):
    """Their answers. They go out from one thread, on open connections, since a race may need their order."""
    connections, answers = [connect() for _ in requests], []
    with ThreadPoolExecutor(len(requests)) as pool:
        try:
            for request, (connection, _) in zip(requests, connections):  # noqa: B905
                if request["timestamp"] < 2000:  # a server closes one that stays idle for long
                    connection.connect()
            began = time.monotonic()
            for request, (connection, root) in zip(requests, connections):  # noqa: B905
                reader, body = request.get("reader", {}), json.dumps(fields | request["body"]).encode()
                time.sleep(max(0, began + request["timestamp"] / 1000 - time.monotonic()))
                sent = body[: len(body) - reader.get("unsent_bytes", 0)]
                connection.request(
                    "POST", root + request["url"], sent, headers() | {"Content-Length": len(body)}
                )
                if reader.get("stall_s"):
                    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
                answers.append(pool.submit(answer, connection, reader))
        except OSError as problem:
            return [(f"{type(problem).__name__}: {problem}", "")] * len(requests)
        return [one.result() for one in answers]


def greet(model):
    """Its error, if any. Such a short request also came before each round when the fault was found."""
    body = {"prompt": "one two three four five six seven eight", "max_tokens": 2, "stream": True}
    return send([{"timestamp": 0, "url": "/v1/completions", "body": body}], {"model": model})[0][0]


def one_round(model):
    """What it showed of the fault, or None."""
    fields = {"model": model} | ({"cache_salt": uuid.uuid4().hex} if SALTED else {})
    answers = send(REQUESTS, fields)
    errors = [error for error, _ in answers if error]
    if KIND == "error" and (error := next((error for error in errors if WORDS in error), None)):
        return error
    for request, (_, text) in zip(REQUESTS, answers) if KIND.endswith("_answers") else ():  # noqa: B905
        ((_, alone),) = send([request | {"timestamp": 0, "reader": {}}], fields)
        print(f"together {text!r}\n   alone {alone!r}")
        if KIND == "wrong_answers" and not alone.startswith(text):
            return "these two differ, though a near tie can do that too"
    dead = next((error for error in errors if "timed out" in error), None) or greet(model)
    return dead if dead and not dead.startswith("HTTP 4") else None


def main():
    try:
        model = sys.argv[2] if sys.argv[2:] else served_model()
        refusal = greet(model)
    except (IndexError, OSError, http.client.HTTPException) as problem:
        refusal = str(problem)
    if refusal and not refusal.startswith(("HTTP 400", "HTTP 404")):  # it may serve only chat
        print(f"{__doc__}\nThe server does not generate: {refusal}")
        return 2
    print(f"Looking for: {FAULT}")
    for number in range(1, (1000 if KIND == "memory_leak" else ROUNDS) + 1):
        if shown := one_round(model):
            print(f"Round {number} showed it: {shown}")
            return 1
    print(
        "It did not show here."
        + ("" if KIND == "error" else " Read any answers above, and the server's log.")
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
