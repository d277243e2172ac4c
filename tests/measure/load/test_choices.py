"""Responses whose chunks are not one answer, token by token: several choices, and reasoning."""

import asyncio
import json
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.measure.load.replay import record_of, replay
from tests.measure.load.wire_server import DONE, SMALL, delta, event, serve, usage
from tokendyno.analysis.diagnosis import diagnose
from tokendyno.analysis.metrics import load_values
from tokendyno.analysis.streams import streams_of
from tokendyno.cli import main
from tokendyno.data.store.results import read_record, write_record
from tokendyno.data.workload import Goodput
from tokendyno.measure.load.choices import ChoicesStream

CAPTURES = Path(__file__).parents[2] / "captures"
TOKENS = 20  # of each choice


def figures(load):
    values = load_values(load)
    return [values[f"{name}.p50"] for name in ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms")]


def kinds(load):
    return {finding.kind for finding in diagnose(record_of(load))}


def counts(tokens):
    return {"prompt_tokens": 16, "completion_tokens": tokens}


def piece(index, text="", finish=None):
    return {"index": index, "text": text, "finish_reason": finish}


def choices(counting, begins_ms=(50, 50, 50), word=lambda index, token: f" w{token}"):
    """Each choice has a token every 10 ms. `counting` is how the server tells its usage."""
    chunks = []
    for index, begin in enumerate(begins_ms):
        for token in range(TOKENS):
            running = {"usage": counts(token + 1)} if counting == "running" else {}
            chunks.append((begin + 10 * token, event(choices=[piece(index, word(index, token))], **running)))
        end = chunks[-1][0]
        own = {"usage": counts(TOKENS)} if counting in ("with each end", "running") else {}
        if counting == "with the last end" and index == len(begins_ms) - 1:
            own = {"usage": counts(TOKENS * len(begins_ms))}
        chunks.append((end, event(choices=[piece(index, finish="length")], **own)))
        chunks += [(end, usage(TOKENS))] * (counting == "after each end")
    chunks.sort(key=lambda chunk: chunk[0])
    total = [(1000, usage(TOKENS * len(begins_ms)))] * (counting in ("total", "running"))
    return [*chunks, *total, (1000, DONE)]


def of_three(*streams):
    return replay(*streams, asked_output=3 * TOKENS, reader=ChoicesStream)


@pytest.mark.parametrize("begins_ms", [(50, 50, 50), (50, 53, 56), (50, 300, 550)])
@pytest.mark.parametrize(
    "counting", ["total", "running", "with each end", "after each end", "with the last end", "never"]
)
def test_each_choice_is_timed_and_all_are_counted(counting, begins_ms):
    load = of_three(choices(counting, begins_ms), choices(counting, begins_ms))
    assert figures(load) == pytest.approx([50, 10, 10, begins_ms[-1] + 190])
    assert load_values(load)["itl_ms.p99"] == pytest.approx(10)
    assert load.output_tokens.tolist() == [60, 60]
    assert kinds(load) - {"no_batching"} == ({"estimated_tokens"} if counting == "never" else set())


def test_choices_are_read_where_a_decode_error_is_no_value_error_as_in_msgspec_0_19(monkeypatch):
    class DecodeError(Exception):
        pass

    monkeypatch.setattr("msgspec.DecodeError", DecodeError)
    monkeypatch.setattr("tokendyno.measure.load.choices._decode", Mock(side_effect=DecodeError))
    load = of_three(choices("total"))
    assert (load.ok.tolist(), load.output_tokens.tolist()) == ([True], [60])


def test_one_event_may_hold_every_choice():
    steps = [
        (50 + 10 * token, event(choices=[piece(index, f" w{token}") for index in range(3)]))
        for token in range(TOKENS)
    ]
    load = of_three([*steps, (300, usage(60)), (300, DONE)])
    assert (figures(load), kinds(load)) == (pytest.approx([50, 10, 10, 240]), set())


@pytest.mark.parametrize(
    ("name", "prompts", "input_tokens"),
    [("completions-2-choices", 1, 2), ("chat-2-choices", 1, 31), ("2-prompts", 2, 6)],
)
def test_llamacpp_counts_each_choice_by_itself(name, prompts, input_tokens):
    stream = [(1, (CAPTURES / f"llamacpp-b9222-{name}.sse").read_bytes())]
    load = replay(stream, reader=partial(ChoicesStream, prompts))
    assert (load.ok[0], load.input_tokens[0], load.output_tokens[0]) == (True, input_tokens, 6)


def test_a_fault_in_any_choice_shows():
    whole = choices("total")
    aborted = [(at, chunk.replace(b'"length"', b'"abort"', b'"index": 2' in chunk)) for at, chunk in whole]
    unfinished = [(at, chunk) for at, chunk in whole if not (b'"index": 1' in chunk and b"length" in chunk)]
    assert list(of_three(aborted, unfinished).info.errors.values()) == [
        "the engine ended the request with finish reason 'abort'",
        "the stream ended with only 2 of its 3 choices finished",
    ]
    assert kinds(of_three(choices("total", (50, 50)))) == {"short_outputs"}
    stuck = choices("total", word=lambda index, token: "!" if index == 1 else f" w{token}")
    assert kinds(of_three(stuck)) == {"degenerate_output"}


def test_choices_that_share_their_prompt_are_no_unintended_cache_hits():
    *chunks, _, done = choices("total")
    load = of_three([*chunks, (1000, usage(60, prompt_tokens_details={"cached_tokens": 15})), done])
    assert (load.cached_tokens[0], kinds(load)) == (15, set())


def test_each_choice_is_a_stream_that_decodes():
    streams = streams_of(record_of(of_three(choices("total"))))
    assert (streams.decoding, streams.output_tokens) == pytest.approx((3, TOKENS))


def test_a_stored_record_keeps_its_choices_apart(tmp_path):
    record = record_of(of_three([(1, DONE)], choices("total"), choices("total", (50, 300, 550))))
    write_record(tmp_path, record)
    (load,) = read_record(tmp_path, record.path).loads
    assert figures(load)[:3] == pytest.approx([50, 10, 10])


@pytest.mark.parametrize("where", ["sampling", "replay", "prompts"])
def test_bench_sorts_the_choices_of_a_request_that_asks_for_several(arguments, result, tmp_path, where):
    async def three(exchange):
        exchange.begin()
        for token in range(4):
            exchange.send(*(event(choices=[piece(index, f" w{token}")]) for index in range(3)))
            await asyncio.sleep(0.05)
        exchange.end(usage(12), DONE)

    line = {"prompt": ["a", "b", "c"]} if where == "prompts" else {"prompt": "a", "n": 3}
    (tmp_path / "file").write_text(json.dumps(line | {"max_tokens": 4}))
    options = SMALL + ' --sampling {"extra":{"n":3}}' if where == "sampling" else f"--replay {tmp_path}/file"
    with serve(three) as server:
        assert main(arguments(server.url, options)) == 0
    assert result()["tpot_ms"]["mean"] == pytest.approx(result()["itl_ms"]["mean"], rel=1e-3)
    assert result()["tpot_ms"]["mean"] > 25


def thinking(shown, answer=20, finish="stop"):
    """A token every 10 ms from 50 ms, the first 80 of them reasoning. `shown` gives the delta of each."""
    deltas = [*map(shown, range(80)), *({"content": f" w{token}"} for token in range(answer))]
    chunks = [(50 + 10 * token, delta(**fields)) for token, fields in enumerate(deltas) if fields]
    end = 50 + 10 * (len(deltas) - 1)
    told = usage(len(deltas), completion_tokens_details={"reasoning_tokens": 80})
    stream = [(1, delta(role="assistant", content="")), *chunks, (end, delta(finish)), (2000, told + DONE)]
    return replay(stream, asked_output=len(deltas))


@pytest.mark.parametrize(
    "shown",
    [
        lambda token: {"reasoning": f" r{token}"},
        lambda token: {"reasoning_details": [{"type": "reasoning.text", "text": f" r{token}"}]},
        lambda token: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": " r"}]}]},
        lambda token: {"content": [{"type": "text", "text": f" r{token}"}]},
        lambda token: {"content": f" r{token}"},
    ],
    ids=["reasoning", "details", "thinking parts", "text parts", "as content"],
)
def test_reasoning_is_timed_in_whichever_field_it_comes(shown):
    load = thinking(shown)
    assert (figures(load), kinds(load)) == (pytest.approx([50, 10, 10, 1040]), set())


def test_reasoning_as_content_is_not_hidden_though_its_chunks_are_large():
    load = thinking(lambda token: token % 4 == 0 and {"content": "</think>" if token == 76 else " a b c d"})
    assert (figures(load)[:2], kinds(load)) == (pytest.approx([50, 10]), set())


@pytest.mark.parametrize(
    ("shown", "tpot_ms"),
    [
        (lambda token: None, 10),
        (lambda token: {"reasoning_details": [{"type": "reasoning.encrypted", "data": "gAAA"}]}, 10),
        (lambda token: token == 79 and {"reasoning_content": " r" * 80}, 10),
        (lambda token: token in (40, 60) and {"reasoning": "I thought."}, None),
    ],
    ids=["nothing", "encrypted", "in one piece", "a summary"],
)
def test_hidden_reasoning_leaves_what_can_be_known(shown, tpot_ms):
    load = thinking(shown)
    assert figures(load) == pytest.approx([None, tpot_ms, 10, 1040])
    assert load_values(load)["output_tokens_per_s"] == pytest.approx(100 / 1.04)
    assert load_values(load, Goodput(ttft_ms=400))["goodput_per_s"] == 0
    assert kinds(load) == {"hidden_reasoning"}


def test_an_answer_that_is_all_hidden_reasoning_lasts_until_it_ends():
    load = thinking(lambda token: None, answer=0, finish="length")
    assert (figures(load), kinds(load)) == (pytest.approx([None, None, None, 840]), {"hidden_reasoning"})
