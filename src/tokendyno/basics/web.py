"""One-off questions to an engine. Never through a proxy, and never part of a measurement."""

import http.client
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

_LARGEST_REPLY = 16 << 20


class Reply(NamedTuple):
    status: int
    text: str


def get(url: str, api_key: str | None = None, timeout_s: float = 5) -> Reply | None:
    """The reply, or None if nothing answered in time."""
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        with closing(kind(parts.hostname or "", parts.port, timeout=timeout_s)) as connection:
            connection.request("GET", parts._replace(scheme="", netloc="").geturl(), headers=headers)
            response = connection.getresponse()
            return Reply(response.status, response.read(_LARGEST_REPLY).decode(errors="replace"))
    except (OSError, http.client.HTTPException):
        return None
