"""Whether the address of an own deployment is free, and whose deployment it holds."""

import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import factories
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.launch import Build
from tokendyno.launch import own_deployment
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.own_deployment import OwnDeployment, note_of
from tokendyno.launch.runtimes.base import Deployment
from tokendyno.launch.runtimes.start_stop import StartStopRuntime


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path))


@contextmanager
def gateway(status):
    """With no status, a tunnel that hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            if status:
                super().handle()

        def do_GET(self):
            self.send_error(status)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def deployment_at(url, **keys):
    return OwnDeployment(
        url=url, ready_paths=["/health"], stop=["true"], env={}, folder=None, limit_s=0, **keys
    )


@pytest.mark.parametrize("status", [302, 403, 404, 429, 502, 503])
def test_any_answer_means_that_the_address_is_taken(status, tmp_path):
    with gateway(status) as url:
        target = factories.target(engine="openai", url=url, start="true", stop="true")
        start = StartStopRuntime().start(
            Deployment(target, Build(), Weights("m")), tmp_path / "log", Progress()
        )
        with pytest.raises(RunnerError, match="already answers"), start:
            pass
        with pytest.raises(RunnerError, match="still answers"):
            deployment_at(url).await_gone()


def test_a_frozen_server_takes_the_address(monkeypatch):
    monkeypatch.setattr(own_deployment, "_PATIENCE_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        assert deployment_at(f"http://127.0.0.1:{frozen.getsockname()[1]}").is_taken()


def test_a_tunnel_to_nothing_does_not():
    with gateway(None) as url:
        assert not deployment_at(url).is_taken()


@pytest.mark.parametrize(
    ("host", "found"), [(socket.gethostname(), 1), ("another-host", 0)], ids=["own", "other"]
)
def test_another_hosts_deployment_is_no_leftover(host, found):
    noted = deployment_at("http://127.0.0.1:1", host=host)
    note_of(noted.url).parent.mkdir()
    note_of(noted.url).write_text(noted.model_dump_json())
    assert len(list(StartStopRuntime().leftovers())) == found
