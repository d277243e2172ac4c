"""Recorded traffic, compared on the wire with the lines of its file."""

import gzip
import json
from pathlib import Path

import pytest

from tests.measure.load.wire_server import DONE, delta, serve, usage
from tokendyno.cli import main

FILES = Path(__file__).with_name("files")
OURS = {"stream": True, "stream_options": {"include_usage": True}}
VLLM = {"/v1/models": {"data": [{"owned_by": "vllm"}]}}
ASK = {"messages": [{"role": "user", "content": "Name a river."}], "max_tokens": 2}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
REQUESTS = {
    "agent": json.loads((FILES / "agent.jsonl").read_text()),
    "image": {"messages": [{"role": "user", "content": [IMAGE, {"type": "text", "text": "What is it?"}]}]},
    "schema": ASK | {"response_format": {"type": "json_schema", "json_schema": {"schema": {"Type": "x"}}}},
    "tool result": {
        "messages": [
            {"role": "assistant", "content": None, "tool_calls": [{"id": "1", "function": {"name": "f"}}]},
            {"role": "tool", "tool_call_id": "1", "content": "Zürich \ud83d"},
        ],
        "n": 2,
        "a_later_field": {"kept": [1.5, None]},
    },
    "completion": {"prompt": "def main(", "suffix": ")", "max_tokens": 4, "stop": ["\n"]},
    "token ids": {"prompt": [1, 2, 3], "max_tokens": 4},
}


def test_a_reader_cancels_and_a_line_as_is_goes_unstreamed_and_neither_is_timed(replay, result, notes):
    body = {"prompt": "a b c", "max_tokens": 200}
    lines = [
        {"body": body, "as_is": True, "reader": {"cancel_tokens": 2}},
        {"body": body | {"max_tokens": 2, "stream": False}, "as_is": True},
    ]
    for _ in range(2):  # the second time, other lines would get new words
        sent = replay(lines, "--concurrency 1")
    assert [(one.body["prompt"], one.body["stream"]) for one in sent] == [("a b c", True), ("a b c", False)]
    assert (result()["failed"], result()["ttft_ms"]["p50"], result()["findings"]) == (0, None, [])


@pytest.mark.parametrize("reader", [{"cancel": 1}, {"cancel_s": -1}, {"unsent_bytes": 3}, "soon"])
def test_a_reader_that_makes_no_sense_is_refused(replay, reader):
    assert replay([{"body": {"prompt": "a"}, "reader": reader}], expect=2) == []


def trace(*rows):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return [dict(zip(keys, row, strict=False)) for row in rows]


@pytest.mark.parametrize("file", sorted(FILES.iterdir()), ids=lambda file: file.name)
def test_each_kind_of_file_runs_whole(replay, result, notes, file):
    sent = replay(file.read_bytes())
    assert len(sent) == result()["completed"] == (2 if file.stem == "turns" else 1)
    assert not notes()


@pytest.mark.parametrize("line", REQUESTS.values(), ids=REQUESTS)
@pytest.mark.parametrize("in_batch", [False, True])
def test_a_request_reaches_the_wire_as_written(replay, line, in_batch):
    body = {key: value for key, value in line.items() if key != "timestamp"}
    path = "/v1/completions" if "prompt" in line else "/v1/chat/completions"
    (sent,) = replay([{"custom_id": "a", "method": "POST", "url": path, "body": body} if in_batch else line])
    assert (sent.path, sent.body) == (path, {"model": "m"} | body | OURS)


def test_chat_and_completions_in_one_file_each_take_their_own_route(replay):
    sent = replay([REQUESTS["completion"], ASK], "--concurrency 1")
    assert [one.path for one in sent] == ["/v1/completions", "/v1/chat/completions"]


