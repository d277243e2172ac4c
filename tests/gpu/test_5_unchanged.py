"""The gate on the engine that it has just accepted."""

import pytest

pytestmark = pytest.mark.real


def test_an_unchanged_run_is_not_red(host, accepted):
    host.write_matrix({"chat": host.load}, confirm_starts=2)
    case = host.run("unchanged")["chat"]
    host.note_verdict("unchanged", case)
    assert case["outcome"] in ("pass", "inconclusive")  # the second only says that the host is noisy
    assert "against the baseline" in case["answers_checked"]
