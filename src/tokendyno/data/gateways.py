"""What may stand in a target's `headers` and `route`, which go into every request as they are."""

import re

_OUR_OWN = ("content-length", "transfer-encoding", "accept-encoding")


def checked_headers(headers: dict[str, str]) -> dict[str, str]:
    for name in headers:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
            raise ValueError("the name of a header has only letters, digits and `_.-`")
        if name.lower() in _OUR_OWN:
            raise ValueError(f"the header {name} is tokendyno's own")
    return headers


def checked_route(route: str) -> str:
    if not re.fullmatch(r"/[!-~]*", route):
        raise ValueError("a route is a path with no spaces, such as /api/v2/chat/completions")
    return route
