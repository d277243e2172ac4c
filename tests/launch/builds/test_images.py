"""Images, against a real Docker daemon and registry. The wheel index is a stand-in on loopback."""

import io
import json
import os
import subprocess
import threading
import zipfile
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import pytest
from docker.errors import APIError

from tests.support import factories
from tests.support.real import need
from tokendyno.common.errors import BuildError, RunnerError
from tokendyno.common.progress import Progress
from tokendyno.data.specs import Recipe, Track
from tokendyno.launch.builds import cache, images, recipes
from tokendyno.launch.builds.recipes import Job
from tokendyno.launch.builds.resolve import keep, pin, prepare, prepare_revision, restore
from tokendyno.launch.docker_daemon import connect

pytestmark = [pytest.mark.real, pytest.mark.slow]
QUIET = Progress()
SHA = "0123456789" * 4


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def made(docker_client):
    """Builds whose images are removed afterwards."""
    builds = []
    yield builds
    for build in reversed(builds):
        with suppress(APIError):
            docker_client.images.remove(docker_client.images.get(build.digest).id, force=True)


def tracking(image):
    return factories.target(image=image, track=Track(image=image))


def test_a_tracked_tag_is_pinned_without_a_pull_and_stays_pinned(registry):
    target = tracking(f"{registry.repository}:nightly")
    first = registry.publish(
        "nightly", {images.COMMIT_LABEL: SHA, "org.opencontainers.image.version": "22.04"}
    )
    pinned = pin(target)
    assert (pinned.digest, images.find(first)) == (first, None)
    second = registry.publish("nightly")
    build = prepare(target, QUIET, pinned)
    assert (build.image, build.digest, build.commit, build.version) == (target.image, first, SHA, None)
    assert prepare(target, QUIET).digest == second


def test_an_untracked_image_is_pulled_once(registry):
    target, digest = factories.target(image=f"{registry.repository}:v0.6.2"), registry.publish("v0.6.2")
    build = prepare(target, QUIET)
    assert (build.digest, build.version) == (digest, "0.6.2")
    registry.stop()
    assert prepare(target, QUIET) == build


def test_a_baselines_image_outlives_its_tag_and_the_cache(registry, made, monkeypatch, tmp_path):
    monkeypatch.setenv("TOKENDYNO_CACHE_GB", "0")
    target, nights = tracking(f"{registry.repository}:nightly"), []
    for night in range(3):
        registry.expire_everything()
        registry.publish("nightly")
        cache.release()
        nights.append(prepare(target, QUIET))
        if night == 0:
            keep(nights[0], str(tmp_path))
    assert restore(target, nights[1], QUIET) is None
    made.append(kept := restore(target, nights[0], QUIET))
    assert images.find(kept.digest)
    keep(nights[2], str(tmp_path))
    assert restore(target, nights[0], QUIET) is None


def test_a_missing_tag_is_skippable_but_a_broken_registry_is_not(registry, history):
    commits = [history.commit(f"Commit {number}") for number in range(4)]
    target = factories.target(
        build=Recipe(repo=str(history.folder), image=f"{registry.repository}:c-{{short}}")
    )
    digest = registry.publish(f"c-{commits[0][:7]}")
    registry.publish(f"c-{commits[2][:7]}", {images.COMMIT_LABEL: commits[0]})
    registry.publish(f"c-{commits[3][:7]}")
    build = prepare_revision(target, commits[0], QUIET)
    assert (build.digest, build.commit, build.checkout) == (digest, commits[0], None)
    with pytest.raises(BuildError, match="cannot pull"):
        prepare_revision(target, commits[1], QUIET)
    with pytest.raises(BuildError, match="holds commit"):
        prepare_revision(target, commits[2], QUIET)
    registry.stop()
    with pytest.raises(RunnerError) as caught:
        prepare_revision(target, commits[3], QUIET)
    assert not isinstance(caught.value, BuildError)


class Refusing(BaseHTTPRequestHandler):
    """A registry whose login has expired."""

    def do_GET(self):
        status, code = (200, "") if self.path == "/v2/" else self.server.refusal
        body = json.dumps({"errors": [{"code": code, "message": "Your token has expired"}]}).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.mark.usefixtures("docker_client")
@pytest.mark.parametrize("refusal", [(403, "DENIED"), (401, "UNAUTHORIZED")])
@pytest.mark.parametrize("way", ["image", "dockerfile"])
def test_an_expired_login_skips_no_revision(history, refusal, way):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Refusing)) as registry:
        registry.refusal, repository = refusal, f"127.0.0.1:{registry.server_port}/engine"
        commit = history.commit(Dockerfile=f"FROM {repository}:base\n")
        recipe = {way: f"{repository}:{{short}}" if way == "image" else "Dockerfile"}
        with pytest.raises(RunnerError, match="renew this runner's `docker login`") as caught:
            prepare_revision(
                factories.target(build=Recipe(repo=str(history.folder), **recipe)), commit, QUIET
            )
    assert not isinstance(caught.value, BuildError)


