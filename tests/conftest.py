import sys

import pytest
from filelock import FileLock

from tests.support import real
from tests.support.nights import SimulatedProject
from tests.support.project import Project
from tests.support.registry import Registry

vllm_program = pytest.fixture(real.vllm_program, scope="session")
llamacpp_bin = pytest.fixture(real.llamacpp_bin, scope="session")
docker_client = pytest.fixture(real.docker_client, scope="session")
llamacpp_image = pytest.fixture(real.llamacpp_image, scope="session")


@pytest.fixture(autouse=True, scope="session")
def _own_device_locks(tmp_path_factory):
    """Stand-in devices must not lock out, or wait for, a real harness on this host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOKENDYNO_LOCKS", str(tmp_path_factory.mktemp("locks")))
        yield


@pytest.fixture(scope="session")
def gguf_model(llamacpp_bin):
    return real.gguf_model


@pytest.fixture(scope="session")
def tokenizer_path():
    """A real tokenizer as a local file, so that a run asks nothing of the Hub."""
    return real.hub_files("tokenizer.json") / "tokenizer.json"


@pytest.fixture(scope="session")
def scripted_command():
    """The `command` of an `openai` target that is the scripted server."""
    return [sys.executable, str(real.ROOT / "tests/support/scripted_engine.py"), "--port", "{port}"]


@pytest.fixture
def dyno_project(tmp_path, scripted_command, tokenizer_path):
    return Project(tmp_path / "my project", scripted_command, tokenizer_path)


@pytest.fixture
def simulated_project(tmp_path, monkeypatch, capfd):
    return SimulatedProject(tmp_path / "my project", monkeypatch, capfd)


@pytest.fixture
def alone_in_cleaning():
    with FileLock(real.CLEAN_LOCK):
        yield


@pytest.fixture
def registry(docker_client, tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry
    for image in docker_client.images.list(registry.repository):
        docker_client.images.remove(image.id, force=True)


@pytest.fixture
def mounted_llamacpp(llamacpp_bin, gguf_model, tokenizer_path):
    """A target that runs this host's llama.cpp in any image, even an empty one."""
    return {
        "engine": "llamacpp",
        "command": [str(llamacpp_bin / "llama-server")],
        "mounts": [str(llamacpp_bin.parent), "/bin", "/lib", "/lib64"],
        "model": str(gguf_model("Q8_0", layers=2)),
        "tokenizer": str(tokenizer_path),
        "args": ["--threads", "1"],
        "hardware": "cpu",
        "workloads": ["chat"],
    }
