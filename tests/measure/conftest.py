import json

import pytest

from tests.measure.load.wire_server import DIALECT, SMALL
from tests.support import factories
from tokendyno.measure.load.send import run_workload
from tokendyno.measure.load.tokenizer import open_tokenizer


@pytest.fixture(scope="session")
def tokenizer(tokenizer_path):
    return open_tokenizer(str(tokenizer_path))


@pytest.fixture
def load(tokenizer):
    """Sends a small workload, and gives its one Timings."""

    def send(url, *, headers=None, abort=None, **fields):
        (timings,) = run_workload(
            url, DIALECT, factories.workload(**fields), tokenizer, headers=headers, abort=abort
        )
        return timings

    return send


@pytest.fixture
def arguments(tokenizer_path, tmp_path, monkeypatch):
    """For `bench`, whose JSON is then the `result`."""
    monkeypatch.setenv("TOKENDYNO_CACHE", str(tmp_path / "cache"))
    fixed = [
        "bench",
        "--model",
        "m",
        "--tokenizer",
        str(tokenizer_path),
        "--json",
        str(tmp_path / "out.json"),
    ]
    return lambda url, options=SMALL: [*fixed, "--url", url, *options.split()]


@pytest.fixture
def result(tmp_path):
    return lambda: json.loads((tmp_path / "out.json").read_text())
