"""`tokendyno shrink` on what a stress load finds besides crashes, on the scripted batching server."""

import json

import pytest

from tests.support import stressed

pytestmark = pytest.mark.slow


def test_a_hang_is_shrunk_and_its_script_sees_it(tmp_path):
    target = stressed.scripted("wholly_cached")
    tries = (
        stressed.run(tmp_path, target, duration_s=40, seed=seed, deadlines={"progress_s": 4})
        for seed in range(3)
    )
    assert next(one for one in tries if one.case["outcome"] != "pass").case["crash"]["kind"] == "hang"
    done = stressed.tokendyno(tmp_path, "shrink", "results", "--json=small.json", "--max-minutes=3")
    small = json.loads((tmp_path / "small.json").read_text())
    assert 0 < small["requests"] <= 8, done.stdout
    assert stressed.script_on(target["command"], tmp_path / small["script"])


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
