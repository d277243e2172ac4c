"""What holds for every engine."""

import json
import re
from typing import get_args

import pytest

from tests.support import factories
from tokendyno.common.errors import InputError
from tokendyno.common.progress import Progress
from tokendyno.data.evidence import Counter, Facts, Gauge
from tokendyno.data.launch import Site
from tokendyno.data.specs import Demand, Hardware
from tokendyno.data.workload import POOLING, Range, Sampling
from tokendyno.engines import ENGINES
from tokendyno.engines.logs.scan import matching
from tokendyno.launch.models.weights import Weights
from tokendyno.launch.runtimes import runtime_of

TOPICS = {
    "batching", "prefill_budget", "kv_capacity", "graphs", "prefix_cache", "cpu", "tokenizer",
    "quantization_kernel", "moe", "tensor_parallel", "offload",
}  # fmt: skip
NEEDS = {
    "llamacpp": {"model_file": "m.gguf"},
    "ollama": {"model_file": "m.gguf"},
    "openai": {"command": ("serve", "--host", "127.0.0.1", "--port", "{port}")},
    "tgi-gaudi": {"hardware": Hardware(name="gaudi2", accelerator="gaudi")},
}
OWN_COMMAND = [name for name in ENGINES if name not in ("openai", "ollama")]  # Ollama's is a script
every_engine = pytest.mark.parametrize("name", ENGINES)
both_runtimes = pytest.mark.parametrize("container", [False, True], ids=["process", "container"])


def target(name, **fields):
    demand = Demand(open_requests=1024, input_tokens=128, total_tokens=640)
    usual = {"engine": name, "model": "org/m", "hardware": factories.H100, "demand": demand}
    return factories.target(**{**usual, **NEEDS.get(name, {}), **fields})


def site(container=False):
    return Site(port=4321, container=container, model="org/m", hub_cache="/hub")


@every_engine
@both_runtimes
def test_it_listens_on_loopback_at_the_given_port(name, container):
    ENGINES[name].check(target(name), [factories.workload()])
    command = ENGINES[name].command(target(name), site(container))
    line = " ".join((*(command.entrypoint or ()), *command.argv)).replace("{port}", "4321")
    by_options = re.search(r"--host(name)? 127\.0\.0\.1", line) and "--port 4321" in line
    assert by_options or command.env["OLLAMA_HOST"] == "127.0.0.1:4321"


@every_engine
@both_runtimes
def test_the_users_arguments_come_last_and_its_environment_wins(name, container):
    args = ("--odd_flag=a b", "", "$(x)", "-1", '{"k": 1}')
    ours = ENGINES[name].command(target(name), site(container)).env
    env = {**dict.fromkeys(ours, "mine"), "EXTRA": "${FROM_RUNNER}"}
    command = ENGINES[name].command(target(name, args=args, env=env), site(container))
    assert command.argv[-len(args) :] == args
    assert command.env == env


@pytest.mark.parametrize("name", OWN_COMMAND)
@pytest.mark.parametrize(
    "spell", [lambda flag: (flag, "7"), lambda flag: (f"--{flag[2:].replace('-', '_')}=7",)]
)
def test_an_option_that_the_user_gives_is_not_given_twice(name, spell):
    full = {"devices": 2, "context_length": 4096, "quantization": "gptq", "dummy_weights": True}
    flags = [
        word for word in ENGINES[name].command(target(name, **full), site()).argv if word.startswith("--")
    ]
    for flag in flags:
        argv = ENGINES[name].command(target(name, args=spell(flag), **full), site()).argv
        assert flag not in argv[: -len(spell(flag))]


@pytest.mark.parametrize("name", OWN_COMMAND)
def test_a_command_replaces_the_program(name):
    mine = target(name, command=("/opt/wrap", "/opt/engine"))
    local, boxed = (ENGINES[name].command(mine, site(container)) for container in (False, True))
    assert (local.argv[:2], local.entrypoint) == (mine.command, None)
    assert boxed.entrypoint == mine.command
    assert "/opt/engine" not in boxed.argv


