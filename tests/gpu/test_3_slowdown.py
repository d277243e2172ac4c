"""The gate on a slower engine."""

import sys

import pytest

from tests.gpu.host import HERE

pytestmark = pytest.mark.real


def test_a_planted_slowdown_is_red(host, accepted):
    command = [sys.executable, str(HERE / "slowdown.py")]
    host.write_matrix({"chat": host.load}, command=command, max_rounds=1, answers=False)
    case = host.run("slowed")["chat"]
    host.note_verdict("slowed", case)
    assert case["outcome"] == "regressed"
    assert any("slowdown.py" in (difference["after"] or "") for difference in case["differences"])
