import json

import pytest

from tests.measure.load.wire_server import serve
from tokendyno.cli import main


@pytest.fixture
def replay(arguments, tmp_path):
    """Replays lines, or a file's bytes, and gives what reached the server."""

    def send(content, options="", *, expect=0, server=None, **script):
        path = tmp_path / "recording"
        if isinstance(content, list):
            content = "".join(json.dumps(line) + "\n" for line in content).encode()
        path.write_bytes(content)
        with serve(**script) as own:
            server = server or own
            before = len(server.requests)
            assert main(arguments(server.url, f"--replay {path} {options}")) == expect
        return server.requests[before:]

    return send


@pytest.fixture
def notes(result):
    return lambda: "".join(one["message"] for one in result()["findings"] if one["kind"] == "not_as_written")
