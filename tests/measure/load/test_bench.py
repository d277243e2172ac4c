import asyncio
import resource
import signal
import subprocess
import sys
import time

import pytest

from tests.measure.load.wire_server import SMALL, serve, text
from tokendyno.cli import main
from tokendyno.jobs.bench.one_load import identify


def launch(arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "tokendyno", *arguments], stderr=subprocess.PIPE, **options
    )


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("api", "path"), [("completions", "/v1/completions"), ("chat", "/v1/chat/completions")]
)
def test_exactly_n_requests_and_the_promised_keys(arguments, result, api, path, capsys):
    with serve(lambda exchange: exchange.answer(0.01, 0.03)) as server:
        assert main(arguments(server.url, f"{SMALL} --concurrency 3 --api {api}")) == 0
    assert [request.head.split()[1] for request in server.requests] == [path] * 6
    found = result()
    assert [found[key] for key in ("completed", "failed", "input_tokens", "output_tokens")] == [6, 0, 120, 24]
    assert list(found["ttft_ms"]) == list(found["tpot_ms"]) == ["mean", "p50", "p90", "p99"]
    assert found["output_tokens_per_s"] > 0
    assert isinstance(found["findings"], list)
    assert "6 completed, 0 failed" in capsys.readouterr().out


def test_failures_exit_1_with_the_file_written_and_no_key_in_it(arguments, result, monkeypatch, capsys):
    async def echo_the_key(exchange):
        exchange.reply(401, {"error": f"{exchange.head.split('Bearer ')[1].split()[0]} is wrong"})

    monkeypatch.setenv("LLM", "planted-0123456789")
    with serve(echo_the_key) as server:
        assert main(arguments(server.url, f"{SMALL} --api-key-env LLM")) == 1
    found = result()
    assert (found["errors"], found["output_tokens_per_s"]) == ({"HTTP 401: [secret] is wrong": 6}, None)
    assert set(found["ttft_ms"].values()) == {None}
    assert "planted" not in str(capsys.readouterr())


def test_a_sweep_with_ranges_goodput_and_a_warm_up(arguments, result):
    options = "--prompts 4 --input-tokens 8-30 --output-tokens 2 --concurrency 1,4 --warm-up 3"
    options += ' --goodput-ttft-ms 1e5 --sampling {"temperature":0.5}'
    with serve() as server:
        assert main(arguments(server.url, options)) == 0
    found = result()
    assert (len(server.requests), found["highest_good_load"], found["concurrency"]) == (11, 4, 4)
    assert found["steps"][0]["input_tokens"] == found["steps"][1]["input_tokens"]
    assert server.requests[-1].body["temperature"] == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input-tokens 8 --output-tokens 8", "give --prompts, or --duration-s"),
        (f"{SMALL} --prompts 0", "--prompts: Input should be greater than 0"),
        (f"{SMALL} --input-tokens many", "--input-tokens: Input should be a valid integer"),
        (f"{SMALL} --input-tokens 9-3", "--input-tokens: min (9) is above max (3)"),
        (f"{SMALL} --concurrency 1,x", "--concurrency: Input should be a valid integer"),
        (f"{SMALL} --input-tokens 99999999999", "above the limit of 10,000,000"),
        (f"{SMALL} --rate nan", "--rate: "),
        (f"{SMALL} --progress-s 0", "--progress-s: "),
        (f"{SMALL} --sampling hot", "--sampling is not JSON"),
        (SMALL + ' --sampling {"heat":1}', "--sampling `heat`"),
        (f"{SMALL} --api-key-env UNSET_NAME", "--api-key-env must name"),
        (f"{SMALL} --api tgi", "has no API 'tgi'"),
        (f"{SMALL} --prompt-file absent.jsonl", "cannot read the prompt file"),
    ],
)
def test_bad_options_are_named_and_nothing_is_sent(arguments, options, message, capsys):
    with serve() as server:
        assert main(arguments(server.url, options)) == 2
    assert message in capsys.readouterr().err
    assert not server.requests


@pytest.mark.parametrize(
    ("pages", "engine"),
    [
        ({"/v1/models": {"data": [{"owned_by": "vllm"}]}}, "vllm"),
        ({"/v1/models": {"data": [{"owned_by": "llamacpp", "status": {"value": "loaded"}}]}}, "llamacpp"),
        ({"/v1/models": {"data": [{"owned_by": "Qwen", "status": {"value": "loaded"}}]}}, "transformers"),
        ({"/info": {"max_concurrent_requests": 128}}, "tgi"),
        ({"/v1/models": {"data": [[]]}, "/info": []}, "openai"),
    ],
)
def test_the_engine_is_told_from_its_pages(pages, engine):
    with serve(pages=pages) as server:
        assert identify(server.url, None) == engine


def test_a_held_up_client_says_so_and_an_interrupted_one_reports(arguments, result):
    async def script(exchange):
        if exchange.number < 3:
            return await exchange.answer()
        exchange.begin()
        while not exchange.writer.is_closing():
            exchange.send(text("a"))
            await asyncio.sleep(0.05)
        return None

    with serve(script) as server, launch(arguments(server.url, f"{SMALL} --concurrency 1")) as client:
        wait_for(lambda: len(server.requests) == 4)
        client.send_signal(signal.SIGSTOP)
        time.sleep(1)
        client.send_signal(signal.SIGCONT)
        time.sleep(0.3)
        client.send_signal(signal.SIGTERM)
        client.communicate()
    found = result()
    assert (client.returncode, found["completed"], found["failed"], found["stopped"]) == (
        130,
        3,
        3,
        "aborted",
    )
    assert [finding["disturbs"] for finding in found["findings"] if finding["kind"] == "client_limited"] == [
        True
    ]


def test_too_few_open_files_is_the_runners_fault(arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with (
        serve() as server,
        launch(arguments(server.url, f"{SMALL} --prompts 128"), preexec_fn=limit) as client,
    ):
        assert b"ulimit" in client.stderr.read()
    assert (client.returncode, server.requests) == (4, [])
