import json

import pytest

from tests.measure.load.replay import replay
from tests.measure.load.wire_server import DONE, delta, event, serve, usage
from tokendyno.cli import main
from tokendyno.measure.traffic.validity import AnswerChecks, demands_in

SCHEMA = {"type": "object", "properties": {"bay": {"type": "integer"}}, "required": ["bay"]}
TOOLS = {"tools": [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]}


def formatted(schema=SCHEMA):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}


def said(text, finish="stop"):
    return [delta(reasoning="Hm."), delta(content=text[:3]), delta(finish, content=text[3:])]


def called(name, arguments, index=0):
    pieces = ({"name": name}, {"arguments": arguments[:3]}, {"arguments": arguments[3:]})
    return [delta(tool_calls=[{"index": index, "function": piece}]) for piece in pieces]


def judged(body, events):
    checks = AnswerChecks()
    checks.add(demands_in(body), [event.removeprefix(b"data:") for event in (*events, usage(3), DONE)])
    return checks.judge()


@pytest.mark.parametrize(
    ("body", "events", "reason"),
    [
        (formatted(), said('{"bay": 2}'), None),
        (formatted(), said('{"bay": "two"}'), "the schema's `type` is not met by the text"),
        (formatted(), said('{"bay": NaN}'), "no JSON in the text"),
        (formatted(), said('{"bay": ', "length"), "JSON cut off at the token limit"),
        ({"guided_json": json.dumps(SCHEMA)}, said("{  }"), "the schema's `required` is not met by the text"),
        (
            {"response_format": {"type": "json_object"}},
            said("[1, 2]"),
            "the schema's `type` is not met by the text",
        ),
        (TOOLS, called("find", '{"bay": 2}') + called("find", '{"bay": 3}', 1), None),
        (TOOLS, said("It is in bay 2."), None),
        (TOOLS, called("find", '{"bay": 2}') + called("find", "{bay}", 1), "no JSON in the arguments"),
        (TOOLS, called("lose", "{}"), "a call to a tool that was not offered"),
        (TOOLS, said('{"name": "find", "arguments": {}}'), "a tool call left in the text"),
        (TOOLS, said("[find(bay=2)]"), "a tool call left in the text"),
        (TOOLS, said("Let me see.", "tool_calls"), "a tool call that was lost"),
        (TOOLS, said(""), "a tool call that was lost"),
        (TOOLS, said("<tool_call>find"), "a tool call left in the text"),
        (TOOLS | {"tool_choice": "required"}, said("Hello"), "no call where one was required"),
    ],
)
def test_answers_are_held_to_their_schema_and_tools(body, events, reason):
    found = judged(body, events)
    assert (found.valid, found.invalid) == ((0, {reason: 1}) if reason else (1, {}))


def test_a_schema_that_cannot_be_applied_counts_neither_way_and_nothing_is_fetched():
    with serve(pages={"/schema": {}}) as server:
        for schema in (
            {"$ref": f"{server.url}/schema"},
            {"type": "whole"},
            {"$schema": 5},
            {"multipleOf": 0.01},
        ):
            found = judged(formatted(schema), said("1e999"))
            assert (found.valid, found.invalid, len(found.unjudged)) == (0, {}, 1)
    assert not server.connections


def test_every_choice_must_be_valid():
    def pair(*texts):
        return [event(choices=[{"index": at, "text": text}]) for at, text in enumerate(texts)]

    assert judged(formatted(), pair('{"bay": 2}', '{"bay": 3}')).valid == 1
    assert judged(formatted(), pair('{"bay": 2}', "two")).invalid == {"no JSON in the text": 1}


def test_content_in_parts_is_judged_without_its_reasoning():
    parts = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": '{"bay": 2}'}]
    assert judged(formatted(), [delta("stop", content=parts)]).valid == 1


def test_a_tool_call_holds_as_much_text_however_it_is_cut():
    whole = [delta(tool_calls=[{"index": 0, "function": {"name": "find", "arguments": '{"bay": 2}'}}])]
    streams = (called("find", '{"bay": 2}'), whole)
    loads = [replay([(1, event) for event in (*events, usage(7), DONE)]) for events in streams]
    assert [load.info.token_length for load in loads] == [2, 2]


def test_the_share_is_of_the_answers_that_had_something_to_meet(arguments, result, tmp_path):
    async def mostly_valid(exchange):
        exchange.begin(*said('{"bay": 2}' if exchange.number else "private words"))
        exchange.end(usage(3), DONE)

    ask = {"messages": [{"role": "user", "content": "Where?"}]}
    lines = [ask | formatted()] * 4 + [ask, ask | {"response_format": {"type": "text"}}]
    (tmp_path / "file").write_text(json.dumps(lines))
    with serve(mostly_valid) as server:
        assert main(arguments(server.url, f"--replay {tmp_path / 'file'} --concurrency 1")) == 0
    assert result()["valid_share"] == 0.75
    (message,) = (one["message"] for one in result()["findings"] if one["kind"] == "invalid_answers")
    assert message == "1 of 4 answers do not meet their schema or tools: no JSON in the text (1 x)"
