"""Deep checks of conversations and replays, on the scripted batching server."""

import json
import re

import pytest

from tests.support.stressed import behind_a_proxy, run, scripted

pytestmark = pytest.mark.slow
ONE_START = {"baseline_starts": 1, "max_rounds": 1}
PRIVATE = "Zanzibar quokka marzipan obsidian"


@pytest.fixture
def replay(tmp_path):
    """The server goes on with a repeated pattern, so its answers hold the private words too."""
    prompts = (f"{PRIVATE} {number} " * 3 + "Zanzibar quokka" for number in range(6))
    lines = (
        {"prompt": prompt, "max_tokens": 160, "temperature": 0, "ignore_eos": True} for prompt in prompts
    )
    (tmp_path / "traffic.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return {"replay": str(tmp_path / "traffic.jsonl"), "concurrency": 3}


def stored_text(folder):
    files = (path for name in ("results", "baselines") for path in (folder / name).rglob("*"))
    return b"".join(path.read_bytes() for path in files if path.is_file()).decode(errors="replace")


def test_a_replay_is_checked_to_its_last_token_and_none_of_its_text_is_kept(tmp_path, replay):
    accepted = run(tmp_path, scripted() | ONE_START, "--accept", **replay)
    assert accepted.case["outcome"] == "accepted", accepted.output
    again = run(tmp_path, scripted() | ONE_START | {"metrics": ["cached_share"]}, **replay)
    assert "long answers against the baseline (0 of 8 differ" in again.case["answers_checked"]
    assert "against the idle engine" in again.case["answers_checked"]
    broken = run(tmp_path, behind_a_proxy("late", scripted()) | ONE_START, **replay)
    assert broken.case["outcome"] == "failed", broken.output
    assert re.search("from token 10[12] of", broken.case["reason"])
    assert not any(word in stored_text(tmp_path) + broken.output for word in PRIVATE.split())


@pytest.mark.parametrize(
    ("fault", "outcome"), [("none", "no_baseline"), ("late", "failed"), ("cached", "failed")]
)
def test_conversations_are_checked_with_no_baseline(tmp_path, fault, outcome):
    shape = {"prompts": 8, "turns": 2, "input_tokens": 48, "output_tokens": 116, "concurrency": 8}
    result = run(tmp_path, behind_a_proxy(fault, scripted()), **shape, api="completions")
    assert result.case["outcome"] == outcome, result.output
    assert ("wrong_answers" in result.kinds) == (fault != "none")
