"""Real llama.cpp, started with the arguments that tokendyno makes."""

import json
import socket
import subprocess
import time
from http.client import HTTPConnection

import pytest

from tests.support import factories
from tokendyno.data.launch import Site
from tokendyno.data.specs import Demand
from tokendyno.data.workload import Sampling
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.crashes import classify
from tokendyno.engines.logs.lines import read_lines

pytestmark = pytest.mark.real
LLAMACPP = ENGINES["llamacpp"]


@pytest.fixture
def target(llamacpp_bin, gguf_model):
    return factories.target(
        engine="llamacpp",
        model=str(gguf_model("Q8_0", 2)),
        command=(str(llamacpp_bin / "llama-server"),),
        args=("--threads", "1"),
        demand=Demand(open_requests=1024, input_tokens=16, total_tokens=24),
    )


@pytest.fixture
def site(target):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return Site(port=probe.getsockname()[1], container=False, model=target.model, hub_cache="")


def ask(site, path, body=None):
    connection = HTTPConnection("127.0.0.1", site.port, timeout=120)
    try:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else None
    except ConnectionError:
        return None
    finally:
        connection.close()


def test_the_server_starts_generates_and_describes_itself(target, site, tmp_path):
    log = tmp_path / "engine.log"
    with log.open("w") as output:
        server = subprocess.Popen(LLAMACPP.command(target, site).argv, stdout=output, stderr=output)
    try:
        while not ask(site, "/health"):
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        for api in ("completions", "chat"):  # to embed or rerank, it is started another way
            dialect = LLAMACPP.dialects(target, site, api)[0]
            stream = ask(site, dialect.path, dialect.body("one two", 6, Sampling(repetition_penalty=1.1)))
            assert '"completion_tokens":6' in stream
        metrics = ask(site, "/metrics")
        facts = LLAMACPP.facts(read_lines(log), {path: ask(site, path) for path in LLAMACPP.info_paths})
    finally:
        server.terminate()
        server.wait()
    assert all(names[0] in metrics for names in (*LLAMACPP.counters.values(), *LLAMACPP.gauges.values()))
    assert facts.commit
    assert facts.choices["slots"] == "64"
    assert classify(read_lines(log)) is None


def test_the_offline_benchmark_runs_every_prompt(target, site):
    workload = factories.workload(prompts=6, concurrency=4, offline=True)
    began = time.monotonic()
    argv = LLAMACPP.offline(target, site, workload).command.argv
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True)
    result = LLAMACPP.read_offline(done.stdout, workload)
    assert (result.requests, result.input_tokens, result.output_tokens) == (6, 6 * 16, 6 * 8)
    assert 0 < result.seconds < time.monotonic() - began


@pytest.mark.parametrize(
    ("args", "kind"), [(("--no-such-option",), "bad_arguments"), (("--model", __file__), "engine_death")]
)
def test_a_failed_start_is_named(target, site, args, kind):
    argv = LLAMACPP.command(target.model_copy(update={"args": args}), site).argv
    done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert classify(done.stdout.splitlines()).kind == kind
