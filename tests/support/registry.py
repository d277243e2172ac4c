"""A real image registry on loopback (Debian's docker-registry), and small images to put into it."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import urllib.request
import uuid
from contextlib import suppress

from tests.support import real
from tests.support.ports import free_port
from tests.support.project import wait_for

MEDIA = "application/vnd.docker."


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def archive_of_one_file():
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        member = tarfile.TarInfo(uuid.uuid4().hex)
        member.size = 1
        archive.addfile(member, io.BytesIO(b"x"))
    return layer.getvalue()


class Registry:
    def __init__(self, folder):
        self._folder, self._address = folder, f"127.0.0.1:{free_port()}"
        self.repository = f"{self._address}/engine"

    def __enter__(self):
        storage = {"filesystem": {"rootdirectory": str(self._folder / "store")}}
        config = self._folder / "config.yml"
        config.write_text(json.dumps({"version": 0.1, "storage": storage, "http": {"addr": self._address}}))
        with (self._folder / "log").open("w") as log:
            command = [real.program("docker-registry"), "serve", config]
            self._process = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        wait_for(self._answers)
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self._process.kill()
        self._process.wait()

    def expire_everything(self):
        shutil.rmtree(self._folder / "store", ignore_errors=True)

    def publish(self, tag, labels=None, env=()):
        """A new image of one small file; returns its digest."""
        layer = archive_of_one_file()
        root = {"type": "layers", "diff_ids": [digest_of(layer)]}
        settings = {"Labels": labels, "Env": list(env)}
        config = {"architecture": "amd64", "os": "linux", "config": settings, "rootfs": root}
        kind = f"{MEDIA}distribution.manifest.v2+json"
        manifest = {
            "schemaVersion": 2,
            "mediaType": kind,
            "config": self._upload(json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [self._upload(gzip.compress(layer), "image.rootfs.diff.tar.gzip")],
        }
        url = f"http://{self._address}/v2/engine/manifests/{tag}"
        stored = _send("PUT", url, json.dumps(manifest).encode(), kind)
        return f"{self.repository}@{stored['Docker-Content-Digest']}"

    def _upload(self, content, kind):
        place = _send("POST", f"http://{self._address}/v2/engine/blobs/uploads/")["Location"]
        _send("PUT", f"{place}&digest={digest_of(content)}", content)
        return {"mediaType": MEDIA + kind, "size": len(content), "digest": digest_of(content)}

    def _answers(self):
        with suppress(OSError):
            return _send("GET", f"http://{self._address}/v2/")


def _send(method, url, content=None, kind="application/octet-stream"):
    request = urllib.request.Request(url, content, {"Content-Type": kind}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return reply.headers
