import sys

import pytest

from tests.support import real
from tests.support.project import Project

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
