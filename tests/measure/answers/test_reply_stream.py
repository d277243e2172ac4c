import json
import math

import pytest

from tokendyno.measure.answers.reply_stream import ReplyStream

STEPS = [(" Rome", -0.25, {" Rome": -0.25, " Milan": -3.0}), (".", -0.5, {".": -0.5, ",": -1.5})]


def listed(others, key):
    return [{key: token, "logprob": logprob} for token, logprob in others.items()]


def completions(token, logprob, others):
    logprobs = {"tokens": [token], "token_logprobs": [logprob], "top_logprobs": [others]}
    return {"choices": [{"text": token, "logprobs": logprobs}]}


def chat(token, logprob, others):
    content = [{"token": token, "logprob": logprob, "top_logprobs": listed(others, "token")}]
    return {"choices": [{"delta": {"content": token}, "logprobs": {"content": content}}]}


def tgi(token, logprob, others):
    return {
        "token": {"text": token, "logprob": logprob, "special": False},
        "top_tokens": listed(others, "text"),
    }


def reply_of(events, ending=b"data: [DONE]\n\n"):
    stream = ReplyStream()
    for byte in b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events) + ending:
        stream.feed(bytes([byte]), 1.0)
    stream.close()
    return stream.reply("The capital of Italy is")


@pytest.mark.parametrize("form", [completions, chat, tgi])
def test_every_form_gives_the_same_reply(form):
    reply = reply_of([form(*step) for step in STEPS])
    assert reply.text == " Rome."
    assert list(zip(reply.tokens, reply.logprobs, reply.likeliest, strict=True)) == STEPS


@pytest.mark.parametrize("logprob", [None, math.nan, -math.inf, -1e30])
def test_a_log_probability_that_is_no_number_counts_as_the_least(logprob):
    assert reply_of([completions("!", logprob, {})]).logprobs == (-99,)


@pytest.mark.parametrize("logprobs", [None, {"tokens": ["a"]}, [1, 2], {"content": [{"token": 3}]}])
def test_an_unknown_form_leaves_the_text(logprobs):
    reply = reply_of([{"choices": [{"text": "a", "logprobs": logprobs}]}])
    assert (reply.text, reply.tokens) == ("a", ())


def test_a_broken_stream_gives_no_reply():
    assert reply_of([completions(*STEPS[0])], ending=b"") is None
    assert reply_of([completions(*STEPS[0]), {"error": {"message": "out of memory"}}]) is None


def test_an_answer_with_a_drafted_token_is_unscored():
    drafted = reply_of([chat(*STEPS[0]), chat(".", 0.0, {})])
    assert (drafted.text, drafted.logprobs) == (" Rome.", ())
    certain = reply_of([chat(*STEPS[0]), chat(".", 0.0, {".": 0.0, ",": -20.0})])
    assert certain.logprobs == (-0.25, 0)
