"""Recordings as other tools write them: each is sent as it was meant, or refused with its cause."""

import json
from pathlib import Path

import pytest

from tests.measure.load.wire_server import serve
from tests.measure.traffic.test_replay import ASK, OURS, shared_tokens, trace
from tokendyno.cli import main
from tokendyno.data.workload import Workload
from tokendyno.measure.traffic.file_rows import Tally
from tokendyno.measure.traffic.prompt_file import read_entries

FOREIGN = Path(__file__).with_name("foreign")
RIVER, HILL = ({"role": "user", "content": f"Name a {what}."} for what in ("river", "hill"))
BRIEF = {"role": "system", "content": "Be brief."}
ONE_WORD = {"role": "system", "content": "You answer in one word. " * 20}
NILE = {"role": "assistant", "content": "the long river"}
LITELLM = json.loads((FOREIGN / "litellm.jsonl").read_text().splitlines()[0])
LANGFUSE = json.loads((FOREIGN / "langfuse.jsonl").read_text())
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"city": "Bern"}'}}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def text(words):
    return {"type": "text", "text": words}


def bodies(sent):
    """Without what every request gets."""
    assert all(one.body.items() >= (OURS | {"model": "m"}).items() for one in sent)
    return [{key: value for key, value in one.body.items() if key not in (*OURS, "model")} for one in sent]


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("aiperf-single", [{"messages": [RIVER]}, {"messages": [HILL]}]),
        ("aiperf-text-input", [{"messages": [one], "max_tokens": 8} for one in (RIVER, HILL)]),
        ("anthropic-plain", [{"messages": [ONE_WORD, RIVER], "max_tokens": 8}] * 2),
        ("batch-n", [{"messages": [RIVER], "max_tokens": 20, "n": 3}] * 2),
        (
            "guidellm",
            [
                {"prompt": "Name a river.", "max_tokens": 5, "ignore_eos": True},
                {"prompt": "Name a hill.", "max_tokens": 7, "ignore_eos": True},
            ],
        ),
        ("langfuse", [{"messages": [RIVER], "max_tokens": 5}]),
        ("litellm", [{"messages": [RIVER], "max_tokens": 5, "temperature": 0.2}] * 3),
        ("responses", [{"messages": [RIVER], "max_tokens": 8}] * 2),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_tool_is_sent_as_meant(replay, notes, name, meant):
    sent = replay((FOREIGN / f"{name}.jsonl").read_bytes(), "--concurrency 1")
    assert bodies(sent) == meant
    assert {one.path for one in sent} == {"/v1/completions" if name == "guidellm" else "/v1/chat/completions"}
    assert notes() == ""


def test_a_limit_that_was_saved_as_text_is_still_the_limit(replay):
    sent = replay([{"messages": [RIVER], "max_tokens": "8"}], "--output-tokens 64")
    assert bodies(sent) == [{"messages": [RIVER], "max_tokens": 8}]


def at(*times):
    return [ASK | {"timestamp": time} for time in times]


@pytest.mark.parametrize(
    ("content", "unit", "due"),
    [
        ("litellm.jsonl", None, [0, 1.5, 3]),
        ("bailian.jsonl", None, [0, 1.5, 3]),
        ("aiperf-no-output.jsonl", None, [0, 0.3]),
        ("aiperf-text-input.jsonl", None, [0, 0.3]),
        ("seconds.jsonl", "s", [0, 1.25, 2.5]),
        ("seconds.jsonl", "ms", [0, 0.00125, 0.0025]),
        ([LANGFUSE, LANGFUSE | {"startTime": "2026-10-01T10:00:00.400Z"}], None, [0, 0.4]),
        (at(0, 1, 2), "s", [0, 1, 2]),
        (at(0, 1e9, 2e9), "ns", [0, 1, 2]),
        (at(0, 137.5, 400), None, [0, 0.1375, 0.4]),
        (trace((0, 5, 1, [1]), (1, 5, 1, [2])), None, [0, 0.001]),
        ([{"timestamp": time, "body": ASK, "as_is": True} for time in (0, 1.5)], None, [0, 0.0015]),
        ([{"timestamp": time, "body": ASK, "ended": 9} for time in (0.1, 1.6)], None, [0, 0.0015]),
        ("Timestamp,ContextTokens,GeneratedTokens\n0,5,1\n500,5,1\n", "ms", [0, 0.5]),
    ],
)
def test_requests_go_out_at_the_times_that_were_meant(load, tmp_path, content, unit, due):
    path = tmp_path / "timed"
    if isinstance(content, list):
        path.write_text("\n".join(map(json.dumps, content)))
    else:
        path.write_text(content if "\n" in content else (FOREIGN / content).read_text())
    unset = dict.fromkeys(("prompts", "input_tokens", "output_tokens", "concurrency"))
    with serve() as server:
        timings = load(server.url, replay=path, replay_time_unit=unit, replay_speed=10, **unset)
    assert timings.ok.all()
    assert list(timings.due * 10) == pytest.approx(due, abs=1e-5)
    assert (timings.sent >= timings.due).all()


