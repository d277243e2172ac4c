"""One-off questions to an engine. Never through a proxy, and never part of a measurement.

Services are asked with httpx2. These are not: it has no deadline for a whole reply, and each start's sampler
would pay for importing it.
"""

import http.client
import json
import os
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from tokendyno.common.errors import InputError

Headers = Mapping[str, str]

_LARGEST_REPLY = 16 << 20


class Reply(NamedTuple):
    status: int
    text: str


def get(url: str, headers: Headers | None = None, timeout_s: float = 5) -> Reply | None:
    """The reply, or None if nothing answered in time."""
    return _ask("GET", url, None, headers or {}, timeout_s)


def post(url: str, content: object, headers: Headers, timeout_s: float) -> Reply | None:
    return _ask("POST", url, json.dumps(content), {**headers, "Content-Type": "application/json"}, timeout_s)


def _ask(method: str, url: str, body: str | None, headers: Headers, timeout_s: float) -> Reply | None:
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(parts.hostname or "", parts.port, timeout=timeout_s)) as connection:
            connection.request(method, parts._replace(scheme="", netloc="").geturl(), body, dict(headers))
            with _cut_off(connection.sock, timeout_s):
                response = connection.getresponse()
                return Reply(response.status, response.read(_LARGEST_REPLY).decode(errors="replace"))
    except (OSError, http.client.HTTPException):
        return None


@contextmanager
def _cut_off(connection: socket.socket, after_s: float) -> Iterator[None]:
    """A socket's own timeout begins anew with each byte, so a reply that drips would never meet it."""
    overdue = threading.Event()
    # Our own descriptor, since http.client may close its socket object while the reply is still read.
    with socket.socket(fileno=os.dup(connection.fileno())) as same:

        def cut() -> None:
            overdue.set()
            with suppress(OSError):
                same.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(after_s, cut)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
    if overdue.is_set():
        raise TimeoutError


def server_root(url: str) -> str:
    """OpenAI's own clients take a URL that ends in /v1, so people paste that, or a whole endpoint."""
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna")
        valid = parts.scheme in ("http", "https") and parts.port != 0 and host
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment or " " in parts.netloc or not parts.netloc.isascii():
        raise InputError(f"'{url}' is not the address of a server", "write it like http://127.0.0.1:8000")
    if "@" in parts.netloc:
        raise InputError("the URL holds a user name or password", "pass an API key through the environment")
    path = quote(parts.path, safe="/%:@").rstrip("/")
    path = re.sub(r"/v1(/(chat/)?completions)?$", "", path)
    return f"{parts.scheme}://{parts.netloc}{path}"
