"""What a stream's bytes come to, including each way in which other tools have misread one."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.measure.load.replay import replay
from tests.measure.load.wire_server import DONE, delta, event, text, usage
from tokendyno.analysis.metrics import load_values
from tokendyno.measure.load.events import LARGEST_EVENT
from tokendyno.measure.load.stream import Stream

CAPTURES = Path(__file__).parents[2] / "captures"
CLEAN = [(100, text("a")), (110, text("é")), (120, text("語", "length")), (150, usage(3)), (160, DONE)]


def figures(*streams):
    values = load_values(replay(*streams))
    return [values[f"{name}.p50"] for name in ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms")]


def read(*chunks):
    stream = Stream()
    for chunk in chunks:
        stream.feed(chunk, 1.0)
    stream.close()
    return (
        stream.error,
        len(stream.times),
        stream.texts,
        stream.input_tokens,
        stream.output_tokens,
        stream.done,
    )


def running(tokens):
    return {"prompt_tokens": 16, "completion_tokens": tokens}


def test_a_trailing_usage_chunk_is_not_a_token():
    assert figures(CLEAN) == pytest.approx([100, 10, 10, 120])


@pytest.mark.parametrize(
    "early",
    [
        delta(role="assistant"),
        delta(role="assistant", content=""),
        delta(role="assistant", content=None, tool_calls=[], reasoning_content=""),
        event(choices=[{"delta": {"role": "assistant"}}], usage=running(0)),
        event(choices=[], prompt_filter_results=[]),
        text(""),
        b": keep-alive\n\n",
        b"event: ping\ndata: now\n\n",
        b"data:\n\n",
    ],
)
def test_what_is_no_token_does_not_stop_the_clock(early):
    assert figures([(5, early), (200, delta(content="a")), (210, delta("stop", content="b"))])[0] == 200


@pytest.mark.parametrize(
    "first",
    [
        delta(reasoning="hm"),
        delta(reasoning_content="hm", content=""),
        delta(tool_calls=[{"index": 0, "function": {"name": "f"}}]),
        delta(content=" "),
        text("", usage=running(1)),
    ],
)
def test_every_kind_of_token_stops_the_clock(first):
    assert figures([(100, first), (200, delta("stop", content="a")), (201, usage(2))])[0] == 100


def test_a_last_token_without_text_shows_in_a_running_count():
    assert (
        figures([(100, text("a", usage=running(1))), (130, text("", "length", usage=running(2)))])[3] == 130
    )


@pytest.mark.parametrize(
    "tail", [[text("", "length", usage=running(3))], [text("", "length"), text("", usage=running(3))]]
)
def test_a_total_at_the_end_is_not_a_running_count(tail):
    assert figures([(100, text("a")), (120, text("b")), *((500, chunk) for chunk in tail)])[3] == 120


def test_streams_that_hold_only_done_fail_and_enter_no_latency():
    timings = replay(*[CLEAN] * 4, *[[(1, DONE)]] * 6)
    assert timings.ok.tolist() == [True] * 4 + [False] * 6
    assert load_values(timings)["ttft_ms.mean"] == 100


def test_a_whole_answer_in_one_event_has_no_tpot():
    assert figures([(300, text("a b c", "stop")), (301, usage(3)), (302, DONE)]) == [300, None, None, 300]


def test_a_chunk_is_not_a_token():
    stream = [(100, text("a")), (140, text("bcde")), (180, text("fghi", "length")), (181, usage(9))]
    assert replay(stream).output_tokens.tolist() == [9]
    assert figures(stream) == pytest.approx([100, 10, 40, 180])


def test_without_usage_the_count_is_a_labelled_estimate():
    timings = replay([*((at, text(f" w{at}")) for at in range(1, 25)), (30, DONE)], asked_output=512)
    assert (timings.output_tokens.tolist(), timings.info.estimated) == ([24], 1)


def test_a_model_may_stop_at_once():
    timings = replay([(50, text("", "stop")), (51, usage(1))])
    assert timings.ok.all()
    assert load_values(timings)["ttft_ms.p50"] is None


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (event(error={"message": "engine died", "code": 500}), "error event: engine died"),
        (event(error="Model is overloaded", error_type="overloaded"), "error event: Model is overloaded"),
        (event(object="error", message="too long", code=400), "error event: too long"),
        (b'error: {"code":500,"message":"no slot"}\n\n', "error event: no slot"),
        (b"event: error\ndata: out of memory\n\n", "error event: out of memory"),
        (text("", "abort"), "the engine ended the request with finish reason 'abort'"),
        (b'data: {"choices": [\n\n', 'unreadable event: {"choices": ['),
    ],
)
def test_an_error_inside_http_200_fails_the_request(failure, message):
    assert read(text("a"), text("b"), text("c"), failure, DONE)[0] == message


def test_a_stream_needs_a_proper_ending():
    assert "without a finish reason" in read(text("a"), text("b", ""), usage(2))[0]
    assert "not an event stream" in read(b'{"choices": [{"text": "a"}]}')[0]


def test_json_that_only_python_accepts_is_read():
    odd = b'data: {"choices":[{"text":"\\ud83d","logprobs":[-Infinity]}]}\n\n'
    assert read(odd, b'data: {"choices":[{"text":"\xe8"}]}\n\n', DONE)[:2] == (None, 2)


def test_the_native_stream_of_tgi():
    def token(piece, **fields):
        return event(**{"token": {"text": piece}, "generated_text": None, "details": None, **fields})

    details = {"finish_reason": "eos_token", "generated_tokens": 3, "input_length": 7}
    assert read(token("a"), token(""), token("</s>", generated_text="a", details=details))[:5] == (
        None, 3, ["a", "", "</s>"], 7, 3,
    )  # fmt: skip
    assert read(token("a"), token("b"))[0]


@pytest.mark.parametrize(
    ("name", "chunks", "input_tokens", "output_tokens"),
    [
        ("vllm-0.32.0-completions", 4, 5, 4),
        ("vllm-0.32.0-chat", 3, 34, 3),
        ("llamacpp-b9222-completions", 4, 5, 4),
        ("llamacpp-b9222-chat", 3, 34, 3),
        ("transformers-5.27.1-completions", 4, 5, 4),
    ],
)
def test_streams_recorded_from_real_engines(name, chunks, input_tokens, output_tokens):
    error, seen, _, *counts, _ = read((CAPTURES / f"{name}.sse").read_bytes())
    assert (error, seen, counts) == (None, chunks, [input_tokens, output_tokens])


def test_a_recorded_crash_fails_despite_its_done():
    assert (
        "EngineCore encountered an issue"
        in read((CAPTURES / "vllm-0.32.0-worker-killed.sse").read_bytes())[0]
    )


WHOLE = b"".join(chunk for _, chunk in CLEAN)
SPELLINGS = [
    WHOLE,
    WHOLE.replace(b"data: ", b"data:"),
    WHOLE.replace(b"\n", b"\r\n"),
    WHOLE.replace(b"\n", b"\r"),
    WHOLE.replace(b"data: ", b": note\nid: 7\nevent: message\ndata: "),
    WHOLE.replace(b'"choices":', b'"choices":\ndata:'),
    b"\xef\xbb\xbf" + WHOLE,
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_alike_at_every_split(spelling):
    expected = (None, 3, ["a", "é", "語"], 16, 3, True)
    assert read(*(bytes([byte]) for byte in spelling)) == expected
    assert all(read(spelling[:at], spelling[at:]) == expected for at in range(len(spelling)))


PIECES = [
    *(chunk for _, chunk in CLEAN), b"\n", b"\r", b"data: ", b"data", b":", b"event: error", b"event: x",
    b"{", b"[DONE]", b"\xef\xbb\xbf", b'{"choices":[{"text":"z"}]}', event(error="no"), delta(content="d"),
]  # fmt: skip


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=12), st.sets(st.integers(0, 400)))
def test_any_split_of_any_bytes_gives_the_same_result(pieces, cuts):
    whole = b"".join(pieces)
    edges = [0, *sorted(cuts), len(whole) + 400]
    expected = read(*(bytes([byte]) for byte in whole))
    assert read(whole) == expected
    assert read(*pieces) == expected
    assert read(*(whole[low:high] for low, high in pairwise(edges))) == expected


@pytest.mark.parametrize(("size", "fits"), [(LARGEST_EVENT, True), (LARGEST_EVENT + 1000, False)])
def test_an_event_may_be_16_mib(size, fits):
    whole = text("x" * (size - len(text("", "stop")) + len(b"data: \n\n")), "stop")
    error = read(*(whole[at : at + 65536] for at in range(0, len(whole), 65536)))[0]
    assert error == (None if fits else "an event is above the limit of 16 MiB")


def test_rows_are_in_request_order_whatever_finished_first():
    timings = replay(CLEAN, [(7, text("a", "stop"))], [(1, DONE)])
    assert timings.chunk_offsets.tolist() == [0, 3, 4, 4]
    np.testing.assert_allclose(timings.chunk_times, [0.1, 0.11, 0.12, 0.007])
