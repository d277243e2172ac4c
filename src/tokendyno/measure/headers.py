"""The headers that go with every request to a server: its API key, and what a gateway asks for."""

import os
import re

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.common.secret_places import VARIABLE, in_variable
from tokendyno.common.secrets import remember
from tokendyno.common.web import Headers
from tokendyno.data.specs import Target


def headers_of(target: Target) -> Headers:
    """With each `${NAME}` filled in. From then on no secret among them reaches a log or a record."""

    def fill(reference: re.Match[str]) -> str:
        return _from_environment(reference[1], f"{target.id} needs {reference[0]} for its `headers`")

    headers = {}
    if name := target.api_key_env:
        key = _from_environment(name, f"{target.id} needs an API key in {name}")
        headers["Authorization"] = f"Bearer {key}"
    headers |= {name: VARIABLE.sub(fill, value).strip() for name, value in target.headers.items()}
    for name, value in headers.items():
        for start, end in in_variable(name, value):
            remember(value[start:end])
        if not (value.isascii() and value.isprintable()):
            raise InputError(
                f"the header {name} holds a line break or another character that it cannot carry"
            )
    return headers


def _from_environment(name: str, need: str) -> str:
    value = os.environ.get(name, "").strip()
    if not value:
        raise RunnerError(f"{need}, which is not set", "export it")
    remember(value)
    return value
