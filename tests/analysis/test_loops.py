"""Answers that turn into a loop or into symbols after a sound beginning."""

import json
import random
from pathlib import Path

import pytest

from tests.measure.load.replay import record_of, replay
from tests.measure.load.wire_server import DONE, text, usage
from tokendyno.analysis.gate.rules import ALPHA
from tokendyno.analysis.work import check_work, filled_in, pooled, work_of

# SmolLM2-135M on llama.cpp, after random words and with `ignore_eos`. Three in four of them loop.
HEALTHY = json.loads((Path(__file__).parents[1] / "captures/llamacpp-b9222-smollm2-answers.json").read_text())
PROSE = "".join(f" w{number}" for number in range(256))


def work(answers, chunk=40):
    def stream(answer):
        pieces = [text(answer[at : at + chunk]) for at in range(0, len(answer), chunk)]
        return [*enumerate(pieces, 1), (1e6, usage(256, 16) + DONE)]

    return work_of(record_of(replay(*map(stream, answers), asked_output=256)))


def is_red(before, after):
    check = check_work(pooled([before] * 3), [[after], [after]], ALPHA)
    return bool(check and check.sure and check.shortfall.kind == "wrong_answers")


@pytest.mark.parametrize("chunk", [7, 2000])
@pytest.mark.parametrize(
    "answer",
    [
        PROSE[:60] + " window garden" * 120,
        PROSE[:60] + "!" * 900,
        PROSE[:900] + " up the hill and down again" * 8,
        PROSE[:300] + "".join(random.Random(1).choices("#$%&?", k=300)) + PROSE[:300],
    ],
    ids=["loop", "symbols", "at the end", "in the middle"],
)
def test_a_late_fault_is_red_in_any_chunks(answer, chunk):
    assert is_red(work([PROSE] * 8), work([answer] * 8, chunk))


def test_a_healthy_small_model_is_not_red():
    draw = random.Random(1)
    for requests in (4, 8, 32):
        loads = [work(draw.choices(HEALTHY, k=requests), 160) for _ in range(40)]
        for _ in range(100):
            night = draw.sample(loads, 6)
            check = check_work(pooled(night[:3]), [[one] for one in night[3:]], ALPHA)
            assert not (check and check.sure)


def test_a_fault_shows_among_a_small_models_own_loops():
    assert is_red(work(HEALTHY[:8]), work([answer[:500] + "!" * 140 for answer in HEALTHY[8:16]]))
    own_loops = [PROSE[:60] + f" w{number}" * 150 for number in range(32)]
    assert is_red(work(HEALTHY), work(own_loops))


def test_a_baseline_without_these_shares_is_not_held_to_them_until_it_is_given_them():
    healthy = work(HEALTHY)
    stored = healthy.replace(stuck_share=None, stuck_alike_share=None)
    assert not is_red(stored, healthy)
    assert filled_in(stored, healthy.replace(output_share=0.5)) == healthy
    assert filled_in(healthy, work(["!" * 900] * 8)) == healthy
