import pytest

from tests.load.wire_server import DIALECT
from tests.support import factories
from tokendyno.load.run import run_workload
from tokendyno.load.tokenizer import open_tokenizer


@pytest.fixture(scope="session")
def tokenizer(tokenizer_path):
    return open_tokenizer(str(tokenizer_path))


@pytest.fixture
def load(tokenizer):
    """Sends a small workload, and gives its one Timings."""

    def send(url, *, api_key=None, abort=None, **fields):
        (timings,) = run_workload(
            url, DIALECT, factories.workload(**fields), tokenizer, api_key=api_key, abort=abort
        )
        return timings

    return send