def test_a_file_in_seconds_takes_its_seconds_on_the_wire(replay):
    first, _, last = replay((FOREIGN / "seconds.jsonl").read_bytes(), "--replay-time-unit s")
    assert last.at - first.at > 1.5  # of 2.5; a busy machine may send the first one late


def test_a_workload_without_a_unit_is_stored_as_before():
    assert "replay_time_unit" not in Workload(replay="a").model_dump()


def test_bailians_hashes_stand_for_16_tokens(replay, notes, tokenizer):
    rows = [json.loads(line) for line in (FOREIGN / "bailian.jsonl").read_text().splitlines()]
    rows[2]["hash_ids"][:10] = range(10)
    sent = replay(rows, "--replay-speed 50 --concurrency 1")
    lengths = [(len(tokenizer.encode(one.body["prompt"])), one.body["max_tokens"]) for one in sent]
    assert (lengths, notes()) == ([(400, 8)] * 3, "")
    assert [shared_tokens(tokenizer, sent[0], other) for other in sent[1:]] == pytest.approx([16, 160], abs=3)


@pytest.mark.parametrize(("options", "length"), [("", 256), ("--output-tokens 300", 300)])
def test_a_trace_without_output_lengths_takes_the_workloads(replay, notes, tokenizer, options, length):
    sent = replay((FOREIGN / "aiperf-no-output.jsonl").read_bytes(), f"--concurrency 1 {options}")
    lengths = [(len(tokenizer.encode(one.body["prompt"])), one.body["max_tokens"]) for one in sent]
    assert lengths == [(100, length), (200, length)]
    assert ("256 are asked for (2 x)" in notes()) == (not options)


ANTHROPIC = {
    "system": [text("Be brief.") | {"cache_control": {"type": "ephemeral"}}],
    "messages": [
        {
            "role": "user",
            "content": [{"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm."},
                text("I will look."),
                {"type": "tool_use", "id": "c1", "name": "find", "input": {"city": "Bern"}},
            ],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Aare"}, text("And?")],
        },
    ],
    "tools": [
        {"name": "find", "input_schema": SCHEMA},
        {"type": "web_search_20250305", "name": "web_search"},
    ],
    "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
    "stop_sequences": ["END"],
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "max_tokens": 4,
}
RESPONSES = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_image", "image_url": PICTURE["image_url"]["url"]}]},
        {"type": "reasoning", "id": "r", "summary": []},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "I will look."}],
        },
        {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"city": "Bern"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Aare"},
        {"role": "user", "content": [{"type": "input_text", "text": "And?"}]},
    ],
    "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}, {"type": "web_search"}],
    "tool_choice": {"type": "function", "name": "find"},
    "text": {"format": {"type": "json_schema", "name": "place", "schema": SCHEMA}},
    "reasoning": {"effort": "low"},
    "previous_response_id": "resp_1",
    "max_output_tokens": 4,
}
HISTORY = [
    {"role": "user", "content": [PICTURE]},
    {"role": "assistant", "content": [text("I will look.")], "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Aare"},
    {"role": "user", "content": [text("And?")]},
]


@pytest.mark.parametrize(
    "line",
    [
        ANTHROPIC,
        {"custom_id": "a", "params": ANTHROPIC},
        {"url": "/v1/messages?beta=true", "body": ANTHROPIC},
    ],
)
def test_anthropics_tools_and_images_go_as_chat(replay, notes, line):
    assert bodies(replay([line])) == [
        {
            "messages": [BRIEF | {"content": [text("Be brief.")]}, *HISTORY],
            "tools": [TOOL],
            "tool_choice": "required",
            "parallel_tool_calls": False,
            "stop": ["END"],
            "max_tokens": 4,
        }
    ]
    for lost in ("of the type `thinking`", "a tool of the type `web_search_20250305`", "the key `thinking`"):
        assert lost in notes()


