"""Requests with parts taken out, and with made-up text."""

import json
import re

import jsonschema
import pytest

from tokendyno.jobs.shrink.parts import Rewriter, parts_of, text_of
from tokendyno.jobs.shrink.search import OWN_TEXT, Load
from tokendyno.measure.load.tokenizer import open_tokenizer
from tokendyno.measure.traffic.script import Call, Reader

SCHEMA = {
    "type": "object",
    "properties": {"quokka": {"type": "string", "enum": ["quokka b"], "description": "quokka"}, "text": {}},
    "required": ["quokka", "text"],
    "default": {"quokka": {"quokka": 1}},
}
CALLED = {
    "id": "quokka",
    "type": "function",
    "function": {"name": "quokka", "arguments": '{"quokka": "quokka"}'},
}
CHAT = {
    "messages": [
        {"role": "system", "content": "The quokka is a small animal. " * 20, "name": "quokka"},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "quokka ü"},
                {"type": "image_url", "image_url": {"url": "quokka"}},
            ],
        },
        {"role": "assistant", "content": None, "tool_calls": [CALLED]},
    ],
    "tools": [{"type": "function", "function": {"name": "quokka", "parameters": SCHEMA}}],
    "stop": ["quokka"],
    "user": "quokka",
    "metadata": {"quokka": "quokka"},
    "a_later_field": {"quokka": ["quokka"]},
    "n": 2,
    "temperature": 0.7,
    "presence_penalty": 0,
    "stream": False,
}


@pytest.fixture(scope="module")
def tokenizer(tokenizer_path):
    return open_tokenizer(str(tokenizer_path))


def without(tokenizer, body, *parts, reader=None, salt="salt"):
    return Rewriter(tokenizer, salt).without(Call("/", body, 0, 0, reader), parts, 0, Load(frozenset()))


def test_each_part_goes_alone_and_with_all_gone_none_is_left(tokenizer):
    reader = Reader(cancel_tokens=2, stall_s=1)
    parts = set(parts_of(Call("/", CHAT, 0, 0, reader)))
    assert parts == {
        "chat", "tools", "stop", "user", "metadata", "a_later_field", "n", "sampling", "images",
        "other_scripts", "unstreamed", "cancel", "stall", "long_prompt", "long_answer",
    }  # fmt: skip
    for part in parts - {"chat", "long_prompt"}:  # tools need a chat, and several messages are long together
        assert set(parts_of(without(tokenizer, CHAT, part, reader=reader))) == parts - {part}, part
    bare = without(tokenizer, CHAT, *parts, reader=reader)
    assert (set(parts_of(bare)) - {"long_prompt"}, bare.path) == (set(), "/v1/completions")


def test_made_up_text_keeps_no_word_and_the_request_stays_valid(tokenizer):
    body = without(tokenizer, CHAT, OWN_TEXT).body
    assert "quokka" not in json.dumps(body)
    function, called = body["tools"][0]["function"], body["messages"][2]["tool_calls"][0]["function"]
    schema = function["parameters"]
    jsonschema.Draft202012Validator.check_schema(schema)
    assert schema["required"] == list(schema["properties"])
    assert re.fullmatch(r"\w+", function["name"])
    assert (called["name"], list(json.loads(called["arguments"]))) == (
        function["name"],
        schema["required"][:1],
    )
    assert [message["role"] for message in body["messages"]] == ["system", "user", "assistant"]


def test_it_has_the_same_length_and_shares_the_same_prefix(tokenizer):
    texts = ["Dear Ms. Quokka, your account 4417 is overdue. " * 5 + end for end in ("Pay now", "Sorry")]
    made = [text_of(without(tokenizer, {"prompt": text}, OWN_TEXT).body) for text in texts]
    ids = [tokenizer.encode(text).ids for text in (*texts, *made)]

    def shared(one, other):
        return next(at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)

    assert (len(ids[0]), len(ids[1]), shared(*ids[:2])) == (len(ids[2]), len(ids[3]), shared(*ids[2:]))
    assert len(set(made[0].split())) > 40  # so no count of equal words tells the real ones
    assert text_of(without(tokenizer, {"prompt": texts[0]}, OWN_TEXT, salt="other").body) != made[0]
    tokens = without(tokenizer, {"prompt": ids[0]}, OWN_TEXT).body["prompt"]
    assert (len(tokens), tokens[:4] == ids[0][:4]) == (len(ids[0]), False)