def test_sharegpt_goes_turn_by_turn_with_its_own_answers_and_their_lengths(replay, result):
    said = ["Be brief.", "A river?", "the long river", "A lake?", "the lake", "A sea?"]
    speakers = ["system", "human", "gpt", "human", "gpt", "human"]
    turns = [{"from": speaker, "value": text} for speaker, text in zip(speakers, said, strict=True)]
    first, second, third = replay(json.dumps([{"id": "x", "conversations": turns}], indent=2).encode())
    roles = ["system", "user", "assistant", "user", "assistant", "user"]
    messages = [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
    assert [one.body["messages"] for one in (first, second, third)] == [messages[:2], messages[:4], messages]
    assert [(one.body["max_tokens"], "ignore_eos" in one.body) for one in (first, second, third)] == [
        (3, True),
        (2, True),
        (1024, False),
    ]
    assert result()["later_turns"]["completed"] == 2


def test_mt_bench_goes_on_from_the_engines_answer(replay):
    _, second = replay((FILES / "turns.jsonl").read_bytes(), "--output-tokens 2")
    assert [one["content"] for one in second.body["messages"]] == ["Name a river.", " w0 w1", "And a lake?"]


def shared_tokens(tokenizer, one, other):
    ours, theirs = (tokenizer.encode(request.body["prompt"]).ids for request in (one, other))
    return next(at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1])


def test_hashes_become_shared_prefixes_that_no_other_load_has(replay, tokenizer):
    rows = trace((0, 1300, 2, [7, 8, 9]), (0, 1100, 3, [7, 8, 10]), (0, 600, 4, [7, 11]), (0, 90, 5, [12]))
    rows += trace((0, 1100, 2, [7]), (0, 1100, 2, [7]))
    sent = replay(rows, "--concurrency 1")
    lengths = [(len(tokenizer.encode(one.body["prompt"])), one.body["max_tokens"]) for one in sent]
    assert lengths == [(row["input_length"], row["output_length"]) for row in rows]
    shared = [shared_tokens(tokenizer, sent[0], other) for other in sent[1:4]]
    shared += [shared_tokens(tokenizer, *sent[4:]), shared_tokens(tokenizer, sent[0], replay(rows[:1])[0])]
    assert shared == pytest.approx([1024, 512, 0, 512, 0], abs=3)  # the next words may agree by chance


def test_recorded_text_meets_no_cache_of_an_earlier_load(replay, notes):
    other = ASK | {"messages": [{"role": "user", "content": "List a lake."}]}
    with serve() as server:
        loads = [replay([ASK, ASK, other], "--concurrency 1", server=server) for _ in range(3)]
    first, second, third = ([one.body["messages"][0]["content"] for one in load] for load in loads)
    assert first == ["Name a river.", "Name a river.", "List a lake."]
    assert [text.partition("\n")[2] for text in second] == first
    assert second[0] == second[1]
    assert len({text.partition("\n")[0] for text in (*second, *third)}) == 4
    assert "4 new words open each text" in notes()


def test_an_engine_that_takes_a_salt_gets_the_text_untouched_every_time(replay):
    with serve(pages=VLLM) as server:
        loads = [replay([ASK, ASK, ASK | {"cache_salt": "u"}], server=server) for _ in range(2)]
    assert all(one.body["messages"] == ASK["messages"] for one in server.requests)
    first, second = ({one.body["cache_salt"] for one in load} for load in loads)
    assert (len(first), len(second), first & second) == (2, 2, set())
    assert all(salt.isalnum() and len(salt) <= 128 for salt in first)  # as vLLM demands


def test_a_cache_that_outlives_the_salt_is_found_out(replay, result):
    async def all_cached(exchange):
        exchange.begin(delta("stop", content="a"))
        exchange.end(usage(1, 900, prompt_tokens_details={"cached_tokens": 896}), DONE)

    replay([ASK, ASK], script=all_cached)
    assert "prefix_cache_hits" in [one["kind"] for one in result()["findings"]]


def due_times(load, tmp_path, content, **fields):
    path = tmp_path / "timed"
    path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
    with serve() as server:
        timings = load(server.url, replay=path, prompts=None, input_tokens=None, output_tokens=None, **fields)
    assert timings.ok.all()
    assert (timings.sent >= timings.due).all()
    return list(zip(timings.due.round(3), timings.asked_input, strict=True))


AZURE = (
    "TIMESTAMP,ContextTokens,GeneratedTokens\n2030-01-02 23:59:59.9500000,5,1\n2030-01-03 00:00:00.05,6,1\n"
)