@pytest.mark.parametrize("line", [RESPONSES, {"url": "/v1/responses", "body": RESPONSES}])
def test_the_items_of_responses_go_as_chat(replay, notes, line):
    assert bodies(replay([line])) == [
        {
            "messages": [BRIEF, *HISTORY],
            "tools": [TOOL],
            "tool_choice": {"type": "function", "function": {"name": "find"}},
            "response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}},
            "reasoning_effort": "low",
            "max_tokens": 4,
        }
    ]
    for lost in ("of the type `reasoning`", "a tool of the type `web_search`", "`previous_response_id`"):
        assert lost in notes()


CONTINUED = {"continue_final_message": True, "add_generation_prompt": False}
AS_LONG = {"max_tokens": 3, "ignore_eos": True}
EXPORTED = {
    "trace_id": "t",
    "type": "GENERATION",
    "start_time": "2030-01-02 03:04:05.000000",
    "provided_model_name": "m",
    "input": json.dumps({"messages": [RIVER], "tools": [TOOL]}),
    "model_parameters": json.dumps({"temperature": "0.5", "max_tokens": "Infinity", "stop": "7"}),
}


@pytest.mark.parametrize(
    ("line", "meant", "named"),
    [
        ({"messages": [BRIEF, RIVER, NILE]}, {"messages": [BRIEF, RIVER]} | AS_LONG, "the answer that ends"),
        (
            {"system": "Be brief.", "messages": [RIVER, NILE]},
            {"messages": [BRIEF, RIVER]} | AS_LONG,
            "answer",
        ),
        ({"prompt": "A river:", "completion": "the long river"}, {"prompt": "A river:"} | AS_LONG, "answer"),
        ({"messages": [RIVER, NILE]} | CONTINUED, {"messages": [RIVER, NILE]} | CONTINUED, ""),
        ({"body": {"messages": [RIVER, NILE]}}, {"messages": [RIVER, NILE]}, ""),
        (
            {"system": "Be brief.", "messages": [RIVER, NILE], "max_tokens": 4},
            {"messages": [BRIEF, RIVER, NILE], "max_tokens": 4} | CONTINUED,
            "",
        ),
        (
            {"prefix": "Be brief.", "prompt": "Name a river.", "output_tokens_count": 3},
            {"messages": [BRIEF, RIVER]} | AS_LONG,
            "",
        ),
        ({"prompt": "a", "prompt_tokens": 1, "completion_tokens": 4}, {"prompt": "a", "max_tokens": 4}, ""),
        ({"prompt": "a", "output_len": 4}, {"prompt": "a", "output_len": 4}, "`output_len` is sent, but"),
        ({"text": "Name a river.", "image": "a.png"}, {"messages": [RIVER]}, "the key `image`"),
        ({"input": "Name a river.", "max_output_tokens": 4}, {"messages": [RIVER], "max_tokens": 4}, ""),
        (EXPORTED, {"messages": [RIVER], "tools": [TOOL], "temperature": 0.5, "stop": "7"}, ""),
        (
            LANGFUSE | {"metadata": {"response_format": "Place"}},
            {"messages": [RIVER], "max_tokens": 5},
            "`response_format`",
        ),
        (
            LITELLM | {"call_type": "atext_completion", "model_parameters": {"extra_body": {"top_k": 3}}},
            {"prompt": "Name a river.", "top_k": 3},
            "",
        ),
        (LITELLM | {"system_prompt": "Be brief.", "model_parameters": {}}, {"messages": [BRIEF, RIVER]}, ""),
        (
            LITELLM | {"messages": HISTORY, "model_parameters": {"tools": [TOOL]}},
            {"messages": HISTORY, "tools": [TOOL]},
            "",
        ),
    ],
)
def test_a_line_is_sent_as_meant_and_the_rest_is_named(replay, notes, line, meant, named):
    assert bodies(replay([line])) == [meant]
    assert named in notes()
    assert bool(notes()) == bool(named)


def test_the_length_of_a_recorded_answer_has_the_workloads_limit(replay, notes):
    (sent,) = replay([{"messages": [RIVER, NILE]}], "--output-tokens 2")
    assert sent.body["max_tokens"] == 2
    assert "an output length above 2 tokens" in notes()


def test_aiperfs_turns_are_one_conversation(replay, notes):
    turns = [{"text": "Name a river."}, {"text": "Name a hill.", "delay": 500}]
    _, second = replay([{"turns": turns}], "--output-tokens 2")
    assert second.body["messages"] == [RIVER, {"role": "assistant", "content": " w0 w1"}, HILL]
    assert "the key `delay`" in notes()


def test_what_a_log_holds_besides_requests_to_the_model_is_named(replay, notes):
    lines = [LITELLM, LITELLM | {"call_type": "aembedding"}, LITELLM | {"cache_hit": True}]
    assert len(replay([*lines, LANGFUSE | {"type": "SPAN"}])) == 1
    for skipped in ("`aembedding` (1 x)", "from its cache (1 x)", "`SPAN` (1 x)"):
        assert skipped in notes()


