"""The real Hub client against a stand-in Hub on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.launch.models.test_weights import COMMIT, put_in_cache

TOKEN = "hf_" + "planted" * 5
SIZES = {"org/open": 2 * 10**6, "org/gated": 3 * 10**6, "org/huge": 10**16}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.removeprefix("/api/models")
        model = "/".join(path.split("?")[0].split("/")[1:3])
        size = SIZES.get(model)
        file = {"type": "file", "path": "model.safetensors", "oid": "b" * 40, "size": size}
        status, headers, body = 200, {"X-Repo-Commit": COMMIT, "ETag": '"etag"', "X-Linked-Size": size}, ""
        if not size:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif "/tree/" in path:
            body = json.dumps([file])
        elif path != self.path:  # as on the Hub, anyone may list a gated model's files
            body = json.dumps({"id": model, "sha": COMMIT, "siblings": [{"rfilename": file["path"]}]})
        elif model == "org/gated" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        self.server.downloads += self.command == "GET" and "/resolve/" in path
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode() if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def checked(tmp_path, tokenizer_path):
    def run(*models, **env):
        script = f"""
from tests.support.factories import target
from tokendyno.jobs.doctor.models import checks
tokenizer = {str(tokenizer_path)!r}
for check in checks([target(engine="vllm", model=one, tokenizer=tokenizer) for one in {models}]):
    print(check)
"""
        ours = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "NO_PROXY": "*",
        }
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGG"))
        }
        done = subprocess.run(
            [sys.executable, "-c", script], env=inherited | ours | env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert hub.downloads == 0
        return done.stdout

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.downloads = 0
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        hub.shutdown()


def test_without_a_token(checked):
    said = checked("org/open", "org/gated", "org/mistyped", "org/huge")
    assert "ok       model       org/open: 2 MB to download" in said
    assert "PROBLEM  model       org/gated is gated, and no Hub token is set" in said
    assert "PROBLEM  model       the Hub has no model org/mistyped" in said
    assert "PROBLEM  disk        the models need 10,000,000.0 GB" in said


def test_with_a_token(checked):
    assert checked("org/gated", HF_TOKEN=TOKEN) == "ok       model       org/gated: 3 MB to download\n"


def test_with_the_hub_out_of_reach_only_cached_models_will_do(checked, tmp_path):
    put_in_cache(tmp_path / "hub", "org/gated", ["config.json", "model.safetensors"])
    put_in_cache(tmp_path / "hub", "org/huge", ["config.json", "tokenizer.json"])
    said = checked("org/gated", "org/open", "org/huge", HF_HUB_OFFLINE="1")
    assert "PROBLEM  model       org/huge is not in the cache, or only in part" in said
    assert "org/gated: on this runner" in said
    assert "PROBLEM  model       org/open is not in the cache" in said