@pytest.mark.parametrize(
    "content",
    [
        trace((500, 5, 1), (600, 6, 1)),
        trace((600, 6, 1), (500, 5, 1)),
        trace((1.8e9, 5, 1), (1.8e9 + 0.1, 6, 1)),
        trace((1.8e12, 5, 1), (1.8e12 + 100, 6, 1)),
        trace(("2030-01-02T03:00:00Z", 5, 1), ("2030-01-02T04:00:00.1+01:00", 6, 1)),
        AZURE,
        trace((1.8e15, 5, 1), (1.8e15 + 1e5, 6, 1)),
        "Timestamp,ContextTokens,GeneratedTokens\n1800000000000,5,1\n1800000000100,6,1\n",
        [{"Timestamp": at, "Request tokens": size, "Response tokens": 1} for at, size in ((5, 5), (5.1, 6))],
        "Timestamp,Model,Request tokens,Response tokens,Total tokens\n5,GPT-4,5,1,6\n5.1,GPT-4,6,1,7\n",
    ],
)
def test_requests_are_due_at_their_own_times(load, tmp_path, content):
    assert due_times(load, tmp_path, content, concurrency=None) == [(0, 5), (0.1, 6)]


def test_a_window_at_a_higher_speed(load, tmp_path):
    rows = trace(*((1000 * (100 + second), 10 + second, 1) for second in range(9)))
    fields = {"replay_from_s": 3, "replay_until_s": 6, "replay_speed": 20, "concurrency": None}
    assert due_times(load, tmp_path, rows, **fields) == [(0, 13), (0.05, 14), (0.1, 15)]


def test_a_recording_longer_than_the_deadline_is_not_cut_short(replay):
    assert len(replay(trace((0, 5, 1), (2500, 5, 1)), "--total-s 2 --progress-s 2")) == 2


def test_more_lines_than_are_built_ahead(replay, result):
    replay(trace(*((at, 20_000, 1) for at in range(120))), "--replay-time-unit ms")
    assert (result()["completed"], result()["input_tokens"]) == (120, 120 * 20_000)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: f"\n \n{text}\n\n".replace(",", " , ").encode(),
        lambda text: text.upper().rstrip().encode(),
    ],
)
@pytest.mark.parametrize("text", [AZURE, "\n".join(map(json.dumps, trace((0, 5, 1), (100, 6, 1))))])
def test_files_as_people_save_them(replay, result, notes, saved, text):
    replay(saved(text))
    assert (result()["input_tokens"], result()["rate"], notes()) == (11, pytest.approx(10, 1e-3), "")


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\n" + AZURE.replace(",", ";") + ";;\n",
        AZURE.replace(",", "\t"),
        "\n".join(f'"{line}"'.replace(",", '","') for line in AZURE.splitlines()),
        ",TIMESTAMP,ContextTokens,GeneratedTokens\n0,0,5.0,1.0\n1,0.1,6.0,1.0\n",
        "ContextTokens,GeneratedTokens\n5,1\n\ufeffContextTokens,GeneratedTokens\n6,1\n",
    ],
)
def test_tables_as_spreadsheets_and_pandas_save_them(replay, result, notes, text):
    replay(text.encode())
    assert (result()["input_tokens"], notes()) == (11, "")


@pytest.mark.parametrize(
    ("content", "options", "named"),
    [
        (
            b"Model,Request tokens,Response tokens\nGPT-4,5,1\nGPT-4,9,0\n",
            "",
            "the key `Model` (1 x), a request with no",
        ),
        ([ASK, {"url": "/v1/embeddings", "body": {"input": "a"}}], "", "a request to /v1/embeddings (1 x)"),
        ([ASK | {"stream": False}], "", "`stream: false`"),
        (
            [{"turns": ["a", "b", "c"], "category": "math"}],
            "--turns 1",
            "a turn after the first 1 (2 x), the key `category`",
        ),
        (
            [ASK, {"conversations": [{"from": "gpt", "value": "a"}]}],
            "",
            "a conversation in which no user asks",
        ),
        (
            [{"conversations": [{"from": who, "value": "a"} for who in ("human", "function_call", "gpt")]}],
            "",
            "`function_call` or after one (2 x)",
        ),
        (trace((0, 900, 1, [1, 2])), "--input-tokens 100", "a prompt's end beyond 100 tokens"),
        (
            [ASK | {"max_tokens": limit} for limit in (2, 40.0, -1, 1)],
            "--output-tokens 1",
            "above 1 tokens (3 x)",
        ),
        (trace((0, 5, 1), (1e7, 5, 1)), "--rate 100", "takes the place of the recorded times"),
    ],
)
def test_whatever_is_not_sent_is_named(replay, notes, content, options, named, capsys):
    replay(content, options)
    assert named in notes()
    assert named in capsys.readouterr().out


