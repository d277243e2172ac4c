"""The client against a scripted API server: passing faults, and the kubeconfig in its many forms."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
import yaml

from tokendyno.common.errors import InputError, RunnerError
from tokendyno.data.specs import Kubernetes
from tokendyno.launch.kubernetes import api, kubeconfig
from tokendyno.launch.kubernetes.jobs import create_job

JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {"template": {}}}
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}


class Handler(BaseHTTPRequestHandler):
    """Answers with the server's next fault, if there is one. A "lost" request takes effect all the same."""

    def answer(self):
        server, kind = self.server, self.path.partition("?")[0].rpartition("/")[2]
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        server.bearers.append(self.headers.get("authorization"))
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int):
            return self.send(fault, {"code": fault, "message": "not now"})
        if self.command != "POST":
            return self.send(200, {"metadata": {}, "items": server.stored.get(kind, [])})
        if kind in server.stored:
            return self.send(409, {"code": 409, "reason": "AlreadyExists", "message": "it exists"})
        made = json.loads(body)
        made["metadata"]["uid"] = "the-uid"
        server.stored[kind] = [made]
        return None if fault == "lost" else self.send(201, made)

    do_GET = do_POST = do_PATCH = do_DELETE = answer

    def send(self, code, content):
        self.send_response(code)
        if code == 429:
            self.send_header("Retry-After", "7")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


def write_config(path, server=None, user=None):
    """Each part only if it is given."""
    config = {"users": None if user is None else [{"name": "u", "user": user}]}
    if server:
        config["clusters"] = [{"name": "c", "cluster": {"server": server}}]
        config["contexts"] = [{"name": "x", "context": {"cluster": "c", "user": "u"}}]
        config["current-context"] = "x"
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(config))
    return str(path)


@pytest.fixture
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.stored, server.bearers = [], {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("KUBECONFIG", write_config(tmp_path / "config", server.url, {"token": "t"}))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The client's clock moves only when it sleeps."""
    pauses = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=pauses.append, monotonic=lambda: 1 + sum(pauses)))
    return pauses


@pytest.mark.parametrize("fault", [409, 429, 500, 503, "lost"])
@pytest.mark.parametrize("before", [[], [None]], ids=["the Job", "what it owns"])
def test_one_fault_does_not_cost_a_start(server, pauses, before, fault):
    server.faults = [*before, fault]
    job = create_job(api.Cluster(Kubernetes()), [JOB, SECRET], {})
    (secret,) = server.stored["secrets"]
    assert secret["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"] == "the-uid"
    assert pauses == [7 if fault == 429 else 1]


def test_every_call_is_tried_again(server):
    cluster = api.Cluster(Kubernetes())
    for call in (
        lambda: cluster.find("Node"),
        lambda: cluster.patch_job("a", {}),
        lambda: cluster.delete_job("a"),
        lambda: cluster.ask_node("node", "pod", "engine"),
        lambda: cluster.try_job(JOB),
    ):
        server.faults, server.bearers = [503], []
        call()
        assert len(server.bearers) == 2


def test_a_lasting_outage_is_waited_for_once(server, pauses):
    cluster, server.faults = api.Cluster(Kubernetes()), [503] * 100
    for _ in range(3):
        with pytest.raises(RunnerError, match="cannot list Nodes: not now"):
            cluster.find("Node")
    assert sum(pauses) == api.OUTAGE_S
    server.faults = [None, 503]
    assert cluster.find("Node") == cluster.find("Node") == []


@pytest.mark.parametrize(("code", "error"), [(401, RunnerError), (403, RunnerError), (422, InputError)])
def test_a_refusal_is_told_at_once(server, pauses, code, error):
    server.faults = [code]
    with pytest.raises(error, match="not now"):
        api.Cluster(Kubernetes()).create(JOB)
    assert not pauses


def test_a_server_that_has_just_restarted_may_refuse_what_it_granted(server):
    cluster, server.faults = api.Cluster(Kubernetes()), [None, 403]
    assert cluster.find("Pod") == cluster.find("Pod") == []


def test_several_files_are_merged_and_the_first_wins(server, tmp_path, monkeypatch):
    first = write_config(tmp_path / "first/config", server.url)
    second = write_config(tmp_path / "second/config", user={"tokenFile": "token"})
    third = write_config(tmp_path / "third/config", f"{server.url}/other", {"token": "other"})
    (tmp_path / "second/token").write_text("beside-its-file")
    (tmp_path / "empty").touch()
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/absent::{tmp_path}/empty:{first}:{second}:{third}")
    cluster = api.Cluster(Kubernetes())
    cluster.find("Node")
    assert (cluster.address, server.bearers) == (server.url, ["Bearer beside-its-file"])


@pytest.fixture
def with_plugin(server, tmp_path):
    def with_plugin(version, code):
        script = tmp_path / "plugin"
        script.write_text(f"#!{sys.executable}\nimport json, os\n{code}\n")
        script.chmod(0o755)
        plugin = {"apiVersion": f"client.authentication.k8s.io/{version}", "command": "./plugin"}
        write_config(tmp_path / "config", server.url, {"exec": plugin | {"interactiveMode": "Never"}})

    return with_plugin


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_a_plugin_is_told_its_version_and_gives_the_token(server, with_plugin, version):
    asked = "json.loads(os.environ['KUBERNETES_EXEC_INFO'])['apiVersion']"
    with_plugin(version, f"print(json.dumps({{'status': {{'token': {asked}}}}}))")
    api.Cluster(Kubernetes()).find("Node")
    assert server.bearers == [f"Bearer client.authentication.k8s.io/{version}"]


@pytest.mark.parametrize(
    ("code", "told"),
    [("print('planted')", "neither a token nor a certificate"), ("raise SystemExit('log in')", "log in")],
)
def test_a_plugin_that_fails_is_named(with_plugin, code, told):
    with_plugin("v1", code)
    with pytest.raises(RunnerError, match=told) as refusal:
        api.Cluster(Kubernetes())
    assert "/plugin" in str(refusal.value)
    assert "planted" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (None, "no such file"),
        ("planted", "damaged"),
        ("users: [planted]", "damaged"),
        ("", "current context"),
    ],
)
def test_a_kubeconfig_that_cannot_be_used_says_why(tmp_path, monkeypatch, text, told):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(RunnerError, match=told) as refusal:
        api.Cluster(Kubernetes())
    assert "planted" not in str(refusal.value)
    assert not isinstance(refusal.value, kubeconfig.NoCluster)  # which would skip the hardware
