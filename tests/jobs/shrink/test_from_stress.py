"""`tokendyno shrink` on what a stress load finds besides crashes, on the scripted batching server."""

import json

import pytest

from tests.support import stressed

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("fault", "duration_s", "words", "needs"),
    [
        ("lacks_a_kernel", 3, "not implemented", {"n"}),
        ("late", 30, "answers", {"long_answer"}),
        ("leak", 12, "leaks", set()),
    ],
)
def test_errors_wrong_answers_and_leaks_of_a_stress_load(tmp_path, fault, duration_s, words, needs):
    target = stressed.behind_a_proxy(fault, stressed.scripted())
    assert stressed.run(tmp_path, target, duration_s=duration_s, seed=3).case["outcome"] == "failed"
    done = stressed.tokendyno(
        tmp_path, "shrink", "results", f"--fault={words}", "--json=small.json", "--max-minutes=5"
    )
    small = json.loads((tmp_path / "small.json").read_text())
    assert (done.returncode, small["requests"] <= 4, needs <= set(small["needs"])) == (0, True, True), (
        done.stdout
    )