@pytest.mark.parametrize("name", OWN_COMMAND)
def test_a_container_shares_the_hub_cache_and_gets_the_token_by_name(name):
    env = ENGINES[name].command(target(name), site(container=True)).env
    assert (env["HF_HUB_CACHE"], env["HF_TOKEN"]) == ("/hub", "${HF_TOKEN}")


@every_engine
def test_every_api_carries_prompt_length_and_extra_fields(name):
    engine = ENGINES[name]
    assert engine.dialects(target(name), site(), None)[0].api == engine.apis[0]
    for api in engine.apis:
        dialects = engine.dialects(target(name), site(), api)
        assert dialects
        for dialect in dialects:
            body = json.dumps(dialect.body("some words", 77, Sampling(extra={"seed": 5})))
            assert dialect.api == api
            assert all(part in body for part in ('"some words"', '"seed": 5'))
            if api not in POOLING:
                assert ": 77" in body
                assert '"temperature": 0' in body or '"do_sample": false' in body


@every_engine
@pytest.mark.parametrize(
    "page", ["", "<html>", "[1]", "null", "[" * 100_000, '{"version": null}'], ids=range(6)
)
def test_nothing_is_learned_from_nonsense(name, page):
    engine = ENGINES[name]
    assert engine.facts(["", "hello \udc80"], dict.fromkeys(engine.info_paths, page)) == Facts()
    assert engine.queue_times_ms(["hello"]) == ()
    assert engine.read_offline(page, factories.workload(offline=True)) is None


@every_engine
def test_its_tables_use_known_names(name):
    engine = ENGINES[name]
    assert set(engine.counters) <= set(get_args(Counter))
    assert set(engine.gauges) <= set(get_args(Gauge))
    assert set(engine.advice) <= TOPICS
    assert engine.install_hint
    assert all(path.startswith("/") for path in engine.ready_paths + engine.info_paths)
    for clue in engine.clues:
        assert matching((clue.pattern,), "") == []
        assert re.compile(clue.pattern).groups >= (clue.value or "").count("\\")


@every_engine
def test_dummy_weights_are_made_or_refused_and_never_fetched(name):
    engine, dummy = ENGINES[name], target(name, dummy_weights=True)
    if engine.has_dummy_weights:
        assert "dummy" in engine.command(dummy, site()).argv
        assert "*.safetensors" in set(engine.weight_patterns(target(name))) - set(
            engine.weight_patterns(dummy)
        )
    else:
        with pytest.raises(InputError, match="dummy weights"):
            engine.check(dummy, [])


@every_engine
def test_a_running_server_needs_no_weights_and_no_launch_settings(name):
    running = factories.target(engine=name, url="http://127.0.0.1:1")
    ENGINES[name].check(running, [factories.workload()])
    assert runtime_of(running).weights(running, Progress()) == Weights(running.model)
    with pytest.raises(InputError, match="offline"):
        ENGINES[name].check(running, [factories.workload(offline=True)])


@pytest.mark.parametrize("name", OWN_COMMAND)
@pytest.mark.parametrize(
    ("fields", "complaint"),
    [({"args": ("--port", "80")}, "free port"), ({"context_length": 512}, "640 tokens in 512")],
)
def test_a_launch_that_cannot_work_is_refused(name, fields, complaint):
    with pytest.raises(InputError, match=complaint):
        ENGINES[name].check(target(name, **fields), [])


@pytest.mark.parametrize("name", OWN_COMMAND)
def test_it_cannot_be_made_to_listen_on_other_addresses(name):
    with pytest.raises(InputError, match=r"127\.0\.0\.1"):
        ENGINES[name].check(target(name, args=(f"{ENGINES[name].host_option}=0.0.0.0",)), [])


@every_engine
@pytest.mark.parametrize(
    "fields", [{"input_tokens": Range(min=1, max=9)}, {"sampling": [Sampling(temperature=1)]}]
)
def test_an_offline_benchmark_refuses_what_it_would_not_honour(name, fields):
    with pytest.raises(InputError, match="offline"):
        ENGINES[name].check(target(name, image="i"), [factories.workload(offline=True, **fields)])
