import socket

import pytest

from tests.support.ports import free_port
from tokendyno.common.errors import RunnerError
from tokendyno.launch.runtimes.host import reserved_port


@pytest.fixture
def only_port(monkeypatch):
    port = free_port() + 1  # no harness chooses an odd one
    monkeypatch.setattr("tokendyno.launch.runtimes.host.PORTS", range(port, port + 1))
    return port


def test_a_port_is_not_chosen_again_while_its_engine_has_yet_to_bind(only_port):
    with reserved_port(), pytest.raises(RunnerError, match="no free port"), reserved_port():
        pass
    with reserved_port() as port:
        assert port == only_port


def test_a_port_on_which_something_listens_is_not_chosen(only_port):
    with socket.create_server(("127.0.0.1", only_port)), pytest.raises(RunnerError), reserved_port():
        pass
