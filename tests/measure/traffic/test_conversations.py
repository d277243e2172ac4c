import asyncio
import json

import pytest

from tests.measure.load.wire_server import DONE, delta, serve, usage
from tokendyno.cli import main
from tokendyno.data.workload import Workload
from tokendyno.matrix.workloads import demand_of

TURNS = "--prompts 4 --turns 3 --input-tokens 10 --output-tokens 2"


async def answer_by_number(exchange):
    words = [len(message["content"].split()) for message in exchange.body["messages"]]
    exchange.begin(delta(content=" answer"))
    await asyncio.sleep(0.01)
    counts = usage(2, sum(words), prompt_tokens_details={"cached_tokens": sum(words[1:-1])})
    exchange.end(delta("length", content=f" n{exchange.number}"), counts, DONE)


def by_conversation(server):
    found = {}
    for request in server.requests:
        opening = next(one["content"] for one in request.body["messages"] if one["role"] == "user")
        found.setdefault(opening, []).append(request)
    return list(found.values())


def test_each_turn_carries_the_engines_own_answers_behind_one_system_prompt(arguments, result, capsys):
    with serve(answer_by_number) as server:
        assert main(arguments(server.url, f"{TURNS} --shared-prefix-tokens 30")) == 0
    assert [len(requests) for requests in by_conversation(server)] == [3] * 4
    for first, second, third in by_conversation(server):
        messages = third.body["messages"]
        assert [one["role"] for one in messages] == ["system", *["user", "assistant"] * 2, "user"]
        assert (first.body["messages"], second.body["messages"]) == (messages[:2], messages[:4])
        assert [one["content"] for one in messages[2::2]] == [
            f" answer n{one.number}" for one in (first, second)
        ]
    (system,) = {request.body["messages"][0]["content"] for request in server.requests}
    assert len(system.split()) == 30
    found = result()
    first, later = found["first_turns"], found["later_turns"]
    assert (found["completed"], first["completed"], later["completed"]) == (12, 4, 8)
    assert (first["input_tokens"], first["cached_tokens"]) == (4 * 40, 0)
    assert (later["input_tokens"], later["cached_tokens"]) == (4 * (52 + 64), 4 * (12 + 24))
    assert found["cached_share"] == 144 / 624
    assert "later TTFT" in capsys.readouterr().out
    assert not {"prefix_cache_hits", "prompt_length_mismatch"} & {one["kind"] for one in found["findings"]}


def test_a_conversation_keeps_its_place_while_its_user_thinks(arguments):
    with serve(answer_by_number) as server:
        assert main(arguments(server.url, f"{TURNS} --concurrency 2 --think-s 0.1")) == 0
    conversations = by_conversation(server)
    for first, second, third in conversations:
        assert min(second.at - first.at, third.at - second.at) >= 0.1
    for requests in conversations:
        assert sum(other[0].at <= requests[0].at <= other[-1].at for other in conversations) <= 2


def test_a_failed_turn_fails_the_rest_of_its_conversation_only(arguments, result):
    async def fail_the_second(exchange):
        return exchange.reply(500, "no") if exchange.number == 1 else await answer_by_number(exchange)

    with serve(fail_the_second) as server:
        assert main(arguments(server.url, f"{TURNS} --concurrency 1")) == 1
    assert (len(server.requests), result()["completed"]) == (11, 10)
    assert result()["errors"] == {
        "HTTP 500: no": 1,
        "never sent: an earlier turn of its conversation failed": 1,
    }


def test_a_stopped_load_counts_every_turn_that_it_never_sent(arguments, result):
    with serve(answer_by_number) as server:
        assert main(arguments(server.url, f"{TURNS} --concurrency 2 --think-s 60 --total-s 1")) == 1
    assert (result()["completed"], result()["failed"], result()["stopped"]) == (2, 10, "deadline")


def test_a_soak_finishes_the_conversations_that_it_began(arguments, result):
    options = "--duration-s 0.2 --concurrency 2 --turns 3 --input-tokens 10 --output-tokens 2"
    with serve(answer_by_number) as server:
        assert main(arguments(server.url, options)) == 0
    assert {len(requests) for requests in by_conversation(server)} == {3}
    assert result()["completed"] == len(server.requests)


def test_a_server_without_chat_gets_a_growing_transcript(arguments, result):
    async def no_chat(exchange):
        return exchange.reply(404, "") if "chat" in exchange.path else await exchange.answer()

    with serve(no_chat) as server:
        assert main(arguments(server.url, f"{TURNS} --prompts 1")) == 0
    first, second, third = (one.body["prompt"] for one in server.requests if "prompt" in one.body)
    assert second.startswith(f"{first} w0 w1 ")
    assert third.startswith(f"{second} w0 w1 ")
    assert result()["api"] == "completions"


def test_a_server_that_forgets_the_history_is_found_out(arguments, result):
    async def count_the_last_message(exchange):
        exchange.begin(delta("length", content=" a"))
        exchange.end(usage(1, 10), DONE)

    with serve(count_the_last_message) as server:
        main(arguments(server.url, f"{TURNS} --output-tokens 1"))
    assert "prompt_length_mismatch" in json.dumps(result()["findings"])


def test_a_launch_has_room_for_the_last_turn():
    workload = Workload(prompts=8, turns=3, input_tokens=100, output_tokens=50, shared_prefix_tokens=1000)
    demand = demand_of([workload])
    assert 1000 + 3 * 150 < demand.total_tokens < 1000 + 3 * 150 + 64
    assert (demand.open_requests, demand.cache_counts) == (8, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"{TURNS} --turns 0", "--turns: "),
        ("--prompts 1 --turns 2 --prompt-file x", "--replay sends a file's conversations"),
        ("--prompts 1 --input-tokens 8 --output-tokens 8 --think-s 1", "the pause between --turns"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, options, message, capsys):
    with serve() as server:
        assert main(arguments(server.url, options)) == 2
    assert message in capsys.readouterr().err