def test_the_secrets_of_a_log_reach_neither_the_server_nor_the_result(replay, result, notes, capsys):
    secret = "opensesame"
    line = LITELLM | {"metadata": {"key": secret}, "model_parameters": {"extra_headers": {"key": secret}}}
    (sent,) = replay([line])
    assert secret not in f"{sent.head} {sent.body} {result()} {capsys.readouterr()}"
    assert "`extra_headers`" in notes()


UNIT = "`replay_time_unit: s` or `ms`"


@pytest.mark.parametrize(
    ("content", "options", "messages"),
    [
        ("seconds.jsonl", "", ["recording:2: the timestamp 1.25", "either 2.5 s or 0.0025 s", UNIT]),
        ("seconds.jsonl", "--prompts 1", [UNIT]),
        (at(0, 1, 3), "", ["recording:2: the timestamp 1 may be", UNIT]),
        (at(*[0] * 300, 1), "", ["recording:301", UNIT]),
        (trace((1234500.0, 5, 1), (1234530.5, 5, 1)), "", ["the timestamp 1234530.5", UNIT]),
        (trace((0, 5, 1, [1]), (0.5, 5, 1, [1])), "", [UNIT]),
        (at(0), "--replay-time-unit days", ["--replay-time-unit", "'ms'"]),
        ("comment-first.jsonl", "", ["recording:1: this is a comment"]),
        (b'{"prompt": "a"}\n\n// more\n', "", ["recording:3: this is a comment"]),
        (b"ContextTokens,GeneratedTokens\n5,1\n# end\n", "", ["recording:3: this is a comment"]),
        (b"Monday\nContextTokens,GeneratedTokens\n5,1\n", "", ["recording:1: this is neither", "has Monday"]),
        ("empty-cell.csv", "", ["recording:2: `ContextTokens` is empty"]),
        (b"input_length,output_length\n5,1\n5\n", "", ["recording:3: `output_length` is empty"]),
        ([{"question": "a", "prompt": None}], "", ["it has question, prompt (empty)", "LiteLLM", "Mooncake"]),
        ([{"instruction": "a", "input": "b"}], "", ["recording:1", "it has instruction, input"]),
        ([ASK | {"arrival_time": 0.5}], "", ["`arrival_time` looks like a time"]),
        ([ASK | {"startTime": 1.8e9}], "", ["`startTime` looks like a time"]),
        ([{"text": "a"}, {"text": "b", "delay": 500}], "", ["recording:2: `delay` looks like a time"]),
        ([{"messages": [RIVER, NILE], "max_tokens": 4}], "", ["the answer or only its beginning"]),
        ([LITELLM | {"messages": [RIVER | {"content": "redacted-by-litellm"}]}], "", ["has redacted"]),
        ([LANGFUSE | {"input": {"question": "a"}}], "", ["recording:1: a request needs `messages`"]),
    ],
)
def test_what_is_in_doubt_is_refused_with_its_line_and_cause(replay, capsys, content, options, messages):
    content = (FOREIGN / content).read_bytes() if isinstance(content, str) else content
    assert replay(content, options, expect=2) == []
    said = capsys.readouterr().err
    assert [message for message in messages if message not in said] == []


def test_a_unit_needs_a_replay(arguments, capsys):
    options = "--prompts 1 --input-tokens 4 --output-tokens 4 --replay-time-unit s"
    with serve() as server:
        assert main(arguments(server.url, options)) == 2
    assert "has no --replay, so there is no --replay-time-unit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "prompt", "length", "named"),
    [
        ("aiperf-text-input", "Name a river.", 8, "the key `timestamp`"),
        ("anthropic-plain", f"{ONE_WORD['content']}\nName a river.", 8, "the role of a system prompt"),
        ("batch-n", "Name a river.", 20, "the key `n`"),
        ("guidellm", "Name a river.", 5, "the key `prompt_tokens_count`"),
        ("langfuse", "Name a river.", 5, "the key `model`"),
        ("litellm", "Name a river.", 5, "the key `temperature`"),
        ("responses", "Name a river.", 8, "the key `model`"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_prompt_file_of_another_tool_keeps_its_text_and_length(name, prompt, length, named):
    not_sent = Tally()
    (entry,) = read_entries(FOREIGN / f"{name}.jsonl", 1, not_sent)
    assert (entry.prompt, entry.output_tokens) == (prompt, length)
    assert named in not_sent.notes[0]