def test_extra_fields_go_over_the_files_and_null_takes_one_out(replay):
    (sent,) = replay([REQUESTS["agent"]], '--sampling {"extra":{"temperature":0,"model":null,"tools":null}}')
    assert (sent.body["temperature"], sent.body["model"], "tools" in sent.body) == (0, "m", False)


def test_a_prompt_file_says_what_it_drops(arguments, notes):
    with serve() as server:
        assert main(arguments(server.url, f"--prompts 1 --prompt-file {FILES / 'agent.jsonl'}")) == 0
    assert server.requests[0].body["prompt"].endswith("\nYou sort parcels.\nWhere is parcel 7?")
    for dropped in (
        "`tools`",
        "`model`",
        "`temperature`",
        "role of a system prompt",
        "outside the first exchange",
    ):
        assert dropped in notes()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", "", "has nothing to send"),
        (
            b"Some prose, that is all\nand more\n",
            "",
            "recording:1: this is neither JSON nor a header with a column of input lengths; it has Some",
        ),
        (json.dumps(ASK).encode() + b'\n{"messages": [', "", "recording:2: not JSON"),
        (b'{"prompt": "a", "prompt": "b"}', "", "a key appears twice"),
        (b"ContextTokens,ContextTokens\n1,2", "", "the column ContextTokens appears twice"),
        (b"ContextTokens,GeneratedTokens\n1,200,3\n", "", "recording:2: the row has 3 cells"),
        (b"TIMESTAMP,ContextTokens,GeneratedTokens\n17:04.0,1,2", "", '"17:04.0" is no timestamp'),
        ([ASK, {"messages": "Hello"}], "", "recording:2: a request needs `messages`"),
        ([ASK, ASK | {"timestamp": 1}], "", "recording:2: only one of this line and the first"),
        (trace((1.8e9, 5, 1), (0, 5, 1)), "", "recording:2: the timestamp 0 is of another kind"),
        ([["a"]], "", "expected an object"),
        ([{"turns": [{"a": 1}]}], "", "a message must be text"),
        (trace((0, -1, 1)), "", "the input length must be a whole number"),
        (trace((0, 5, "many")), "", "the output length must be a whole number"),
        ([{"input_tokens": 5}], "", "recording:1: there is no output length"),
        (trace((0, 48, 1, [1, 2, 3])), "", "3 `hash_ids` do not fit in 48 tokens"),
        (trace((0, 5, 1)), "--replay-from-s 9", "nothing to send in that window"),
        ([ASK], "--replay-speed 2", "has no `timestamp`"),
        ([ASK], "--input-tokens 2", "recorded text is sent whole"),
        ([ASK], "--api completions", "is recorded for chat"),
        ([ASK], '--sampling {"temperature":0}', "keep their own settings"),
    ],
)
def test_a_bad_recording_is_named_before_anything_is_sent(replay, content, options, message, capsys):
    assert not replay(content, options, expect=2)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("pages", [{}, VLLM], ids=["by new words", "by a salt"])
def test_a_replay_loops_for_its_duration_and_no_lap_shares_a_prefix(replay, result, pages):
    lines = [ASK | {"timestamp": 0}, ASK | {"timestamp": 100}]
    sent = replay(lines, "--duration-s 0.9", pages=pages)
    assert len(sent) == result()["completed"]
    assert 4 <= len(sent) <= 9  # one is due each tenth of a second
    laps = [(one.body["messages"], one.body.get("cache_salt")) for one in sent]
    assert laps[0][0] == ASK["messages"]
    assert laps[0] == laps[1] != laps[2] == laps[3]


def test_a_replay_without_times_loops_with_all_its_lines_open(replay, result):
    assert len(replay([ASK, ASK], "--duration-s 0.5")) == result()["completed"] > 4
