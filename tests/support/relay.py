"""`relay.py LOG COMMAND...` runs an engine behind a plain stream reader that shares no code with ours.

The reader listens on the command's `--port`, and passes every byte on. For each response with several
choices, it adds a line to LOG: the length that was asked for, and when the chunks of each choice came.
"""

import json
import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path


def relayed(target, log):
    return target | {"command": [sys.executable, "-I", __file__, str(log), *target["command"]]}


def tpots_ms(log, tokens):
    """As the reader of each choice saw it, in the responses whose choices are so many `tokens` long."""
    responses = [json.loads(line) for line in log.read_text().splitlines()]
    choices = [times for one in responses if one["tokens"] == tokens for times in one["times"].values()]
    return [1e3 * (times[-1] - times[0]) / (tokens - 1) for times in choices]


class Conversation:
    def __init__(self, log):
        self.log = log
        self.tokens, self.times, self.unread = None, {}, b""

    def pass_on(self, source, sink, read):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                read(data)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def read_request(self, data):
        if limit := re.search(rb'"max_tokens":(\d+)', data):
            self.tokens, self.times = int(limit[1]), {}

    def read_response(self, data):
        now = time.monotonic()
        *lines, self.unread = (self.unread + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data: {"):
                for choice in json.loads(line[5:]).get("choices", ()):
                    self.times.setdefault(choice["index"], []).append(now)
            elif line.startswith(b"data: [DONE]") and len(self.times) > 1:
                with Path(self.log).open("a") as file:
                    file.write(json.dumps({"tokens": self.tokens, "times": self.times}) + "\n")


def converse(client, engine_port, log):
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", engine_port)) as engine:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        both = Conversation(log)
        threading.Thread(target=both.pass_on, args=(client, engine, both.read_request)).start()
        both.pass_on(engine, client, both.read_response)


def main(log, *command):
    command = list(command)
    if "--port" in command:
        at = command.index("--port") + 1
        listener = socket.create_server(("127.0.0.1", int(command[at])))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            engine_port = probe.getsockname()[1]
        command[at] = str(engine_port)
        if not os.fork():  # it ends with the engine's process group
            while True:
                threading.Thread(target=converse, args=(listener.accept()[0], engine_port, log)).start()
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
