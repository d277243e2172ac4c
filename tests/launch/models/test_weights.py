"""The real Hub client, with a stand-in Hub on loopback that is down or has only a config."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.support import factories
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.engines import ENGINES
from tokendyno.launch.kubernetes import fetch_script
from tokendyno.launch.models.weights import fetch_other_model, fetch_weights
from tokendyno.launch.runtimes import pod_weights

COMMIT = "a" * 40
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
PARTS = [f"m-0000{number}-of-00002.gguf" for number in (1, 2)]
GGUF = {"engine": "llamacpp", "model_file": PARTS[0]}


def put_in_cache(cache, model, names):
    folder = cache / f"models--{model.replace('/', '--')}"
    for path, text in {"refs/main": COMMIT, **{f"snapshots/{COMMIT}/{name}": "{}" for name in names}}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        listing = [{"type": "file", "path": "config.json", "oid": "b" * 40, "size": 2}]
        body = json.dumps(listing if "/tree/" in self.path else {"id": "org/m", "sha": COMMIT}).encode()
        body = body if self.server.status == 200 else b""
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, address = 503, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
        no_waiting = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})  # between the client's tries
        monkeypatch.setattr("huggingface_hub.utils._http.time", no_waiting)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["on the host", "in a cluster"])
def fetch(request, hub, monkeypatch, capsys):
    def run_script(wanted, *_):
        monkeypatch.setattr(sys, "argv", ["fetch", json.dumps(wanted)])
        fetch_script.main()
        return json.loads(capsys.readouterr().out)

    def plan(_, model, revision, patterns):
        return {"repo_id": model, "revision": revision, "allow_patterns": patterns, "ignore_patterns": []}

    def fetch(**keys):
        target = factories.target(**{"engine": "vllm", "model": "org/m"} | keys)
        if request.param == "in a cluster":
            return pod_weights.fetch_into_claim(target, Progress())
        return fetch_weights(target, ENGINES[target.engine].weight_patterns(target), Progress())

    monkeypatch.setattr(pod_weights, "_plan", plan)
    monkeypatch.setattr(pod_weights, "_run", run_script)
    monkeypatch.setattr(pod_weights, "with_hub_tensors", lambda _, info, __: info)
    return fetch


@pytest.mark.parametrize(
    ("cached", "keys"),
    [
        (["tokenizer.json"], {}),
        (["tokenizer.json", "config.json"], {}),
        (["config.json", SHARDS[0]], {}),
        (SHARDS, {}),
        (["tokenizer.json"], {"dummy_weights": True}),
        (["tokenizer.json"], GGUF),
        (PARTS[:1], GGUF),
    ],
)
def test_in_an_outage_a_part_of_a_model_is_not_taken_for_the_whole(fetch, tmp_path, cached, keys):
    put_in_cache(tmp_path, "org/m", cached)
    with pytest.raises(RunnerError, match="hub_unreachable"):
        fetch(**keys)


@pytest.mark.parametrize(
    ("cached", "keys"),
    [
        (["config.json", *SHARDS], {}),
        (["config.json", "pytorch_model.bin"], {}),
        (["params.json", "consolidated.safetensors"], {}),
        (["config.json"], {"dummy_weights": True}),
        (PARTS, GGUF),
    ],
)
def test_in_an_outage_a_whole_model_is_served_from_the_cache(fetch, tmp_path, cached, keys):
    put_in_cache(tmp_path, "org/m", cached)
    assert fetch(**keys).revision == COMMIT


def test_a_repository_without_weights_is_no_outage(fetch, hub, tmp_path):
    hub.status = 200
    put_in_cache(tmp_path, "org/m", ["config.json"])
    assert fetch().revision == COMMIT


@pytest.mark.usefixtures("hub")
def test_a_draft_model_needs_its_weights_and_a_tokenizer_does_not(tmp_path):
    put_in_cache(tmp_path, "org/other", ["tokenizer.json"])
    target = factories.target(engine="vllm", args=["--tokenizer=org/other"])
    fetch_other_model("org/other", ENGINES["vllm"].other_models(target)["org/other"], Progress())
    with pytest.raises(RunnerError, match="hub_unreachable"):
        fetch_other_model("org/other", ["*"], Progress())
