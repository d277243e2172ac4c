"""Servers that take only some forms of request, at a route and behind headers of their own."""

import asyncio
import json

import pytest

from tests.measure.load.wire_server import SMALL, serve
from tests.support.ports import free_port
from tokendyno.cli import main

VLLM = {"/v1/models": {"data": [{"owned_by": "vllm"}]}}
REFUSALS = {
    "only chat": lambda one: "chat" not in one.path and 404,
    "no ignore_eos": lambda one: "ignore_eos" in one.body and 400,
    "no stream_options": lambda one: "stream_options" in one.body and 422,
    "as OpenAI": lambda one: (
        404 if "chat" not in one.path else one.body.keys() & {"max_tokens", "ignore_eos"} and 400
    ),
}


def refusing(status_of, taken):
    async def script(exchange):
        if status := status_of(exchange):
            return exchange.reply(status, {"error": "not so"})
        taken.append(exchange)
        return await exchange.answer()

    return script


@pytest.mark.parametrize("refusal", REFUSALS)
@pytest.mark.parametrize(("pace", "pages"), [("", None), ("--concurrency 2", VLLM), ("--rate 200", None)])
def test_the_form_is_found_and_the_server_generates_only_what_is_counted(
    arguments, result, refusal, pace, pages
):
    taken = []
    with serve(refusing(REFUSALS[refusal], taken), pages=pages) as server:
        assert main(arguments(server.url, f"{SMALL} {pace}")) == 0
    assert (len(taken), result()["completed"], result()["failed"], result()["output_tokens"]) == (6, 6, 0, 24)
    assert ("ignore_eos" in taken[0].body) == (refusal in ("only chat", "no stream_options"))


def test_a_server_that_takes_no_form_fails_the_load_and_is_not_flooded(arguments, result, capsys):
    with serve(refusing(lambda _: 404, [])) as server:
        assert main(arguments(server.url, f"{SMALL} --concurrency 1")) == 1
    assert (result()["errors"], len(server.requests)) == ({"HTTP 404: not so": 6}, 2 + 6)
    assert "No form of request was taken" in capsys.readouterr().out


def test_a_closed_port_points_to_the_address(arguments, capsys):
    assert main(arguments(f"http://127.0.0.1:{free_port()}", SMALL)) == 1
    assert "Check --url" in capsys.readouterr().out


def test_one_refused_request_among_good_ones_is_a_failure_and_no_other_form(arguments, result):
    with serve(refusing(lambda one: one.number == 1 and 400, [])) as server:
        assert main(arguments(server.url, f"{SMALL} --concurrency 2")) == 1
    assert (result()["completed"], len(server.requests)) == (5, 6)


def test_a_bad_first_request_costs_only_itself_on_a_gateway(arguments, result, tmp_path):
    async def gateway(exchange):
        if "chat" not in exchange.path:
            return exchange.reply(404, "")
        if "ignore_eos" in exchange.body or exchange.body.get("max_tokens") != 2:
            return exchange.reply(400, "unknown: ignore_eos" if "ignore_eos" in exchange.body else "too long")
        return await exchange.answer()

    (tmp_path / "trace").write_text("ContextTokens,GeneratedTokens\n5,99\n5,2\n5,2\n")
    with serve(gateway) as server:
        assert main(arguments(server.url, f"--replay {tmp_path / 'trace'} --concurrency 1")) == 1
    assert (result()["completed"], result()["errors"]) == (2, {"HTTP 400: too long": 1})


def test_a_refusal_does_not_hold_up_a_timetable(arguments, result):
    async def first_waits_for_the_last(exchange):
        while exchange.number == 0 and len(server.requests) < 6:
            await asyncio.sleep(0.01)
        return exchange.reply(400, "no") if exchange.number == 1 else await exchange.answer()

    with serve(first_waits_for_the_last) as server:
        main(arguments(server.url, f"{SMALL} --rate 20 --arrivals constant --progress-s 10"))
    assert result()["completed"] == 5


def test_a_route_and_headers(arguments, result, monkeypatch, capsys):
    async def echo(exchange):
        return exchange.reply(500, exchange.head) if exchange.number else await exchange.answer()

    monkeypatch.setenv("LOGIN", "planted-variable")
    route = "/deployments/a/chat/completions?api-version=1"
    headers = ["X-Tenant: blue", "api-key: planted-key", "X-Login=${LOGIN}", "host: llm.example"]
    with serve(echo) as server:
        options = [f"--header={header}" for header in headers]
        assert main([*arguments(f"{server.url}/openai", f"{SMALL} --route {route}"), *options]) == 1
    first = server.requests[0]
    assert (first.path, "messages" in first.body) == (f"/openai{route}", True)
    lines = first.head.lower().splitlines()
    assert {"x-tenant: blue", "api-key: planted-key", "x-login: planted-variable"} <= set(lines)
    assert [line for line in lines if line.startswith("host")] == ["host: llm.example"]
    assert "planted" not in json.dumps(result()) + str(capsys.readouterr())


@pytest.mark.parametrize(
    "option",
    [
        "--header=planted",
        "--header=A: planted\r\nB: c",
        "--header=Content-Length: 1",
        "--route=planted",
        "--route=/a b",
    ],
)
def test_what_no_request_could_carry_is_refused_without_being_quoted(arguments, option, capsys):
    with serve() as server:
        assert main([*arguments(server.url), option]) == 2
    assert "planted" not in capsys.readouterr().err
    assert not server.connections
