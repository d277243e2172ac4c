import os
import resource
import socket
import subprocess
import sys

import pytest

from tests.support import factories
from tests.support.real import ROOT
from tokendyno.common.errors import RunnerError
from tokendyno.common.progress import Progress
from tokendyno.common.secrets import HIDDEN
from tokendyno.data.launch import Build, Grant, Launch
from tokendyno.jobs.run import variants
from tokendyno.launch.models import weights
from tokendyno.launch.runtimes.base import Deployment
from tokendyno.launch.runtimes.container import ContainerRuntime, container_options
from tokendyno.launch.runtimes.process import ProcessRuntime, ProcessServer

FETCH = """
from tests.support import factories, real
from tokendyno.common.progress import Progress
from tokendyno.launch.models.weights import fetch_weights
for model in (real.MODEL, "not/cached"):
    print(fetch_weights(factories.target(model=model), ["tokenizer.json"], Progress()).revision)
"""


def test_a_pasted_command_runs_with_hostile_text_intact(monkeypatch):
    monkeypatch.setenv("OUTER", "a b")
    text = "$(exit 1) `x` 'y' \"z\"; *"
    show = "import os, sys; print(sys.argv[1], os.environ['INNER'], sep='|')"
    launch = Launch(argv=(sys.executable, "-c", show, text), env={"INNER": text + "${OUTER}"})
    assert (
        subprocess.check_output(["sh", "-c", ProcessRuntime().pasteable(launch)], text=True)
        == f"{text}|{text}a b\n"
    )


def test_a_container_gets_its_gpus_and_secrets_but_the_command_shows_names_only(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "from-the-runner")
    monkeypatch.delenv("UNSET", raising=False)
    env = {"HF_TOKEN": "${HF_TOKEN}", "API_KEY": "short", "OPTIONAL": "${UNSET}"}
    launch = Launch(image="i:1", argv=("serve",), env=env, grant=Grant(gpus=("GPU-a", "GPU-b")))
    options = container_options(launch)
    assert options["environment"] == {"HF_TOKEN": "from-the-runner", "API_KEY": "short"}
    assert options["device_requests"] == [
        {"Driver": "", "DeviceIDs": ("GPU-a", "GPU-b"), "Capabilities": [["gpu"]]}
    ]
    assert """--gpus '"device=GPU-a,GPU-b"' -e HF_TOKEN -e API_KEY """ in ContainerRuntime().pasteable(launch)


def test_a_stranger_on_the_engines_port_is_a_runner_fault(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as stranger,
        ProcessServer(
            Launch(argv=("sleep", "600"), port=stranger.getsockname()[1]), tmp_path / "log"
        ) as server,
        pytest.raises(RunnerError, match="was taken by"),
    ):
        server.check_listener()


def test_a_reference_gets_its_recorded_arguments_and_todays_secrets(monkeypatch):
    monkeypatch.setattr(variants, "restore", lambda target, build, progress: build)
    then = factories.target(
        args=("--old", "--api-key", HIDDEN, f"--hf-token={HIDDEN}"), env={"A": "1", "KEY": HIDDEN}
    )
    now = factories.target(args=("--hf-token=t", "--api-key", "k", "--new"), env={"A": "2", "KEY": "v"})
    old = factories.provenance(target=then, build=Build(digest="sha256:old"))
    reference = variants.from_baseline(variants.Variant(now, Build()), old, Progress())
    assert reference.target.args == ("--old", "--api-key", "k", "--hf-token=t")
    assert reference.target.env == {"A": "1", "KEY": "v"}
    assert reference.build.digest == "sha256:old"
    assert not variants.can_start_again(factories.provenance(), variants.Variant(now, Build()))


def test_a_tag_that_is_tracked_today_is_not_the_baselines_build():
    target = factories.target(url="http://h", start="up {image}", stop="down", image="engine:nightly")
    old = factories.provenance(target=target, build=Build(image="engine:nightly"))
    tracked = Build(image="engine:nightly", digest="engine@sha256:today")
    assert not variants.can_start_again(old, variants.Variant(target, tracked))
    assert variants.can_start_again(old, variants.Variant(target, Build(image="engine:v2")))


def test_a_reference_gets_this_runners_paths(monkeypatch, tmp_path):
    monkeypatch.setattr(variants, "restore", lambda target, build, progress: build)
    old_mounts = ("/other/runner/data:/data", "/other/runner/conf", f"{tmp_path}:/only-then")
    then = factories.target(mounts=old_mounts, command=("/other/runner/serve", "--old"))
    now = factories.target(mounts=("/here/data:/data:rw", "/here/conf"), command=("/here/serve", "--new"))
    old = factories.provenance(target=then)
    reference = variants.from_baseline(variants.Variant(now, Build()), old, Progress()).target
    assert reference.mounts == (*now.mounts, old_mounts[2])
    assert reference.command == ("/here/serve", "--old")


@pytest.mark.parametrize(
    ("env", "pickled", "mode"), [({}, False, "ro"), ({"HF_HUB_OFFLINE": "0"}, False, "rw"), ({}, True, "rw")]
)
def test_a_container_writes_to_the_hub_cache_only_where_it_must(env, pickled, mode):
    fetched = weights.Weights("org/m", "a" * 40, "a" * 40, from_hub=True, pickled=pickled)
    deployment = Deployment(factories.target(engine="vllm", image="i", env=env), Build(), fetched)
    volumes = container_options(ContainerRuntime()._launch(deployment, (), 1, None))["volumes"]
    assert f"{weights.hub_cache()}:{weights.hub_cache()}:{mode}" in volumes


def test_a_process_gets_open_files_that_its_shell_lacks(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        with ProcessServer(
            Launch(argv=("sh", "-c", "ulimit -n"), open_files=2000), tmp_path / "log"
        ) as server:
            server.ending(wait_s=60)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert (tmp_path / "log").read_text().split()[0] == "2000"


def test_local_weights_have_an_identity_that_follows_their_content(tmp_path):
    def identity(content):
        (tmp_path / "model.safetensors").write_bytes(content)
        return weights.fetch_weights(factories.target(model=str(tmp_path)), ["*"], Progress()).identity

    assert identity(b"one") == identity(b"one") != identity(b"two")


def test_cached_weights_serve_when_the_hub_is_unreachable(tokenizer_path):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{nobody.getsockname()[1]}"}
        done = subprocess.run(
            [sys.executable, "-c", FETCH], env=env, cwd=ROOT, capture_output=True, text=True
        )
    assert done.stdout.strip() == tokenizer_path.parent.name
    assert "RunnerError: not/cached is not in the cache" in done.stderr


def test_host_is_filled_in_only_where_it_is_an_address():
    words = ["serve", "--host={host}", "{host}:{port}", "--log-format", "{host} {message}", "at {host}"]
    shown = ProcessRuntime().shown(factories.target(engine="openai", command=words))
    assert shown.endswith("serve --host=127.0.0.1 127.0.0.1:8000 --log-format '{host} {message}' 'at {host}'")