@pytest.mark.parametrize("buildkit", ["1", "0"], ids=["BuildKit", "classic"])
def test_a_dockerfile_is_built_and_rebuilt_when_its_image_is_gone(
    history, made, docker_client, monkeypatch, buildkit
):
    monkeypatch.setenv("DOCKER_BUILDKIT", buildkit)
    without = history.commit()
    dockerfile = "FROM scratch AS server\nARG REV\nLABEL rev=$REV\nFROM scratch\nCOPY absent /\n"
    recipe = Recipe(
        repo=str(history.folder), dockerfile="Dockerfile", stage="server", build_args={"REV": "{short}"}
    )
    target, commit = factories.target(build=recipe), history.commit(Dockerfile=dockerfile)
    made.append(build := prepare_revision(target, commit, QUIET))
    assert docker_client.images.get(build.digest).labels == {"rev": commit[:7], images.COMMIT_LABEL: commit}
    docker_client.images.remove(build.digest)
    made.append(restore(target, build, QUIET))
    assert images.find(made[-1].digest).commit == commit
    with pytest.raises(BuildError, match="has no Dockerfile"):
        prepare_revision(target, without, QUIET)


def test_build_args_take_the_runners_variables_and_another_value_is_another_build(
    history, made, docker_client, monkeypatch
):
    arguments = {"FLAVOUR": "${WANTED}-{short}", "INDEX_TOKEN": "${KEY}"}
    recipe = Recipe(repo=str(history.folder), dockerfile="Dockerfile", build_args=arguments)
    dockerfile = "FROM scratch\nARG FLAVOUR\nARG INDEX_TOKEN\nLABEL told=$FLAVOUR/$INDEX_TOKEN\n"
    target, commit = factories.target(build=recipe), history.commit(Dockerfile=dockerfile)
    monkeypatch.delenv("WANTED", raising=False)
    with pytest.raises(RunnerError, match=r"needs \${WANTED}") as caught:
        prepare_revision(target, commit, QUIET)
    assert not isinstance(caught.value, BuildError)

    monkeypatch.setattr(recipes, "run_step", step := Mock(wraps=recipes.run_step))
    for wanted, key in (("a", "first-key"), ("a", "second-key"), ("b", "second-key")):
        monkeypatch.setenv("WANTED", wanted)
        monkeypatch.setenv("KEY", key)
        made.append(prepare_revision(target, commit, QUIET))
    told = [docker_client.images.get(build.digest).labels["told"] for build in made]
    assert told == [f"a-{commit[:7]}/first-key"] * 2 + [f"b-{commit[:7]}/second-key"]
    assert "second-key" not in " ".join(step.call_args.args[0])


def test_the_daemon_is_that_of_dockers_current_context(docker_client, monkeypatch, tmp_path):
    """Or else `docker build` would leave its image where we do not look."""
    address, expected = (
        os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock"),
        docker_client.info()["ID"],
    )
    (tmp_path / "other.sock").symlink_to(address.removeprefix("unix://"))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for words in (["create", "other", f"--docker=host=unix://{tmp_path}/other.sock"], ["use", "other"]):
        subprocess.run(["docker", "context", *words], check=True)
    with closing(connect()) as client:
        assert client.api._custom_adapter.socket_path == str(tmp_path / "other.sock")
        assert client.info()["ID"] == expected


def write_wheel(index, name, version, requires=""):
    (index / name).mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    with zipfile.ZipFile(index / name / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")


def test_a_commits_wheel_brings_its_dependencies_and_is_never_replaced_by_a_release(
    history, made, docker_client, tmp_path
):
    base = os.environ.get("TOKENDYNO_TEST_BASE_IMAGE")
    need(base, "set TOKENDYNO_TEST_BASE_IMAGE to an image that has micromamba")
    published, unpublished = history.commit("a"), history.commit("b")
    version = f"0.1.dev1+g{published[:9]}"
    write_wheel(tmp_path / published, "vllm", version, "Requires-Dist: flashinfer-python==1\n")
    write_wheel(tmp_path / "pypi", "vllm", "9.0", "Requires-Dist: flashinfer-python==2\n")
    for name, number in (("python", "1"), ("python", "2"), ("cubin", "2"), ("jit-cache", "1+cu130")):
        write_wheel(tmp_path / "pypi", f"flashinfer-{name}", number)
    with serving(
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    ) as web:
        index = f"http://127.0.0.1:{web.server_port}"
        dockerfile = f"""FROM {base}
            RUN micromamba create -qy -p /opt/python -c conda-forge python=3.12 uv
            ENV PATH=/opt/python/bin:$PATH UV_DEFAULT_INDEX={index}/pypi UV_INDEX={index}/pypi
            RUN uv pip install --system vllm flashinfer-cubin flashinfer-jit-cache"""
        release = docker_client.images.build(
            fileobj=io.BytesIO(dockerfile.encode()), network_mode="host", tag=f"release:{published}", rm=True
        )[0]
        made.append(images.find(release.id))
        recipe = Recipe(repo=str(history.folder), wheels=release.tags[0], build_args={"INDEX": index})
        made.append(build := prepare_revision(factories.target(build=recipe), published, QUIET))
        with pytest.raises(BuildError, match="ended with status"):
            prepare_revision(factories.target(build=recipe), unpublished, QUIET)
    listing = docker_client.containers.run(
        build.digest, "uv pip freeze --system", network_mode="host", remove=True
    )
    installed = {one for one in listing.decode().split() if one.startswith(("vllm", "flashinfer"))}
    assert installed == {f"vllm=={version}", "flashinfer-python==1", "flashinfer-jit-cache==1+cu130"}


def test_the_base_of_the_wheels_stays_put_when_its_tag_moves(registry, history):
    first = registry.publish("nightly")
    target = factories.target(build=Recipe(repo=str(history.folder), wheels=f"{registry.repository}:nightly"))
    before = Job.of(target, history.commit(), QUIET)
    registry.publish("nightly")
    assert before.recipe.wheels == Job.of(target, history.commit(), QUIET).recipe.wheels == first
